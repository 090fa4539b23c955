"""What scans and softmax share: a group of threads on each line, which may end in the middle of a packet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.cuda import groups
from stridewise_kernels.cuda.access import Packet, Walk, full_width, shifted, walk_for
from stridewise_kernels.cuda.flow import either, when
from stridewise_kernels.cuda.groups import Share, Shares
from stridewise_kernels.cuda.records import Nest, locate, nest_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE
from stridewise_kernels.plan.lines import Lines
from stridewise_kernels.scalar.value import Number, Value, lesser


class Work(NamedTuple):
    line: Nest
    others: Nest
    shares: Shares
    grid: Nest


def work_for(plan: Lines, shares: Shares) -> Work:
    return Work([plan.axis], nest_of(plan.others, 2), shares, groups.grid_for(shares))


def walk_along(plan: Lines, most: int) -> Walk:
    """Wide packets along the line, if they suit the output."""
    width = min(full_width(plan.operands), most) if plan.size >= LEAST_SPECIALISED_SIZE else 1
    walk = walk_for(plan.operands, [plan.axis], width, plan.others)
    return walk if walk.accesses[0].is_wide else walk.narrow


class Line:
    """A thread's view of its line. Past the end, reads give arbitrary elements and writes do nothing."""

    def __init__(self, walk: Walk, arguments: Sequence[Value], work: Work) -> None:
        self.walk, self.nest, self.length = walk, work.line, work.line[0].size
        self.share: Share = groups.share_of_thread(work.shares, work.grid)
        self.out, self.source = shifted(walk, arguments, locate(work.others, self.share.line))

    def _read_one(self, at: Value) -> Number:
        return Packet(self.walk.narrow, self.nest, lesser(at, self.length - 1)).read(1, self.source)[0]

    def read(self, firsts: Sequence[Value]) -> list[Number]:
        """The packets that start at these places, which rise, end to end."""
        width = self.walk.width

        def one_by_one() -> list[Number]:
            return [self._read_one(at + j) for at in firsts for j in range(width)]

        def whole() -> list[Number]:
            # A clamp keeps the loads together, where a branch for each would make them wait in turn.
            starts = [lesser(at, self.length - width) for at in firsts]
            return [x for at in starts for x in Packet(self.walk, self.nest, at).read(1, self.source)]

        if width == 1:
            return one_by_one()
        is_even = self.length & width - 1 == 0
        return list(either(is_even | (firsts[-1] + width <= self.length), whole, one_by_one))

    def write(self, at: Value, values: Sequence[Number]) -> None:
        """One packet."""
        is_whole = at + len(values) <= self.length
        with when(self.share.is_real & is_whole):
            Packet(self.walk, self.nest, at).write(0, self.out, values)
        if len(values) > 1:
            with when(self.share.is_real & ~is_whole):
                for j, value in enumerate(values[:-1]):
                    with when(at + j < self.length):
                        Packet(self.walk.narrow, self.nest, at + j).write(0, self.out, [value])

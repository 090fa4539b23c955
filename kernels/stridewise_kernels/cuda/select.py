"""Selection by a mask, over any strides: keeps the values, or the positions, where the mask is nonzero.

Three passes: count each block, scan the counts, and write. The host waits for the total, which sizes the
output. A block never writes more than it counted, even if the mask changes in between.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from stridewise_kernels.cuda import groups, scan
from stridewise_kernels.cuda.access import Packet, Walk, walk_for
from stridewise_kernels.cuda.flow import either, when
from stridewise_kernels.cuda.groups import Group
from stridewise_kernels.cuda.hardware import THREADS, gpu, load, store
from stridewise_kernels.cuda.launch import launcher, with_workspace
from stridewise_kernels.cuda.records import Integer, Nest, nest_of
from stridewise_kernels.cuda.runtime import WORD, Runtime
from stridewise_kernels.dtypes import bool_, int32, int64
from stridewise_kernels.plan.axes import ceil_div, size_of
from stridewise_kernels.plan.indexed import Selection
from stridewise_kernels.plan.lines import plan_lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, lesser

_RUN = 4  # neighbouring elements for each thread


class Work(NamedTuple):
    nest: Nest
    size: Integer
    block: Group


def _chosen(walk: Walk, mask: Value, work: Work) -> tuple[list[Packet], list[Value]]:
    """This thread's elements, and an int32 for each that is 1 if it is kept."""
    index = work.size.dtype
    first = (gpu().block_index().to(index) * THREADS + gpu().thread_index().to(index)) * _RUN
    packets = [Packet(walk, work.nest, lesser(first + j, work.size - 1)) for j in range(_RUN)]
    flags = [
        cast(packet.read(0, mask)[0], bool_) & (first + j < work.size) for j, packet in enumerate(packets)
    ]
    return packets, [flag.to(int32) for flag in flags]


def count_chosen(walk: Walk, arguments: Sequence[Value], work: Work) -> None:
    counts, mask = arguments
    total = groups.fold(work.block, operator.add, sum(_chosen(walk, mask, work)[1]))
    with when(gpu().thread_index() == 0):
        store(counts + WORD * gpu().block_index().to(int64), [total.to(int64)])


def write_chosen(walk: Walk, arguments: Sequence[Value], work: Work) -> None:
    """`ends` holds the running sum of the blocks' counts."""
    ends, mask, kept, out = arguments
    packets, flags = _chosen(walk, mask, work)
    before, _ = groups.prefix(work.block, operator.add, constant(0, int32), sum(flags))
    entry = ends + WORD * gpu().block_index().to(int64)
    start = either(gpu().block_index() > 0, lambda: load(entry - WORD, int64)[0], lambda: constant(0, int64))
    (end,) = load(entry, int64)
    for packet, flag, rank in zip(packets, flags, accumulate(flags, initial=before), strict=False):
        slot = start + rank.to(int64)
        with when((flag != 0) & (slot < end)):
            store(out + slot * walk.accesses[1].dtype.size, packet.read(1, kept))


def prepare(device: Runtime, plan: Selection) -> Run:
    walk, size = walk_for(plan.operands, plan.axes, 1), size_of(plan.axes)
    work, blocks = Work(nest_of(plan.axes, 2), size, groups.group_of(THREADS)), ceil_div(size, THREADS * _RUN)
    count = launcher(device, count_chosen, Walk(walk.accesses[:1], 1), "qq", work, blocks)
    add_up = scan.prepare_along(
        device, plan_lines("cumulative_sum", int64, int64, (blocks,), [(WORD,)] * 2, 0)
    )
    write = launcher(device, write_chosen, walk, "qqqq", work, blocks)

    def run(counts: int, allocate: Callable[[int], int], mask: int, kept: int) -> int:
        ends = counts + WORD * blocks
        count(counts, mask)
        add_up(ends, counts)
        return write(ends, mask, kept, allocate(device.read_word(ends + WORD * (blocks - 1))))

    return with_workspace(device, 2 * WORD * blocks, run)

"""Cumulative sums and products over any strides. The running value is 64 bits wide whatever the dtype.

A group of threads moves down each line. At each step a thread scans a few neighbouring elements, and adds
what the earlier members have. When lines are too few to fill the GPU they are cut into chunks: one launch
finds the chunks' totals, one scans those, and one scans each chunk from its start.

Sums are so regrouped, in an order that depends on shape alone. Float products keep their order, with one
thread for each line, since an overflow or a zero must not meet factors that come after it first.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from stridewise_kernels.cuda import groups, lines
from stridewise_kernels.cuda.access import Walk, walk_for
from stridewise_kernels.cuda.flow import either, loop, when
from stridewise_kernels.cuda.groups import Group, Shares
from stridewise_kernels.cuda.hardware import THREADS, load, store
from stridewise_kernels.cuda.launch import ENOUGH_THREADS, by_alignment, launcher, with_workspace
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, int64
from stridewise_kernels.plan.axes import ceil_div, size_of
from stridewise_kernels.plan.lines import Lines, plan_lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.reducers import widest_of_kind
from stridewise_kernels.scalar.scans import COMBINE, identity_of
from stridewise_kernels.scalar.value import Number, Value, lesser

_RUN = 8  # elements that a thread takes at each step
_SHORT_RUN = 2  # without packets, a warp's accesses merge only if its threads are close together
_SECTOR_BYTES = 32  # the unit in which global memory moves
_WHOLE, _TOTALS, _RESUMED = "whole", "totals", "resumed"


class Spec(NamedTuple):
    name: str
    walk: Walk
    stage: str
    run: int


def _is_in_order(name: str, dtype: DType) -> bool:
    return name == "cumulative_prod" and dtype.kind in "fc"


def scan_lines(spec: Spec, arguments: Sequence[Value], work: lines.Work) -> None:
    """A third argument holds a running value for each chunk of each line."""
    line, shares, width = lines.Line(spec.walk, arguments, work), work.shares, spec.walk.width
    dtype, combine, share = spec.walk.accesses[0].dtype, COMBINE[spec.name], line.share
    wide = widest_of_kind(dtype)
    start = identity = identity_of(spec.name, wide)
    if spec.stage != _WHOLE:
        slot = arguments[2] + wide.size * (
            share.line.to(int64) * shares.chunks.to(int64) + share.chunk.to(int64)
        )
    if spec.stage == _RESUMED:
        start = either(share.chunk > 0, lambda: load(slot - wide.size, wide)[0], lambda: identity)

    def step(first: Value, carry: Number) -> Number:
        at = first + share.member * spec.run
        # What lies past the line's end reaches only places that are never written.
        values = [cast(cast(x, dtype), wide) for x in line.read([at + j for j in range(0, spec.run, width)])]
        if _is_in_order(spec.name, dtype):
            running = list(accumulate(values, combine, initial=carry))[1:]
            carry = running[-1]
        else:
            running = list(accumulate(values, combine))
            before, total = groups.prefix(shares.group, combine, identity, running[-1])
            before, carry = combine(carry, before), combine(carry, total)
            running = [combine(before, x) for x in running]
        for j in range(0, spec.run if spec.stage != _TOTALS else 0, width):
            line.write(at + j, [cast(x, dtype) for x in running[j : j + width]])
        return carry

    begin = share.chunk * shares.chunk_length
    _, carry = loop(
        begin, lesser(begin + shares.chunk_length, line.length), shares.group.members * spec.run, step, start
    )
    if spec.stage == _TOTALS:
        with when(share.is_real & (share.member == 0)):
            store(slot, [carry])


def _launch(device: Runtime, plan: Lines, walk: Walk, group: Group, run_length: int) -> Run:
    count, length, dtype = size_of(plan.others), plan.axis.size, plan.operands[0].dtype
    if _is_in_order(plan.name, dtype):
        group = groups.group_of(1)
    stride = group.members * run_length
    chunks = min(ENOUGH_THREADS // max(count * group.members, THREADS), length // stride)
    # Chunks mean reading the input twice, which pays only if most of the GPU would idle.
    chunks = chunks if chunks > 4 and not _is_in_order(plan.name, dtype) else 1
    chunk_length = ceil_div(length, chunks * stride) * stride
    chunks = ceil_div(length, chunk_length)
    work = lines.work_for(plan, Shares(group, count, chunks, chunk_length))

    def stage(name: str) -> Run:
        def for_alignment(misaligned: frozenset[int]) -> Run:
            spec = Spec(plan.name, walk.without_alignment(misaligned), name, run_length)
            return launcher(
                device, scan_lines, spec, "qq" if name == _WHOLE else "qqq", work, size_of(work.grid)
            )

        return by_alignment(walk.alignments(), for_alignment)

    if chunks == 1:
        return stage(_WHOLE)
    wide = widest_of_kind(dtype)
    strides = (chunks * wide.size, wide.size)
    find_totals, resume = stage(_TOTALS), stage(_RESUMED)
    scan_totals = prepare_along(device, plan_lines(plan.name, wide, wide, (count, chunks), [strides] * 2, 1))
    nbytes = count * chunks * wide.size

    def run(totals: int, out: int, source: int) -> int:
        find_totals(out, source, totals)
        scan_totals(totals + nbytes, totals)
        return resume(out, source, totals + nbytes)

    return with_workspace(device, 2 * nbytes, run)


def prepare_along(device: Runtime, plan: Lines) -> Run:
    walk = lines.walk_along(plan, _RUN)
    is_shared = not _is_in_order(plan.name, plan.operands[0].dtype)
    run = _SHORT_RUN if walk.width == 1 and is_shared else _RUN
    group = groups.group_along(size_of(plan.others), ceil_div(plan.axis.size, run))
    return _launch(device, plan, walk, group, run)


def prepare_across(device: Runtime, plan: Lines) -> Run:
    count, neighbours = size_of(plan.others), plan.others[0].size
    if count * THREADS < 32 * ENOUGH_THREADS:  # narrower strips make more blocks
        neighbours = min(neighbours, _SECTOR_BYTES // min(x.dtype.size for x in plan.operands))
    group = groups.group_across(count, neighbours, ceil_div(plan.axis.size, _RUN))
    return _launch(device, plan, walk_for(plan.operands, [plan.axis], 1), group, _RUN)

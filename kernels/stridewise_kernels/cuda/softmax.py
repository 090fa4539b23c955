"""Softmax over any strides, in float32 or wider.

A group of threads holds a line in its registers, so memory is read once and written once, and the sum is a
tree. A longer line goes to the fused kernel, which can spread it over the GPU.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cuda import groups, lines
from stridewise_kernels.cuda.access import Walk, walk_for
from stridewise_kernels.cuda.groups import Shares
from stridewise_kernels.cuda.hardware import THREADS, WARP
from stridewise_kernels.cuda.launch import by_alignment, launcher
from stridewise_kernels.cuda.records import power_of_two_above
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.plan.axes import ceil_div, size_of
from stridewise_kernels.plan.lines import Lines, softmax_as_fused
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.exponential import exp
from stridewise_kernels.scalar.reducers import tree
from stridewise_kernels.scalar.value import Value, greater, select

_USUAL_HELD, _MOST_HELD = 8, 32  # elements for each thread


class Spec(NamedTuple):
    walk: Walk
    held: int


def softmax_lines(spec: Spec, arguments: Sequence[Value], work: lines.Work) -> None:
    line, group, width = lines.Line(spec.walk, arguments, work), work.shares.group, spec.walk.width
    dtype = spec.walk.accesses[0].dtype
    firsts = [(line.share.member + i * group.members) * width for i in range(spec.held // width)]
    places = [at + j for at in firsts for j in range(width)]
    values = [
        select(at < line.length, cast(x, dtype.arithmetic), -math.inf)
        for at, x in zip(places, line.read(firsts), strict=True)
    ]
    peak = groups.fold(group, greater, tree(greater, values))  # may lose a NaN, which reaches the sum anyway
    powers = [exp(x - peak) for x in values]
    factor = 1 / groups.fold(group, operator.add, tree(operator.add, powers))
    for i, at in enumerate(firsts):
        line.write(at, [cast(x * factor, dtype) for x in powers[i * width : (i + 1) * width]])


def _launch(device: Runtime, plan: Lines, walk: Walk, side_by_side: int) -> Run:
    length, most = plan.axis.size, THREADS // side_by_side
    if length > most * _MOST_HELD:
        return registry.choose("fused", device.name, softmax_as_fused(plan)).run
    members = min(power_of_two_above(ceil_div(length, _USUAL_HELD)), most)
    if members > WARP and length <= WARP * _MOST_HELD and side_by_side == 1:
        members = WARP  # which needs no barrier
    held = max(power_of_two_above(ceil_div(length, members)), _USUAL_HELD)
    work = lines.work_for(
        plan, Shares(groups.group_of(members, side_by_side), size_of(plan.others), 1, length)
    )

    def for_alignment(misaligned: frozenset[int]) -> Run:
        spec = Spec(walk.without_alignment(misaligned), held)
        return launcher(device, softmax_lines, spec, "qq", work, size_of(work.grid))

    return by_alignment(walk.alignments(), for_alignment)


def prepare_along(device: Runtime, plan: Lines) -> Run:
    return _launch(device, plan, lines.walk_along(plan, _USUAL_HELD), 1)


def prepare_across(device: Runtime, plan: Lines) -> Run:
    neighbours = WARP if plan.axis.size <= THREADS // WARP * _MOST_HELD else 8
    walk = walk_for(plan.operands, [plan.axis], 1)
    return _launch(device, plan, walk, min(power_of_two_above(plan.others[0].size), neighbours))

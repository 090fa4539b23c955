"""The plan of a reduction: which axes are kept, which are reduced, and which one vectors should follow."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Expr, Node, leaves
from stridewise_kernels.plan.axes import (
    Axis,
    Shape,
    Strides,
    coalesce,
    distance,
    flip,
    kept_and_reduced,
    padded,
    reorder,
    size_of,
)
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, SHORT_AXIS

POSITIONAL = ("argmax", "argmin")


class Reduction(NamedTuple):
    """Operand 0 is the output; the others are the expression's leaves.

    There are at least two kept axes and one reduced axis, though they may have a single element.
    """

    name: str
    expr: Expr
    operands: tuple[Node, ...]
    kept: list[Axis]
    reduced: list[Axis]
    offsets: Strides
    leader: int  # the input whose memory order the loops follow
    divisor: float

    @property
    def count(self) -> int:  # type: ignore[override]
        return size_of(self.reduced)

    @property
    def size(self) -> int:
        return size_of(self.kept) * self.count


def plan_reduction(
    name: str,
    expr: Expr,
    result: DType,
    shape: Shape,
    strides: Sequence[Strides],
    reduced_axes: Collection[int],
    correction: float = 0,
) -> Reduction:
    """`strides` holds the output's, which are zero along the reduced axes, and then each leaf's."""
    kept, reduced = kept_and_reduced(shape, strides, reduced_axes)
    operands = (Node(MEMORY, result), *leaves(expr))
    leader = max(
        range(1, len(strides)),
        key=lambda i: (operands[i].op == MEMORY, size_of(a for a in kept + reduced if a.strides[i])),
    )
    offsets = (0,) * len(strides)
    if name not in POSITIONAL:  # those count positions in C's order, whatever the layout
        reduced, offsets = flip(reduced, leader, offsets)
        reduced = reorder(reduced, leader)
    kept = padded(coalesce(reorder(kept, leader)), 2, len(strides))
    reduced = padded(coalesce(reduced), 1, len(strides))
    return Reduction(
        name, expr, operands, kept, reduced, offsets, leader, max(size_of(reduced) - correction, 0)
    )


def short_kept_axis(plan: Reduction) -> str | None:
    across, along = plan.kept[0], plan.reduced[0]
    is_short = 1 < across.size <= SHORT_AXIS and along.size >= 64 and plan.size >= LEAST_SPECIALISED_SIZE
    if is_short and all(
        operand.op == MEMORY
        and across.strides[i] * across.size == along.strides[i] == across.size * operand.dtype.size
        for i, operand in enumerate(plan.operands)
        if i and (across.strides[i] or along.strides[i])
    ):
        return (
            f"the {across.size} kept values alternate in memory, so one vector holds them all several times"
        )
    return None


def short_reduced_axis(plan: Reduction) -> str | None:
    if plan.count <= SHORT_AXIS <= plan.kept[0].size and plan.size >= LEAST_SPECIALISED_SIZE:
        return f"each result has only {plan.count} values, so each lane takes a result"
    return None


def outer_axis(plan: Reduction) -> str | None:
    across, along = plan.kept[0], plan.reduced[0]
    is_closer = distance(across, plan.leader) < distance(along, plan.leader)
    is_faster = is_closer and across.size >= min(along.size, 4)
    if across.size > 1 and (is_faster or along.size <= SHORT_AXIS < across.size):
        return "a kept axis is the fast one, so each lane takes a result and whole rows are read in turn"
    return None


def inner_axis(plan: Reduction) -> str:
    return f"vectors follow a reduced axis of {plan.reduced[0].size} elements"

"""The plan of an elementwise kernel, and the layout cases that deserve kernels of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.expr import MEMORY, Expr, Node, is_constant, leaves
from stridewise_kernels.plan.axes import (
    Axis,
    Shape,
    Strides,
    axes_of,
    coalesce,
    flip,
    padded,
    reorder,
    size_of,
)

SHORT_AXIS = 8  # an inner axis up to this long can't fill a vector alone
# Below this many elements a special kernel saves less time than it takes to load.
LEAST_SPECIALISED_SIZE = 512


class Elementwise(NamedTuple):
    """Operand 0 is the output; the others are the expression's leaves. There are at least two axes."""

    expr: Expr
    operands: tuple[Node, ...]
    axes: list[Axis]
    offsets: Strides  # added to the operands' arguments
    size: int
    is_new: bool = False  # whether each launch has a newly allocated output

    def is_dense(self, operand: int, axis: int = 0) -> bool:
        """Whether neighbours along the axis are neighbours in the operand's memory."""
        return self.axes[axis].strides[operand] == self.operands[operand].dtype.size

    @property
    def in_memory(self) -> list[int]:
        return [i for i, operand in enumerate(self.operands) if operand.op == MEMORY]


def plan_elementwise(expr: Expr, shape: Shape, strides: Sequence[Strides]) -> Elementwise:
    """`strides` holds the output's and then each leaf's, all broadcast to `shape`, which is not empty."""
    if is_constant(expr):
        strides = [strides[0], *[(0,) * len(shape)] * (len(strides) - 1)]
    axes, offsets = flip(axes_of(shape, strides), 0, (0,) * len(strides))
    axes = padded(coalesce(reorder(axes, 0)), 2, len(strides))
    return Elementwise(expr, (Node(MEMORY, expr[-1].dtype), *leaves(expr)), axes, offsets, size_of(axes))


def crossing_axis(plan: Elementwise) -> int | None:
    """The fastest axis of the first input that disagrees with the output about which one that is."""
    for operand in plan.in_memory[1:]:
        steps = [abs(axis.strides[operand]) for axis in plan.axes]
        if steps[0] > plan.operands[operand].dtype.size:
            fastest = steps.index(min(filter(None, steps)))
            if fastest:
                return fastest
    return None


def with_second_axis(plan: Elementwise, axis: int) -> Elementwise:
    """The same plan with one axis moved next to the innermost, so that the two can be tiled."""
    axes = list(plan.axes)
    axes.insert(1, axes.pop(axis))
    return plan._replace(axes=axes)


def contiguous(plan: Elementwise) -> str | None:
    if plan.size == 1:
        return "there is one element"
    if (
        plan.axes[1].size == 1
        and all(map(plan.is_dense, plan.in_memory))
        and len(plan.in_memory) == len(plan.operands)
    ):
        return "every operand is contiguous in the same order"
    return None


def _is_dense_or_broadcast(plan: Elementwise) -> bool:
    return plan.is_dense(0) and all(plan.is_dense(i) or not plan.axes[0].strides[i] for i in plan.in_memory)


def scalar(plan: Elementwise) -> str | None:
    if plan.axes[1].size == 1 and _is_dense_or_broadcast(plan):
        return "each operand is contiguous or a scalar"
    return None


def short_inner_axis(plan: Elementwise) -> str | None:
    columns, rows = plan.axes[:2]
    fills_rows = plan.is_dense(0) and rows.strides[0] == columns.size * columns.strides[0]
    if columns.size <= SHORT_AXIS and rows.size >= 16 and plan.size >= LEAST_SPECIALISED_SIZE and fills_rows:
        return f"the inner axis has only {columns.size} elements, so a vector spans several rows"
    return None


def transposed(plan: Elementwise) -> str | None:
    if plan.size >= LEAST_SPECIALISED_SIZE and crossing_axis(plan):
        return "an input's fastest axis is not the output's, so the two axes are tiled"
    return None


def row(plan: Elementwise) -> str | None:
    if all(map(plan.is_dense, plan.in_memory)):
        return f"every operand has contiguous rows of {plan.axes[0].size} elements"
    return None


def column(plan: Elementwise) -> str | None:
    if _is_dense_or_broadcast(plan):
        return f"an operand is constant along contiguous rows of {plan.axes[0].size} elements"
    return None


def general(plan: Elementwise) -> str:
    return f"the inner axis has byte strides {tuple(plan.axes[0].strides[i] for i in plan.in_memory)}"

"""The plans of looking values up in a line that ascends, and of finding a line's least or greatest few."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, reorder

LEFT, RIGHT, PRESENT, ABSENT = "left", "right", "present", "absent"
MOST_EXTREMES = 32


class Lookup(NamedTuple):
    """The operands are the output, the values and the line, which is not empty and has any NaNs last.

    `question` is the side on which to place a value among its equals, or whether it has any.
    """

    question: str
    operands: tuple[Node, Node, Node]
    axes: list[Axis]
    length: int
    stride: int


def plan_lookup(
    question: str, result: DType, dtype: DType, shape: Shape, strides: list[Strides], length: int, stride: int
) -> Lookup:
    """`strides` holds the output's and the values'."""
    axes = padded(coalesce(reorder(axes_of(shape, [*strides, (0,) * len(shape)]), 0)), 2, 3)
    operands = Node(MEMORY, result), Node(MEMORY, dtype), Node(MEMORY, dtype)
    return Lookup(question, operands, axes, length, stride)


def by_bisection(plan: Lookup) -> str:
    return f"several values at once bisect the line of {plan.length}, with no branch"


class Extremes(NamedTuple):
    """Contiguous lines of at least `MOST_EXTREMES` elements, whose wanted ones go in order to an end."""

    dtype: DType
    lines: int
    length: int
    wanted: int
    are_greatest: bool


def by_bound(plan: Extremes) -> str:
    return f"only {plan.wanted} of {plan.length} are wanted, so vectors pass over all that lie beyond a bound"

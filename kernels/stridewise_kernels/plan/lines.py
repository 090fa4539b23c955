"""The plan of an op that maps each line along one axis to a line of the output: scans and softmax."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.formula import softmax_expr
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, reorder, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.fused import Fused, plan_fused


class Lines(NamedTuple):
    """The operands are the output and the input. There are at least two other axes."""

    name: str
    operands: tuple[Node, Node]
    axis: Axis
    others: list[Axis]

    @property
    def size(self) -> int:
        return self.axis.size * size_of(self.others)


def plan_lines(
    name: str, result: DType, source: DType, shape: Shape, strides: list[Strides], axis: int
) -> Lines:
    others = axes_of((*shape[:axis], 1, *shape[axis + 1 :]), strides)
    line = Axis(shape[axis], tuple(steps[axis] for steps in strides))
    others = padded(coalesce(reorder(others, 0)), 2, 2)
    if others[0].size < 4 and others[1].size > 2 * SHORT_AXIS and others[1].strides[0] < line.strides[0]:
        others[:2] = others[1], others[0]  # too few lines lie side by side to fill a vector
    return Lines(name, (Node(MEMORY, result), Node(MEMORY, source)), line, others)


def across_lines(plan: Lines) -> str | None:
    line, across = plan.axis, plan.others[0]
    if across.size > SHORT_AXIS and line.size <= SHORT_AXIS // 2:
        return f"lines have only {line.size} elements, so each lane takes a line"
    if across.size >= min(line.size, 4) > 1 and abs(across.strides[0]) < abs(line.strides[0]):
        return "lines lie side by side in memory, so each lane takes a line"
    return None


def along_lines(plan: Lines) -> str:
    return f"vectors follow lines of {plan.axis.size} elements"


def softmax_as_fused(plan: Lines) -> Fused:
    shape, steps = zip(*plan.others[::-1], plan.axis, strict=True)
    (out, x), (result, source) = zip(*steps, strict=True), plan.operands
    return plan_fused(
        softmax_expr(source.dtype, result.dtype), shape, [x, out], [len(shape) - 1], stores_first=True
    )

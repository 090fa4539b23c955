"""The plans of gather, scatter and selection by a mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.dtypes import DType, raw
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, reorder, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS

_MANY_ROWS = 256  # from which a kernel for one count of columns repays its compilation


class Index(NamedTuple):
    """An array of positions, and the axis of the indexed operand that they pick from."""

    dtype: DType
    size: int
    stride: int


class Indexed(NamedTuple):
    """The operands are the plain one, the indexed one and the index arrays. There are at least two axes."""

    is_scatter: bool
    operands: tuple[Node, ...]
    indices: tuple[Index, ...]
    axes: list[Axis]

    @property
    def is_order_visible(self) -> bool:
        """Whether repeated indices could write different values to one place."""
        return self.is_scatter and any(
            strides[0] and (any(strides[2:]) or not strides[1]) for _, strides in self.axes
        )


def _for_writing(axes: list[Axis], indices: tuple[Index, ...]) -> list[Axis]:
    """Follows the written operand through memory, but the axes that could revisit a place keep C's order."""
    picked = min(abs(index.stride) for index in indices)
    return sorted(axes, key=lambda axis: abs(axis.strides[1]) * (not any(axis.strides[2:])) or picked)


def plan_indexed(
    is_scatter: bool,
    dtypes: tuple[DType, DType],
    indices: tuple[Index, ...],
    shape: Shape,
    strides: Sequence[Strides],
) -> Indexed:
    """Of a scatter's several writes to one place, the last in C's order wins."""
    axes = axes_of(shape, strides)
    axes = padded(coalesce(_for_writing(axes, indices) if is_scatter else reorder(axes, 0)), 2, len(strides))
    moved = (raw(dtypes[0]),) * 2 if dtypes[0] is dtypes[1] else dtypes
    operands = tuple(Node(MEMORY, dtype) for dtype in (*moved, *(index.dtype for index in indices)))
    return Indexed(is_scatter, operands, indices, axes)


def whole_rows(plan: Indexed) -> str | None:
    if plan.axes[0].size > 1 and not any(plan.axes[0].strides[2:]):
        return f"each index picks a row of {plan.axes[0].size} elements"
    return None


def few_columns(plan: Indexed) -> str | None:
    columns, rows = plan.axes[:2]
    if columns.size <= SHORT_AXIS and rows.size >= _MANY_ROWS and not any(rows.strides[2:]):
        return f"every row takes the same {columns.size} columns"
    return None


def single_elements(plan: Indexed) -> str:
    return "the index changes along the inner axis"


class Selection(NamedTuple):
    """The operands are a mask and what to keep where it is nonzero: values in memory, or positions.

    Its kernel is called as `run(allocate, mask, kept)`, and calls `allocate(count)` for the output's address.
    The "place" kernel copies the other way, from that address to the chosen elements.
    """

    operands: tuple[Node, Node]
    axes: list[Axis]


def plan_selection(mask: DType, kept: Node, shape: Shape, strides: Sequence[Strides]) -> Selection:
    kept = Node(MEMORY, raw(kept.dtype)) if kept.op == MEMORY else kept
    return Selection((Node(MEMORY, mask), kept), padded(coalesce(axes_of(shape, strides)), 2, 2))


def by_blocks(plan: Selection) -> str:
    return f"blocks of the {size_of(plan.axes)} elements are counted, then written in order"


class IndexSums(NamedTuple):
    """Each row of a dense result is the sum, in their order, of the rows of values whose index is its own.

    The operands are the result, the values and the indices. On a GPU the indices come sorted and not
    negative, and a fourth operand holds the row of values that each belongs to.
    """

    dtypes: tuple[DType, DType, DType]
    rows: int
    skipped: int  # a row that stays zero, or -1
    picks: Axis
    columns: Axis
    parts: int = 1  # on the CPU: near-equal runs of the picks, whose results lie one after another


def by_result_rows(plan: IndexSums) -> str:
    if plan.parts > 1:
        return f"the rows are few and narrow, so each of {plan.parts} runs of the terms has sums of its own"
    return f"each of the {plan.rows} rows has one owner, which adds its terms in order"

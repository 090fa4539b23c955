"""The plans of solving, inverting or factoring a batch of small matrices, and of a large determinant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded

MOST_ROWS = 32  # and columns of a right side


class Matrices(NamedTuple):
    """`op` is "cholesky", "det", "inv", "qr", "slogdet" or "solve". Its results come before its inputs.

    `sides` counts the columns of a solution, or of Q. There are at least two batch axes.
    """

    op: str
    dtype: DType
    rows: int
    columns: int
    sides: int
    row_strides: Strides
    column_strides: Strides
    batch: list[Axis]


def plan_matrices(
    op: str, dtype: DType, batch: Shape, matrix: Shape, sides: int, strides: Sequence[Strides]
) -> Matrices:
    """Each operand has a stride for each batch axis, and then for its rows and its columns."""
    axes = padded(coalesce(axes_of(batch, [each[:-2] for each in strides])), 2, len(strides))
    axes.sort(key=lambda axis: -min(axis.size, 16))  # lanes take the fastest that fills them
    row_strides, column_strides = zip(*[each[-2:] for each in strides], strict=True)
    return Matrices(op, dtype, matrix[0], matrix[1], sides, row_strides, column_strides, axes)


def one_to_a_lane(plan: Matrices) -> str:
    return f"each lane takes a matrix of {plan.rows} x {plan.columns}"


class Determinant(NamedTuple):
    """`op` is "det" or "slogdet", of one matrix. The operands are its results, then the matrix."""

    op: str
    dtype: DType
    rows: int
    strides: Strides


def by_panels(plan: Determinant) -> str:
    return f"a matrix of {plan.rows} x {plan.rows} is eliminated a panel of columns at a time"

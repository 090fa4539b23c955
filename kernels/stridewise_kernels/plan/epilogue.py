"""Elementwise work that a matrix product or a convolution does on each result before storing it."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import Strides


class Epilogue(NamedTuple):
    """The expression's first node is a memory leaf that stands for the op's own result, rounded to its dtype.

    Each other leaf has strides along the result's axes, and takes an argument after the op's own operands.
    """

    expr: Expr
    strides: tuple[Strides, ...]


def joined(first: Expr, second: Expr) -> Expr:
    """One expression in which the first one's result is the first leaf of the second."""
    shift = len(first) - 1
    return (*first, *[node._replace(inputs=tuple([i + shift for i in node.inputs])) for node in second[1:]])


def chained(first: Epilogue | None, second: Epilogue | None) -> Epilogue | None:
    """One epilogue that feeds the first one's result to the second."""
    if first is None or second is None:
        return first or second
    return Epilogue(joined(first.expr, second.expr), first.strides + second.strides)

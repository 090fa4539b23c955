"""The plan of an expression with any number of stores and reductions, all over one set of axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.expr import MEMORY, REDUCE, STORE, Expr, Node
from stridewise_kernels.plan.axes import Axis, Shape, Strides, coalesce, flip, padded, reorder, size_of
from stridewise_kernels.plan.reduce import POSITIONAL


class Fused(NamedTuple):
    """There are at least two kept axes and one reduced axis, though they may have a single element."""

    expr: Expr
    operands: tuple[Node, ...]  # the leaves and the stores
    kept: list[Axis]
    reduced: list[Axis]
    offsets: Strides
    leader: int  # the operand whose memory order the loops follow

    @property
    def count(self) -> int:  # type: ignore[override]
        return size_of(self.reduced)

    @property
    def size(self) -> int:
        return size_of(self.kept) * self.count


def plan_fused(expr: Expr, shape: Shape, strides: Sequence[Strides], axes: Collection[int]) -> Fused:
    """`strides` holds each leaf's and store's in turn, broadcast to `shape`, which is not empty."""
    kept: list[Axis] = []
    reduced: list[Axis] = []
    for axis, (size, steps) in enumerate(zip(shape, zip(*strides, strict=True), strict=True)):
        if size != 1:
            (reduced if axis in axes else kept).insert(0, Axis(size, steps))
    operands = expressions.operands(expr)

    def extent(i: int) -> tuple[bool, int, bool]:
        op = operands[i].op
        return op in (MEMORY, STORE), size_of(a for a in kept + reduced if a.strides[i]), op == STORE

    leader = max(range(len(operands)), key=extent)
    kept, offsets = flip(kept, leader, (0,) * len(operands))
    if not any(node.op == REDUCE and node.literal in POSITIONAL for node in expr):
        reduced, offsets = flip(reduced, leader, offsets)
        reduced = reorder(reduced, leader)
    kept = padded(coalesce(reorder(kept, leader)), 2, len(operands))
    return Fused(expr, operands, kept, padded(coalesce(reduced), 1, len(operands)), offsets, leader)

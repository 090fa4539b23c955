"""The plan of an expression with any number of stores and reductions, all over one set of axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.expr import MEMORY, REDUCE, STORE, Expr, Node
from stridewise_kernels.plan.axes import (
    Axis,
    Shape,
    Strides,
    coalesce,
    flip,
    kept_and_reduced,
    padded,
    reorder,
    size_of,
)
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.reduce import POSITIONAL
from stridewise_kernels.plan.stages import Scope

_LONGEST_SPLIT_RUN = 128


class Fused(NamedTuple):
    """A row is the elements at one point of the kept axes.

    There are at least two kept axes and one reduced axis, though they may have a single element.
    """

    expr: Expr
    operands: tuple[Node, ...]  # the leaves and the stores
    kept: list[Axis]
    reduced: list[Axis]
    offsets: Strides
    leader: int  # the operand whose memory order the loops follow
    arguments: tuple[int, ...]  # for each operand, its place among the kernel's arguments
    siblings: int = 1  # neighbouring rows whose reductions are one

    @property
    def count(self) -> int:  # type: ignore[override]
        return size_of(self.reduced)

    @property
    def size(self) -> int:
        return size_of(self.kept) * self.count


def plan_fused(
    expr: Expr, shape: Shape, strides: Sequence[Strides], axes: Collection[int], stores_first: bool = False
) -> Fused:
    """`strides` holds each leaf's and store's in turn, broadcast to `shape`, which is not empty.

    The kernel takes its arguments in that order too, unless the stores are wanted first.
    """
    kept, reduced = kept_and_reduced(shape, strides, axes)
    operands = expressions.operands(expr)

    def extent(i: int) -> tuple[bool, int, bool]:
        op = operands[i].op
        return op in (MEMORY, STORE), size_of(a for a in kept + reduced if a.strides[i]), op == STORE

    leader = max(range(len(operands)), key=extent)
    kept, offsets = flip(kept, leader, (0,) * len(operands))
    if not _counts_positions(expr):
        reduced, offsets = flip(reduced, leader, offsets)
        reduced = reorder(reduced, leader)
    kept, reduced = coalesce(reorder(kept, leader)), coalesce(reduced)
    if not reduced and not any(node.op == REDUCE for node in expr):
        reduced, kept = kept[:1], kept[1:]  # any axis can serve as the rows, so take the fastest
    order = sorted(range(len(operands)), key=lambda i: stores_first and operands[i].op != STORE)
    kept, reduced = padded(kept, 2, len(operands)), padded(reduced, 1, len(operands))
    return Fused(expr, operands, kept, reduced, offsets, leader, tuple(map(order.index, range(len(order)))))


def scopes_of(plan: Fused) -> tuple[Scope, ...]:
    scopes = [Scope.ROW if operand.op == STORE else Scope.UNIFORM for operand in plan.operands]
    for axes, scope in (plan.kept, Scope.ROW), (plan.reduced, Scope.ELEMENT):
        for axis in axes:
            for i, stride in enumerate(axis.strides):
                if stride:
                    scopes[i] = scope
    return tuple(scopes)


def side_by_side(plan: Fused) -> str | None:
    across, along = plan.kept[0], plan.reduced[0]
    across_step, along_step = (abs(axis.strides[plan.leader]) or 1 << 63 for axis in (across, along))
    is_faster = across_step < along_step and along.size > 1 and (across.size >= 4 or along.size < 64)
    if across.size > 1 and (is_faster or along.size <= SHORT_AXIS // 2 < across.size):
        return "rows lie side by side in memory, so each lane takes a row"
    return None


def end_to_end(plan: Fused) -> str:
    return f"vectors follow rows of {plan.count} elements"


def as_siblings(plan: Fused) -> Fused | None:
    """Where a row's short runs alternate with its neighbours', each place in a run becomes a row of its own.

    That is so for group norm with channels last. The plan's rows are then channels, in groups of siblings.
    """
    run, *others = plan.reduced
    if (
        others
        and run.size < _LONGEST_SPLIT_RUN
        and not _counts_positions(plan.expr)
        and not is_in_order(plan)
    ):
        merged = coalesce([run, plan.kept[0]])
        if len(merged) == 1:
            return plan._replace(kept=[*merged, *plan.kept[1:]], reduced=others, siblings=run.size)
    return None


def _counts_positions(expr: Expr) -> bool:
    return any(node.op == REDUCE and node.literal in POSITIONAL for node in expr)


def reduces(plan: Fused) -> bool:
    return any(node.op == REDUCE for node in plan.expr)


def is_in_order(plan: Fused) -> bool:
    return any(node.op == REDUCE and node.literal == "prod" and node.dtype.kind == "c" for node in plan.expr)

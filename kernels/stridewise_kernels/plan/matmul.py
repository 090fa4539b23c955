"""The plan of a matrix product C = A @ B with batch axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.dtypes import DType, bool_
from stridewise_kernels.expr import MEMORY, Expr, Node
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, reorder, size_of
from stridewise_kernels.plan.reduce import Reduction, plan_reduction

C, A, B, LEAVES = range(4)  # the operands, and where those of the epilogue start


class Matmul(NamedTuple):
    """Every axis has strides for C, A, B and the epilogue's further leaves, in that order. None is empty.

    A kernel takes its arguments in the caller's order, whether or not the plan is swapped.
    """

    dtypes: tuple[DType, DType, DType]  # the first is the product's, before any epilogue
    m: Axis
    n: Axis
    k: Axis
    batch: list[Axis]
    is_swapped: bool  # whether this is Cᵀ = Bᵀ @ Aᵀ, so that the kernel takes the caller's B as its A
    epilogue: Expr | None = None

    @property
    def multiplications(self) -> int:
        return size_of([self.m, self.n, self.k, *self.batch])

    @property
    def operands(self) -> tuple[Node, ...]:
        stored = self.epilogue[-1].dtype if self.epilogue else self.dtypes[C]
        further = expressions.leaves(self.epilogue)[1:] if self.epilogue else ()
        return (*[Node(MEMORY, dtype) for dtype in (stored, *self.dtypes[A:])], *further)

    def is_dense(self, operand: int, axis: Axis) -> bool:
        dtype = self.epilogue[-1].dtype if self.epilogue and operand == C else self.dtypes[operand]
        return axis.size == 1 or axis.strides[operand] == dtype.size


class UnfusableError(Exception):
    """From a kernel that suits a product but can't apply its epilogue, which must then run by itself."""


def refuse_epilogue(plan: Matmul) -> None:
    if plan.epilogue:
        raise UnfusableError


def exchanged(items: tuple[Any, ...]) -> Any:
    """One item for each operand, with A's and B's the other way round."""
    return items[C], items[B], items[A], *items[LEAVES:]


def swapped(plan: Matmul) -> Matmul:
    """The same product as Cᵀ = Bᵀ @ Aᵀ."""
    m, n, k, *batch = (Axis(a.size, exchanged(a.strides)) for a in (plan.n, plan.m, plan.k, *plan.batch))
    return Matmul(exchanged(plan.dtypes), m, n, k, batch, not plan.is_swapped, plan.epilogue)


def in_callers_order(plan: Matmul, prepare: Callable[[Matmul], Callable[..., int]]) -> Callable[..., int]:
    """For kernels that take the plan's own A first."""
    run = prepare(plan._replace(is_swapped=False))
    return (lambda *arguments: run(*exchanged(arguments))) if plan.is_swapped else run


def plan_matmul(
    dtypes: tuple[DType, DType, DType], shape: Shape, strides: Sequence[Strides], epilogue: Expr | None = None
) -> Matmul:
    """`shape` is (*batch, m, n, k). Each operand has a stride along every axis, zero if it lacks it."""
    m, n, k = (Axis(shape[i], tuple([steps[i] for steps in strides])) for i in (-3, -2, -1))
    batch = coalesce(reorder(axes_of(shape[:-3], [steps[:-3] for steps in strides]), C))
    plan = Matmul(dtypes, m, n, k, batch, False, epilogue)
    if min(m.size, n.size) > 1 and abs(m.strides[C]) < abs(n.strides[C]):
        plan = swapped(plan)  # vectors follow n, which should be C's fast axis
    m, batch = plan.m, plan.batch
    if batch and not batch[0].strides[B]:  # matrices that share a B may be one taller matrix
        taller = batch[:1] if m.size == 1 else coalesce([m, batch[0]])
        if len(taller) == 1:
            return plan._replace(m=taller[0], batch=batch[1:])
    return plan


def matrix_vector(plan: Matmul) -> str | None:
    if min(plan.m.size, plan.n.size) == 1:
        return (
            "one operand is a vector, so each element of the other is used once and nothing is worth packing"
        )
    return None


def as_reduction(plan: Matmul) -> Reduction:
    """The same product as a sum of elementwise products over k, with operands in the caller's order."""
    refuse_epilogue(plan)
    plan = swapped(plan) if plan.is_swapped else plan
    builder, dtype = expressions.Builder(), plan.dtypes[C].arithmetic
    builder.apply("multiply", dtype, *(builder.cast(builder.memory(plan.dtypes[i]), dtype) for i in (A, B)))
    shape, strides = zip(plan.k, plan.m, plan.n, *plan.batch, strict=True)
    name = "max" if dtype is bool_ else "sum"
    return plan_reduction(
        name, builder.finish(), plan.dtypes[C], shape, list(zip(*strides, strict=True)), (0,)
    )

"""The plan of a matrix product C = A @ B with batch axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.dtypes import DType, bool_
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, reorder, size_of
from stridewise_kernels.plan.reduce import Reduction, plan_reduction

C, A, B = range(3)


class Matmul(NamedTuple):
    """Every axis has strides for C, A and B, in that order. No axis is empty."""

    dtypes: tuple[DType, DType, DType]
    m: Axis
    n: Axis
    k: Axis
    batch: list[Axis]
    is_swapped: bool  # whether this is Cᵀ = Bᵀ @ Aᵀ, so that the kernel takes the caller's B as its A

    @property
    def multiplications(self) -> int:
        return size_of([self.m, self.n, self.k, *self.batch])

    def is_dense(self, operand: int, axis: Axis) -> bool:
        return axis.size == 1 or axis.strides[operand] == self.dtypes[operand].size


def swapped(plan: Matmul) -> Matmul:
    """The same product as Cᵀ = Bᵀ @ Aᵀ."""

    def exchanged(items: tuple[Any, ...]) -> Any:
        return items[C], items[B], items[A]

    m, n, k, *batch = (Axis(a.size, exchanged(a.strides)) for a in (plan.n, plan.m, plan.k, *plan.batch))
    return Matmul(exchanged(plan.dtypes), m, n, k, batch, not plan.is_swapped)


def plan_matmul(dtypes: tuple[DType, DType, DType], shape: Shape, strides: Sequence[Strides]) -> Matmul:
    """`shape` is (*batch, m, n, k). Each operand has a stride along every axis, zero if it lacks it."""
    m, n, k = (Axis(shape[i], tuple([steps[i] for steps in strides])) for i in (-3, -2, -1))
    batch = coalesce(reorder(axes_of(shape[:-3], [steps[:-3] for steps in strides]), C))
    plan = Matmul(dtypes, m, n, k, batch, False)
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
    """The same product as a sum of elementwise products over k."""
    builder, dtype = expressions.Builder(), plan.dtypes[C].arithmetic
    builder.apply("multiply", dtype, *(builder.cast(builder.memory(plan.dtypes[i]), dtype) for i in (A, B)))
    shape, strides = zip(plan.k, plan.m, plan.n, *plan.batch, strict=True)
    name = "max" if dtype is bool_ else "sum"
    return plan_reduction(
        name, builder.finish(), plan.dtypes[C], shape, list(zip(*strides, strict=True)), (0,)
    )

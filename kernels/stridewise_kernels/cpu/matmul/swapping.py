"""Computing C = A @ B as Cᵀ = Bᵀ @ Aᵀ, where that suits a kernel better."""

from __future__ import annotations

from collections.abc import Callable

from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.matmul import A, Matmul, swapped
from stridewise_kernels.registry import Run


def is_better_swapped(plan: Matmul) -> bool:
    """Whether a tile's vectors are better filled along m: n is short, and A's columns are contiguous."""
    return plan.n.size <= SHORT_AXIS < plan.m.size // 4 and plan.is_dense(A, plan.m)


def prepare_swapped(prepare: Callable[[Matmul], Run], plan: Matmul) -> Run:
    """The result takes its operands in the plan's own order."""
    run = prepare(swapped(plan))
    return lambda c, a, b: run(c, b, a)

"""Computing C = A @ B as Cᵀ = Bᵀ @ Aᵀ, where that suits a kernel better.

The kernel exchanges A and B itself, so that a launch has no Python between its caller and its tasks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.jit.loader import Builder
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.matmul import A, Matmul, exchanged
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, select


def is_better_swapped(plan: Matmul) -> bool:
    """Whether a tile's vectors are better filled along m: n is short, and A's columns are contiguous."""
    return plan.n.size <= SHORT_AXIS < plan.m.size // 4 and plan.is_dense(A, plan.m)


@staged
def _in_plans_order(block: Any, is_swapped: Value) -> Any:
    fields = {name: getattr(block, name) for name in ("pointers", "row_strides", "column_strides")}
    return block._replace(**{name: select(is_swapped != 0, exchanged(x), x) for name, x in fields.items()})


def product_task(operands: int, body: Any, detail_class: Any) -> Callable[..., Any]:
    """A `block_task` whose body sees the plan's own A and B. The detail has a field `is_swapped`."""

    @compiled
    def run_block(block: Any, detail: Any, scratch: int) -> int:
        return body(_in_plans_order(block, detail.is_swapped), detail, scratch)

    return block_task(operands, run_block, detail_class)


def product_launcher(
    build: Builder, spec: Hashable, axes: Sequence[Axis], block: tuple[int, int], time: float, detail: Any
) -> Run:
    """For a `product_task` over the plan's axes, each of whose elements takes `time`."""
    given = [Axis(size, exchanged(strides)) for size, strides in axes] if detail.is_swapped else list(axes)
    return grid_launcher(build, spec, *grid_for(given, (0,) * len(given[0].strides), block, time), detail)

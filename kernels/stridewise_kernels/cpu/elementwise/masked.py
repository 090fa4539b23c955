"""`x[mask] = value`. It stores only the chosen elements, so other threads may write the rest meanwhile.

The expression is `where(mask, value, x)`, with the mask as its first node and x as its last leaf.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import accesses_for, lanes_for, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.elementwise.rows import RowSpec, element_time, register_lanes
from stridewise_kernels.cpu.native import by_vectors
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.expr import evaluate
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.plan.elementwise import Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, splat


def build(spec: RowSpec) -> Callable[..., Any]:
    accesses, lanes = spec.accesses, spec.lanes

    def assign(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> None:
        at = step_along(accesses, pointers, strides, column)

        def read(i: int) -> Number:
            return accesses[i + 1].read(at[i + 1], strides[i + 1], lanes, count)

        chosen = splat(read(0), lanes) if count is None else read(0) & simd.first_lanes(count, lanes)
        value = splat(evaluate(spec.expr[:-2], read), lanes)
        simd.store_where(at[0], None if accesses[0].step == 1 else strides[0], value, chosen)

    @procedure
    def assign_row(pointers: Pointers, strides: Any, columns: Value) -> None:
        by_vectors(columns, lanes, partial(assign, pointers, strides))

    @compiled
    def assign_rows(block: Any, detail: Any, scratch: int) -> int:
        for row in range(block.rows):
            assign_row(advance(block.pointers, block.row_strides, row), block.column_strides, block.columns)
        return 0

    return block_task(len(accesses), assign_rows)


def applies(plan: Elementwise) -> str:
    return "only the elements that the mask chooses are stored"


def prepare(plan: Elementwise) -> Run:
    accesses = accesses_for(plan.operands, plan.axes[0].strides, plan.size)
    spec = RowSpec(plan.expr, accesses, lanes_for(accesses, register_lanes(plan)))
    time = element_time(plan, accesses)
    return grid_launcher(build, spec, *grid_for(plan.axes, plan.offsets, row_block(plan.axes, time), time))

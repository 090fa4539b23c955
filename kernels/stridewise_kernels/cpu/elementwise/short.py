"""For an output whose rows have a few elements and follow each other: a vector holds many rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.elementwise.rows import element_time, register_lanes, streams
from stridewise_kernels.cpu.native import CACHE_LINE, least
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.expr import MEMORY, Expr, cost, evaluate
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.elementwise import Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, splat

MOST_INSTRUCTIONS = 160  # in one step, which bounds the compile time


class ShortSpec(NamedTuple):
    """`accesses` run down the rows. A dense operand's rows follow each other, and need no shuffle."""

    expr: Expr
    accesses: tuple[Access, ...]
    is_dense: tuple[bool, ...]
    is_column: tuple[bool, ...]  # the same value along each row
    width: int
    rows_per_step: int
    streaming: bool


def _read_rows(spec: ShortSpec, i: int, at: Value, block: Any, rows: Value | None) -> Number:
    """One operand's values for a step's rows, in the output's order."""
    access, width, step = spec.accesses[i], spec.width, spec.rows_per_step
    if spec.is_dense[i]:
        return simd.load(at, access.dtype, step * width, None if rows is None else rows * width)
    if spec.is_column[i]:
        column = access.read(at, block.row_strides[i], step, rows)
        return column if column.lanes == 1 else simd.pick(column, sorted([*range(step)] * width))
    columns = [
        access.read(at + j * block.column_strides[i], block.row_strides[i], step, rows) for j in range(width)
    ]
    if columns[0].lanes == 1:
        return simd.pick(simd.join(columns), [*range(width)] * step)
    return simd.interleave(columns)


def build(spec: ShortSpec) -> Callable[..., Any]:
    width, step = spec.width, spec.rows_per_step
    boundary, finish = CACHE_LINE if spec.streaming else 1, simd.fence_if(spec.streaming)

    @staged
    def compute(block: Any, row: Value, rows: Value | None) -> None:
        at = advance(block.pointers, block.row_strides, row)
        count = None if rows is None else rows * width
        value = evaluate(spec.expr, lambda i: _read_rows(spec, i + 1, at[i + 1], block, rows), count)
        simd.store(at[0], splat(value, step * width), count, spec.streaming)

    @compiled
    def run_rows(block: Any, detail: Any, scratch: int) -> int:
        whole = 0 if block.pointers[0] % boundary else block.rows - block.rows % step
        for row in range(0, whole, step):
            compute(block, row, None)
        for row in range(whole, block.rows, step):
            compute(block, row, least(block.rows - row, step))
        finish()
        return 0

    return block_task(len(spec.accesses), run_rows)


def prepare(plan: Elementwise) -> Run:
    columns, rows = plan.axes[:2]
    accesses = accesses_for(plan.operands, rows.strides, plan.size)
    is_dense = tuple(
        operand.op == MEMORY and plan.is_dense(i) and rows.strides[i] == columns.size * operand.dtype.size
        for i, operand in enumerate(plan.operands)
    )
    accesses = tuple(a._replace(step=1) if dense else a for a, dense in zip(accesses, is_dense, strict=True))
    is_column = tuple(stride == 0 for stride in columns.strides)
    step = lanes_for(accesses, register_lanes(plan))
    if cost(plan.expr) * columns.size > MOST_INSTRUCTIONS:
        step = max(step >> (columns.size - 1).bit_length() - 1, 1)
    fills_lines = step * plan.operands[0].dtype.size % CACHE_LINE == 0 and len(plan.axes) == 2
    streaming = fills_lines and streams(plan, accesses[0], plan.size)
    spec = ShortSpec(plan.expr, accesses, is_dense, is_column, columns.size, step, streaming)
    time = element_time(plan, accesses)
    return grid_launcher(
        build, spec, *grid_for(plan.axes, plan.offsets, row_block(plan.axes, time, 64), time)
    )

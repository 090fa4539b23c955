"""The general form: each vector comes from one row.

A row's last few elements are masked, or go singly, or make a vector that overlaps the one before.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import caches, simd
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.buffers import pool
from stridewise_kernels.cpu.native import CACHE_LINE, by_vectors, each, least
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.expr import MEMORY, Expr, evaluate
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.plan.axes import size_of
from stridewise_kernels.plan.elementwise import Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, splat

_LEAST_STREAMED_ROW_BYTES = 1024
# From this cost an expression is a long chain of dependent instructions, best interleaved with a few others.
_HEAVY_COST, _LEAST_UNROLLED_COLUMNS = 20, 256
_MANY_ROWS, _FEW_VECTORS = 256, 16  # for the tails of rows to deserve a kernel of their own


class RowSpec(NamedTuple):
    expr: Expr
    accesses: tuple[Access, ...]
    lanes: int
    streaming: bool = False
    overlaps: bool = False  # for rows of at least `lanes` columns


def _evaluate(spec: RowSpec, at: Pointers, strides: Any, lanes: int, count: Value | None) -> Number:
    return evaluate(
        spec.expr, lambda i: spec.accesses[i + 1].read(at[i + 1], strides[i + 1], lanes, count), count
    )


def _computer(spec: RowSpec, lanes: int) -> Any:
    @procedure
    def compute(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> None:
        at = step_along(spec.accesses, pointers, strides, column)
        value = _evaluate(spec, at, strides, lanes, count)
        if spec.streaming and count is None:
            simd.store(at[0], splat(value, lanes), streaming=True)
        else:
            spec.accesses[0].write(at[0], strides[0], value, lanes, count)

    return compute


def _row_function(spec: RowSpec) -> Any:
    lanes, out_size = spec.lanes, spec.accesses[0].dtype.size
    compute, compute_one = _computer(spec, lanes), _computer(spec, 1)

    @procedure
    def mask_tail(pointers: Pointers, strides: Any, columns: Value) -> None:
        by_vectors(columns, lanes, partial(compute, pointers, strides))

    @procedure
    def finish_singly(pointers: Pointers, strides: Any, columns: Value) -> None:
        def step(column: Value, count: Value | None) -> None:
            if count is None:
                compute(pointers, strides, column, None)
            else:
                each(column, columns, lambda at: compute_one(pointers, strides, at, None))

        by_vectors(columns, lanes, step)

    @procedure
    def overlap_tail(pointers: Pointers, strides: Any, columns: Value) -> None:
        """The last vector is computed first, since an input may be the output."""
        at = step_along(spec.accesses, pointers, strides, columns - lanes)
        last = _evaluate(spec, at, strides, lanes, None)
        each(0, columns - lanes, lambda column: compute(pointers, strides, column, None), lanes)
        spec.accesses[0].write(at[0], strides[0], last, lanes)

    @compiled
    def stream(pointers: Pointers, strides: Any, columns: int) -> None:
        """Streaming stores start on a cache line, which the elements of a misaligned output never do."""
        gap, column = -pointers[0] % CACHE_LINE, 0
        head = columns if gap % out_size else least(gap // out_size, columns)
        while column < columns:
            while column >= head and column + lanes <= columns:
                compute(pointers, strides, column, None)
                column += lanes
            count = least((head if column < head else columns) - column, lanes)
            if count > 0:
                compute(pointers, strides, column, count)
                column += count

    if spec.streaming:
        return stream
    if spec.overlaps:
        return overlap_tail
    is_masking_cheap = all(access.masks_cheaply for access in spec.accesses)
    return mask_tail if is_masking_cheap or expressions.cost(spec.expr) >= _HEAVY_COST // 2 else finish_singly


def block_function(spec: RowSpec) -> Any:
    """A body for `block_task`."""
    run_row, finish = _row_function(spec), simd.fence_if(spec.streaming)

    @compiled
    def run_rows(block: Any, detail: Any, scratch: int) -> int:
        for row in range(block.rows):
            run_row(advance(block.pointers, block.row_strides, row), block.column_strides, block.columns)
        finish()
        return 0

    return run_rows


def build(spec: RowSpec) -> Callable[..., Any]:
    return block_task(len(spec.accesses), block_function(spec))


def register_lanes(plan: Elementwise) -> int:
    return target.current().lanes(expressions.widest(plan.expr))


def element_time(plan: Elementwise, accesses: tuple[Access, ...]) -> float:
    computing = expressions.cost(plan.expr) * INSTRUCTION_TIME / register_lanes(plan)
    return nanoseconds_to_move(accesses) + computing


def streams(plan: Elementwise, out: Access, columns: int) -> bool:
    """Past the caches, an ordinary store first reads the line that it is about to overwrite."""
    cache, nbytes = caches.shared_bytes(), plan.size * out.dtype.size
    has_fresh_pages = plan.is_new and nbytes > pool.limit_bytes  # which are cached as they are zeroed
    if nbytes < 1.5 * cache or out.step != 1 or has_fresh_pages:
        return False
    sizes = [size_of(axis for axis in plan.axes if axis.strides[i]) for i in plan.in_memory]
    touched = sum(size * plan.operands[i].dtype.size for i, size in zip(plan.in_memory, sizes, strict=True))
    return touched >= 2.5 * cache and columns * out.dtype.size >= _LEAST_STREAMED_ROW_BYTES


def spec_for(plan: Elementwise, accesses: tuple[Access, ...], columns: int) -> RowSpec:
    lanes, cost = register_lanes(plan), expressions.cost(plan.expr)
    streaming = streams(plan, accesses[0], columns)
    if columns >= _LEAST_UNROLLED_COLUMNS and cost >= _HEAVY_COST:
        lanes *= target.current().registers // (8 if cost >= 2 * _HEAVY_COST else 16)
    if streaming:
        lanes = max(lanes, CACHE_LINE // accesses[0].dtype.size)
    return RowSpec(plan.expr, accesses, lanes_for(accesses, lanes), streaming)


def _with_overlapping_tails(spec: RowSpec, columns: int) -> RowSpec:
    """A masked store stalls any load from the lanes that it skipped, as the next row's is when in place."""
    lanes = min(spec.lanes, 1 << columns.bit_length() - 1)
    wastes_work = lanes < spec.lanes and expressions.cost(spec.expr) >= _HEAVY_COST // 2
    return spec if spec.streaming or wastes_work else spec._replace(lanes=lanes, overlaps=True)


def prepare(plan: Elementwise) -> Run:
    strides = plan.axes[0].strides
    if plan.size == 1:  # any stride serves, so share the kernel of contiguous operands
        strides = tuple(operand.dtype.size * (operand.op == MEMORY) for operand in plan.operands)
    accesses = accesses_for(plan.operands, strides, plan.size)
    time = element_time(plan, accesses)
    block = row_block(plan.axes, time)
    spec = spec_for(plan, accesses, block[1])
    columns = plan.axes[0].size
    if block[1] == columns <= _FEW_VECTORS * spec.lanes and plan.size >= _MANY_ROWS * columns:
        spec = _with_overlapping_tails(spec, columns)
    return grid_launcher(build, spec, *grid_for(plan.axes, plan.offsets, block, time))

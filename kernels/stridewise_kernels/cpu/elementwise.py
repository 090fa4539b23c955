"""Elementwise kernels: any expression over any strides, in three forms that differ in how vectors are filled.

`rows` takes each vector from one row. `short` packs many short rows into a vector. `tiles` first transposes
the inputs that run across the output's rows. The last vector of a row is masked, so nothing is read or
written outside an operand, and an input may be the output itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import caches, copy, simd
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.entry import SCRATCH_BYTES
from stridewise_kernels.cpu.native import CACHE_LINE, least
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import raw
from stridewise_kernels.expr import MEMORY, Expr, evaluate
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import even_block, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS, Elementwise, crossing_axis, with_second_axis
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, splat

_LEAST_STREAMED_ROW_BYTES = 1024
_MOST_TILED_INPUTS = 4
# A long chain of dependent instructions runs faster with a few others interleaved.
_LEAST_UNROLLED_COST, _LEAST_UNROLLED_COLUMNS = 20, 256


class RowSpec(NamedTuple):
    expr: Expr
    accesses: tuple[Access, ...]
    lanes: int
    streaming: bool
    tiled: tuple[int, ...] = ()  # the operands that reach the rows by way of a transposed copy


class ShortSpec(NamedTuple):
    """`accesses` run down the rows. A dense operand's rows follow each other, and need no shuffle."""

    expr: Expr
    accesses: tuple[Access, ...]
    is_dense: tuple[bool, ...]
    is_column: tuple[bool, ...]  # the same value along each row
    width: int
    rows_per_step: int
    streaming: bool


def _row_function(spec: RowSpec) -> Any:
    """`run_row(pointers, strides, columns)`."""
    accesses, lanes, streaming = spec.accesses, spec.lanes, spec.streaming
    out_size = accesses[0].dtype.size

    @staged
    def compute(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> None:
        at = step_along(accesses, pointers, strides, column)
        value = evaluate(spec.expr, lambda i: accesses[i + 1].read(at[i + 1], strides[i + 1], lanes, count))
        if streaming and count is None:
            simd.store(at[0], splat(value, lanes), streaming=True)
        else:
            accesses[0].write(at[0], strides[0], value, lanes, count)

    @compiled
    def run_row(pointers: Pointers, strides: Any, columns: int) -> None:
        whole = columns - columns % lanes
        for column in range(0, whole, lanes):
            compute(pointers, strides, column, None)
        if whole < columns:
            compute(pointers, strides, whole, columns - whole)

    @compiled
    def stream_row(pointers: Pointers, strides: Any, columns: int) -> None:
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

    return stream_row if streaming else run_row


def _no_op() -> None:
    pass


def _tile_shape(plan: Elementwise) -> tuple[int, int]:
    """Data in cache does best with a tile that fits L1; data from memory needs longer runs."""
    itemsize = max(plan.operands[i].dtype.size for i in plan.in_memory)
    row_bytes = 256 if plan.size * itemsize <= caches.shared_bytes() // 2 else 512
    return min(row_bytes // itemsize, 256), min(2 * row_bytes // itemsize, 512)


def _with_transposed_input(body: Any, operand: int, slot: int, access: Access) -> Any:
    """Wraps a body so that it finds one input transposed into scratch."""
    dtype = raw(access.dtype)
    transpose = copy.transposing_copier(dtype, dtype, target.current())
    start = slot * SCRATCH_BYTES // _MOST_TILED_INPUTS
    itemsize, tile = dtype.size, copy.tile_size(dtype, dtype)

    def replaced(items: tuple[Value, ...], item: Value) -> tuple[Value, ...]:
        return (*items[:operand], item, *items[operand + 1 :])

    @staged
    def source(block: Any) -> tuple[Value, Value]:
        return block.pointers[operand], block.column_strides[operand]

    @staged
    def redirected(block: Any, buffer: Value, pitch: Value) -> Any:
        return block._replace(
            pointers=replaced(block.pointers, buffer), row_strides=replaced(block.row_strides, pitch)
        )

    @compiled
    def run_tile(block: Any, detail: Any, scratch: int) -> int:
        at, stride = source(block)
        # An odd number of lines keeps the rows of the buffer in different cache sets.
        pitch = ((block.columns + tile - 1) * itemsize + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
        transpose(at, itemsize, stride, block.rows, block.columns, scratch + start, pitch)
        return body(redirected(block, scratch + start, pitch), detail, scratch)

    return run_tile


def build_rows(spec: RowSpec) -> Callable[..., Any]:
    run_row, finish = _row_function(spec), simd.fence if spec.streaming else staged(_no_op)

    @compiled
    def run_rows(block: Any, detail: Any, scratch: int) -> int:
        for row in range(block.rows):
            run_row(advance(block.pointers, block.row_strides, row), block.column_strides, block.columns)
        finish()
        return 0

    body = run_rows
    for slot, operand in enumerate(spec.tiled):
        body = _with_transposed_input(body, operand, slot, spec.accesses[operand])
    return block_task(len(spec.accesses), body)


def build_short(spec: ShortSpec) -> Callable[..., Any]:
    accesses, width, step = spec.accesses, spec.width, spec.rows_per_step

    @staged
    def compute(block: Any, row: Value, rows: Value | None) -> None:
        at = advance(block.pointers, block.row_strides, row)
        count = None if rows is None else rows * width

        def read(i: int) -> Number:
            if spec.is_dense[i]:
                return simd.load(at[i], accesses[i].dtype, step * width, count)
            places = [
                at[i] + column * block.column_strides[i]
                for column in range(1 if spec.is_column[i] else width)
            ]
            columns = [accesses[i].read(place, block.row_strides[i], step, rows) for place in places]
            if len(columns) == 1:
                return (
                    columns[0]
                    if columns[0].lanes == 1
                    else simd.pick(columns[0], sorted([*range(step)] * width))
                )
            if columns[0].lanes == 1:
                return simd.pick(simd.join(columns), [*range(width)] * step)
            return simd.interleave(columns)

        simd.store(
            at[0], splat(evaluate(spec.expr, lambda i: read(i + 1)), step * width), count, spec.streaming
        )

    boundary, finish = (CACHE_LINE, simd.fence) if spec.streaming else (1, staged(_no_op))

    @compiled
    def run_rows(block: Any, detail: Any, scratch: int) -> int:
        whole = 0 if block.pointers[0] % boundary else block.rows - block.rows % step
        for row in range(0, whole, step):
            compute(block, row, None)
        for row in range(whole, block.rows, step):
            compute(block, row, least(block.rows - row, step))
        finish()
        return 0

    return block_task(len(accesses), run_rows)


def _register_lanes(plan: Elementwise) -> int:
    return target.current().lanes(expressions.widest(plan.expr))


def _element_time(plan: Elementwise, accesses: tuple[Access, ...], lanes: int) -> float:
    return nanoseconds_to_move(accesses) + expressions.cost(plan.expr) * INSTRUCTION_TIME / lanes


def _streams(plan: Elementwise, accesses: tuple[Access, ...], columns: int) -> bool:
    """Past the caches, an ordinary store first reads the line that it is about to overwrite."""
    out, cache = accesses[0], caches.shared_bytes()
    if (
        out.step != 1
        or columns * out.dtype.size < _LEAST_STREAMED_ROW_BYTES
        or plan.size * out.dtype.size < 1.5 * cache
    ):
        return False
    touched = (
        size_of(a for a in plan.axes if a.strides[i]) * plan.operands[i].dtype.size for i in plan.in_memory
    )
    return sum(touched) >= 2.5 * cache


def _launch_rows(
    plan: Elementwise,
    accesses: tuple[Access, ...],
    block: tuple[int, int] | None,
    tiled: tuple[int, ...] = (),
) -> Run:
    lanes = _register_lanes(plan)
    time = _element_time(plan, accesses, lanes) * (2 if tiled else 1)
    block = block or row_block(plan.axes, time)
    streaming = _streams(plan, accesses, block[1])
    if block[1] >= _LEAST_UNROLLED_COLUMNS and expressions.cost(plan.expr) >= _LEAST_UNROLLED_COST:
        lanes *= (
            target.current().registers // 16 * (1 + (expressions.cost(plan.expr) >= 2 * _LEAST_UNROLLED_COST))
        )
    if streaming:
        lanes = max(lanes, CACHE_LINE // accesses[0].dtype.size)
    spec = RowSpec(plan.expr, accesses, lanes_for(accesses, lanes), streaming, tiled)
    return grid_launcher(build_rows, spec, *grid_for(plan.axes, plan.offsets, block, time))


def prepare_rows(plan: Elementwise) -> Run:
    strides = plan.axes[0].strides
    if plan.size == 1:  # any stride serves, so share the kernel of contiguous operands
        strides = tuple(operand.dtype.size * (operand.op == MEMORY) for operand in plan.operands)
    return _launch_rows(plan, accesses_for(plan.operands, strides, plan.size), None)


def prepare_tiles(plan: Elementwise) -> Run:
    plan = with_second_axis(plan, crossing_axis(plan) or 1)
    columns, rows = plan.axes[:2]
    accesses = list(accesses_for(plan.operands, columns.strides, plan.size))
    crossing = [i for i in plan.in_memory[1:] if accesses[i].is_gathered and plan.is_dense(i, 1)]
    tiled = tuple(crossing[:_MOST_TILED_INPUTS]) if rows.size > SHORT_AXIS // 2 else ()
    for operand in tiled:
        accesses[operand] = accesses[operand]._replace(step=1)
    most_rows, most_columns = _tile_shape(plan)
    block_rows = even_block(rows.size, most_rows, copy.LARGEST_TILE)
    block_columns = even_block(columns.size, most_columns * max(1, most_rows // 4 // block_rows), CACHE_LINE)
    return _launch_rows(plan, tuple(accesses), (block_rows, block_columns), tiled)


def prepare_short(plan: Elementwise) -> Run:
    columns, rows = plan.axes[:2]
    accesses = accesses_for(plan.operands, rows.strides, plan.size)
    is_dense = tuple(
        operand.op == MEMORY and plan.is_dense(i) and rows.strides[i] == columns.size * operand.dtype.size
        for i, operand in enumerate(plan.operands)
    )
    accesses = tuple(a._replace(step=1) if dense else a for a, dense in zip(accesses, is_dense, strict=True))
    lanes = _register_lanes(plan)
    time = _element_time(plan, accesses, lanes)
    is_column = tuple(stride == 0 for stride in columns.strides)
    lanes = lanes_for(accesses, lanes)
    fills_lines = lanes * plan.operands[0].dtype.size % CACHE_LINE == 0 and len(plan.axes) == 2
    streaming = fills_lines and _streams(plan, accesses, plan.size)
    spec = ShortSpec(plan.expr, accesses, is_dense, is_column, columns.size, lanes, streaming)
    return grid_launcher(
        build_short, spec, *grid_for(plan.axes, plan.offsets, row_block(plan.axes, time, 64), time)
    )

"""Gather and scatter by integer arrays, over any strides.

Negative indices count from the end. An index out of range is skipped and sets the status word, so no index
can reach outside the operand, even one that changes while the kernel runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import caches, simd
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.native import CACHE_LINE, by_vectors, each, least, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import bool_, int64, uint64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, procedure, staged
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.indexed import Indexed
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.indices import position_in
from stridewise_kernels.scalar.value import Value, constant, quotient, select

_ELEMENT_TIME, _COLUMN_TIME, _ROW_TIME, _UNCACHED_BYTE_TIME = 0.7, 0.3, 4.0, 0.05
_UNCACHED_BLOCK_TASKS = 4  # prefetching starts afresh in each block, so these take several tasks' time
_ROWS_AHEAD, _LINES_AHEAD, _LONG_ROWS_AHEAD = 8, 4, 2
_GROUP = 4  # single elements whose indices are tested together


class Spec(NamedTuple):
    is_scatter: bool
    accesses: tuple[Access, ...]
    lanes: int
    has_long_rows: bool = False
    columns: int = 0  # where the kernel is for one count of them


class Bounds(NamedTuple):
    """For each index operand, the size and stride of the axis that it picks from."""

    sizes: Strides
    strides: Strides


def _resolver(spec: Spec) -> Any:
    @staged
    def resolve(pointers: Pointers, bounds: Any) -> tuple[Value, Pointers]:
        """Whether all indices are in range, and the pointers with the indexed operand's moved to them."""
        address, is_valid = pointers[1], constant(True, bool_)
        for i in range(2, len(pointers)):
            index, fits = position_in(simd.load(pointers[i], spec.accesses[i].dtype, 1), bounds.sizes[i])
            address, is_valid = address + index * bounds.strides[i], is_valid & fits
        return is_valid, (pointers[0], address)

    return resolve


def _mover(spec: Spec) -> Any:
    source, destination = (0, 1) if spec.is_scatter else (1, 0)

    @staged
    def move(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> None:
        at = step_along(spec.accesses[:2], pointers, strides[:2], column)
        value = spec.accesses[source].read(at[source], strides[source], spec.lanes, count)
        out = spec.accesses[destination]
        out.write(at[destination], strides[destination], cast(value, out.dtype), spec.lanes, count)

    return move


def build_rows(spec: Spec) -> Callable[..., Any]:
    resolve, move, lanes = _resolver(spec), _mover(spec), spec.lanes

    @staged
    def start_of(block: Any, bounds: Any, row: Value) -> Value:
        return resolve(advance(block.pointers, block.row_strides, least(row, block.rows - 1)), bounds)[1][1]

    @procedure
    def move_row(at: Pointers, block: Any, later: Value) -> None:
        def step(column: Value, count: Value | None) -> None:
            # A row of a few thousand bytes ends before the hardware is reading ahead at full speed.
            if spec.has_long_rows and count is None:
                simd.prefetch(later + column * block.column_strides[1])
            move(at, block.column_strides, column, count)

        by_vectors(block.columns, lanes, step)

    @staged
    def prefetch(block: Any, bounds: Any, row: Value) -> None:
        """The hardware can't guess where the next rows start."""
        address = start_of(block, bounds, row)
        last_byte = (block.columns - 1) * block.column_strides[1]
        for line in range(_LINES_AHEAD):
            simd.prefetch(address + least(last_byte, line * CACHE_LINE), write=spec.is_scatter)

    @compiled
    def move_rows(block: Any, bounds: Any, scratch: int) -> int:
        for row in range(block.rows):
            prefetch(block, bounds, row + _ROWS_AHEAD)
            is_valid, at = resolve(advance(block.pointers, block.row_strides, row), bounds)
            if not is_valid:
                return 1
            move_row(at, block, start_of(block, bounds, row + _LONG_ROWS_AHEAD))
        return 0

    return block_task(len(spec.accesses), move_rows, Bounds)


def build_columns(spec: Spec) -> Callable[..., Any]:
    """No index changes from row to row, so each is read and checked once for a block."""
    resolve, move = _resolver(spec), _mover(spec)

    @staged
    def move_columns(block: Any, bounds: Any, scratch: Value) -> Value:
        strides, places, are_valid = block.column_strides, [], constant(True, bool_)
        for column in range(spec.columns):
            is_valid, at = resolve(step_along(spec.accesses, block.pointers, strides, column), bounds)
            places.append(at)
            are_valid &= is_valid

        def move_row(row: Value) -> None:
            for at in places:
                move(advance(at, block.row_strides[:2], row), strides, 0, None)

        with when(are_valid):
            each(0, block.rows, move_row)
        return 1 - are_valid.to(int64)

    return block_task(len(spec.accesses), move_columns, Bounds)


def build_elements(spec: Spec) -> Callable[..., Any]:
    resolve, move = _resolver(spec), _mover(spec)
    to_column = staged(lambda pointers, strides, column: step_along(spec.accesses, pointers, strides, column))

    @staged
    def resolve_group(pointers: Pointers, strides: Any, bounds: Any, column: Value) -> tuple[Value, Any]:
        """As `resolve`, for several elements, but a negative index counts as out of range."""
        places, are_plain = [], constant(True, bool_)
        for at in (to_column(pointers, strides, column + i) for i in range(_GROUP)):
            address = at[1]
            for i in range(2, len(at)):
                index = simd.load(at[i], spec.accesses[i].dtype, 1).to(int64)
                are_plain &= index.bits_as(uint64) < bounds.sizes[i].bits_as(uint64)
                address += index * bounds.strides[i]
            places.append((at[0], address))
        return are_plain, tuple(places)

    @procedure
    def move_group(places: Any, strides: Any, ahead: Value) -> None:
        simd.prefetch(ahead, write=spec.is_scatter)
        for at in places:
            move(at, strides, 0, None)

    @staged
    def sweep_step(block: Any, bounds: Any) -> Value:
        """Bytes for each column by which to prefetch the line that the next row picks from."""
        step = quotient(bounds.sizes[2] * bounds.strides[2], block.columns)
        return select(abs(step) <= 4 * CACHE_LINE // _GROUP, step, 0)

    @compiled
    def move_elements(block: Any, bounds: Any, scratch: int) -> int:
        step = sweep_step(block, bounds)
        for row in range(block.rows):
            pointers, column = advance(block.pointers, block.row_strides, row), 0
            following = pointers[1] + block.row_strides[1]
            while column + _GROUP <= block.columns:
                are_plain, places = resolve_group(pointers, block.column_strides, bounds, column)
                if not are_plain:
                    break
                move_group(places, block.column_strides, following + column * step)
                column += _GROUP
            for rest in range(column, block.columns):
                is_valid, at = resolve(to_column(pointers, block.column_strides, rest), bounds)
                if not is_valid:
                    return 1
                move(at, block.column_strides, 0, None)
        return 0

    return block_task(len(spec.accesses), move_elements, Bounds)


def _launch(
    build: Callable[[Spec], Any], plan: Indexed, spec: Spec, time: float, block_tasks: int = 1
) -> Run:
    bounds = Bounds((0, 0, *(i.size for i in plan.indices)), (0, 0, *(i.stride for i in plan.indices)))
    grid = grid_for(plan.axes, (0,) * len(plan.operands), row_block(plan.axes, time / block_tasks), time)
    return grid_launcher(build, spec, *grid, bounds, in_order=plan.is_order_visible)


def prepare_rows(plan: Indexed) -> Run:
    accesses = accesses_for(plan.operands, plan.axes[0].strides, 0, outputs=0)
    lanes = lanes_for(accesses, target.current().lanes(plan.operands[0].dtype))
    time = nanoseconds_to_move(accesses) + _ROW_TIME / plan.axes[0].size
    is_long = not plan.is_scatter and plan.axes[0].size * accesses[1].dtype.size > _LINES_AHEAD * CACHE_LINE
    spec = Spec(plan.is_scatter, accesses, lanes, is_long)
    if is_long and max(abs(i.size * i.stride) for i in plan.indices) > caches.shared_bytes() // 2:
        time += accesses[1].dtype.size * _UNCACHED_BYTE_TIME
        return _launch(build_rows, plan, spec, time, _UNCACHED_BLOCK_TASKS)
    return _launch(build_rows, plan, spec, time)


def prepare_columns(plan: Indexed) -> Run:
    accesses = accesses_for(plan.operands, plan.axes[0].strides, 0, outputs=0)
    return _launch(
        build_columns, plan, Spec(plan.is_scatter, accesses, 1, columns=plan.axes[0].size), _COLUMN_TIME
    )


def prepare_elements(plan: Indexed) -> Run:
    accesses = accesses_for(plan.operands, plan.axes[0].strides, 0, outputs=0)
    return _launch(
        build_elements, plan, Spec(plan.is_scatter, accesses, 1), _ELEMENT_TIME * len(plan.indices)
    )

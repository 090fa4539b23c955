"""The inner and outer forms, and the merge of their chunks. The operands are the output and the leaves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import accumulate, simd
from stridewise_kernels.cpu.access import Access, step_along
from stridewise_kernels.cpu.blocks import block_task
from stridewise_kernels.cpu.native import Integer, least
from stridewise_kernels.cpu.records import Nest, Pointers, advance, divide, locate
from stridewise_kernels.dtypes import DType, float64, int64, uint64
from stridewise_kernels.expr import Expr, evaluate
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.reducers import Reducer, State, reducer_for
from stridewise_kernels.scalar.value import Number, Value, splat

_INNER_PREFETCH = 4096  # bytes ahead


class Scale(NamedTuple):
    """What `reducer_for` needs to know of the number of values."""

    is_huge: bool
    is_few: bool
    may_regroup: bool


class Spec(NamedTuple):
    name: str
    expr: Expr
    accesses: tuple[Access, ...]
    lanes: int
    scale: Scale
    is_partial: bool  # whether the output takes states rather than results
    width: int  # inner form: results that alternate in a vector. Outer form: rows absorbed at once.


class MergeSpec(NamedTuple):
    name: str
    dtype: DType
    out: Access
    scale: Scale


class Detail(NamedTuple):
    """A run is one pass along the first reduced axis; `nest` holds the others."""

    elements: int
    chunk_length: int
    run_length: int
    pass_length: int
    ahead: int  # bytes that the outer form prefetches
    divisor_bits: int
    plane_stride: int
    run_strides: Strides
    nest: Nest


def _reducer(spec: Spec) -> Reducer:
    return reducer_for(spec.name, spec.expr[-1].dtype, *spec.scale)


def _read(spec: Spec, at: Pointers, strides: Any, count: Value | None, ahead: Integer) -> Number:
    def read(i: int) -> Number:
        if count is None:
            spec.accesses[i].prefetch(at[i], spec.lanes, ahead)
        return spec.accesses[i].read(at[i], strides[i], spec.lanes, count)

    return evaluate(spec.expr, lambda i: read(i + 1))


def _deliver(reducer: Reducer, out: Access, is_partial: bool) -> Any:
    @staged
    def deliver(state: State, at: Value, stride: Value, detail: Any, count: Value | None) -> None:
        lanes = state[0].lanes
        if is_partial:
            for plane, words in enumerate(accumulate.to_words(state)):
                out.write(at + plane * detail.plane_stride, stride, words, lanes, count)
        else:
            result = reducer.finish(state, detail.divisor_bits.bits_as(float64))
            out.write(at, stride, cast(result, out.dtype), lanes, count)

    return deliver


def build_inner(spec: Spec) -> Callable[..., Any]:
    reducer, lanes, width = _reducer(spec), spec.lanes, spec.width

    def read(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> Number:
        return _read(
            spec, step_along(spec.accesses, pointers, strides, column), strides, count, _INNER_PREFETCH
        )

    absorb = accumulate.run_absorber(reducer, read, lanes, width)
    start = staged(lambda: reducer.identity(lanes))
    fold = staged(lambda state: simd.fold(state, reducer.merge_lanes, width))
    deliver = _deliver(reducer, spec.accesses[0], spec.is_partial)
    chunk_operand = len(spec.accesses) - 1

    @compiled
    def reduce_rows(block: Any, detail: Any, scratch: int) -> int:
        begin = block.pointers[chunk_operand]
        end = least(begin + detail.chunk_length, detail.elements)
        first_run, first_column = divide(begin, detail.run_length)
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            state, position, run, column = start(), begin, first_run, first_column
            while position < end:
                length = least(detail.run_length - column, end - position)
                at = advance(locate(detail.nest, run, pointers), detail.run_strides, column)
                state = absorb(state, at, detail.run_strides, length * width, position)
                position, run, column = position + length, run + 1, 0
            deliver(fold(state), pointers[0], block.column_strides[0], detail, None)
        return 0

    return block_task(len(spec.accesses), reduce_rows, Detail, counters=1)


def build_outer(spec: Spec) -> Callable[..., Any]:
    """Each pass reads a few rows side by side; between passes the states wait in scratch."""
    reducer, lanes, group = _reducer(spec), spec.lanes, spec.width
    bytes_per_lane, chunk_operand = accumulate.state_bytes(reducer), len(spec.accesses) - 1

    def absorber(rows: int) -> Any:
        def absorb(state: State, at: Any, block: Any, detail: Any, position: Value, count: Any) -> State:
            places = [advance(at, detail.run_strides, row) for row in range(rows)]
            values = [
                splat(widen(_read(spec, place, block.column_strides, count, detail.ahead)), lanes)
                for place in places
            ]
            dtype = reducer.start[-1][0] if reducer.needs_positions else int64
            return reducer.absorb(state, values, [(position + row).to(dtype) for row in range(rows)])

        return staged(absorb)

    absorb_group, absorb_row = absorber(group), absorber(1)
    start, spill = staged(lambda: reducer.identity(lanes)), staged(accumulate.spill)
    unspill = staged(lambda address: accumulate.unspill(address, reducer.identity(lanes)))
    to_column = staged(lambda block, at, column: step_along(spec.accesses, at, block.column_strides, column))
    deliver = _deliver(reducer, spec.accesses[0], spec.is_partial)

    @compiled
    def absorb_pass(block: Any, detail: Any, current: Any, column: int, count: Any, scratch: int) -> None:
        pointers, position, rows, is_first, is_last = current
        at, slot, row = to_column(block, pointers, column), scratch + column * bytes_per_lane, 0
        state = start() if is_first else unspill(slot)
        while row + group <= rows:
            state = absorb_group(
                state, advance(at, detail.run_strides, row), block, detail, position + row, count
            )
            row += group
        while row < rows:
            state = absorb_row(
                state, advance(at, detail.run_strides, row), block, detail, position + row, count
            )
            row += 1
        if is_last:
            deliver(state, at[0], block.column_strides[0], detail, count)
        else:
            spill(slot, state)

    @compiled
    def reduce_columns(block: Any, detail: Any, scratch: int) -> int:
        begin, whole = block.pointers[chunk_operand], block.columns - block.columns % lanes
        end = least(begin + detail.chunk_length, detail.elements)
        for line in range(block.rows):
            pointers, position = advance(block.pointers, block.row_strides, line), begin
            while position < end:
                run, row = divide(position, detail.run_length)
                rows = least(least(detail.run_length - row, end - position), detail.pass_length)
                at = advance(locate(detail.nest, run, pointers), detail.run_strides, row)
                current = at, position, rows, position == begin, position + rows == end
                for column in range(0, whole, lanes):
                    absorb_pass(block, detail, current, column, None, scratch)
                if whole < block.columns:
                    absorb_pass(block, detail, current, whole, block.columns - whole, scratch)
                position += rows
        return 0

    return block_task(len(spec.accesses), reduce_columns, Detail, counters=1)


def build_merge(spec: MergeSpec) -> Callable[..., Any]:
    """Operands: the output, and the partial states, in which neighbouring results are neighbouring words."""
    reducer = reducer_for(spec.name, spec.dtype, *spec.scale)
    lanes = accumulate.lanes_for_state(reducer, uint64)
    load = staged(
        lambda at, detail, count: accumulate.from_words(reducer, at, detail.plane_stride, lanes, count)
    )
    merge, deliver = staged(reducer.merge), _deliver(reducer, spec.out, is_partial=False)

    @compiled
    def merge_chunks(block: Any, detail: Any, scratch: int) -> int:
        for row in range(block.rows):
            for column in range(0, block.columns, lanes):
                at = advance(advance(block.pointers, block.row_strides, row), block.column_strides, column)
                count = least(block.columns - column, lanes)
                state = load(at[1], detail, count)
                for chunk in range(1, detail.run_length):
                    state = merge(state, load(at[1] + chunk * detail.run_strides[1], detail, count))
                deliver(state, at[0], block.column_strides[0], detail, count)
        return 0

    return block_task(2, merge_chunks, Detail)

"""Reductions of any expression over any axes and strides.

In the `inner` form vectors run along a reduced axis and are folded at the end. In the `outer` form each lane
is a result. When results are too few to occupy threads, the reduced elements are cut into chunks, whose
states a second kernel merges in order. The cut depends on shape alone, so the thread count changes no bit.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import accumulate, simd, threads
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.accumulate import GROUP
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.native import WORD, Integer, least
from stridewise_kernels.cpu.records import Nest, Pointers, advance, divide, locate
from stridewise_kernels.dtypes import DType, float64, int64, uint64
from stridewise_kernels.expr import MEMORY, POSITION, Expr, evaluate
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis, Strides, ceil_div, even_block, size_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, SHORT_AXIS
from stridewise_kernels.plan.reduce import Reduction
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.reducers import FEW, Reducer, State, reducer_for
from stridewise_kernels.scalar.value import Number, Value, splat

_ENOUGH_BLOCKS = 32  # to keep many cores busy
_MOST_CHUNKS = 4096
_LEAST_CHUNK_ROWS = 128  # so that partial results are a small share of the traffic
_OUTER_BLOCK_BYTES = 16 << 10
_OUTER_PASS_BYTES = 16 << 10
_INNER_PREFETCH, _OUTER_PREFETCH = 4096, 1024  # bytes ahead; the outer form reads several rows at once
_FOLD_TIME = 2.0
# The last operand counts the reduced elements that come before a block's chunk.
_CHUNK_START = Access(POSITION, int64, 0)


class Scale(NamedTuple):
    """What `reducer_for` needs to know of the number of values."""

    is_huge: bool
    is_few: bool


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
    start, fold = (
        staged(lambda: reducer.identity(lanes)),
        staged(lambda s: simd.fold(s, reducer.merge, width)),
    )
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


class _Form(NamedTuple):
    """One kernel's view of a plan. `axes` are the kept ones, with the block's columns and rows first."""

    build: Callable[[Spec], Callable[..., Any]]
    accesses: tuple[Access, ...]
    lanes: int
    width: int
    axes: list[Axis]
    block_columns: int
    least_chunk: int
    element_time: float


def _scale(plan: Reduction) -> Scale:
    is_narrow = plan.expr[-1].dtype.kind in "biu" and plan.expr[-1].dtype.size <= 2
    return Scale(plan.count >= 1 << 30, is_narrow and plan.count < FEW)


def _plan_reducer(plan: Reduction) -> Reducer:
    return reducer_for(plan.name, plan.expr[-1].dtype, *_scale(plan))


def _element_time(plan: Reduction, reducer: Reducer, accesses: tuple[Access, ...], lanes: int) -> float:
    instructions = expressions.cost(plan.expr) + reducer.cost
    return nanoseconds_to_move(accesses[1:]) + instructions * threads.INSTRUCTION_TIME / lanes


def _chunk_length(plan: Reduction, form: _Form) -> int:
    count, columns = plan.count, form.axes[0].size
    blocks = size_of(form.axes[1:]) * ceil_div(columns, form.block_columns)
    time = count * min(columns, form.block_columns) * form.element_time
    chunks = min(_ENOUGH_BLOCKS // blocks, int(time / threads.TASK_TIME), count // form.least_chunk)
    chunks = min(max(chunks, int(time / (4 * threads.SLICE_TIME))), _MOST_CHUNKS)
    if chunks < 2 or form.lanes == 1:
        return count
    # A power of two divides evenly among the usual numbers of threads.
    return even_block(count, ceil_div(count, 1 << chunks.bit_length() - 1), form.least_chunk // 16)


def _pass_length(plan: Reduction, block_columns: int) -> int:
    """Rows that the outer form reads side by side. Those a multiple of 2 KiB apart compete for cache sets."""
    row_bytes = block_columns * abs(plan.kept[0].strides[plan.leader])
    least_groups = 2 if plan.reduced[0].strides[plan.leader] % 2048 else 1
    return max(_OUTER_PASS_BYTES // max(row_bytes, 64) // GROUP, least_groups) * GROUP


def _launch(plan: Reduction, reducer: Reducer, form: _Form) -> Run:
    count, chunk_length, run = plan.count, _chunk_length(plan, form), plan.reduced[0]
    is_partial = chunk_length < count
    axes = [Axis(size, (*strides, 0)) for size, strides in form.axes]
    out, results, chunks = form.accesses[0], size_of(axes), ceil_div(count, chunk_length)
    if is_partial:
        out = Access(MEMORY, uint64, 1)
        axes = [Axis(a.size, (WORD * size_of(axes[:i]), *a.strides[1:])) for i, a in enumerate(axes)]
        chunk_axis = Axis(chunks, (WORD * results, *[0] * (len(plan.operands) - 1), chunk_length))
    detail = Detail(
        count,
        chunk_length,
        run.size,
        _pass_length(plan, form.block_columns),
        _OUTER_PASS_BYTES if 0 < run.strides[plan.leader] < _OUTER_PREFETCH else _OUTER_PREFETCH,
        struct.unpack("q", struct.pack("d", plan.divisor))[0],
        WORD * results * chunks,
        (*run.strides, 0),
        [Axis(size, (*strides, 0)) for size, strides in plan.reduced[1:]],
    )
    spec = Spec(
        plan.name,
        plan.expr,
        (out, *form.accesses[1:], _CHUNK_START),
        form.lanes,
        _scale(plan),
        is_partial,
        form.width,
    )
    time = chunk_length * form.element_time + (_FOLD_TIME * reducer.cost if form.build is build_inner else 0)
    block = even_block(axes[1].size, int(threads.TASK_TIME / time / axes[0].size)), form.block_columns
    grid = grid_for([*axes, chunk_axis] if is_partial else axes, (*plan.offsets, 0), block, time)
    first = grid_launcher(form.build, spec, *grid, detail)
    if not is_partial:
        return first

    kept = [
        Axis(a.size, (a.strides[0], b.strides[0])) for a, b in zip(form.axes, axes, strict=True) if a.size > 1
    ]
    kept += [Axis(1, (0, WORD))] * 2
    (final,) = accesses_for(plan.operands[:1], kept[0].strides, 0)
    time = chunks * reducer.cost * threads.INSTRUCTION_TIME
    merge_spec = MergeSpec(plan.name, plan.expr[-1].dtype, final, _scale(plan))
    merge_detail = detail._replace(run_length=chunks, run_strides=(0, WORD * results), nest=[])
    second = grid_launcher(
        build_merge, merge_spec, *grid_for(kept, (0, 0), row_block(kept, time), time), merge_detail
    )

    def run_both(workspace: int, out: int, *inputs: float) -> int:
        first(workspace, *inputs)
        return second(out, workspace)

    return with_workspace(detail.plane_stride * accumulate.state_words(reducer), run_both)


def prepare_inner(plan: Reduction) -> Run:
    reducer, run = _plan_reducer(plan), plan.reduced[0]
    accesses = accesses_for(plan.operands, run.strides, plan.size)
    lanes = lanes_for(accesses, accumulate.lanes_for_state(reducer, expressions.widest(plan.expr)))
    lanes = min(lanes, 16) if run.size < 64 else lanes
    time = _element_time(plan, reducer, accesses, lanes) + (
        _FOLD_TIME * 2 / run.size if plan.reduced[1:] else 0
    )
    axes = [Axis(1, (0,) * len(accesses)), *plan.kept]
    return _launch(plan, reducer, _Form(build_inner, accesses, lanes, 1, axes, 1, 1024, time))


def prepare_interleaved(plan: Reduction) -> Run:
    reducer, width = _plan_reducer(plan), plan.kept[0].size
    accesses = accesses_for(plan.operands, plan.kept[0].strides, plan.size)
    lanes = accumulate.lanes_for_state(reducer, expressions.widest(plan.expr))
    time = _element_time(plan, reducer, accesses, lanes)
    lanes = max(lanes >> (width - 1).bit_length() - 1, 1) * width
    return _launch(plan, reducer, _Form(build_inner, accesses, lanes, width, plan.kept, width, 1024, time))


def prepare_outer(plan: Reduction) -> Run:
    reducer, columns, run = _plan_reducer(plan), plan.kept[0], plan.reduced[0]
    accesses = accesses_for(plan.operands, columns.strides, plan.size)
    lanes = lanes_for(accesses, accumulate.lanes_for_state(reducer, expressions.widest(plan.expr)))
    group = accumulate.group_for(reducer)
    if run.size <= SHORT_AXIS and plan.size >= LEAST_SPECIALISED_SIZE:
        group = min(group, run.size)
    elif any(access.is_gathered for access in accesses[1:]):
        group = min(group, 2)  # the loads are the work, and more of them only add code
    time = _element_time(plan, reducer, accesses, lanes)
    most = _OUTER_BLOCK_BYTES // plan.operands[plan.leader].dtype.size
    if plan.count < 4 * _LEAST_CHUNK_ROWS:  # too few rows to share out, so share columns
        most = min(most, max(most // 8, int(threads.TASK_TIME / time / plan.count)))
    block_columns = even_block(columns.size, most, 64)
    form = _Form(build_outer, accesses, lanes, group, plan.kept, block_columns, _LEAST_CHUNK_ROWS, time)
    return _launch(plan, reducer, form)

"""Shapes each form of reduction to a plan, and cuts the reduced elements into chunks."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import accumulate, threads
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move
from stridewise_kernels.cpu.accumulate import GROUP
from stridewise_kernels.cpu.blocks import grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.native import WORD
from stridewise_kernels.cpu.reduce.kernels import (
    Detail,
    MergeSpec,
    Scale,
    Spec,
    build_inner,
    build_merge,
    build_outer,
)
from stridewise_kernels.dtypes import int64, uint64
from stridewise_kernels.expr import MEMORY, POSITION
from stridewise_kernels.plan.axes import Axis, ceil_div, even_block, size_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, SHORT_AXIS
from stridewise_kernels.plan.reduce import Reduction
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.bundle import HUGE
from stridewise_kernels.scalar.reducers import FEW, Reducer, reducer_for

_ENOUGH_BLOCKS = 32  # to keep many cores busy
_MOST_CHUNKS = 4096
_LEAST_CHUNK_ROWS = 128  # so that partial results are a small share of the traffic
_OUTER_BLOCK_BYTES = 16 << 10
_OUTER_PASS_BYTES = 16 << 10
_OUTER_PREFETCH = 1024  # bytes ahead, in each of several rows
_FOLD_TIME = 2.0
# The last operand counts the reduced elements that come before a block's chunk.
_CHUNK_START = Access(POSITION, int64, 0)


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
    dtype = plan.expr[-1].dtype
    is_few = dtype.kind in "biu" and dtype.size <= 2 and plan.count < FEW
    may_regroup = dtype.kind == "c" and plan.name == "prod" and plan.count > SHORT_AXIS
    return Scale(plan.count >= HUGE, is_few, may_regroup)


def _plan_reducer(plan: Reduction) -> Reducer:
    return reducer_for(plan.name, plan.expr[-1].dtype, *_scale(plan))


def _element_time(plan: Reduction, reducer: Reducer, accesses: tuple[Access, ...], lanes: int) -> float:
    instructions = expressions.cost(plan.expr) + reducer.cost
    return nanoseconds_to_move(accesses[1:]) + instructions * threads.INSTRUCTION_TIME / lanes


def _chunk_length(plan: Reduction, form: _Form) -> int:
    count, columns = plan.count, form.axes[0].size
    time = count * min(columns, form.block_columns) * form.element_time
    blocks = size_of(form.axes[1:]) * ceil_div(columns, form.block_columns)
    chunks = min(_ENOUGH_BLOCKS // blocks, int(time / threads.TASK_TIME), count // form.least_chunk)
    chunks = min(max(chunks, int(time / (4 * threads.SLICE_TIME))), _MOST_CHUNKS)
    if chunks < 2:
        return count
    # A power of two divides evenly among the usual numbers of threads.
    return even_block(count, ceil_div(count, 1 << chunks.bit_length() - 1), form.least_chunk // 16)


def _pass_length(plan: Reduction, block_columns: int) -> int:
    """Rows that the outer form reads side by side. Those a multiple of 2 KiB apart compete for cache sets."""
    row_bytes = block_columns * abs(plan.kept[0].strides[plan.leader])
    least_groups = 2 if plan.reduced[0].strides[plan.leader] % 2048 else 1
    return max(_OUTER_PASS_BYTES // max(row_bytes, 64) // GROUP, least_groups) * GROUP


def _detail(plan: Reduction, form: _Form, chunk_length: int, plane_stride: int) -> Detail:
    run, *others = plan.reduced
    return Detail(
        elements=plan.count,
        chunk_length=chunk_length,
        run_length=run.size,
        pass_length=_pass_length(plan, form.block_columns),
        ahead=_OUTER_PASS_BYTES if 0 < run.strides[plan.leader] < _OUTER_PREFETCH else _OUTER_PREFETCH,
        divisor_bits=struct.unpack("q", struct.pack("d", plan.divisor))[0],
        plane_stride=plane_stride,
        run_strides=(*run.strides, 0),
        nest=[Axis(size, (*strides, 0)) for size, strides in others],
    )


def _absorber(plan: Reduction, form: _Form, axes: list[Axis], detail: Detail) -> Run:
    """The launch of the form's own kernel. `axes` end with that of the chunks, if there are several."""
    reducer, is_partial = _plan_reducer(plan), detail.chunk_length < plan.count
    out = Access(MEMORY, uint64, 1) if is_partial else form.accesses[0]
    accesses = (out, *form.accesses[1:], _CHUNK_START)
    spec = Spec(plan.name, plan.expr, accesses, form.lanes, _scale(plan), is_partial, form.width)
    time = detail.chunk_length * form.element_time
    if form.build is build_inner:
        time += _FOLD_TIME * reducer.cost
    block = even_block(axes[1].size, int(threads.TASK_TIME / time / axes[0].size)), form.block_columns
    grid = grid_for(axes, (*plan.offsets, 0), block, time)
    return grid_launcher(form.build, spec, *grid, detail)


def _merger(plan: Reduction, kept: list[Axis], chunks: int, detail: Detail) -> Run:
    """The launch that merges each result's states. `kept` has the output's strides and the states'."""
    kept = [axis for axis in kept if axis.size > 1] + [Axis(1, (0, WORD))] * 2
    (out,) = accesses_for(plan.operands[:1], kept[0].strides, 0)
    spec = MergeSpec(plan.name, plan.expr[-1].dtype, out, _scale(plan))
    time = chunks * _plan_reducer(plan).cost * threads.INSTRUCTION_TIME
    detail = detail._replace(run_length=chunks, run_strides=(0, WORD * size_of(kept)), nest=[])
    return grid_launcher(build_merge, spec, *grid_for(kept, (0, 0), row_block(kept, time), time), detail)


def _launch(plan: Reduction, reducer: Reducer, form: _Form) -> Run:
    chunk_length = _chunk_length(plan, form)
    if chunk_length >= plan.count:
        axes = [Axis(size, (*strides, 0)) for size, strides in form.axes]
        return _absorber(plan, form, axes, _detail(plan, form, plan.count, 0))

    # A plane of the workspace holds one word of every state: for each chunk, a word for each result.
    chunks, chunk_bytes = ceil_div(plan.count, chunk_length), WORD * size_of(form.axes)
    axes, kept = [], []
    for i, (size, (out, *inputs)) in enumerate(form.axes):
        state_stride = WORD * size_of(form.axes[:i])
        axes.append(Axis(size, (state_stride, *inputs, 0)))
        kept.append(Axis(size, (out, state_stride)))
    axes.append(Axis(chunks, (chunk_bytes, *[0] * len(plan.operands[1:]), chunk_length)))
    detail = _detail(plan, form, chunk_length, chunk_bytes * chunks)
    absorb, merge = _absorber(plan, form, axes, detail), _merger(plan, kept, chunks, detail)

    def run(workspace: int, out: int, *inputs: float) -> int:
        absorb(workspace, *inputs)
        return merge(out, workspace)

    return with_workspace(detail.plane_stride * accumulate.state_words(reducer), run)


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

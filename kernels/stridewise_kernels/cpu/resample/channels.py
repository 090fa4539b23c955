"""Resampling with vectors across the channels, which suits channels-last and takes any strides.

Each result visits every pair of its row's and its column's taps, for up to four vectors of channels at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.access import Access, accesses_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.cpu.resample.tables import (
    Tap,
    column_table,
    fold_taps,
    row_table,
    with_counters,
    without_sources,
)
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis, Strides, ceil_div, even_block
from stridewise_kernels.plan.resample import Resampling
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.blends import ROUTE, Blend, State
from stridewise_kernels.scalar.value import Value

_MOST_VECTORS = 4
_RESULT_TIME, _TAP_TIME = 2.0, 0.3


class Spec(NamedTuple):
    blend: Blend
    accesses: tuple[Access, ...]
    lanes: int
    vectors: int


class Detail(NamedTuple):
    channels: int
    width: int
    strides: Strides
    rows: bytes
    columns: bytes


def build(spec: Spec) -> Callable[..., Any]:
    blend, accesses, lanes, vectors = spec
    group, source, widening = lanes * vectors, len(blend.results), blend.index_dtype.size // blend.stored.size

    @staged
    def combine(pointers: Pointers, detail: Any, channel: Value, count: Value | None) -> None:
        *operands, row, column = pointers
        strides = detail.strides[:-2]
        places = [step_along(accesses, operands, strides, channel + i * lanes) for i in range(vectors)]
        counts = [None if count is None else count - i * lanes for i in range(vectors)]

        def along_row(down: Tap, states: list[State]) -> list[State]:
            def absorb(across: Tap, states: list[State]) -> list[State]:
                offset, position = down.offset + across.offset, down.position + across.position

                def step(state: State, at: Pointers, left: Value | None) -> State:
                    x = accesses[source].read(at[source] + offset, strides[source], lanes, left)
                    if blend.kind != ROUTE:
                        return blend.absorb(
                            state, blend.lift(x, position, lanes), down.weight * across.weight
                        )
                    index = accesses[-1].read(at[-1] + offset * widening, strides[-1], lanes, left)
                    return blend.route(state, x, index, row * detail.width + column)

                return list(map(step, states, places, counts))

            return fold_taps(detail.columns, column, blend, states, absorb)

        states = fold_taps(detail.rows, row, blend, [blend.start(lanes)] * vectors, along_row)
        for state, at, left in zip(states, places, counts, strict=True):
            for i, result in enumerate(blend.finish(state)):
                accesses[i].write(at[i], strides[i], result, lanes, left)

    @compiled
    def resample_channels(block: Any, detail: Any, scratch: int) -> int:
        whole = detail.channels - detail.channels % group
        for row in range(block.rows):
            line = advance(block.pointers, block.row_strides, row)
            for column in range(block.columns):
                pointers = advance(line, block.column_strides, column)
                for channel in range(0, whole, group):
                    combine(pointers, detail, channel, None)
                if whole < detail.channels:
                    combine(pointers, detail, whole, detail.channels - whole)
        return 0

    return block_task(len(accesses) + 2, resample_channels, Detail, counters=2)


def routes(plan: Resampling) -> str | None:
    """The taps' offsets are the gradient's, so the indices must lie as it does."""
    size, walked = (
        plan.blend.stored.size,
        [s for s, t in zip(plan.strides, plan.taps, strict=True) if t.size > 1],
    )
    is_alike = all(index * size == gradient * plan.blend.index_dtype.size for _, gradient, index in walked)
    if (
        is_alike
        and plan.blend.index_dtype.size >= size
        and plan.channels.strides[0] == size
        and 2 * plan.channels.size >= target.current().lanes(plan.blend.held)
    ):
        return "channels are last, so vectors across them gather from the windows that chose each position"
    return None


def prepare(plan: Resampling) -> Run:
    blend, channels, width = plan.blend, plan.channels, plan.taps[2]
    operands = [Node(MEMORY, dtype) for dtype in (*blend.results, *blend.sources)]
    accesses = accesses_for(operands, channels.strides, 0, len(blend.results))
    lanes = target.current().lanes(blend.held) if channels.size > 1 else 1
    is_gathered = any(access.is_gathered for access in accesses)
    needed = 1 if is_gathered else ceil_div(channels.size, lanes)
    vectors = min(1 << needed.bit_length() - 1, _MOST_VECTORS // len(blend.parts))
    rows, row_taps, taps_in_row = row_table(plan)
    taps = taps_in_row * len(width.results) / width.length
    time = _RESULT_TIME + channels.size * nanoseconds_to_move(accesses)
    time += taps * _TAP_TIME * len(blend.parts) * (2 + (channels.size if is_gathered else needed))
    columns = Axis(width.length, (*without_sources(plan, 2), 0, 1))
    share = int(threads.TASK_TIME / time)
    block = even_block(rows.size, share // columns.size), even_block(columns.size, share)
    axes = [columns, rows, *map(with_counters, plan.batches)]
    detail = Detail(
        channels.size, width.length, with_counters(channels).strides, row_taps, column_table(plan)
    )
    grid = grid_for(axes, (0,) * len(columns.strides), block, time)
    return grid_launcher(build, Spec(blend, accesses, lanes, vectors), *grid, detail)

"""Resampling with vectors along the width, for planar images and for a few interleaved channels.

A block of rows takes two passes. The first combines each row's source lines into one line of scratch. The
second gives each vector of results its taps from there: a table says where a window of a few registers
starts, and which of its elements each lane picks. Where lanes lie further apart, they are loaded one by one.
If the first pass would only copy, the second reads the source in place.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.entry import SCRATCH_BYTES
from stridewise_kernels.cpu.native import WORD, cpu, fixed_word, least
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.cpu.resample.tables import (
    Tap,
    fold_entries,
    fold_taps,
    only_offset,
    row_table,
    table_of,
    with_counters,
)
from stridewise_kernels.dtypes import DType, int64
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis, ceil_div, coalesce, even_block
from stridewise_kernels.plan.resample import Resampling
from stridewise_kernels.plan.taps import MOST_TAPS, Array, Taps, crossed, identity
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.blends import COPY, PEAK, Blend, State
from stridewise_kernels.scalar.value import Value, greater, select

_ROWS_AT_ONCE, _MOST_VECTORS, _MOST_WINDOW_REGISTERS = 4, 4, 8
_TILE_ELEMENTS = 2048  # of a source's or a result's line, whichever is longer
_BLOCK_BYTES = 16 << 10  # of scratch, to stay in the first cache
_MOST_SPAN = SCRATCH_BYTES // (2 * _ROWS_AT_ONCE * 2 * WORD)
_VECTOR_TIME = 0.5
_LONG_WINDOW = 16
_MOST_ROWS = 1 << 12  # that channels may become, since each takes room in a table


class Spec(NamedTuple):
    blend: Blend
    source: Access
    lanes: int
    vectors: int  # that the first pass takes at once
    rows: int  # that the second pass takes at once
    registers: int  # in a window; 0 loads lane by lane
    in_place: bool


class Detail(NamedTuple):
    """`tiles` has two words for each tile of columns: its first source element, and how many it spans."""

    source_stride: int
    pitch: int  # bytes of scratch for each part of a row's state
    tile_columns: int
    tiles: bytes
    rows: bytes
    windows: bytes


def _picked(address: Value, picks: Value, dtype: DType, registers: int) -> Value:
    """The elements `picks` after an address. A negative pick gives no particular value."""
    lanes = picks.lanes
    if not registers:
        offsets = greater(picks, 0) * dtype.size
        return simd.gather([address + cpu().lane(offsets, i).to(int64) for i in range(lanes)], dtype)
    window = [simd.load(address + i * lanes * dtype.size, dtype, lanes) for i in range(registers)]
    result = cpu().permute(window[:2], picks)
    for first in range(2, registers, 2):
        result = select(picks >= first * lanes, cpu().permute(window[first : first + 2], picks), result)
    return result


def build(spec: Spec) -> Callable[..., Any]:
    blend, source, lanes, vectors, rows, registers, in_place = spec
    held, parts, group = blend.held, len(blend.parts), lanes * vectors
    vector_bytes = lanes * held.size

    @staged
    def combine_lines(block: Any, detail: Any, line: Value, row: Value, first: Value, count: Any) -> None:
        """From the source's elements from `first` on, to scratch at `line`."""
        *_, address, first_row, _ = block.pointers
        stride = source.stride(detail.source_stride)
        columns = first.to(blend.position) + simd.iota(blend.position, lanes)

        def absorb(tap: Tap, states: list[State]) -> list[State]:
            def read(i: int) -> State:
                at, left = address + tap.offset + (first + i) * stride, None if count is None else count - i
                position = columns + (tap.position + i).to(blend.position)
                return blend.lift(source.read(at, detail.source_stride, lanes, left), position, lanes)

            return [blend.absorb(state, read(i * lanes), tap.weight) for i, state in enumerate(states)]

        states = fold_taps(detail.rows, first_row + row, blend, [blend.start(lanes)] * vectors, absorb)
        for i, state in enumerate(states):
            for j, part in enumerate(state):
                simd.store(line + j * detail.pitch + i * vector_bytes, part)

    @staged
    def combine_columns(
        block: Any, detail: Any, scratch: Value, row: Value, column: Value, count: Any
    ) -> None:
        """Past the block's last row, that one is done again."""
        chosen = [least(row + i, block.rows - 1) for i in range(rows)]
        *_, address, first_row, _ = block.pointers
        if in_place:
            lines = [address + only_offset(detail.rows, first_row + row) for row in chosen]
        else:
            lines = [scratch + row * parts * detail.pitch for row in chosen]

        def absorb(entry: Value, states: list[State]) -> list[State]:
            picks = simd.load(entry, blend.position, lanes, fixed=True)
            weights = simd.load(entry + vector_bytes, held, lanes, fixed=True)
            start = fixed_word(entry + 2 * vector_bytes, 0)

            def read(line: Value) -> State:
                return [
                    _picked(line + start + j * detail.pitch, picks, dtype, registers)
                    for j, dtype in enumerate(blend.parts)
                ]

            if blend.kind == COPY:  # only lanes past the end have no tap
                return list(map(read, lines))
            return [
                select(picks >= 0, tuple(blend.merge(state, read(line), weights)), tuple(state))
                for line, state in zip(lines, states, strict=True)
            ]

        vector = (block.pointers[-1] + column) >> lanes.bit_length() - 1
        starts = [blend.start(lanes)] * rows
        states = fold_entries(detail.windows, vector, 2 * vector_bytes + WORD, blend, starts, absorb)
        for row, state in zip(chosen, states, strict=True):
            for at, result in zip(
                advance(block.pointers, block.row_strides, row), blend.finish(state), strict=False
            ):
                simd.store(at + column * result.dtype.size, result, count)
                simd.prefetch(at + column * result.dtype.size + 2 * rows * block.row_strides[0], write=True)

    last_operand, size = len(blend.results) + 2, held.size

    @compiled
    def resample_lines(block: Any, detail: Any, scratch: int) -> int:
        tile = block.pointers[last_operand] // detail.tile_columns
        first, span = fixed_word(detail.tiles, 2 * tile), fixed_word(detail.tiles, 2 * tile + 1)
        whole = span - span % group
        for row in range(0 if in_place else block.rows):
            line = scratch + row * parts * detail.pitch
            for at in range(0, whole, group):
                combine_lines(block, detail, line + at * size, row, first + at, None)
            if whole < span:
                combine_lines(block, detail, line + whole * size, row, first + whole, span - whole)
        whole = block.columns - block.columns % lanes
        for row in range(0, block.rows, rows):
            for column in range(0, whole, lanes):
                combine_columns(block, detail, scratch, row, column, None)
            if whole < block.columns:
                combine_columns(block, detail, scratch, row, whole, block.columns - whole)
        return 0

    return block_task(last_operand + 1, resample_lines, Detail, counters=2)


def _interleaved(plan: Resampling) -> int:
    """How many channels lie between two columns of the result."""
    is_planar = plan.channels.size == 1 or plan.channels.strides[0] != plan.blend.stored.size
    return 1 if is_planar else plan.channels.size


def _tiles(taps: Taps, lanes: int) -> tuple[int, Array, Array]:
    """The results in a tile, and each tile's first source position and span."""
    columns = even_block(taps.length, _TILE_ELEMENTS * taps.length // max(taps.size, taps.length), lanes)
    count, tile = ceil_div(taps.length, columns), taps.results // columns
    firsts, lasts = np.full(count, taps.size), np.zeros(count, np.int64)
    np.minimum.at(firsts, tile, taps.positions)
    np.maximum.at(lasts, tile, taps.positions)
    return columns, firsts, np.maximum(lasts - firsts + 1, 0)


def applies(plan: Resampling) -> str | None:
    channels, width, lanes = _interleaved(plan), plan.taps[2], target.current().lanes(plan.blend.held)
    if channels > 1:
        is_packed = plan.strides[2][-1] == channels * plan.channels.strides[-1]
        if 2 * channels > lanes or plan.blend.kind == PEAK or not is_packed:
            return None
    results = width.length * math.prod(len(taps.results) / taps.length for taps in plan.taps[:2])
    if results <= lanes // 2 <= plan.channels.size and width.size >= _LONG_WINDOW * width.length:
        return None  # the second pass would do nearly all the work, in a few lanes
    if len(width.results) * channels > MOST_TAPS or _tiles(width, lanes)[2].max() * channels > _MOST_SPAN:
        return None
    return f"lines of {width.length * channels} results are dense, so vectors run along them"


def _reads_in_place(plan: Resampling, source: Access, line: int, lanes: int) -> bool:
    """Whether each row has one source line, which needs no change and is long enough for any window."""
    blend = plan.blend
    is_plain = blend.kind != PEAK and blend.stored is blend.held and source.step == 1
    is_single = all(np.array_equal(taps.results, np.arange(taps.length)) for taps in plan.taps[:2])
    is_unweighted = all((taps.weights == 1).all() for taps in plan.taps[:2])
    return is_plain and is_single and is_unweighted and line >= _MOST_WINDOW_REGISTERS * lanes


def _window_table(taps: Taps, origins: Array | None, blend: Blend, lanes: int) -> tuple[bytes, int, int]:
    """The table, its number of entries and the registers in a window.

    `origins` start each tap's tile in scratch. Without them the windows lie in the source, and end with it.
    """
    bounds = taps.bounds
    counts = np.maximum.reduceat(np.diff(bounds), np.arange(0, taps.length, lanes))
    vector_bounds = np.append(0, np.cumsum(counts))
    vector, lane = np.divmod(taps.results, lanes)
    entry = vector_bounds[vector] + np.arange(len(vector)) - bounds[taps.results]
    positions = taps.positions if origins is None else taps.positions - origins
    starts = np.full(vector_bounds[-1], taps.size)
    np.minimum.at(starts, entry, positions)
    registers = 1 << (int((positions - starts[entry]).max(initial=0)) // lanes).bit_length()
    registers *= registers <= _MOST_WINDOW_REGISTERS
    if origins is None:
        starts = np.minimum(starts, taps.size - registers * lanes)
    fields = [("picks", blend.position.name, lanes), ("weights", blend.held.name, lanes), ("start", "i8")]
    entries = np.zeros(len(starts), fields)
    entries["picks"], entries["start"] = -1, starts * blend.held.size
    entries["picks"][entry, lane], entries["weights"][entry, lane] = positions - starts[entry], taps.weights
    return table_of(vector_bounds, entries), len(entries), registers


def _with_channels_as_rows(plan: Resampling) -> Resampling:
    """A signal has just one row, but neighbouring rows share the reading of the table of windows."""
    channels, (depth, height, width) = plan.channels, plan.taps
    is_signal = all(taps.size == taps.length == len(taps.results) == 1 for taps in (depth, height))
    if not is_signal or plan.blend.kind == PEAK or _interleaved(plan) > 1 or channels.size > _MOST_ROWS:
        return plan
    rows = identity(channels.size)._replace(weights=np.full(channels.size, height.weights[0]))
    return plan._replace(
        channels=channels._replace(size=1),
        taps=(depth, rows, width),
        strides=(plan.strides[0], channels.strides, plan.strides[2]),
    )


def prepare(plan: Resampling) -> Run:
    plan = _with_channels_as_rows(plan)
    blend, channels, lanes = plan.blend, _interleaved(plan), target.current().lanes(plan.blend.held)
    taps = crossed(plan.taps[2], identity(channels))
    stride = plan.channels.strides[-1] if channels > 1 else plan.strides[2][-1]
    tile_columns, firsts, spans = _tiles(taps, lanes)
    source = access_for(Node(MEMORY, blend.stored), stride, shuffles=False)
    in_place = _reads_in_place(plan, source, taps.size, lanes)
    origins = None if in_place else firsts[taps.results // tile_columns]
    windows, entries, registers = _window_table(taps, origins, blend, lanes)
    rows, row_taps, taps_in_row = row_table(plan)
    span, parts = int(spans.max()), len(blend.parts)
    vectors = 1 if source.is_gathered or span <= lanes else 2 if span <= 2 * lanes else _MOST_VECTORS // parts
    at_once = _ROWS_AT_ONCE // parts if rows.size > 1 and registers else 1
    pitch = (ceil_div(span + 1, lanes * vectors) * vectors | 1) * lanes * blend.held.size
    row_time = (1 + taps_in_row) * (int(spans.sum()) / lanes + 2) + entries * (1 + (registers or lanes) / 2)
    time = row_time * parts * _VECTOR_TIME / taps.length
    most_rows = min(_BLOCK_BYTES // (pitch * parts), int(threads.TASK_TIME / (time * tile_columns)))
    block = even_block(rows.size, max(most_rows, at_once), at_once), tile_columns
    columns = Axis(taps.length, (*(dtype.size for dtype in blend.results), 0, 0, 1))
    planes = coalesce([*[plan.channels] * (channels == 1), *plan.batches])
    grid = grid_for([columns, rows, *map(with_counters, planes)], (0,) * len(columns.strides), block, time)
    detail = Detail(stride, pitch, tile_columns, np.stack([firsts, spans], 1).tobytes(), row_taps, windows)
    spec = Spec(blend, source, lanes, vectors, at_once, registers, in_place)
    return grid_launcher(build, spec, *grid, detail)

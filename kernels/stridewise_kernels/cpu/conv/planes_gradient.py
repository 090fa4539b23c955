"""The gradient of the weights as dot products along the pixels, for filters too few to fill a vector.

Each weight keeps a whole vector of sums in scratch, whose lanes are added up at the end of a chunk.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.conv import costs, gradient, tables
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part, parts_of, tap_box
from stridewise_kernels.cpu.conv.patches import zero
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.conv.shifts import MOST_TAPS, Shifts, read_stager, stage_planes
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.native import WORD, fixed_word, least, repeat, set_word
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import ceil_div, even_block
from stridewise_kernels.plan.conv import GRADIENT, OUT, Conv, Window, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, constant, fma, lesser, quotient

# In scratch, after the patch of x, whose place the finished sums take.
_GRADIENTS, _SUMS = 2 * PATCH_BYTES, 3 * PATCH_BYTES
_MOST_ROWS, _MOST_PIXELS = 144, 1024


class Spec(NamedTuple):
    """The tile: so many filters by so many rows, each a tap of a channel."""

    dtype: DType
    filters: int
    rows: int


class Stage(NamedTuple):
    """One part of the weights. Its rows are padded to whole tiles."""

    first_channel: int
    channels: int
    first_taps: Triple
    taps: Triple
    origin: Triple
    row_count: int
    rows: Table


class Work(NamedTuple):
    tasks: Table  # gives the chunk, group and part
    blocks: Table  # gives the image, the depth, and the block of rows and of columns
    stages: Table
    stager: Table
    gradient_stager: Table
    finish: Table
    block_count: int
    chunk_blocks: int
    chunk_stride: int
    sizes: Triple
    block_rows: int
    block_columns: int
    channels: int
    filters: int


_read_work, _read_stage = tables.record_reader(Work), tables.record_reader(Stage)


def build(spec: Spec) -> Callable[..., Any]:
    (dtype, tile_filters, tile_rows), lanes, size = spec, lanes_of(spec.dtype), spec.dtype.size

    @staged
    def add_tile(x: Any, gradients: Any, pixels: Value, out: Value, pitch: Value) -> None:
        """x is (address, table of rows), and the gradients are (address, pitch, filters left)."""
        rows = [simd.opaque(x[0] + fixed_word(x[1], i)) for i in range(tile_rows)]
        filters = [
            simd.opaque(gradients[0] + lesser(gradients[2] - 1, k) * gradients[1])
            for k in range(tile_filters)
        ]

        def add(vector: Value, sums: list[Number], count: Value | None = None) -> list[Number]:
            a, b = (
                [simd.load(at + vector * (lanes * size), dtype, lanes, count) for at in each]
                for each in (rows, filters)
            )
            return [fma(a[i // tile_filters], b[i % tile_filters], total) for i, total in enumerate(sums)]

        whole, zeros = quotient(pixels, lanes), [constant(0, dtype, lanes)] * (tile_rows * tile_filters)
        for i, total in enumerate(add(whole, repeat(whole, zeros, add), pixels - whole * lanes)):
            place = out + (i // tile_filters * pitch + i % tile_filters * size) * lanes
            simd.store(place, simd.load(place, dtype, lanes) + total)

    @staged
    def add_lanes(out: Value, at: Value) -> None:
        simd.store(out, *simd.fold((simd.load(at, dtype, lanes),), lambda a, b: (a[0] + b[0],), 1))

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        work = _read_work(constants)
        chunk, group, part = locate(work.tasks, index, (0, 0, 0))
        stage, filters = _read_stage(work.stages + fixed_word(work.stages, 1 + part)), work.filters
        pitch = (filters + tile_filters - 1) // tile_filters * tile_filters * size
        plane = read_stager(work.gradient_stager).channel_pitch
        zero(scratch + _SUMS, (stage.row_count + tile_rows) * pitch * lanes)
        for number in range(
            chunk * work.chunk_blocks, least((chunk + 1) * work.chunk_blocks, work.block_count)
        ):
            n, d, i, j = locate(work.blocks, number, (0, 0, 0, 0))
            h, w = i * work.block_rows, j * work.block_columns
            rows = least(work.block_rows, work.sizes[1] - h)
            columns = least(work.block_columns, work.sizes[2] - w)
            corner = n, group * work.channels + stage.first_channel, d, h, w
            shape = stage.channels, rows, columns
            stage_planes(work.stager, fixed_word(arguments, X), corner, stage.origin, shape, scratch)
            corner = n, group * filters, d, h, w
            shape = filters, rows, columns
            at = fixed_word(arguments, GRADIENT)
            stage_planes(work.gradient_stager, at, corner, (0, 0, 0), shape, scratch + _GRADIENTS)
            for row in range(0, stage.row_count, tile_rows):
                for k in range(0, filters, tile_filters):
                    gradients = scratch + _GRADIENTS + k * plane, plane, filters - k
                    out = scratch + _SUMS + (row * pitch + k * size) * lanes
                    add_tile((scratch, stage.rows + row * WORD), gradients, rows * columns, out, pitch)
        for offset in range(0, stage.row_count * pitch, size):
            add_lanes(scratch + offset, scratch + _SUMS + offset * lanes)
        set_word(scratch + _GRADIENTS, OUT, fixed_word(arguments, OUT) + chunk * work.chunk_stride)
        sums = scratch, pitch, stage.taps[2]
        first = stage.first_channel, group * filters
        box = stage.channels, filters
        call(work.finish, scratch + _GRADIENTS, sums, first, stage.first_taps, box, stage.taps)

    return task


def prepare(conv: Conv) -> Run:
    dtype = conv.dtype.arithmetic
    depth, height, width = conv.sizes
    has_room = target.current().registers >= 32
    spec = Spec(dtype, even_block(conv.filters, 4 if has_room else 2), 6 if has_room else 4)
    shifts = Shifts(conv, box := tap_box(conv, dtype.size, MOST_TAPS))
    parts = parts_of(conv, channels := even_block(conv.channels, _MOST_ROWS // math.prod(box)), box)
    rows, columns = shifts.block(channels, _MOST_PIXELS)
    rows = rows if columns == width else 1  # a narrower last block would have gaps between its rows
    stager = shifts.stager(rows, columns)
    blocks = [conv.batch, depth, ceil_div(height, rows), ceil_div(width, columns)]
    results = conv._replace(
        windows=tuple([Window(size, size) for size in conv.sizes]), x_strides=conv.out_strides
    )
    time = costs.planes_gradient(conv)
    chunks = gradient.chunks_for(conv, math.prod(blocks), conv.groups * len(parts), time)

    def stage(part: Part) -> Stage:
        taps = [shifts.offset(stager, tap) for tap in part.each_tap()]
        offsets = [channel * stager.channel_pitch + tap for channel in range(part.channels) for tap in taps]
        return Stage(*part, part.origin(conv), len(offsets), offsets + offsets[-1:] * spec.rows)

    counts = [chunks.number, conv.groups, len(parts)]
    work = Work(
        tables.counters(counts, (2, 1, 0)),
        tables.counters(blocks, (3, 2, 1, 0)),
        tables.list_table(list(map(stage, parts))),
        tables.words_of(stager),
        tables.words_of(Shifts(results, (1, 1, 1)).stager(rows, columns)),
        chunks.finish,
        math.prod(blocks),
        chunks.blocks,
        chunks.stride,
        conv.sizes,
        rows,
        columns,
        conv.channels,
        conv.filters,
    )
    return gradient.summed(conv, chunks, tables.launcher(build, spec, work, math.prod(counts), time))

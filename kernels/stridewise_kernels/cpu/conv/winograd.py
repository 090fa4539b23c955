"""Winograd's method for 3 x 3 taps: F(4x4) multiplies 4 times less than the direct sum, and F(2x2) 2.25.

A task transforms a run of tiles of x, multiplies them by panels of transformed weights point by point, and
transforms the sums back. The transforms would spread an inf or NaN over a tile, and may overflow where the
direct sum does not, so a tile with a result that is not finite is summed again directly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.conv import costs, finishing, patches, products, tables, transforms, weights
from stridewise_kernels.cpu.conv.patches import read_image, stage_pixels, zero
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.native import CACHE_LINE, call_address, cpu, fixed_word, least, set_word, word
from stridewise_kernels.cpu.records import divide, locate
from stridewise_kernels.dtypes import float32
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import CHANNEL, WEIGHTS, Conv, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, select

_SIZE = float32.size
_STAGED_CHANNELS, _STAGED_TILES = 64, 16
_MOST_TILES, _LEAST_TILES = 24, 12
# A thread's scratch: the places of a tile's pixels, zeros, a patch or results, and then sums and inputs.
_ZEROS, _PATCH, _SUMS = 1 << 10, 9 << 10, 128 << 10
_INPUT_BYTES = 1280 << 10


class Work(NamedTuple):
    tasks: Table  # gives the block of tiles and of panels
    image: Table
    multiply: Table
    finish: Table
    tile_rows: Table  # where each tile's inputs start, for one point
    point_chains: Table
    pixel_rows: Table  # the same for the direct sum: where each pixel of a row of results starts in a patch
    direct_chains: Table
    is_staged: int
    grid: Triple  # images, and rows and columns of tiles
    sizes: Triple
    padding: Triple
    task_tiles: int
    channels: int
    filters: int
    panels: int
    task_panels: int
    width: int
    row_bytes: int
    tile_pitch: int
    inputs_offset: int
    inputs_stride: int  # from one point to the next
    sums_stride: int
    spare_offset: int
    plain_offset: int


_read_work = tables.record_reader(Work)


@compiled
def _run_at(work: Any, tile: int, last: int, most: int) -> tuple[int, int, int, int]:
    """The image, row and column of a tile, and how many from there on are in its row and before `last`."""
    rest, column = divide(tile, work.grid[2])
    n, row = divide(rest, work.grid[1])
    return n, row, column, least(least(work.grid[2] - column, last - tile), most)


def _input_transformer(side: int, lanes: int) -> Any:
    span = side + 2

    @staged
    def list_places(table: Value, at: Value, strides: Any, origin: Any, extents: Any, zeros: Value) -> None:
        for i in range(span):
            for j in range(span):
                h, w = origin[0] + i, origin[1] + j
                is_inside = (h >= 0) & (h < extents[0]) & (w >= 0) & (w < extents[1])
                set_word(table, i * span + j, select(is_inside, at + h * strides[0] + w * strides[1], zeros))

    @staged
    def transform(table: Value, offset: Value, out: Value, stride: Value) -> None:
        pixels = [simd.load(word(table, i) + offset, float32, lanes) for i in range(span * span)]
        for value in transforms.of_input(side, pixels):
            simd.store(out, value)
            out = simd.opaque(out + stride)

    @compiled
    def transform_inputs(work: Any, x: int, first: int, last: int, scratch: int) -> None:
        image, tile, pitch = read_image(work.image), first, _STAGED_CHANNELS * _SIZE
        step = _STAGED_CHANNELS if work.is_staged else work.channels
        zero(scratch + _ZEROS, work.tile_pitch)
        while tile < last:
            n, row, column, count = _run_at(work, tile, last, _STAGED_TILES)
            for channel in range(0, work.channels, step):
                at, channels = (
                    x + n * image.image_stride + channel * image.channel_stride,
                    least(step, work.channels - channel),
                )
                h, w = row * side - work.padding[1], column * side - work.padding[2]
                strides, extents = (image.strides[1], image.strides[2]), (image.extents[1], image.extents[2])
                if work.is_staged:
                    extents = span, count * side + 2
                    strides = extents[1] * pitch, pitch
                    shape, pitches = (1, span, extents[1]), (0, strides[0], pitch)
                    stage_pixels(image, at, (0, h, w), shape, channels, scratch + _PATCH, pitches)
                    at, h, w = scratch + _PATCH, 0, 0
                for each in range(count):
                    list_places(scratch, at, strides, (h, w + each * side), extents, scratch + _ZEROS)
                    out = (
                        scratch
                        + work.inputs_offset
                        + (tile - first + each) * work.tile_pitch
                        + channel * _SIZE
                    )
                    for offset in range(0, channels * _SIZE, lanes * _SIZE):
                        transform(scratch, offset, out + offset, work.inputs_stride)
            tile += count

    return transform_inputs


def _direct_summer(side: int) -> Any:
    @compiled
    def sum_directly(
        work: Any, multiply: int, x: int, origin: Any, b: int, out: int, line: int, patch: int
    ) -> None:
        image, pitch = read_image(work.image), work.tile_pitch
        for row in range(side):
            corner, pitches = (0, origin[0] + row, origin[1]), (0, (side + 2) * pitch, pitch)
            stage_pixels(image, x, corner, (1, 3, side + 2), work.channels, patch, pitches)
            call_address(
                multiply, patch, work.pixel_rows, side, _SIZE,
                b, work.row_bytes, work.direct_chains, out + row * line, work.row_bytes, 0,
            )  # fmt: skip

    return sum_directly


def build(side: int) -> Callable[..., Any]:
    lanes, points = products.lanes_of(float32), transforms.points(side)
    transform_inputs, sum_directly = _input_transformer(side, lanes), _direct_summer(side)

    @staged
    def transform(at: Value, stride: Value, out: Value, line: Value, pitch: Value) -> Value:
        """Gives a bit for each lane in which some result is not finite."""
        sums = []
        for _ in range(points):
            sums.append(simd.load(at, float32, lanes))
            at = simd.opaque(at + stride)
        results = transforms.of_sums(side, sums)
        for i, value in enumerate(results):
            simd.store(out + i // side * line + i % side * pitch, value)
        while len(results) > 1:
            results = [a + b for a, b in zip(results[::2], results[1::2], strict=True)]
        return cpu().lane_bits(~(abs(results[0]) < math.inf))

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        work = _read_work(constants)
        block, k = locate(work.tasks, index, (0, 0))
        first, x, pitch = block * work.task_tiles, fixed_word(arguments, X), work.row_bytes
        last = least(first + work.task_tiles, work.grid[0] * work.grid[1] * work.grid[2])
        transform_inputs(work, x, first, last, scratch)
        packed, point_bytes, results = fixed_word(arguments, WEIGHTS), work.channels * pitch, scratch + _PATCH
        for panel in range(k * work.task_panels, least((k + 1) * work.task_panels, work.panels)):
            filters, tile = least(work.width, work.filters - panel * work.width), first
            multiply = fixed_word(work.multiply, (filters + lanes - 1) // lanes)
            for point in range(points):
                call_address(
                    multiply, scratch + work.inputs_offset + point * work.inputs_stride, work.tile_rows, last - first, _SIZE,
                    packed + (panel * points + point) * point_bytes, pitch, work.point_chains,
                    scratch + _SUMS + point * work.sums_stride, pitch, 0,
                )  # fmt: skip
            while tile < last:
                n, row, column, count = _run_at(work, tile, last, _STAGED_TILES)
                h, w, line = row * side, column * side, count * side * pitch
                for each in range(count):
                    sums, out, failed = (
                        scratch + _SUMS + (tile - first + each) * pitch,
                        results + each * side * pitch,
                        0,
                    )
                    for offset in range(0, filters * _SIZE, lanes * _SIZE):
                        failed |= transform(sums + offset, work.sums_stride, out + offset, line, pitch)
                    if failed:
                        image = x + n * read_image(work.image).image_stride
                        origin = h - work.padding[1], w + each * side - work.padding[2]
                        sum_directly(
                            work,
                            multiply,
                            image,
                            origin,
                            packed + work.plain_offset + panel * 9 * point_bytes,
                            out,
                            line,
                            scratch + work.spare_offset,
                        )
                rows, columns = least(side, work.sizes[1] - h), least(count * side, work.sizes[2] - w)
                call(
                    work.finish,
                    arguments,
                    results,
                    pitch,
                    count * side,
                    n,
                    panel * work.width,
                    0,
                    h,
                    w,
                    1,
                    filters,
                    1,
                    rows,
                    columns,
                )
                tile += count

    return task


def _shares(conv: Conv, side: int, tiles: int, panels: weights.Panels, tile_pitch: int) -> tuple[int, int]:
    """The tiles and the panels of a task."""
    most = min(_INPUT_BYTES // (transforms.points(side) * tile_pitch), _MOST_TILES)
    workers, blocks = threads.get_num_threads(), ceil_div(tiles, most)
    if tiles >= workers * _LEAST_TILES and (
        blocks >= workers or weights.transformed_bytes(conv, side) < 1 << 20
    ):
        blocks = ceil_div(blocks, workers) * workers
    return ceil_div(tiles, blocks), costs.filters_per_task(blocks, panels.count, panels.count, workers)


def prepare(side: int, conv: Conv) -> Run:
    panels, lanes = weights.panels_of(conv), products.lanes_of(float32)
    grid = conv.batch, *[ceil_div(size, side) for size in conv.sizes[1:]]
    pitch, points = ceil_div(conv.channels * _SIZE, CACHE_LINE) * CACHE_LINE, transforms.points(side)
    tiles, task_panels = _shares(conv, side, math.prod(grid), panels, pitch)
    counts, row = [ceil_div(math.prod(grid), tiles), ceil_div(panels.count, task_panels)], panels.row_bytes
    # An odd number of lines from one point to the next keeps them in different cache sets.
    inputs_stride, sums_stride = (
        ceil_div(tiles * n, CACHE_LINE) * CACHE_LINE | CACHE_LINE for n in (pitch, row)
    )

    def chains(starts: list[tuple[int, int]]) -> Table:
        runs = [products.Run(a, b, conv.channels) for a, b in starts]
        return products.chain_table([piece for run in runs for piece in products.cut(run, _SIZE, row)], row)

    is_in_place = conv.dtype is float32 and conv.x_strides[CHANNEL] == _SIZE and conv.channels % lanes == 0
    work = Work(
        tables.counters(counts, (1, 0)),
        patches.image_table(conv.dtype, [w.extent for w in conv.windows], conv.x_strides, conv.channels),
        products.routines(float32, [conv.filters], streams_b=True),
        finishing.result_table(conv),
        [i * pitch for i in range(tiles)],
        chains([(0, 0)]),
        [i * pitch for i in range(side)],
        chains([((tap // 3 * (side + 2) + tap % 3) * pitch, tap * panels.tap_bytes) for tap in range(9)]),
        not is_in_place,
        grid,
        conv.sizes,
        tuple([window.padding for window in conv.windows]),
        tiles,
        conv.channels,
        conv.filters,
        panels.count,
        task_panels,
        panels.width,
        row,
        pitch,
        _SUMS + points * sums_stride,
        inputs_stride,
        sums_stride,
        _SUMS + points * (sums_stride + inputs_stride),
        weights.transformed_bytes(conv, side),
    )
    return tables.launcher(build, side, work, math.prod(counts), costs.winograd(conv, side))

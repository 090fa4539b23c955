"""Winograd's method for 3 x 3 taps: F(4x4) multiplies 4 times less than the direct sum, and F(2x2) 2.25.
With a stride of 2, tiles of 4 x 4 multiply 1.8 times less. In a volume, each tap along the depth adds the
channels of another plane to the sum.

A task transforms a run of tiles of x, multiplies them by panels of transformed weights point by point, and
transforms the sums back. Weights come packed, or for flat taps the task packs a few channels at a time.

The transforms would spread an inf or NaN over a tile, and may overflow where the direct sum does not. So a
tile with a result that is not finite is summed again directly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.conv import (
    costs,
    finishing,
    patches,
    products,
    tables,
    tiling,
    transforms,
    weights,
)
from stridewise_kernels.cpu.conv.patches import read_image, stage_pixels
from stridewise_kernels.cpu.conv.products import multiply, set_run, start_chain
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.conv.tiling import MOST_RUN, SIZE, plane_read, read_tiler, run_at
from stridewise_kernels.cpu.conv.transforms import Scheme
from stridewise_kernels.cpu.native import CACHE_LINE, fixed_word, least
from stridewise_kernels.cpu.records import divide, locate
from stridewise_kernels.dtypes import float32
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import WEIGHTS, Conv, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

# With packed weights, which cost little to read again, a task takes the tiles that its cache holds.
_CACHED_BYTES, _LEAST_TILES = 448 << 10, 24
_BLOCK = weights.FETCHED_ROWS // 9  # the channels that a packer takes at a time
_PIXEL = _BLOCK * SIZE
_PACKED_ROWS = 36 * 32  # that a task transforms before it multiplies by them
# A thread's scratch, after the tiler's, whose patch holds the results too.
_CHAIN, _PATCH, _FETCHED = tiling.END, tiling.END + (1 << 10), tiling.END + (8 << 10)
_PACKED, _SUMS = tiling.END + (48 << 10), tiling.END + (352 << 10)


class Work(NamedTuple):
    tasks: Table  # gives the block of tiles and of panels
    tiler: Table
    packer: Table  # its first word is 0 if the weights come packed
    image: Table
    multiply: Table
    finish: Table
    tile_rows: Table  # where each tile's inputs start, for one point
    pixel_rows: Table  # the same for the direct sum: where each pixel of a row of results starts in a patch
    sizes: Triple
    task_tiles: int
    channels: int
    planes: int  # taps along the depth
    block_terms: int
    filters: int
    panels: int
    task_panels: int
    width: int
    row_bytes: int
    inputs_offset: int
    sums_stride: int
    plain_offset: int


_read_work = tables.record_reader(Work)


def _panel_multiplier(scheme: Scheme) -> Any:
    points, span, last = transforms.points(scheme.side), scheme.span, scheme.side + 1

    @compiled
    def multiply_panel(work: Any, given: int, panel: int, filters: int, tiles: int, scratch: int) -> None:
        row, inputs_stride = work.row_bytes, read_tiler(work.tiler).point_stride
        terms = work.planes * work.channels
        for first in range(0, terms, work.block_terms):
            count = least(work.block_terms, terms - first)
            b, stride = given + (panel * points * terms + first) * row, terms * row
            if fixed_word(work.packer, 0):
                b, stride = scratch + _PACKED, count * row | CACHE_LINE
                for i in range(0, count, _BLOCK):
                    corner = 0, panel * work.width, first + i, 0
                    call(work.packer, given, corner, (0, b + i * row, stride), scratch + _FETCHED)
            start_chain(scratch + _CHAIN, 1, stride)
            set_run(scratch + _CHAIN, 0, first * SIZE, 0, count)
            for point in range(span * span):
                # At a stride of 2, the odd pixels share their weights.
                weight = least(point // span, last) * (last + 1) + least(point % span, last)
                a = scratch + work.inputs_offset + point * inputs_stride, work.tile_rows, tiles, SIZE
                c = scratch + _SUMS + point * work.sums_stride, row, least(first, 1)
                multiply(work.multiply, filters, a, (b + weight * stride, row, scratch + _CHAIN), c)

    return multiply_panel


def _direct_summer(scheme: Scheme) -> Any:
    (side, step), span, line = scheme, scheme.span, scheme.span * _PIXEL

    @compiled
    def sum_directly(work: Any, arguments: int, tile: Any, panel: Any, out: Any, scratch: int) -> None:
        """The tile is (image, depth, row, column), the panel (number, filters), `out` (address, pitch)."""
        image, tiler, row = read_image(work.image), read_tiler(work.tiler), work.row_bytes
        given, blocks = fixed_word(arguments, WEIGHTS), (work.channels + _BLOCK - 1) // _BLOCK
        h, w = tile[2] * step - tiler.padding[1], tile[3] * step - tiler.padding[2]
        for part in range(work.planes * blocks):
            plane, block = divide(part, blocks)
            channel, origin = block * _BLOCK, (plane_read(tiler, tile[1], plane), h, w)
            channels = least(_BLOCK, work.channels - channel)
            x = fixed_word(arguments, X) + tile[0] * image.image_stride + channel * image.channel_stride
            stage_pixels(image, x, origin, (1, span, span), channels, scratch + _PATCH, (0, line, _PIXEL))
            b = (
                given
                + work.plain_offset
                + ((panel[0] * work.planes + plane) * 9 * work.channels + channel) * row
            )
            stride = work.channels * row
            if fixed_word(work.packer, 0):
                b, stride = scratch + _PACKED, _BLOCK * row
                corner = 0, panel[0] * work.width, channel, 0
                call(work.packer, given, corner, (b, 0, stride), scratch + _FETCHED)
            start_chain(scratch + _CHAIN, 9, 0)
            for tap in range(9):
                set_run(scratch + _CHAIN, tap, tap // 3 * line + tap % 3 * _PIXEL, tap * stride, channels)
            for i in range(side):
                a = scratch + _PATCH + i * step * line, work.pixel_rows, side, SIZE
                c = out[0] + i * out[1], row, least(part, 1)
                multiply(work.multiply, panel[1], a, (b, row, scratch + _CHAIN), c)

    return sum_directly


def build(scheme: Scheme) -> Callable[..., Any]:
    side, vector_bytes = scheme.side, products.lanes_of(float32) * SIZE
    multiply_panel, sum_directly = _panel_multiplier(scheme), _direct_summer(scheme)

    @staged
    def transform(at: Value, stride: Value, out: Value, line: Value, pitch: Value) -> Value:
        results = transforms.of_sums(scheme, transforms.load_all(at, stride, scheme.products))
        for i in range(side):
            patches.store_rows(simd.opaque(out + i * line), pitch, results[i * side : (i + 1) * side])
        return transforms.any_not_finite(results)

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        work = _read_work(constants)
        block, k = locate(work.tasks, index, (0, 0))
        grid = read_tiler(work.tiler).grid
        first, pitch, results = block * work.task_tiles, work.row_bytes, scratch + tiling.PATCH
        last = least(first + work.task_tiles, grid[0] * grid[1] * grid[2])
        inputs = scratch + work.inputs_offset
        call(
            work.tiler,
            fixed_word(arguments, X),
            (first, last),
            (0, work.planes),
            work.channels,
            inputs,
            scratch,
        )
        for panel in range(k * work.task_panels, least((k + 1) * work.task_panels, work.panels)):
            filters, tile = least(work.width, work.filters - panel * work.width), first
            multiply_panel(work, fixed_word(arguments, WEIGHTS), panel, filters, last - first, scratch)
            while tile < last:
                plane, row, column, count = run_at(grid, tile, last, MOST_RUN)
                n, d = divide(plane, work.sizes[0])
                h, w, line = row * side, column * side, count * side * pitch
                for each in range(count):
                    sums, out = scratch + _SUMS + (tile - first + each) * pitch, results + each * side * pitch
                    failed = 0
                    for offset in range(0, filters * SIZE, vector_bytes):
                        failed |= transform(sums + offset, work.sums_stride, out + offset, line, pitch)
                    if failed:
                        place = n, d, h, w + each * side
                        sum_directly(work, arguments, place, (panel, filters), (out, line), scratch)
                box = 1, filters, 1, least(side, work.sizes[1] - h), least(count * side, work.sizes[2] - w)
                corner = n, panel * work.width, d, h, w
                call(work.finish, arguments, (results, pitch, count * side), corner, box)
                tile += count

    return task


def _share_out(conv: Conv, side: int, panels: weights.Panels, is_packed: bool) -> tuple[int, int]:
    """The tiles and the panels of a task."""
    tiles = costs.count_tiles(conv, side)
    most = costs.most_tiles(conv, side)
    workers = threads.get_num_threads()
    is_cached = weights.transformed_bytes(conv, side) < 1 << 20
    overheads = 8 if not is_packed else 1 if is_cached else 4, 8

    def finish_time(share: tuple[int, int]) -> float:
        shares = (tiles, share[0]), (conv.filters, share[1] * panels.width)
        return costs.finish_time(ceil_div(tiles, share[0]), *shares, overheads, workers)

    row_bytes = (costs.winograd_terms(conv) + panels.width) * SIZE
    cached = _CACHED_BYTES // (Scheme(side, conv.steps[2]).products * row_bytes)
    blocks = costs.shares_of(tiles, min(most, max(cached, _LEAST_TILES)) if is_packed else most, workers)
    return min(product(blocks, costs.shares_of(panels.number, 16, workers)), key=finish_time)


def prepare(conv: Conv, side: int, is_packed: bool) -> Run:
    panels, points, scheme = weights.panels_of(conv), transforms.points(side), Scheme(side, conv.steps[2])
    tiles, task_panels = _share_out(conv, side, panels, is_packed)
    tiler = tiling.tiler_for(conv, side, (tiles, conv.taps[0], conv.channels))
    sums_stride = tiling.point_stride(tiles * panels.row_bytes)
    counts = [ceil_div(math.prod(tiler.grid), tiles), ceil_div(panels.number, task_panels)]
    work = Work(
        tables.counters(counts, (1, 0)),
        tables.words_of(tiler),
        [0] if is_packed else tables.words_of(weights.packer_for(conv, side)),
        patches.image_table(conv.dtype, conv.extents, conv.x_strides, conv.channels, _PIXEL),
        products.routines(float32, [conv.filters], streams_b=True),
        finishing.result_table(conv),
        [i * tiler.tile_pitch for i in range(tiles)],
        [i * scheme.stride * _PIXEL for i in range(side)],
        conv.sizes,
        tiles,
        conv.channels,
        conv.taps[0],
        products.MOST_CHAINED if is_packed else _PACKED_ROWS // points // _BLOCK * _BLOCK,
        conv.filters,
        panels.number,
        task_panels,
        panels.width,
        panels.row_bytes,
        _SUMS + scheme.products * sums_stride,
        sums_stride,
        weights.transformed_bytes(conv, side),
    )
    time = costs.winograd(conv, side) + (0 if is_packed else costs.winograd_packing(conv, side))
    return tables.launcher(build, scheme, work, math.prod(counts), time)

"""The gradient of 3 x 3 weights by the transpose of F(4x4).

Tiles of x and of the result's gradient are transformed, their products are summed over the tiles point by
point, and the sums are transformed back. If any of those is not finite, the direct kernel does all again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from stridewise_kernels.cpu.conv import costs, gradient, patches, products, tables, tiling, transforms
from stridewise_kernels.cpu.conv.patches import read_image
from stridewise_kernels.cpu.conv.products import multiply, set_run, start_chain
from stridewise_kernels.cpu.conv.tables import Table, call
from stridewise_kernels.cpu.conv.tiling import SIZE, read_tiler
from stridewise_kernels.cpu.conv.weights import panels_of
from stridewise_kernels.cpu.native import fixed_word, least, set_word
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.dtypes import float32
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import ceil_div, even_block
from stridewise_kernels.plan.conv import GRADIENT, OUT, Conv, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

_POINTS, _MOST_TILES, _MOST_CHANNELS = transforms.points(4), 32, 64
# A thread's scratch, after the tilers'. The weights take the place of the inputs at the end.
_CHAIN, _INPUTS, _GRADIENTS, _SUMS = (tiling.END + (at << 10) for at in (0, 1, 320, 640))


class Work(NamedTuple):
    tasks: Table  # gives the chunk, the tap along the depth, the block of channels and the panel
    inputs: Table
    gradients: Table
    multiply: Table
    finish: Table
    channel_rows: Table
    tiles: int
    block_tiles: int
    chunk_tiles: int
    chunk_stride: int
    channels: int
    block_channels: int
    filters: int
    width: int
    row_bytes: int
    sums_stride: int


_read_work = tables.record_reader(Work)


@staged
def _transform(at: Value, stride: Value, out: Value, pitch: Value) -> Value:
    taps = transforms.to_weights(transforms.load_all(at, stride, _POINTS))
    patches.store_rows(out, pitch, taps)
    return transforms.any_not_finite(taps)


def build(_: None) -> Callable[..., Any]:
    vector_bytes = products.lanes_of(float32) * SIZE

    def task(arguments: int, constants: int, index: int, scratch: int) -> int:
        work = _read_work(constants)
        inputs, gradients, row = read_tiler(work.inputs), read_tiler(work.gradients), work.row_bytes
        chunk, tap, block, panel = locate(work.tasks, index, (0, 0, 0, 0))
        channel, first, start = block * work.block_channels, panel * work.width, chunk * work.chunk_tiles
        channels = least(work.block_channels, work.channels - channel)
        filters = least(work.width, work.filters - first)
        x = fixed_word(arguments, X) + channel * read_image(inputs.image).channel_stride
        dy = fixed_word(arguments, GRADIENT) + first * read_image(gradients.image).channel_stride
        for tile in range(start, least(start + work.chunk_tiles, work.tiles), work.block_tiles):
            last = least(tile + work.block_tiles, work.tiles)
            call(work.inputs, x, (tile, last), (tap, 1), channels, scratch + _INPUTS, scratch)
            call(work.gradients, dy, (tile, last), (0, 1), filters, scratch + _GRADIENTS, scratch)
            start_chain(scratch + _CHAIN, 1, gradients.point_stride)
            set_run(scratch + _CHAIN, 0, 0, 0, last - tile)
            for point in range(_POINTS):
                a = (
                    scratch + _INPUTS + point * inputs.point_stride,
                    work.channel_rows,
                    channels,
                    inputs.tile_pitch,
                )
                b = (
                    scratch + _GRADIENTS + point * gradients.point_stride,
                    gradients.tile_pitch,
                    scratch + _CHAIN,
                )
                c = scratch + _SUMS + point * work.sums_stride, row, least(tile - start, 1)
                multiply(work.multiply, filters, a, b, c)
        failed, taps = 0, scratch + _INPUTS
        for i in range(channels):
            for at in range(0, filters * SIZE, vector_bytes):
                failed |= _transform(
                    scratch + _SUMS + i * row + at, work.sums_stride, taps + 9 * i * row + at, row
                )
        set_word(scratch, OUT, fixed_word(arguments, OUT) + chunk * work.chunk_stride)
        call(work.finish, scratch, (taps, row, 3), (channel, first, tap, 0, 0), (channels, filters, 1, 3, 3))
        return least(failed, 1)

    return task


def prepare(conv: Conv) -> Run:
    panels, tiles, time = panels_of(conv), costs.count_tiles(conv, 4), costs.winograd_gradient(conv)
    channels = min(even_block(conv.channels, _MOST_CHANNELS, 16), conv.channels)
    block_tiles = even_block(tiles, _MOST_TILES)
    shares = [conv.taps[0], ceil_div(conv.channels, channels), panels.number]
    chunks = gradient.chunks_for(conv, ceil_div(tiles, block_tiles), math.prod(shares), time)
    counts = [chunks.number, *shares]
    work = Work(
        tables.counters(counts, (3, 2, 1, 0)),
        tables.words_of(tiling.tiler_for(conv, 4, (block_tiles, 1, channels))),
        tables.words_of(tiling.tiler_for(conv, 4, (block_tiles, 1, panels.width), is_gradient=True)),
        products.routines(float32, [conv.filters], streams_b=True),
        chunks.finish,
        [i * SIZE for i in range(channels)],
        tiles,
        block_tiles,
        chunks.blocks * block_tiles,
        chunks.stride,
        conv.channels,
        channels,
        conv.filters,
        panels.width,
        panels.row_bytes,
        tiling.point_stride(channels * panels.row_bytes),
    )
    by_tiles = gradient.summed(conv, chunks, tables.launcher(build, None, work, math.prod(counts), time))
    directly = cache(partial(gradient.prepare, conv))
    return lambda *arguments: by_tiles(*arguments) and directly()(*arguments)

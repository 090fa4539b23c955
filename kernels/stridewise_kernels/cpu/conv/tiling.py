"""Cuts images into Winograd's tiles, and transforms runs of them. Tiles are numbered through the batch.

A channels-last float32 image is read in place, with zeros standing in for the pixels that it lacks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.conv import patches, transforms
from stridewise_kernels.cpu.conv.patches import read_image, stage_pixels, zero
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.conv.tables import Table, Triple, record_reader
from stridewise_kernels.cpu.conv.transforms import Scheme
from stridewise_kernels.cpu.native import CACHE_LINE, least, set_word, word
from stridewise_kernels.cpu.records import divide
from stridewise_kernels.dtypes import float32
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import CHANNEL, Conv
from stridewise_kernels.scalar.value import Value, select

SIZE = float32.size
MOST_RUN = 15  # tiles, which with their borders fill whole transposing tiles
_MOST_STRIDED_RUN = 5
_STAGED_CHANNELS = 64
# The start of a thread's scratch: where the pixels of an inner and of an edge tile are, zeros, and a patch.
_EDGE, _ZEROS, PATCH, END = 768, 1536, 10 << 10, 128 << 10


class Tiler(NamedTuple):
    """A routine that gives each point of a transformed tile a row of channels for each tile."""

    function: int
    image: Table
    grid: Triple  # images, and rows and columns of tiles
    padding: Triple
    staged_pitch: int
    tile_pitch: int
    point_stride: int


read_tiler = record_reader(Tiler)


@compiled
def run_at(grid: Any, tile: int, last: int, most: int) -> tuple[int, int, int, int]:
    """The image, row and column of a tile, and how many from there on are in its row and before `last`."""
    rest, column = divide(tile, grid[2])
    n, row = divide(rest, grid[1])
    return n, row, column, least(least(grid[2] - column, last - tile), most)


def build(spec: tuple[Scheme, bool]) -> Callable[..., Any]:
    (scheme, is_gradient), lanes = spec, lanes_of(float32)
    span, spacing = scheme.side if is_gradient else scheme.span, scheme.side * scheme.stride
    most = MOST_RUN if scheme.stride == 1 else _MOST_STRIDED_RUN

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
        values = transforms.of_gradients(pixels) if is_gradient else transforms.of_input(scheme, pixels)
        patches.store_rows(out, stride, values)

    def transform_tiles(
        record: int, x: int, first: int, last: int, channels: int, out: int, scratch: int
    ) -> None:
        tiler, tile = read_tiler(record), first
        image, pitch = read_image(tiler.image), tiler.staged_pitch
        strides = image.strides[1], image.strides[2]
        extents = image.extents[1], image.extents[2]
        step = channels
        if image.copy:
            strides, step = (((most - 1) * spacing + span) * pitch, pitch), pitch // SIZE
        list_places(scratch, 0, strides, (0, 0), (span, span), 0)
        zero(scratch + _ZEROS, channels * SIZE)
        while tile < last:
            n, row, column, count = run_at(tiler.grid, tile, last, most)
            for channel in range(0, channels, step):
                at = x + n * image.image_stride + channel * image.channel_stride
                own = least(step, channels - channel)
                h, w = row * spacing - tiler.padding[1], column * spacing - tiler.padding[2]
                if image.copy:
                    extents = span, (count - 1) * spacing + span
                    shape, pitches = (1, span, extents[1]), (0, strides[0], pitch)
                    stage_pixels(image, at, (0, h, w), shape, own, scratch + PATCH, pitches)
                    at, h, w = scratch + PATCH, 0, 0
                for each in range(tile - first, tile - first + count):
                    table, start = scratch, at + h * strides[0] + w * strides[1]
                    if h < 0 or w < 0 or h + span > extents[0] or w + span > extents[1]:
                        table, start = scratch + _EDGE, 0
                        list_places(table, at, strides, (h, w), extents, scratch + _ZEROS)
                    row_start = out + each * tiler.tile_pitch + channel * SIZE
                    for offset in range(0, own * SIZE, lanes * SIZE):
                        transform(table, start + offset, row_start + offset, tiler.point_stride)
                    w += spacing
            tile += count

    return transform_tiles


def whole_lines(nbytes: int) -> int:
    return ceil_div(nbytes, CACHE_LINE) * CACHE_LINE


def point_stride(nbytes: int) -> int:
    """An odd number of lines keeps a tile's points in different cache sets."""
    return whole_lines(nbytes) | CACHE_LINE


def tiler_for(conv: Conv, side: int, tiles: int, channels: int, is_gradient: bool = False) -> Tiler:
    """For up to so many tiles and channels of x at a time, or of the result's gradient."""
    extents, strides, all_channels = (
        (conv.sizes, conv.out_strides, conv.filters)
        if is_gradient
        else (conv.extents, conv.x_strides, conv.channels)
    )
    pitch = whole_lines(channels * SIZE)
    staged_pitch = min(pitch, _STAGED_CHANNELS * SIZE)
    if conv.dtype is float32 and strides[CHANNEL] == SIZE and all_channels % lanes_of(float32) == 0:
        image = patches.in_place_table(extents, strides)
    else:
        image = patches.image_table(conv.dtype, extents, strides, all_channels, staged_pitch)
    grid = conv.batch, *[ceil_div(size, side) for size in conv.sizes[1:]]
    padding = tuple([window.padding * (not is_gradient) for window in conv.windows])
    function = loader.address_of(build, (Scheme(side, conv.steps[2]), is_gradient))
    return Tiler(function, image, grid, padding, staged_pitch, pitch, point_stride(tiles * pitch))

"""Cuts images into Winograd's tiles, and transforms runs of them.

Tiles are flat, and numbered through the depth and the batch. A channels-last float32 image is read in place,
with zeros standing in for the pixels that it lacks.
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
    """A routine that gives each point of a transformed tile a row of terms for each tile.

    The terms are the channels of the plane that each of a range of taps along the depth reads.
    """

    function: int
    image: Table
    grid: Triple  # planes in the batch, and rows and columns of tiles
    padding: Triple
    depth: Triple  # the result's planes in an image, their stride, and the dilation
    staged_pitch: int
    tile_pitch: int
    point_stride: int


read_tiler = record_reader(Tiler)


@compiled
def run_at(grid: Any, tile: int, last: int, most: int) -> tuple[int, int, int, int]:
    """The plane, row and column of a tile, and how many from there on are in its row and before `last`."""
    rest, column = divide(tile, grid[2])
    plane, row = divide(rest, grid[1])
    return plane, row, column, least(least(grid[2] - column, last - tile), most)


@compiled
def plane_read(tiler: Any, d: int, tap: int) -> int:
    """By a tap along the depth, for the result's plane `d`. It may lie outside the image."""
    return d * tiler.depth[1] + tap * tiler.depth[2] - tiler.padding[0]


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

    @compiled
    def strides_in(tiler: Any) -> tuple[int, int]:
        """Along the height and width of what the tiles are read from: the image, or a patch."""
        image, pitch = read_image(tiler.image), tiler.staged_pitch
        if image.copy:
            return ((most - 1) * spacing + span) * pitch, pitch
        return image.strides[1], image.strides[2]

    @compiled
    def transform_run(
        tiler: Any, x: int, origin: Any, count: int, channels: int, out: int, scratch: int
    ) -> None:
        """Of neighbouring tiles. `x` is at an image, and `origin` is the first tile's first pixel."""
        image, strides, d = read_image(tiler.image), strides_in(tiler), origin[0]
        step = tiler.staged_pitch // SIZE if image.copy else channels
        for channel in range(0, channels, step):
            at, own = x + channel * image.channel_stride, least(step, channels - channel)
            if image.copy:
                extents = span, (count - 1) * spacing + span
                shape, pitches = (1, span, extents[1]), (0, strides[0], strides[1])
                stage_pixels(image, at, origin, shape, own, scratch + PATCH, pitches)
                at, h, w = scratch + PATCH, 0, 0
            else:
                extents = image.extents[1] if 0 <= d < image.extents[0] else 0, image.extents[2]
                at, h, w = at + d * image.strides[0], origin[1], origin[2]
            for each in range(count):
                table, start = scratch, at + h * strides[0] + w * strides[1]
                if h < 0 or w < 0 or h + span > extents[0] or w + span > extents[1]:
                    table, start = scratch + _EDGE, 0
                    list_places(table, at, strides, (h, w), extents, scratch + _ZEROS)
                row_start = out + each * tiler.tile_pitch + channel * SIZE
                for offset in range(0, own * SIZE, lanes * SIZE):
                    transform(table, start + offset, row_start + offset, tiler.point_stride)
                w += spacing

    def transform_tiles(
        record: int, x: int,
        first: int, last: int, first_tap: int, taps: int, channels: int,
        out: int, scratch: int,
    ) -> None:  # fmt: skip
        tiler, tile = read_tiler(record), first
        list_places(scratch, 0, strides_in(tiler), (0, 0), (span, span), 0)
        zero(scratch + _ZEROS, channels * SIZE)
        while tile < last:
            plane, row, column, count = run_at(tiler.grid, tile, last, most)
            n, d = divide(plane, tiler.depth[0])
            at = x + n * read_image(tiler.image).image_stride
            h, w = row * spacing - tiler.padding[1], column * spacing - tiler.padding[2]
            for tap in range(taps):  # each overwrites what the one before wrote past its channels
                terms = out + (tile - first) * tiler.tile_pitch + tap * channels * SIZE
                origin = plane_read(tiler, d, first_tap + tap), h, w
                transform_run(tiler, at, origin, count, channels, terms, scratch)
            tile += count

    return transform_tiles


def whole_lines(nbytes: int) -> int:
    return ceil_div(nbytes, CACHE_LINE) * CACHE_LINE


def point_stride(nbytes: int) -> int:
    """An odd number of lines keeps a tile's points in different cache sets."""
    return whole_lines(nbytes) | CACHE_LINE


def tile_pitch(channels: int, taps: int) -> int:
    """Room for a tile's terms, of which the last tap's are written in whole vectors."""
    return whole_lines((taps - 1) * channels * SIZE + whole_lines(channels * SIZE))


def tiler_for(conv: Conv, side: int, most: Triple, is_gradient: bool = False) -> Tiler:
    """For the `most` tiles, taps along the depth and channels at a time, of x or of the result's gradient."""
    tiles, taps, channels = most
    extents, strides, all_channels = (
        (conv.sizes, conv.out_strides, conv.filters)
        if is_gradient
        else (conv.extents, conv.x_strides, conv.channels)
    )
    pitch = tile_pitch(channels, taps)
    staged_pitch = min(whole_lines(channels * SIZE), _STAGED_CHANNELS * SIZE)
    if conv.dtype is float32 and strides[CHANNEL] == SIZE and all_channels % lanes_of(float32) == 0:
        image = patches.in_place_table(extents, strides)
    else:
        image = patches.image_table(conv.dtype, extents, strides, all_channels, staged_pitch)
    grid = conv.batch * conv.sizes[0], *[ceil_div(size, side) for size in conv.sizes[1:]]
    padding = tuple([window.padding * (not is_gradient) for window in conv.windows])
    depth = conv.sizes[0], 1 if is_gradient else conv.steps[0], conv.windows[0].dilation
    function = loader.address_of(build, (Scheme(side, conv.steps[2]), is_gradient))
    return Tiler(function, image, grid, padding, depth, staged_pitch, pitch, point_stride(tiles * pitch))

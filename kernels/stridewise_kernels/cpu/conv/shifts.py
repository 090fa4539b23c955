"""Stages planes of x for kernels whose vectors follow the pixels.

For a block of results, each column of taps gets a shifted copy of x with rows as long as the block's. So a
block is one run of pixels for every tap, and only its last vector is partial.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu.conv import patches
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part
from stridewise_kernels.cpu.conv.patches import read_image, zero
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.conv.tables import Table, Triple, record_reader
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, call_address, fixed_word, least, most
from stridewise_kernels.cpu.records import divide
from stridewise_kernels.jit.staging import compiled
from stridewise_kernels.plan.axes import Shape, ceil_div, even_block
from stridewise_kernels.plan.conv import WIDTH, Conv

MOST_TAPS = 128
_MOST_COLUMNS = 512


class Stager(NamedTuple):
    image: Table
    planes: Table  # their number, and the first pixel of each relative to a part's origin
    copy: int
    steps: Triple
    halo: int  # rows
    size: int
    line: int
    plane_pitch: int
    channel_pitch: int


read_stager = record_reader(Stager)


def odd_lines(nbytes: int) -> int:
    """Room for a vector more, in an odd number of lines, so that neighbours fall in different cache sets."""
    return (ceil_div(nbytes, CACHE_LINE) + 1 | 1) * CACHE_LINE


class Shifts:
    """The copies that a box of taps needs of each channel."""

    def __init__(self, conv: Conv, box: Shape) -> None:
        self.conv, self.places = conv, {}
        for tap in Part(0, 0, (), box).each_tap():
            d, h, w = (t * window.dilation for t, window in zip(tap, conv.windows, strict=True))
            rows, phase = divmod(h, conv.steps[1])
            self.places[tap] = (d, phase, w), rows
        self.planes = list(dict.fromkeys(plane for plane, _ in self.places.values()))
        self.halo = max(rows for _, rows in self.places.values())

    def block(self, channels: int, pixels: int) -> tuple[int, int]:
        """Rows and columns of up to about so many `pixels`, whose copies fit."""
        (_, height, width), dtype = self.conv.sizes, self.conv.dtype.arithmetic
        room = PATCH_BYTES // (channels * len(self.planes) * dtype.size)
        widest = min(_MOST_COLUMNS if height > 1 else pixels, pixels, room // (1 + self.halo))
        columns = width if width <= widest else even_block(width, widest, lanes_of(dtype))
        return even_block(height, min(pixels // columns, room // columns - self.halo)), columns

    def stager(self, rows: int, columns: int) -> Stager:
        conv, size = self.conv, self.conv.dtype.arithmetic.size
        pitch = odd_lines((rows + self.halo) * columns * size)
        return Stager(
            patches.in_place_table(conv.extents, conv.x_strides),
            [len(self.planes), *[at for plane in self.planes for at in plane]],
            patches.copier(conv.dtype, conv.x_strides[WIDTH] * conv.steps[2]),
            conv.steps,
            self.halo,
            size,
            columns * size,
            pitch,
            pitch * len(self.planes) | CACHE_LINE,
        )

    def offset(self, stager: Stager, tap: Sequence[int]) -> int:
        """Where a tap's run of pixels starts in a channel's copies."""
        plane, rows = self.places[tuple(tap)]
        return self.planes.index(plane) * stager.plane_pitch + rows * stager.line


@compiled
def _inside(start: int, step: int, count: int, extent: int) -> tuple[int, int]:
    """The range of i below `count` for which start + i * step is in the image."""
    first = least(divide(most(step - 1 - start, 0), step)[0], count)
    return first, most(least(divide(most(extent - start + step - 1, 0), step)[0], count), first)


@compiled
def stage_planes(table: int, x: int, corner: Any, origin: Any, shape: Any, out: int) -> None:
    """`corner` is the first result's (image, channel, depth, row, column), and `origin` a part's.

    `shape` is the block's channels, rows and columns.
    """
    stager = read_stager(table)
    image = read_image(stager.image)
    steps = stager.steps
    line = stager.line
    rows = shape[1] + stager.halo
    columns = shape[2]
    strides, at = image.strides, x + corner[0] * image.image_stride + corner[1] * image.channel_stride
    row_stride, column_stride = strides[1] * steps[1], strides[2] * steps[2]
    for plane in range(fixed_word(stager.planes, 0)):
        shift = stager.planes + (1 + 3 * plane) * WORD
        d = corner[2] * steps[0] + origin[0] + fixed_word(shift, 0)
        h = corner[3] * steps[1] + origin[1] + fixed_word(shift, 1)
        w = corner[4] * steps[2] + origin[2] + fixed_word(shift, 2)
        top, bottom = _inside(h, steps[1], rows if 0 <= d < image.extents[0] else 0, image.extents[1])
        left, right = _inside(w, steps[2], columns, image.extents[2])
        first = (
            at + d * strides[0] + h * strides[1] + w * strides[2] + top * row_stride + left * column_stride
        )
        for channel in range(shape[0]):
            start = out + plane * stager.plane_pitch + channel * stager.channel_pitch
            if bottom - top < rows or right - left < columns:
                zero(start, rows * line)  # a copy adds nothing but zeros to the end of a row
            source, inner = first + channel * image.channel_stride, start + top * line + left * stager.size
            call_address(
                stager.copy, source, row_stride, column_stride, bottom - top, right - left, inner, line
            )

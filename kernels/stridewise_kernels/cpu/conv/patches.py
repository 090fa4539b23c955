"""Copies patches of an image into scratch, with their padding, in the dtype of arithmetic.

Copies write whole vectors and tiles, so they go in order of address, and a patch needs some room after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import copy, simd
from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.conv.tables import Table, Triple, record_reader, words_of
from stridewise_kernels.cpu.native import CACHE_LINE, call_address, least, most
from stridewise_kernels.dtypes import DType, uint8
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.jit import loader, target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Shape, Strides, ceil_div
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, WIDTH
from stridewise_kernels.scalar.casts import widen
from stridewise_kernels.scalar.value import Value, constant, select

MOST_INTERLEAVED = 4


def load_rows(
    at: Value, stride: Value, dtype: DType, rows: int, lanes: int, count: Value | None = None
) -> list[Value]:
    """One pointer steps along, hidden from LLVM, which would keep each multiple of the stride in memory."""
    values = []
    for _ in range(rows):
        values.append(simd.load(at, dtype, lanes, count))
        at = simd.opaque(at + stride)
    return values


def store_rows(at: Value, stride: Value, values: Sequence[Value]) -> None:
    for value in values:
        simd.store(at, value)
        at = simd.opaque(at + stride)


def _build_copier(source: Access) -> Callable[..., Any]:
    function: Callable[..., Any] = copy.row_copier(source, source.dtype.arithmetic, target.current()).function
    return function


def _build_transposer(dtype: DType) -> Callable[..., Any]:
    """As `copy.transposing_copier`, but quick to start: a row of a patch is only a few tiles long."""
    lanes, size = lanes_of(dtype), dtype.arithmetic.size

    @staged
    def move(at: Value, stride: Value, count: Value | None, left: Value, out: Value, pitch: Value) -> None:
        """The last of the columns that are `left` fills the rest of the tile."""
        loaded = []
        for _ in range(lanes):
            loaded.append(widen(simd.load(at, dtype, lanes, count)))
            left = simd.opaque(left - 1)
            at = select(left > 0, at + stride, at)
        store_rows(out, pitch, simd.transpose(loaded))

    hidden = staged(simd.opaque)

    def transpose(at: int, step: int, stride: int, rows: int, columns: int, out: int, pitch: int) -> None:
        for column in range(0, columns, lanes):
            for row in range(0, rows, lanes):
                source, left = at + column * stride + row * step, hidden(columns - column + row) - row
                if row + lanes <= rows:
                    move(source, stride, None, left, out + row * pitch + column * size, pitch)
                else:
                    move(source, stride, rows - row, left, out + row * pitch + column * size, pitch)

    return transpose


def copier(dtype: DType, column_stride: int, row_stride: int | None = None) -> int:
    """The address of a function like `copy.row_copier`. It transposes only if it is told the rows' stride."""
    step = {dtype.size: 1, 2 * dtype.size: 2}.get(column_stride)
    if step != 1 and row_stride == dtype.size:
        return loader.address_of(_build_transposer, dtype)
    return loader.address_of(_build_copier, Access(MEMORY, dtype, step))


@staged
def _zero_line(address: Value) -> None:
    """The address is hidden, or LLVM would make the loop a memset, which is slow for a few lines."""
    simd.store(simd.opaque(address), constant(0, uint8, CACHE_LINE))


@compiled
def zero(address: int, nbytes: int) -> None:
    for at in range(0, nbytes, CACHE_LINE):
        _zero_line(address + at)


class Image(NamedTuple):
    """A source of patches, whose pixels are to hold their channels side by side."""

    copy: int  # 0 if it is read in place
    extents: Triple
    strides: Triple
    image_stride: int
    channel_stride: int


read_image = record_reader(Image)


def _build_interleaver(spec: tuple[DType, int, int]) -> Callable[..., Any]:
    """A copier for a few planes, which would fill little of a transposing tile. Spare slots get zeros."""
    (dtype, channels, slots), lanes = spec, lanes_of(spec[0])

    @staged
    def move(at: Value, stride: Value, count: Value | None, out: Value) -> None:
        planes = [widen(simd.load(at + i * stride, dtype, lanes, count)) for i in range(channels)]
        simd.store(out, simd.interleave(planes + [constant(0, dtype.arithmetic, lanes)] * (slots - channels)))

    def interleave(at: int, step: int, stride: int, pixels: int, _: int, out: int, pitch: int) -> None:
        whole = pixels - pixels % lanes
        for first in range(0, whole, lanes):
            move(at + first * step, stride, None, out + first * pitch)
        if whole < pixels:
            move(at + whole * step, stride, pixels - whole, out + whole * pitch)

    return interleave


def in_place_table(extents: Shape, strides: Strides) -> Table:
    return words_of(Image(0, extents, strides[DEPTH:], strides[BATCH], strides[CHANNEL]))


def image_table(dtype: DType, extents: Shape, strides: Strides, channels: int, pitch: int) -> Table:
    """For patches of up to so many `channels`, whose pixels lie `pitch` apart."""
    slots = pitch // dtype.arithmetic.size
    if channels <= slots < min(MOST_INTERLEAVED + 1, lanes_of(dtype)) and strides[WIDTH] == dtype.size:
        copy_row = loader.address_of(_build_interleaver, (dtype, channels, slots))
    else:
        copy_row = copier(dtype, strides[CHANNEL] if channels > 1 else dtype.size, strides[WIDTH])
    return [copy_row, *in_place_table(extents, strides)[1:]]


def pixel_pitch(dtype: DType, channels: int) -> int:
    lanes = lanes_of(dtype)
    return (channels if channels < lanes else ceil_div(channels, lanes) * lanes) * dtype.arithmetic.size


@compiled
def stage_pixels(image: Any, at: int, origin: Any, shape: Any, channels: int, out: int, pitches: Any) -> None:
    """`at` is the first channel of the image's first pixel. The origin may lie outside the image."""
    extents, strides, pitch = image.extents, image.strides, pitches[2]
    left = least(most(-origin[2], 0), shape[2])
    right = most(least(extents[2] - origin[2], shape[2]), left)
    for i in range(shape[0]):
        for j in range(shape[1]):
            d, h, row = origin[0] + i, origin[1] + j, out + i * pitches[0] + j * pitches[1]
            if 0 <= d < extents[0] and 0 <= h < extents[1]:
                first = at + d * strides[0] + h * strides[1] + (origin[2] + left) * strides[2]
                zero(row, left * pitch)
                call_address(
                    image.copy,
                    first,
                    strides[2],
                    image.channel_stride,
                    right - left,
                    channels,
                    row + left * pitch,
                    pitch,
                )
                zero(row + right * pitch, (shape[2] - right) * pitch)
            else:
                zero(row, shape[2] * pitch)

"""Resizes 8-bit images with antialiasing, to the values that Pillow gives when it takes columns first.

The source has 1 to 4 interleaved channels, and rows at any stride. The result is one plane for each channel.
Columns are filtered first and rounded to 8 bits, then rows, both with 22-bit weights and int32 sums. Every
size is a run-time argument, since a random crop has new ones at each call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.native import WORD, repeat, set_word, word
from stridewise_kernels.dtypes import float64, int32, int64, uint8
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, constant, copysign, greater, lesser, select

_FRACTION_BITS = 22
_ONE = 1 << _FRACTION_BITS
# A vector holds four pixels of four channels. Between the passes, every pixel has four.
_QUAD, _LANES = 4, 16
_TYPICAL_TIME = 100_000


class Sampling(NamedTuple):
    """Along one axis, result `i` of `results` lies at `origin + (i + 0.5) * step` among `size` pixels."""

    size: int
    results: int
    origin: float
    step: float  # negative for a mirror image


class Spec(NamedTuple):
    pixel_bytes: int
    channels: int
    is_cubic: bool


def _half() -> Value:
    return constant(_ONE // 2, int32, _LANES)


def _triangle(distance: Value) -> Value:
    return greater(1.0 - distance, 0.0)


def _cubic(distance: Value) -> Value:
    """Keys's kernel with a = -1/2."""
    near = (1.5 * distance - 2.5) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5
    return select(distance < 1.0, near, select(distance < 2.0, far, 0.0))


def _tabulator(is_cubic: bool) -> Any:
    curve, reach = (_cubic, 2.0) if is_cubic else (_triangle, 1.0)

    @staged
    def write_entry(table: Value, i: Value, taps: Value, sampling: Value) -> None:
        """An entry is its first pixel, then `taps` weights. All its taps lie inside the source."""
        size, count = word(sampling, 0), word(sampling, 1)
        origin, step = (simd.load(sampling + at * WORD, float64, 1) for at in (2, 3))
        centre, width = origin + (lesser(i, count - 1).to(float64) + 0.5) * step, greater(abs(step), 1.0)
        first = lesser(greater((centre - reach * width + 0.5).to(int64), 0), size - taps)
        entry, inverse = table + i * (WORD + 4 * taps), 1.0 / width

        def weight(tap: Value) -> Value:
            return curve(abs(((first + tap).to(float64) - centre + 0.5) * inverse))

        def store_weight(tap: Value, _: Any) -> list[Value]:
            share = weight(tap) / total
            simd.store(entry + WORD + 4 * tap, (share * _ONE + copysign(0.5, share)).to(int32))
            return []

        (total,) = repeat(taps, [constant(0, float64)], lambda tap, sums: [sums[0] + weight(tap)])
        repeat(taps, [], store_weight)
        set_word(entry, 0, first)

    return write_entry


def _to_bytes(total: Value) -> Value:
    return lesser(greater(total >> _FRACTION_BITS, 0), 255).to(uint8)


def build(spec: Spec) -> Callable[..., Any]:
    write_entry, pixel_bytes = _tabulator(spec.is_cubic), spec.pixel_bytes
    no_sums = staged(lambda: (constant(0, int32, _LANES),) * _QUAD)
    halves = staged(lambda: (_half(),) * spec.channels)

    @staged
    def add_taps(sums: Any, row: Value, entry: Value, entry_bytes: Value, tap: Value) -> Any:
        """Four more taps of four neighbouring results, each in a vector of its own."""
        spread = [t * pixel_bytes + min(c, pixel_bytes - 1) for t in range(_QUAD) for c in range(_QUAD)]
        added = []
        for i, total in enumerate(sums):
            at = entry + i * entry_bytes
            pixels = simd.load(row + (word(at, 0) + tap) * pixel_bytes, uint8, _QUAD * pixel_bytes)
            weights = simd.pick(
                simd.load(at + WORD + 4 * tap, int32, _QUAD), [j // _QUAD for j in range(_LANES)]
            )
            added.append(total + simd.pick(pixels, spread).to(int32) * weights)
        return tuple(added)

    @staged
    def store_pixels(address: Value, sums: Any) -> None:
        def add_pairs(a: Value, b: Value) -> Value:
            even, odd = (
                [q * _QUAD + c for q in range(start, 8, 2) for c in range(_QUAD)] for start in (0, 1)
            )
            return simd.shuffle(a, b, even) + simd.shuffle(a, b, odd)

        simd.store(address, _to_bytes(add_pairs(add_pairs(*sums[:2]), add_pairs(*sums[2:])) + _half()))

    @staged
    def add_row(sums: Any, address: Value, weight_address: Value) -> Any:
        pixels, weight = (
            simd.load(address, uint8, 4 * _LANES).bits_as(int32),
            simd.load(weight_address, int32, 1),
        )
        return tuple(total + (pixels >> 8 * channel & 255) * weight for channel, total in enumerate(sums))

    @staged
    def store_planes(address: Value, plane_bytes: Value, sums: Any) -> None:
        for channel, total in enumerate(sums):
            simd.store(address + channel * plane_bytes, _to_bytes(total))

    def resize(arguments: int, constants: int, index: int, scratch: int) -> int:
        out, source, row_stride = word(arguments, 0), word(arguments, 1), word(arguments, 2)
        row_table, row_taps, column_taps = word(arguments, 3), word(arguments, 4), word(arguments, 5)
        width, first_row, rows = word(arguments, 6), word(arguments, 7), word(arguments, 8)
        height, row_entry, column_entry = word(arguments, 10), WORD + 4 * row_taps, WORD + 4 * column_taps
        column_table = row_table + height * row_entry
        narrowed = column_table + width * column_entry
        for y in range(height):
            write_entry(row_table, y, row_taps, arguments + 9 * WORD)
        for x in range(width):
            write_entry(column_table, x, column_taps, arguments + 13 * WORD)
        for y in range(rows):
            row = source + (first_row + y) * row_stride
            for x in range(0, width, _QUAD):
                quad = no_sums()
                for tap in range(0, column_taps, _QUAD):
                    quad = add_taps(quad, row, column_table + x * column_entry, column_entry, tap)
                store_pixels(narrowed + 4 * (y * width + x), quad)
        for y in range(height):
            entry = row_table + y * row_entry
            top = narrowed + 4 * width * (word(entry, 0) - first_row)
            for x in range(0, width, _LANES):
                planes = halves()
                for tap in range(row_taps):
                    planes = add_row(planes, top + 4 * (tap * width + x), entry + WORD + 4 * tap)
                store_planes(out + y * width + x, height * width, planes)
        return 0

    return resize


@cache
def _launcher(spec: Spec) -> Run:
    return threads.launcher(build, spec, (), 1, _TYPICAL_TIME)


def _taps(sampling: Sampling, is_cubic: bool) -> int:
    return math.ceil(2 * (1 + is_cubic) * max(abs(sampling.step), 1.0) + 1e-6)


def resized(
    pixels: np.ndarray[Any, Any], channels: int, rows: Sampling, columns: Sampling, is_cubic: bool
) -> np.ndarray[Any, Any] | None:
    """The first `channels` of `pixels`, as height by width by channels. None if the kernel can't do it."""
    pixel_bytes = pixels.shape[2]
    row_taps, column_taps = _taps(rows, is_cubic), ceil_div(_taps(columns, is_cubic), _QUAD) * _QUAD
    if pixels.dtype != np.uint8 or pixel_bytes > _QUAD or row_taps > rows.size or column_taps > columns.size:
        return None
    if not pixels[0].flags.c_contiguous:
        pixels = np.ascontiguousarray(pixels)
    width = ceil_div(columns.results, _LANES) * _LANES
    # The source rows that any tap reaches, with a margin for rounding.
    ends = rows.origin, rows.origin + rows.results * rows.step
    first_row = max(math.floor(min(ends)) - row_taps - 1, 0)
    read_rows = min(math.ceil(max(ends)) + row_taps + 1, rows.size) - first_row
    tables = rows.results * (WORD + 4 * row_taps) + width * (WORD + 4 * column_taps)
    out, work = (
        np.empty((channels, rows.results, width), np.uint8),
        np.empty(tables + 4 * read_rows * width, np.uint8),
    )
    addresses = out.ctypes.data, pixels.ctypes.data, pixels.strides[0], work.ctypes.data
    run = _launcher(Spec(pixel_bytes, channels, is_cubic))
    run(*addresses, row_taps, column_taps, width, first_row, read_rows, *rows, *columns)
    return out[:, :, : columns.results].transpose(1, 2, 0)

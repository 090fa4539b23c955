"""Convolution in which each channel has one filter of its own. It reads x in place and finishes in registers.

A tile is a few vectors of results along one axis, and each vector of x that it loads serves all the taps
along that axis. Channels-last, lanes are channels, the tile lies along the width, and weights come packed. In
planes, lanes lie along the width, the tile along the height, and weights are read in place.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.conv import costs, products, tables
from stridewise_kernels.cpu.conv.finishing import Writer, writer_for
from stridewise_kernels.cpu.conv.patches import zero
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.conv.tables import Table, Triple
from stridewise_kernels.cpu.conv.weights import panels_of
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, fixed_word, least, repeat, when
from stridewise_kernels.cpu.records import advance, locate
from stridewise_kernels.dtypes import DType, uint64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Strides, ceil_div, even_block
from stridewise_kernels.plan.conv import CHANNEL, DEPTH, HEIGHT, LEAVES, OUT, WEIGHTS, WIDTH, Conv, X, dot
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import widen
from stridewise_kernels.scalar.value import Number, Value, constant, fma, quotient, select

_TILES, _MOST_UNROLLED_TAPS, _LINE_WORDS = (8, 7, 4, 1), 7, 4
_LONG_TILE = 14  # for channels-last, with 32 registers
_TILE_OVERHEAD = 3  # a tile takes as much longer as with so many more results
_LEAST_AHEAD = 4 << 10
_TASK_TIME = 8 * threads.TASK_TIME


class Spec(NamedTuple):
    """Along the tile, `taps` neighbouring taps are unrolled, and results lie `stride` of those apart."""

    dtype: DType
    is_planar: bool
    results: int
    taps: int
    stride: int
    other_stride: int  # along the other of height and width, up to 2
    is_masked: bool
    panel: int  # the filters in a row of packed weights
    writer: Writer


class Geometry(NamedTuple):
    tasks: Table  # gives the image, the depth, and the block of channels, of rows and of columns
    operands: Table
    lines: Table  # their number, and for each its first pixel and the offset of its weights
    sizes: Triple  # channels, rows and columns
    block: Triple
    extents: Triple
    steps: Triple
    unit: int  # from one pixel that a tile loads to the next
    tap_stride: int
    panel_stride: int
    ahead: Triple  # to prefetch x, its second line or row where the stride is 2, and the result


class Operands(NamedTuple):
    """Those of the launch."""

    offsets: Strides
    image: Strides
    channel: Strides
    depth: Strides
    height: Strides
    width: Strides


def _written(operands: Any) -> Any:
    return operands[OUT], *operands[LEAVES:]


def _is_below(position: Value, extent: Value) -> Value:
    """And not negative."""
    return position.bits_as(uint64) < extent.bits_as(uint64)


def _sum_tile(
    spec: Spec, geometry: Any, operands: Any, pointers: Any, place: Any, zeros: Value
) -> list[Number]:
    """`pointers` are at the channel of an image, and `place` is the tile's (channel, depth, row, column)."""
    dtype, lanes, axis = spec.dtype, lanes_of(spec.dtype), 1 if spec.is_planar else 2
    strides, weights = [each[X] for each in operands[-3:]], pointers[WEIGHTS]
    count = geometry.sizes[0] - place[0] if spec.is_masked else None
    if not spec.is_planar:
        panel = quotient(place[0], spec.panel)
        weights += panel * geometry.panel_stride + (place[0] - panel * spec.panel) * dtype.arithmetic.size

    def read_along_width(address: Value, column: Value) -> Value:
        parts = []
        for first in range(0, spec.other_stride * lanes, lanes):
            start = column + first
            chosen = simd.first_lanes(geometry.extents[2] - start, lanes) & ~simd.first_lanes(-start, lanes)
            parts.append(simd.load_where(address + first * dtype.size, dtype, chosen))
        return simd.pick(simd.join(parts), range(0, spec.other_stride * lanes, spec.other_stride))

    def add_line(index: Value, sums: list[Number]) -> list[Number]:
        line, sums = geometry.lines + (1 + index * _LINE_WORDS) * WORD, list(sums)
        first = [place[1 + i] * geometry.steps[i] + fixed_word(line, i) for i in range(3)]
        is_inside = _is_below(first[0], geometry.extents[0])
        if not spec.is_planar:
            is_inside &= _is_below(first[1], geometry.extents[1])
        extent, position = select(is_inside, geometry.extents[axis], 0), first[axis]
        at = pointers[X] + sum(map(Value.__mul__, first, strides))
        tap_places = [weights + fixed_word(line, 3) + t * geometry.tap_stride for t in range(spec.taps)]
        kind = (dtype, 1) if spec.is_planar else (dtype.arithmetic, lanes)
        taps = [widen(simd.load(tap, *kind)) for tap in tap_places]
        for j in range((spec.results - 1) * spec.stride + spec.taps):
            address = select(_is_below(position, extent), at, zeros)
            if spec.is_planar:
                x = read_along_width(address, first[2])
            else:
                x = simd.load(address, dtype, lanes, count)
            for i in range(spec.results):
                if 0 <= j - i * spec.stride < spec.taps:
                    sums[i] = fma(widen(x), taps[j - i * spec.stride], sums[i])
            at = simd.opaque(at + geometry.unit * strides[axis])
            position = simd.opaque(position + geometry.unit)
        return sums

    return repeat(
        fixed_word(geometry.lines, 0), [constant(0, dtype.arithmetic, lanes)] * spec.results, add_line
    )


def build(spec: Spec) -> Callable[..., Any]:
    lanes, count = lanes_of(spec.dtype), LEAVES + len(spec.writer.finish.accesses)
    read_geometry, read_operands = tables.record_reader(Geometry), tables.record_reader(Operands, count)
    is_planar, results = spec.is_planar, spec.results

    @staged
    def image_at(operands: Any, arguments: Value, n: Value) -> Any:
        return advance(
            [fixed_word(arguments, i) + at for i, at in enumerate(operands.offsets)], operands.image, n
        )

    @staged
    def run_tile(geometry: Any, operands: Any, image: Any, place: Any, zeros: Value) -> None:
        pointers, (channel, _, row, column) = advance(image, operands.channel, place[0]), place
        sums = _sum_tile(spec, geometry, operands, pointers, place, zeros)
        x = pointers[X] + geometry.ahead[0]
        for strides, steps, stride in zip(operands[-3:], place[1:], geometry.steps, strict=True):
            pointers, x = advance(pointers, strides, steps), x + steps * stride * strides[X]
        columns = geometry.sizes[2] - column
        along_lanes, along_tile = operands.channel, operands.width
        filled, left = geometry.sizes[0] - channel, columns
        if is_planar:
            along_lanes, along_tile = operands.width, operands.height
            filled, left = columns, geometry.sizes[1] - row
        mask = filled if spec.is_masked else None
        for _ in range(results * spec.stride):
            for second in range(spec.other_stride):
                simd.prefetch(x + second * geometry.ahead[1], level=2)
            x = simd.opaque(x + geometry.unit * along_tile[X])
        for i, total in enumerate(sums):
            simd.prefetch(pointers[OUT] + geometry.ahead[2], write=True)
            with when(left > i):
                spec.writer.write(total, _written(pointers), _written(along_lanes), mask)
            pointers = advance(pointers, along_tile, 1)

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        geometry = read_geometry(constants)
        operands, block, sizes = read_operands(geometry.operands), geometry.block, geometry.sizes
        n, d, k, i, j = locate(geometry.tasks, index, (0, 0, 0, 0, 0))
        channels = k * block[0], least((k + 1) * block[0], sizes[0])
        columns = j * block[2], least((j + 1) * block[2], sizes[2])
        outer, inner = (channels, columns) if is_planar else (columns, channels)
        image = image_at(operands, arguments, n)
        zero(scratch, 2 * CACHE_LINE)
        for a in range(outer[0], outer[1], 1 if is_planar else results):
            for h in range(i * block[1], least((i + 1) * block[1], sizes[1]), results if is_planar else 1):
                for b in range(inner[0], inner[1], lanes):
                    run_tile(geometry, operands, image, (a, d, h, b) if is_planar else (b, d, h, a), scratch)

    return task


def takes(conv: Conv, is_planar: bool) -> bool:
    if is_planar:
        return conv.x_strides[WIDTH] == conv.dtype.size and conv.steps[2] <= 2 and simd.can_mask(conv.dtype)
    return conv.groups > 1 and conv.x_strides[CHANNEL] == conv.dtype.size


def _spec(conv: Conv, is_planar: bool) -> Spec:
    window, axis = (conv.windows[1], WIDTH) if is_planar else (conv.windows[2], CHANNEL)
    is_unrolled = (
        window.dilation == 1 and window.stride <= min(window.taps, 2) and window.taps <= _MOST_UNROLLED_TAPS
    )
    expr, leaf_strides = conv.epilogue
    tiles = _TILES if is_planar or target.current().registers < 32 else (_LONG_TILE, *_TILES)
    return Spec(
        conv.dtype,
        is_planar,
        min(tiles, key=lambda results: ceil_div(window.size, results) * (results + _TILE_OVERHEAD)),
        *((window.taps, window.stride) if is_unrolled else (1, 1)),
        min(conv.steps[2 if is_planar else 1], 2),
        is_planar or conv.groups % lanes_of(conv.dtype) > 0,
        products.panel_width(conv.dtype),
        writer_for(expr, [strides[axis] for strides in (conv.out_strides, *leaf_strides)]),
    )


def _block(conv: Conv, spec: Spec, time: float) -> Triple:
    """Channels, rows and columns that take about a task's time, with rows whole if they can be."""
    (_, height, width), lanes = conv.sizes, lanes_of(conv.dtype)
    task_time = min(max(time / (4 * threads.get_num_threads()), threads.TASK_TIME / 2), _TASK_TIME)
    results = int(conv.pixels * conv.groups * task_time / time)
    if spec.is_planar:
        rows = even_block(height, results // width, spec.results)
        columns = even_block(width, max(results // min(rows, height), 16 * lanes), lanes)
        return even_block(conv.groups, results // (height * width)), rows, columns
    rows = even_block(height, results // (width * conv.groups))
    return conv.groups, rows, even_block(width, results // conv.groups, spec.results)


def _ahead(conv: Conv, spec: Spec) -> Triple:
    """Tiles take their lines in an order that the CPU's own prefetcher doesn't follow."""
    window, x_row, out_row = conv.windows[1], conv.x_strides[HEIGHT], conv.out_strides[HEIGHT]
    if not spec.is_planar:
        return (window.span(1, window.taps) - window.padding) * x_row, x_row, out_row
    rows = 2 * spec.results
    return max(rows * window.stride * x_row, _LEAST_AHEAD), CACHE_LINE, max(rows * out_row, _LEAST_AHEAD)


def prepare(is_planar: bool, conv: Conv) -> Run:
    spec, time, panels = _spec(conv, is_planar), costs.depthwise(conv, is_planar), panels_of(conv)
    axis, block = (HEIGHT if is_planar else WIDTH) - DEPTH, _block(conv, spec, time)
    _, height, width = conv.taps
    tap_strides = (
        conv.weight_strides[3:] if is_planar else [n * panels.row_bytes for n in (height * width, width, 1)]
    )
    starts = [range(0, taps, spec.taps if i == axis else 1) for i, taps in enumerate(conv.taps)]
    lines = [
        (
            *[t * w.dilation - w.padding for t, w in zip(tap, conv.windows, strict=True)],
            dot(tap, tap_strides),
        )
        for tap in product(*starts)
    ]
    weight_strides = 0, conv.weight_strides[0] * is_planar, 0, 0, 0
    offsets = *conv.offsets[:WEIGHTS], conv.offsets[WEIGHTS] * is_planar, *conv.offsets[LEAVES:]
    by_axis = zip(conv.out_strides, conv.x_strides, weight_strides, *conv.epilogue.strides, strict=True)
    sizes = conv.groups, *conv.sizes[1:]
    counts = [conv.batch, conv.sizes[0], *map(ceil_div, sizes, block)]
    geometry = Geometry(
        tables.counters(counts, (4, 3, 1, 2, 0)),
        tables.words_of((offsets, *by_axis)),
        [len(lines), *[word for line in lines for word in line]],
        sizes,
        block,
        conv.extents,
        conv.steps,
        conv.steps[axis] // spec.stride,
        tap_strides[axis],
        panels.nbytes,
        _ahead(conv, spec),
    )
    return tables.launcher(build, spec, geometry, math.prod(counts), time)

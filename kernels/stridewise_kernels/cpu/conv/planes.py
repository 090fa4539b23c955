"""Convolution with vectors along the pixels, which suits NCHW and few filters. Weights are read in place.

For a block of results, each column of taps gets a shifted copy of x with rows as long as the block's. So a
block is one run of pixels for every tap, and only its last vector is partial.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.conv import costs, finishing, patches, products, tables
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part, parts_of, tap_box
from stridewise_kernels.cpu.conv.patches import zero
from stridewise_kernels.cpu.conv.products import multiply
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, call_address, fixed_word, least, most
from stridewise_kernels.cpu.records import divide, locate
from stridewise_kernels.jit.staging import compiled
from stridewise_kernels.plan.axes import Shape, ceil_div, even_block
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, WEIGHTS, WIDTH, Conv, X
from stridewise_kernels.registry import Run

_SUMS = 2 * PATCH_BYTES  # in scratch, after the patch
_MOST_FILTERS, _MOST_COLUMNS, _MOST_PIXELS, _LEAST_PIXELS = 256, 512, 2048, 256
_MOST_TAPS, _BLOCK_BYTES = 128, 128 << 10


class Stage(NamedTuple):
    """One part of the sum."""

    x_offset: int
    channels: int
    origin: Triple
    chains: Table


class Work(NamedTuple):
    tasks: Table  # gives the image, group, depth, and the block of rows, of columns and of filters
    stages: Table  # their number, and the offset of each
    planes: Table  # their number, and the first pixel of each relative to a part's origin
    filter_offsets: Table
    multiply: Table
    finish: Table
    copy: int
    sizes: Triple
    extents: Triple
    steps: Triple
    x_strides: Triple
    image_stride: int
    channel_stride: int
    channels: int
    filters: int
    weight_offset: int
    weight_strides: Triple  # along groups, filters and channels
    block: Triple  # rows, columns and filters
    halo: int  # rows
    plane_pitch: int
    channel_pitch: int
    sums_pitch: int
    size: int
    panel: int


_read_work, _read_stage = tables.record_reader(Work), tables.record_reader(Stage)


@compiled
def _inside(start: int, step: int, count: int, extent: int) -> tuple[int, int]:
    """The range of i below `count` for which start + i * step is in the image."""
    first = least(divide(most(step - 1 - start, 0), step)[0], count)
    return first, most(least(divide(most(extent - start + step - 1, 0), step)[0], count), first)


@compiled
def _stage_planes(work: Any, at: int, origin: Any, rows: int, columns: int, channels: int, out: int) -> None:
    strides, line = work.x_strides, work.block[1] * work.size
    row_stride, column_stride = strides[1] * work.steps[1], strides[2] * work.steps[2]
    for plane in range(fixed_word(work.planes, 0)):
        shift = work.planes + (1 + 3 * plane) * WORD
        d, h, w = (
            origin[0] + fixed_word(shift, 0),
            origin[1] + fixed_word(shift, 1),
            origin[2] + fixed_word(shift, 2),
        )
        top, bottom = _inside(h, work.steps[1], rows if 0 <= d < work.extents[0] else 0, work.extents[1])
        left, right = _inside(w, work.steps[2], columns, work.extents[2])
        first = (
            at + d * strides[0] + h * strides[1] + w * strides[2] + top * row_stride + left * column_stride
        )
        for channel in range(channels):
            start = out + plane * work.plane_pitch + channel * work.channel_pitch
            if bottom - top < rows or right - left < columns:
                zero(start, rows * line)  # a copy adds nothing but zeros to the end of a row
            source, inner = first + channel * work.channel_stride, start + top * line + left * work.size
            call_address(
                work.copy, source, row_stride, column_stride, bottom - top, right - left, inner, line
            )


def _task(arguments: int, constants: int, index: int, scratch: int) -> None:
    work, sums = _read_work(constants), scratch + _SUMS
    n, group, d, i, j, k = locate(work.tasks, index, (0, 0, 0, 0, 0, 0))
    h, w, first = i * work.block[0], j * work.block[1], k * work.block[2]
    rows, columns = least(work.block[0], work.sizes[1] - h), least(work.block[1], work.sizes[2] - w)
    filters, pixels = least(work.block[2], work.filters - first), rows * work.block[1]
    x = fixed_word(arguments, X) + n * work.image_stride + group * work.channels * work.channel_stride
    strides, steps = work.weight_strides, work.steps
    weights = fixed_word(arguments, WEIGHTS) + work.weight_offset + group * strides[0] + first * strides[1]
    for number in range(fixed_word(work.stages, 0)):
        stage = _read_stage(work.stages + fixed_word(work.stages, 1 + number))
        origin = (
            d * steps[0] + stage.origin[0],
            h * steps[1] + stage.origin[1],
            w * steps[2] + stage.origin[2],
        )
        _stage_planes(work, x + stage.x_offset, origin, rows + work.halo, columns, stage.channels, scratch)
        for pixel in range(0, pixels, work.panel):
            a = weights, work.filter_offsets, filters, strides[2]
            b = scratch + pixel * work.size, work.channel_pitch, stage.chains
            c = sums + pixel * work.size, work.sums_pitch, least(number, 1)
            multiply(work.multiply, least(pixels - pixel, work.panel), a, b, c)
    corner, shape = (n, group * work.filters + first, d, h, w), (1, filters, 1, rows, columns)
    call(work.finish, arguments, (sums, work.sums_pitch, work.block[1]), corner, shape)


def build(_: None) -> Callable[..., Any]:
    return _task


def _odd_lines(nbytes: int) -> int:
    """Room for a vector more, in an odd number of lines, so that neighbours fall in different cache sets."""
    return (ceil_div(nbytes, CACHE_LINE) + 1 | 1) * CACHE_LINE


def _placed(conv: Conv, tap: Shape) -> tuple[Shape, int]:
    """The first pixel of the copy that a tap reads, and the rows that it skips there."""
    d, h, w = (t * window.dilation for t, window in zip(tap, conv.windows, strict=True))
    rows, phase = divmod(h, conv.windows[1].stride)
    return (d, phase, w), rows


def _block(conv: Conv, channel_planes: int, halo: int) -> tuple[int, int, int]:
    """Rows, columns and filters. Unlike the parts they change no bit, so they may suit the threads."""
    (depth, height, width), size = conv.sizes, conv.dtype.arithmetic.size
    filters, room = even_block(conv.filters, _MOST_FILTERS), PATCH_BYTES // (channel_planes * size)
    pixels = min(max(_BLOCK_BYTES // (size * max(channel_planes, filters)), _LEAST_PIXELS), _MOST_PIXELS)
    widest = max(min(_MOST_COLUMNS if height > 1 else pixels, pixels, room // (1 + halo)), 1)
    columns = (
        width if width <= widest else even_block(width, widest, min(products.lanes_of(conv.dtype), widest))
    )
    rows = even_block(height, min(pixels // columns, room // columns - halo))
    across, workers = conv.batch * conv.groups * depth * ceil_div(width, columns), threads.get_num_threads()

    def finish_time(share: tuple[int, int]) -> float:
        shares = (across * height * columns, share[0] * columns), (conv.filters, share[1])
        return costs.finish_time(across * ceil_div(height, share[0]), *shares, (16, 8), workers)

    shares = product(costs.shares_of(height, rows, workers), costs.shares_of(conv.filters, filters, workers))
    rows, filters = min(shares, key=finish_time)
    return rows, columns, filters


def prepare(conv: Conv) -> Run:
    size, (_, height, width), strides = conv.dtype.arithmetic.size, conv.sizes, conv.weight_strides
    box = tap_box(conv, size, _MOST_TAPS)
    places = {tap: _placed(conv, tap) for tap in Part(0, 0, (), box).each_tap()}
    planes = list(dict.fromkeys(plane for plane, _ in places.values()))
    halo = max(rows for _, rows in places.values())
    channels = even_block(conv.channels, min(products.MOST_CHAINED // math.prod(box), 256))
    rows, columns, filters = block = _block(conv, channels * len(planes), halo)
    plane_pitch = _odd_lines((rows + halo) * columns * size)
    channel_pitch = plane_pitch * len(planes) | CACHE_LINE

    def stage(part: Part) -> Stage:
        def run(tap: Shape) -> products.Run:
            place = part.first_channel, *map(sum, zip(part.first_taps, tap, strict=True))
            weight, (plane, skipped) = sum(map(int.__mul__, place, strides[2:])), places[tap]
            return products.Run(
                weight, planes.index(plane) * plane_pitch + skipped * columns * size, part.channels
            )

        chains = products.chain_table(list(map(run, part.each_tap())), channel_pitch)
        return Stage(part.first_channel * conv.x_strides[CHANNEL], part.channels, part.origin(conv), chains)

    counts = [conv.batch, conv.groups, conv.sizes[0]]
    counts += map(ceil_div, (height, width, conv.filters), block)
    work = Work(
        tables.counters(counts, (5, 4, 3, 2, 1, 0)),
        tables.list_table(list(map(stage, parts_of(conv, channels, box)))),
        [len(planes), *[at for plane in planes for at in plane]],
        [i * strides[1] for i in range(filters)],
        products.routines(conv.dtype, [rows * columns, ((height - 1) % rows + 1) * columns]),
        finishing.result_table(conv, sums_are_planar=True),
        patches.copier(conv.dtype, conv.x_strides[WIDTH] * conv.windows[2].stride),
        conv.sizes,
        conv.extents,
        conv.steps,
        conv.x_strides[DEPTH:],
        conv.x_strides[BATCH],
        conv.x_strides[CHANNEL],
        conv.channels,
        conv.filters,
        conv.offsets[WEIGHTS],
        strides[:3],
        block,
        halo,
        plane_pitch,
        channel_pitch,
        _odd_lines(rows * columns * size),
        size,
        products.panel_width(conv.dtype),
    )
    return tables.launcher(build, None, work, math.prod(counts), costs.planes(conv))

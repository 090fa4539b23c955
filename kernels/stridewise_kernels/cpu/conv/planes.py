"""Convolution with vectors along the pixels, which suits NCHW and few filters. Weights are read in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.conv import costs, finishing, products, tables
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part, parts_of, tap_box
from stridewise_kernels.cpu.conv.products import multiply
from stridewise_kernels.cpu.conv.shifts import MOST_TAPS, Shifts, odd_lines, read_stager, stage_planes
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.native import fixed_word, least
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.plan.axes import ceil_div, even_block
from stridewise_kernels.plan.conv import WEIGHTS, Conv, X, dot
from stridewise_kernels.registry import Run

_SUMS = 2 * PATCH_BYTES  # in scratch, after the patch
_MOST_FILTERS = _MOST_CHANNELS = 256
_LEAST_PIXELS, _MOST_PIXELS, _BLOCK_BYTES = 256, 2048, 128 << 10
_OVERHEADS = 16, 8  # a task takes as much longer as with so many more pixels and filters


class Stage(NamedTuple):
    """One part of the sum."""

    first_channel: int
    channels: int
    origin: Triple
    chains: Table


class Work(NamedTuple):
    tasks: Table  # gives the image, group, depth, and the block of rows, of columns and of filters
    stages: Table
    stager: Table
    filter_offsets: Table
    multiply: Table
    finish: Table
    sizes: Triple
    channels: int
    filters: int
    weight_offset: int
    weight_strides: Triple  # along groups, filters and channels
    block: Triple  # rows, columns and filters
    sums_pitch: int
    panel: int


_read_work, _read_stage = tables.record_reader(Work), tables.record_reader(Stage)


def _task(arguments: int, constants: int, index: int, scratch: int) -> None:
    work, sums = _read_work(constants), scratch + _SUMS
    n, group, d, i, j, k = locate(work.tasks, index, (0, 0, 0, 0, 0, 0))
    h, w, first = i * work.block[0], j * work.block[1], k * work.block[2]
    rows, columns = least(work.block[0], work.sizes[1] - h), least(work.block[1], work.sizes[2] - w)
    filters, pixels = least(work.block[2], work.filters - first), rows * work.block[1]
    stager, strides = read_stager(work.stager), work.weight_strides
    weights = fixed_word(arguments, WEIGHTS) + work.weight_offset + group * strides[0] + first * strides[1]
    for number in range(fixed_word(work.stages, 0)):
        stage = _read_stage(work.stages + fixed_word(work.stages, 1 + number))
        corner = n, group * work.channels + stage.first_channel, d, h, w
        shape = stage.channels, rows, columns
        stage_planes(work.stager, fixed_word(arguments, X), corner, stage.origin, shape, scratch)
        for pixel in range(0, pixels, work.panel):
            a = weights, work.filter_offsets, filters, strides[2]
            b = scratch + pixel * stager.size, stager.channel_pitch, stage.chains
            c = sums + pixel * stager.size, work.sums_pitch, least(number, 1)
            multiply(work.multiply, least(pixels - pixel, work.panel), a, b, c)
    corner, box = (n, group * work.filters + first, d, h, w), (1, filters, 1, rows, columns)
    call(work.finish, arguments, (sums, work.sums_pitch, work.block[1]), corner, box)


def build(_: None) -> Callable[..., Any]:
    return _task


def _block(conv: Conv, shifts: Shifts, channels: int) -> tuple[int, int, int]:
    """Rows, columns and filters. Unlike the parts they change no bit, so they may suit the threads."""
    (depth, height, width), filters = conv.sizes, even_block(conv.filters, _MOST_FILTERS)
    pixels = _BLOCK_BYTES // (conv.dtype.arithmetic.size * max(channels * len(shifts.planes), filters))
    rows, columns = shifts.block(channels, min(max(pixels, _LEAST_PIXELS), _MOST_PIXELS))
    across, workers = conv.batch * conv.groups * depth * ceil_div(width, columns), threads.get_num_threads()

    def finish_time(share: tuple[int, int]) -> float:
        shares = (across * height * columns, share[0] * columns), (conv.filters, share[1])
        return costs.finish_time(across * ceil_div(height, share[0]), *shares, _OVERHEADS, workers)

    shares = product(costs.shares_of(height, rows, workers), costs.shares_of(conv.filters, filters, workers))
    rows, filters = min(shares, key=finish_time)
    return rows, columns, filters


def prepare(conv: Conv) -> Run:
    size, (depth, height, width), strides = conv.dtype.arithmetic.size, conv.sizes, conv.weight_strides
    shifts = Shifts(conv, box := tap_box(conv, size, MOST_TAPS))
    channels = even_block(conv.channels, min(products.MOST_CHAINED // math.prod(box), _MOST_CHANNELS))
    rows, columns, filters = block = _block(conv, shifts, channels)
    stager = shifts.stager(rows, columns)

    def stage(part: Part) -> Stage:
        first = dot((part.first_channel, *part.first_taps), strides[2:])
        runs = [
            products.Run(first + dot(tap, strides[3:]), shifts.offset(stager, tap), part.channels)
            for tap in part.each_tap()
        ]
        return Stage(*part[:2], part.origin(conv), products.chain_table(runs, stager.channel_pitch))

    counts = [conv.batch, conv.groups, depth, *map(ceil_div, (height, width, conv.filters), block)]
    work = Work(
        tables.counters(counts, (5, 4, 3, 2, 1, 0)),
        tables.list_table(list(map(stage, parts_of(conv, channels, box)))),
        tables.words_of(stager),
        [i * strides[1] for i in range(filters)],
        products.routines(conv.dtype, [rows * columns, ((height - 1) % rows + 1) * columns]),
        finishing.result_table(conv, sums_are_planar=True),
        conv.sizes,
        conv.channels,
        conv.filters,
        conv.offsets[WEIGHTS],
        strides[:3],
        block,
        odd_lines(rows * columns * size),
        products.panel_width(conv.dtype),
    )
    return tables.launcher(build, None, work, math.prod(counts), costs.planes(conv))

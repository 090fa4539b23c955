"""Packs weights into panels of filters, in the order in which a task reads them.

A panel has a row of filters for each tap and channel. For Winograd's method the taps are the points of a
transformed tile, and the plain panels follow all the transformed ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.conv import costs, patches, products, tables, transforms
from stridewise_kernels.cpu.conv.tables import Table, Triple
from stridewise_kernels.cpu.native import call_address, fixed_word, least
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import WEIGHTS, Conv
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

_FETCHED_ROWS = 144  # of filters at a time, which stay in L1


class Panels(NamedTuple):
    """A depthwise convolution's groups are packed as the filters of one."""

    groups: int
    filters: int
    count: int  # in a group
    width: int  # filters
    row_bytes: int
    tap_bytes: int
    nbytes: int  # of a plain panel


class Packing(NamedTuple):
    """`pack(destination, weights)` fills `nbytes`. For the same weights, equal keys mean equal bytes."""

    key: Hashable
    nbytes: int
    pack: Run


def panels_of(conv: Conv) -> Panels:
    groups, filters = (1, conv.groups) if conv.is_depthwise else (conv.groups, conv.filters)
    lanes = products.lanes_of(conv.dtype)
    width = min(products.panel_width(conv.dtype), ceil_div(filters, lanes) * lanes)
    row = width * conv.dtype.arithmetic.size
    return Panels(
        groups, filters, ceil_div(filters, width), width, row, row * conv.channels, row * conv.depth
    )


class Work(NamedTuple):
    tasks: Table  # gives the group, the panel, and the block of channels and of taps
    tap_offsets: Table
    copy: int
    weight_offset: int
    strides: Triple  # along groups, filters and channels
    counts: Triple  # of filters in a group, channels and taps
    block: Triple  # of the same
    run_stride: int
    panels: int
    row_bytes: int
    plain_offset: int


class Spec(NamedTuple):
    dtype: DType
    tile: int  # the side of Winograd's tile of results, or 0


def build(spec: Spec) -> Callable[..., Any]:
    read, lanes, points = (
        tables.record_reader(Work),
        products.lanes_of(spec.dtype),
        transforms.points(spec.tile),
    )
    size, is_transformed = spec.dtype.size, spec.tile > 0
    move = staged(lambda to, at: simd.store(to, simd.load(at, spec.dtype, lanes)))

    @staged
    def transform(to: Value, point_stride: Value, at: Value, tap_stride: Value) -> None:
        if is_transformed:
            taps = [simd.load(at + i * tap_stride, spec.dtype, lanes) for i in range(9)]
            for i, value in enumerate(transforms.of_weights(spec.tile, taps)):
                simd.store(to + i * point_stride, value)

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        work = read(constants)
        group, panel, i, j = locate(work.tasks, index, (0, 0, 0, 0))
        first, channel, tap = panel * work.block[0], i * work.block[1], j * work.block[2]
        filters = least(work.block[0], work.counts[0] - first)
        channels, taps = (
            least(work.block[1], work.counts[1] - channel),
            least(work.block[2], work.counts[2] - tap),
        )
        strides, row = work.strides, work.row_bytes
        at = fixed_word(arguments, 1) + work.weight_offset + group * strides[0] + first * strides[1]
        at += channel * strides[2]
        if work.run_stride:  # channels and taps are one run, which can be transposed in whole tiles
            start = at + tap * work.run_stride
            call_address(
                work.copy, start, work.run_stride, strides[1], channels * taps, filters, scratch, row
            )
        else:
            for t in range(taps):
                start = at + fixed_word(work.tap_offsets, tap + t)
                call_address(
                    work.copy, start, strides[2], strides[1], channels, filters, scratch + t * row, taps * row
                )
        out, tap_bytes, number = (
            fixed_word(arguments, 0) + channel * row,
            work.counts[1] * row,
            group * work.panels + panel,
        )
        plain = out + work.plain_offset + (number * work.counts[2] + tap) * tap_bytes
        for c in range(channels):
            for v in range(0, filters * size, lanes * size):
                fetched = scratch + c * taps * row + v
                for t in range(taps):
                    move(plain + t * tap_bytes + c * row + v, fetched + t * row)
                transform(out + number * points * tap_bytes + c * row + v, tap_bytes, fetched, row)

    return task


def transformed_bytes(conv: Conv, tile: int) -> int:
    panels = panels_of(conv)
    return panels.groups * panels.count * transforms.points(tile) * panels.tap_bytes


def packing_for(conv: Conv, tile: int = 0) -> Packing:
    panels, (group_stride, filter_stride, channel_stride, *tap_strides) = panels_of(conv), conv.weight_strides
    filter_stride = group_stride if conv.is_depthwise else filter_stride
    offsets = [sum(map(int.__mul__, tap, tap_strides)) for tap in product(*map(range, conv.taps))]
    size, taps = conv.dtype.size, len(offsets)
    is_one_run = offsets == list(range(0, taps * size, size)) and (
        conv.channels == 1 or channel_stride == taps * size
    )
    block = panels.width, max(_FETCHED_ROWS // taps, 1), min(taps, _FETCHED_ROWS)
    sizes = panels.filters, conv.channels, taps
    counts = [panels.groups, *map(ceil_div, sizes, block)]
    plain_offset = transformed_bytes(conv, tile)
    work = Work(
        tables.counters(counts, (3, 2, 1, 0)),
        offsets,
        patches.copier(conv.dtype, filter_stride, size if is_one_run else channel_stride),
        conv.offsets[WEIGHTS],
        (group_stride, filter_stride, channel_stride),
        sizes,
        block,
        size * is_one_run,
        panels.count,
        panels.row_bytes,
        plain_offset,
    )
    run = tables.launcher(
        build, Spec(conv.dtype.arithmetic, tile), work, math.prod(counts), costs.packing(conv, tile)
    )
    key = "conv", tile, panels, conv.taps, conv.weight_strides, conv.offsets[WEIGHTS]
    return Packing(key, plain_offset + panels.groups * panels.count * panels.nbytes, run)

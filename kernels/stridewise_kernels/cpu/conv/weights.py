"""Packs weights into panels of filters, in the order in which a task reads them.

A panel has a row of filters for each tap and channel. For Winograd's method the taps are the points of a
transformed tile, each with the channels of every plane, and the plain panels follow the transformed ones.
Where the direct sum takes pairs of channels, a row has a pair of bfloat16 values for each filter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.conv import costs, patches, products, tables, transforms
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.conv.transforms import Scheme
from stridewise_kernels.cpu.native import call_address, fixed_word, least
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.dtypes import DType, uint32
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import WEIGHTS, Conv, dot
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, select

FETCHED_ROWS = 144  # of filters at a time, which stay in L1


class Panels(NamedTuple):
    """A depthwise convolution's groups are packed as the filters of one."""

    groups: int
    filters: int
    number: int  # in a group
    width: int  # filters
    row_bytes: int
    tap_bytes: int
    nbytes: int  # of a plain panel, unless its channels are paired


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


class Packer(NamedTuple):
    """A routine that packs a block of one panel."""

    function: int
    tap_offsets: Table
    copy: int
    weight_offset: int
    strides: Triple  # along groups, filters and channels
    counts: Triple  # of filters in a group, channels and taps
    block: Triple  # of the same
    run_stride: int
    row_bytes: int
    channel_bytes: int  # in a panel
    tap_bytes: int


class Work(NamedTuple):
    tasks: Table  # gives the group, the panel, and the block of channels and of taps
    packer: Table
    panels: int
    points: int  # times the taps along the depth
    plain_offset: int


_read_packer, _read_work = tables.record_reader(Packer), tables.record_reader(Work)


@compiled
def _fetch(packer: Any, at: int, tap: int, block: Any, buffer: int) -> None:
    """Gives the buffer a row of filters for each tap of each channel."""
    (filters, channels, taps), strides, row = block, packer.strides, packer.row_bytes
    if packer.run_stride:  # channels and taps are one run, which can be transposed in whole tiles
        start = at + tap * packer.run_stride
        call_address(packer.copy, start, packer.run_stride, strides[1], channels * taps, filters, buffer, row)
    else:
        for t in range(taps):
            start, out = at + fixed_word(packer.tap_offsets, tap + t), buffer + t * row
            call_address(packer.copy, start, strides[2], strides[1], channels, filters, out, taps * row)


def _build_packer(spec: tuple[DType, Scheme, int]) -> Callable[..., Any]:
    dtype, scheme, pairing = spec
    lanes, size = products.lanes_of(dtype), dtype.size

    @staged
    def move(to: Value, at: Value, channel_stride: Value, has_second: Value) -> None:
        if pairing == 1:
            simd.store(to, simd.load(at, dtype, lanes))
        else:  # a widened bfloat16 is the upper half of its float32
            first, second = patches.load_rows(at, channel_stride, uint32, 2, lanes)
            simd.store(to, first >> 16 | select(has_second, second, 0))

    @staged
    def transform(to: Value, point_stride: Value, at: Value, tap_stride: Value) -> None:
        if scheme.side:
            patches.store_rows(
                to, point_stride, transforms.of_weights(scheme, transforms.load_all(at, tap_stride, 9))
            )

    def pack(
        record: int, weights: int,
        group: int, first: int, channel: int, tap: int,
        plain: int, transformed: int, stride: int, buffer: int,
    ) -> None:  # fmt: skip
        """The block at a filter, channel and tap goes to each destination that is not 0.

        `stride` is from one tap to the next there, or from one plane of a point to the next.
        """
        packer = _read_packer(record)
        strides, most, counts, row = packer.strides, packer.block, packer.counts, packer.row_bytes
        filters, channels = least(most[0], counts[0] - first), least(most[1], counts[1] - channel)
        at = weights + packer.weight_offset + group * strides[0] + first * strides[1] + channel * strides[2]
        taps = least(most[2], counts[2] - tap)
        planes = taps // 9 if transformed else 0
        _fetch(packer, at, tap, (filters, channels, taps), buffer)
        for c in range(0, channels, pairing):
            for v in range(0, filters * size, lanes * size):
                fetched = buffer + c * taps * row + v
                for t in range(taps if plain else 0):
                    to = plain + t * stride + c * packer.channel_bytes + v
                    move(to, fetched + t * row, taps * row, c + 1 < channels)
                for plane in range(planes):
                    to = transformed + plane * stride + c * row + v
                    transform(to, planes * stride, fetched + plane * 9 * row, row)

    return pack


def _task(arguments: int, constants: int, index: int, scratch: int) -> None:
    work = _read_work(constants)
    packer = _read_packer(work.packer)
    group, panel, i, j = locate(work.tasks, index, (0, 0, 0, 0))
    corner = group, panel * packer.block[0], i * packer.block[1], j * packer.block[2]
    out = fixed_word(arguments, 0) + corner[2] * packer.channel_bytes
    stride = packer.tap_bytes
    number = group * work.panels + panel
    plain = out + work.plain_offset + (number * packer.counts[2] + corner[3]) * stride
    destinations = plain, out + number * work.points * stride if work.points else 0, stride
    call(work.packer, fixed_word(arguments, 1), corner, destinations, scratch)


def build(_: None) -> Callable[..., Any]:
    return _task


def transformed_bytes(conv: Conv, side: int) -> int:
    panels = panels_of(conv)
    return panels.groups * panels.number * transforms.points(side) * conv.taps[0] * panels.tap_bytes


def packer_for(conv: Conv, side: int) -> Packer:
    """`side` is that of Winograd's tile of results, or 0."""
    panels, (group_stride, filter_stride, channel_stride, *tap_strides) = panels_of(conv), conv.weight_strides
    filter_stride = group_stride if conv.is_depthwise else filter_stride
    offsets = [dot(tap, tap_strides) for tap in product(*map(range, conv.taps))]
    size, taps, pairing = conv.dtype.size, len(offsets), 1 if side else products.pairing(conv)
    are_taps_dense = offsets == list(range(0, taps * size, size))
    is_one_run = are_taps_dense and (conv.channels == 1 or channel_stride == taps * size)
    is_one_run &= pairing == 1 or taps <= FETCHED_ROWS
    scheme = Scheme(side, conv.steps[2] if side else 1)
    return Packer(
        loader.address_of(_build_packer, (conv.dtype.arithmetic, scheme, pairing)),
        offsets,
        patches.copier(conv.dtype, filter_stride, size if is_one_run else channel_stride),
        conv.offsets[WEIGHTS],
        (group_stride, filter_stride, channel_stride),
        (panels.filters, conv.channels, taps),
        (panels.width, max(FETCHED_ROWS // taps // pairing, 1) * pairing, min(taps, FETCHED_ROWS)),
        size * is_one_run,
        panels.row_bytes,
        panels.row_bytes // pairing,
        panels.row_bytes * ceil_div(conv.channels, pairing),
    )


def packing_for(conv: Conv, side: int) -> Packing:
    panels, packer, plain_offset = panels_of(conv), packer_for(conv, side), transformed_bytes(conv, side)
    counts = [panels.groups, *map(ceil_div, packer.counts, packer.block)]
    tasks = tables.counters(counts, (3, 2, 1, 0))
    points = transforms.points(side) * conv.taps[0]
    work = Work(tasks, tables.words_of(packer), panels.number, points, plain_offset)
    run = tables.launcher(build, None, work, math.prod(counts), costs.packing(conv, side))
    key = "conv", side, conv.dtype, conv.steps, panels, conv.taps, conv.weight_strides, conv.offsets[WEIGHTS]
    plain_bytes = panels.groups * panels.number * math.prod(conv.taps) * packer.tap_bytes
    return Packing(key, plain_offset + plain_bytes, run)

"""Estimates of each method's time in nanoseconds, for one thread. They choose the method.

They depend on the shape, the layouts and the CPU's kind, but not on the threads, which so change no bit.
"""

from __future__ import annotations

import math

from stridewise_kernels.cpu.conv import finishing, transforms
from stridewise_kernels.cpu.conv.products import lanes_of
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import float32
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.conv import CHANNEL, WIDTH, Conv, Window

# For a vector, in multiplications: to move it, to move it through a transpose, and lane by lane.
_MOVE, _TRANSPOSE, _GATHER = 5, 11, 28
_CALL, _LAUNCH = 100, 30_000
_FETCH = 16  # to stream a vector of weights from memory or the shared cache
_MOST_WINOGRAD_CHANNELS = 2048


def _moving(along: int, across: int, size: int) -> int:
    return _MOVE if along == size else _TRANSPOSE if across == size else _GATHER


def _reading(conv: Conv) -> int:
    """To bring a vector of x's channels together."""
    return _moving(conv.x_strides[CHANNEL], conv.x_strides[WIDTH], conv.dtype.size)


def _writing(conv: Conv) -> int:
    """To finish a vector of filters."""
    strides, size = conv.out_strides, conv.epilogue.expr[-1].dtype.size
    if finishing.is_planar((conv.batch, conv.groups * conv.filters), strides):
        filled = min(conv.filters * (conv.groups if conv.is_depthwise else 1) / lanes_of(conv.dtype), 1)
        return _TRANSPOSE + int(filled * _moving(strides[WIDTH], 0, size))
    return _moving(strides[CHANNEL], 0, size)


def needs_staging(conv: Conv) -> bool:
    """For vectors along the filters."""
    is_dense = conv.channels == 1 or conv.x_strides[CHANNEL] == conv.dtype.size
    return conv.is_depthwise or conv.dtype.is_half or not is_dense or any(w.is_padded for w in conv.windows)


def _filter_vectors(conv: Conv) -> int:
    lanes = lanes_of(conv.dtype)
    return ceil_div(conv.groups, lanes) if conv.is_depthwise else conv.groups * ceil_div(conv.filters, lanes)


def planes(conv: Conv) -> float:
    (depth, height, width), (_, rows, columns), lanes = conv.sizes, conv.windows, lanes_of(conv.dtype)
    step, size = conv.x_strides[WIDTH] * columns.stride, conv.dtype.size
    copies = conv.channels * conv.taps[0] * min(rows.stride, rows.taps) * columns.taps
    copying = (
        height
        * ceil_div(width, lanes)
        * (_MOVE if step == size else _TRANSPOSE if step == 2 * size else _GATHER)
    )
    writing = _moving(conv.out_strides[WIDTH], 0, conv.epilogue.expr[-1].dtype.size)
    products = max(conv.filters, 3) * conv.depth * (1.6 if conv.dtype.is_half else 1.1)
    image = ceil_div(height * width, lanes) * (products + conv.filters * writing) + copies * (
        copying + _CALL / 2
    )
    return conv.batch * depth * conv.groups * (image + 4 * _CALL) * INSTRUCTION_TIME


def pixels(conv: Conv) -> float:
    lanes, vectors = lanes_of(conv.dtype), _filter_vectors(conv)
    staged = vectors if conv.is_depthwise else conv.groups * ceil_div(conv.channels, lanes)
    staging = (
        staged * math.prod(min(w.stride, 4) for w in conv.windows) * _reading(conv) * needs_staging(conv)
    )
    pace = 1.3 if conv.filters <= lanes else 1
    return conv.pixels * (vectors * (conv.depth * pace + _writing(conv)) + staging) * INSTRUCTION_TIME


def suits_winograd(conv: Conv) -> bool:
    first, *others = conv.windows
    is_plain = first == Window() and all((w.taps, w.stride, w.dilation) == (3, 1, 1) for w in others)
    return (
        is_plain
        and conv.groups == 1
        and conv.dtype.arithmetic is float32
        and 8 <= conv.channels <= _MOST_WINOGRAD_CHANNELS
    )


def winograd(conv: Conv, side: int) -> float:
    tiles, points = (
        conv.batch * math.prod(ceil_div(size, side) for size in conv.sizes),
        transforms.points(side),
    )
    filters, channels = _filter_vectors(conv), ceil_div(conv.channels, lanes_of(conv.dtype))
    products = points * filters * conv.channels * max(tiles * (1.3 if filters == 1 else 1.05), _FETCH)
    moving = side * side * (channels * _reading(conv) + filters * _writing(conv))
    return (products + tiles * (points * (channels + filters) * _MOVE + moving)) * INSTRUCTION_TIME


def packing(conv: Conv, side: int = 0) -> float:
    _, filter_stride, channel_stride, *_, tap_stride = conv.weight_strides
    size = conv.dtype.size
    reading = _moving(filter_stride, size if size in (channel_stride, tap_stride) else 0, size)
    row = conv.depth * (reading + _MOVE) + conv.channels * transforms.points(side) * 2 * _MOVE
    return _filter_vectors(conv) * row * INSTRUCTION_TIME


def packing_launch(conv: Conv, side: int = 0) -> float:
    return packing(conv, side) + _LAUNCH * INSTRUCTION_TIME


def filters_per_task(blocks: int, filters: int, most: int, workers: int) -> int:
    """Cuts the filters of `blocks` blocks so that the last thread finishes soonest. Each cut stages anew."""
    fewest = ceil_div(filters, most)

    def finish_time(cuts: int) -> float:
        return ceil_div(blocks * cuts, workers) * (ceil_div(filters, cuts) + filters / 16)

    return ceil_div(filters, min(range(fewest, fewest + 2 * workers), key=finish_time))

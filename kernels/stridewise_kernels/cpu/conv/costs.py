"""Estimates of each method's time in nanoseconds, for one thread. They choose the method.

They depend on the shape, the layouts and the CPU's kind, but not on the threads, which so change no bit.
"""

from __future__ import annotations

import math

from stridewise_kernels.cpu.conv import finishing, transforms
from stridewise_kernels.cpu.conv.patches import MOST_INTERLEAVED
from stridewise_kernels.cpu.conv.products import direct_steps, lanes_of, pairing, panel_width
from stridewise_kernels.cpu.conv.tiling import tile_pitch
from stridewise_kernels.cpu.conv.transforms import Scheme
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import float32
from stridewise_kernels.plan.axes import Shape, ceil_div
from stridewise_kernels.plan.conv import CHANNEL, WIDTH, Conv

# For a vector, in multiplications: to move it, to move it through a transpose, and lane by lane.
_MOVE, _TRANSPOSE, _GATHER = 5, 11, 28
_CALL, _LAUNCH = 100, 30_000  # of a routine, and of a kernel
_FETCH = 16  # to stream a vector of weights from memory or the shared cache
_CACHED_VECTORS = 12 << 10  # that a core keeps to itself
_MOST_WINOGRAD_TERMS, _MOST_WINOGRAD_PLANES = 2048, 7
_WINOGRAD_SIDES: dict[Shape, Shape] = {(1, 1): (2, 4), (2, 2): (4,)}  # for each stride in a plane
_WINOGRAD_BYTES = 1500 << 10


def _moving(along: int, across: int, size: int) -> int:
    return _MOVE if along == size else _TRANSPOSE if across == size else _GATHER


def _along_width(step: int, size: int) -> int:
    return _MOVE if step == size else _TRANSPOSE if step == 2 * size else _GATHER


def _reading(conv: Conv) -> int:
    """To bring a vector of x's channels together."""
    return _moving(conv.x_strides[CHANNEL], conv.x_strides[WIDTH], conv.dtype.size)


def _writing(conv: Conv) -> int:
    """To finish a vector of filters."""
    strides, size = conv.out_strides, conv.epilogue.expr[-1].dtype.size
    if finishing.is_planar((conv.batch, conv.groups * conv.filters), strides):
        filled = min(conv.filters * (conv.groups if conv.is_depthwise else 1) / lanes_of(conv.dtype), 1)
        return _TRANSPOSE + int(filled * _along_width(strides[WIDTH], size))
    return _moving(strides[CHANNEL], 0, size)


def needs_staging(conv: Conv) -> bool:
    """For vectors along the filters."""
    is_dense = conv.channels == 1 or conv.x_strides[CHANNEL] == conv.dtype.size
    is_converted = conv.dtype.is_half if pairing(conv) == 1 else conv.channels % 2 == 1
    return is_converted or not is_dense or any(w.is_padded for w in conv.windows)


def _filter_vectors(conv: Conv) -> int:
    lanes = lanes_of(conv.dtype)
    return ceil_div(conv.groups, lanes) if conv.is_depthwise else conv.groups * ceil_div(conv.filters, lanes)


def planes(conv: Conv) -> float:
    (depth, height, width), (_, rows, columns), lanes = conv.sizes, conv.windows, lanes_of(conv.dtype)
    step, size = conv.x_strides[WIDTH] * columns.stride, conv.dtype.size
    copies = conv.channels * conv.taps[0] * min(rows.stride, rows.taps) * columns.taps
    copying = height * ceil_div(width, lanes) * _along_width(step, size)
    writing = _along_width(conv.out_strides[WIDTH], conv.epilogue.expr[-1].dtype.size)
    products = max(conv.filters, 3) * conv.depth * (1.6 if conv.dtype.is_half else 1.1)
    image = ceil_div(height * width, lanes) * (products + conv.filters * writing)
    image += copies * (copying + _CALL / 2)
    return conv.batch * depth * conv.groups * (image + 4 * _CALL) * INSTRUCTION_TIME


def _by_filters(conv: Conv, steps: int, for_each_vector: float, is_staged: bool) -> float:
    lanes, vectors = lanes_of(conv.dtype), _filter_vectors(conv)
    staged = vectors if conv.is_depthwise else conv.groups * ceil_div(conv.channels, lanes)
    reading: float = _reading(conv)
    if (
        conv.channels <= MOST_INTERLEAVED
        and not conv.is_depthwise
        and conv.x_strides[WIDTH] == conv.dtype.size
    ):
        reading = _MOVE * conv.channels / lanes
    staging = staged * math.prod(min(step, 4) for step in conv.steps) * reading * is_staged
    pace = 1.3 if conv.filters <= lanes else 1
    return conv.pixels * (vectors * (steps * pace + for_each_vector) + staging) * INSTRUCTION_TIME


def pixels(conv: Conv) -> float:
    return _by_filters(conv, direct_steps(conv), _writing(conv), needs_staging(conv))


def pixels_gradient(conv: Conv) -> float:
    reading = _moving(conv.out_strides[CHANNEL], conv.out_strides[WIDTH], conv.dtype.size)
    return _by_filters(conv, conv.depth, reading, True)


def planes_gradient(conv: Conv) -> float:
    """It loads more than the convolution does, and adds to its sums in memory for each block."""
    blocks = conv.batch * conv.sizes[0] * conv.groups
    return 1.1 * planes(conv) + blocks * conv.filters * conv.depth * _MOVE * INSTRUCTION_TIME


def depthwise(conv: Conv, is_planar: bool) -> float:
    lanes, size = lanes_of(conv.dtype), conv.epilogue.expr[-1].dtype.size
    along = conv.sizes[2] if is_planar else conv.groups
    vectors = conv.pixels * conv.groups // along * ceil_div(along, lanes)
    writing = _moving(conv.out_strides[WIDTH if is_planar else CHANNEL], 0, size)
    return vectors * (1.5 * conv.depth + writing) * INSTRUCTION_TIME


def winograd_terms(conv: Conv) -> int:
    """Of each point's sum. Tiles are flat, so each tap along the depth adds a plane's channels."""
    return conv.taps[0] * conv.channels


def winograd_sides(conv: Conv) -> Shape:
    """Those of the tiles that can make the convolution."""
    is_plain = conv.groups == 1 and all((w.taps, w.dilation) == (3, 1) for w in conv.windows[1:])
    fits = conv.taps[0] <= _MOST_WINOGRAD_PLANES and winograd_terms(conv) <= _MOST_WINOGRAD_TERMS
    if is_plain and fits and conv.dtype.arithmetic is float32 and conv.channels >= 8:
        return _WINOGRAD_SIDES.get(conv.steps[1:], ())
    return ()


def has_winograd_gradient(conv: Conv) -> bool:
    return conv.steps[1:] == (1, 1) and 4 in winograd_sides(conv)


def count_tiles(conv: Conv, side: int) -> int:
    return conv.batch * conv.sizes[0] * math.prod(ceil_div(size, side) for size in conv.sizes[1:])


def most_tiles(conv: Conv, side: int) -> int:
    """Whose transformed inputs, and sums for a panel, fit a thread's scratch."""
    row_bytes = tile_pitch(conv.channels, conv.taps[0]) + panel_width(float32) * float32.size
    tile_bytes = Scheme(side, conv.steps[2]).products * row_bytes
    return min(_WINOGRAD_BYTES // tile_bytes, 64)


def winograd(conv: Conv, side: int) -> float:
    tiles, points = count_tiles(conv, side), Scheme(side, conv.steps[2]).products
    filters, channels = _filter_vectors(conv), conv.taps[0] * ceil_div(conv.channels, lanes_of(conv.dtype))
    pace, fetching = 1.3 if filters == 1 else 1.05, _FETCH * ceil_div(tiles, most_tiles(conv, side))
    products = points * filters * winograd_terms(conv) * max(tiles * pace, fetching)
    moving = side * side * (channels * _reading(conv) * math.prod(conv.steps[1:]) + filters * _writing(conv))
    return (products + tiles * (points * (channels + filters) * _MOVE + moving)) * INSTRUCTION_TIME


def packing(conv: Conv, side: int) -> float:
    _, filter_stride, channel_stride, *_, tap_stride = conv.weight_strides
    size = conv.dtype.size
    reading = _moving(filter_stride, size if size in (channel_stride, tap_stride) else 0, size)
    row = conv.depth * (reading + _MOVE) + winograd_terms(conv) * transforms.points(side) * 2 * _MOVE
    return _filter_vectors(conv) * row * INSTRUCTION_TIME


def packing_launch(conv: Conv, side: int) -> float:
    """Weights that outgrow a core's cache go out to the shared one, or further, and come back."""
    rows = conv.depth + winograd_terms(conv) * transforms.points(side) if side else direct_steps(conv)
    vectors = _filter_vectors(conv) * rows
    return packing(conv, side) + (_LAUNCH + max(vectors - _CACHED_VECTORS, 0) * _FETCH) * INSTRUCTION_TIME


def winograd_packing(conv: Conv, side: int) -> float:
    """Where each task transforms the weights that it needs, and they never leave its cache."""
    return ceil_div(count_tiles(conv, side), most_tiles(conv, side)) * packing(conv, side)


def winograd_gradient(conv: Conv) -> float:
    vectors = _filter_vectors(conv) * winograd_terms(conv)
    return winograd(conv, 4) + vectors * transforms.points(4) * 4 * _MOVE * INSTRUCTION_TIME


def shares_of(size: int, most: int, workers: int) -> list[int]:
    """Lengths of up to `most` that are worth trying for the blocks that threads share."""
    fewest = ceil_div(size, most)
    rounds = ceil_div(fewest, workers)
    counts = {fewest, 2 * fewest, 4 * fewest, rounds * workers, (rounds + 1) * workers}
    return sorted({ceil_div(size, count) for count in counts}, reverse=True)


def finish_time(blocks: int, pixels: Shape, filters: Shape, overheads: Shape, workers: int) -> float:
    """When the last thread ends, in multiplications for each term. Only this estimate knows of threads.

    `pixels` and `filters` are each the total and a task's share; `blocks` counts the shares of pixels.
    """
    cuts = ceil_div(*filters)
    usual = (pixels[0] / blocks + overheads[0]) * (filters[0] / cuts + overheads[1])
    longest = (min(pixels) + overheads[0]) * (min(filters) + overheads[1])
    return max(ceil_div(blocks * cuts, workers) * usual, longest)

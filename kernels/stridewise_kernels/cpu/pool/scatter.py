"""The gradient of max pooling: each window's gradient is added at the index of its maximum.

A task clears and fills whole planes, in the windows' order, so no sum depends on the threads. The result is
float32 or float64, and planar or channels-last. An index outside the plane is skipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.native import when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import DType, int64, uint64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, even_block, size_of
from stridewise_kernels.plan.resample import Resampling
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, constant

_MOST_CHANNELS, _WANTED_TASKS = 64, 8
_WINDOW_TIME, _CLEAR_TIME = 0.8, 0.05


class Spec(NamedTuple):
    dtype: DType
    index_dtype: DType
    is_planar: bool


class Detail(NamedTuple):
    """The result has `positions` in a plane, `stride` apart. The rest describes the windows."""

    positions: int
    stride: int
    depth: int
    height: int
    width: int
    depth_strides: Strides
    height_strides: Strides
    width_strides: Strides


def build(spec: Spec) -> Callable[..., Any]:
    dtype, index_dtype, is_planar = spec
    lanes, size = target.current().lanes(dtype), dtype.size
    clear_vector = staged(lambda at, count: simd.store(at, constant(0, dtype, lanes), count))

    @compiled
    def clear(address: int, count: int) -> None:
        whole = count - count % lanes
        for at in range(0, whole, lanes):
            clear_vector(address + at * size, None)
        if whole < count:
            clear_vector(address + whole * size, count - whole)

    @staged
    def add(pointers: Pointers, detail: Any) -> None:
        index: Value = simd.load(pointers[2], index_dtype, 1).to(int64)
        with when(index.bits_as(uint64) < detail.positions.bits_as(uint64)):
            at = pointers[0] + index * detail.stride
            simd.store(at, simd.load(at, dtype, 1) + simd.load(pointers[1], dtype, 1))

    channels_of = staged(lambda block: 1 if is_planar else block.columns)

    @compiled
    def scatter_planes(block: Any, detail: Any, scratch: int) -> int:
        if block.columns * size == detail.stride:
            clear(block.pointers[0], detail.positions * block.columns)
        else:
            for position in range(detail.positions):
                clear(block.pointers[0] + position * detail.stride, block.columns)
        for plane in range(detail.depth):
            for row in range(detail.height):
                line = advance(
                    advance(block.pointers, detail.depth_strides, plane), detail.height_strides, row
                )
                for column in range(detail.width):
                    pointers = advance(line, detail.width_strides, column)
                    for channel in range(channels_of(block)):
                        add(advance(pointers, block.column_strides, channel), detail)
        return 0

    return block_task(3, scatter_planes, Detail)


def applies(plan: Resampling) -> str:
    return "each task owns whole planes, so it can add at any index"


def prepare(plan: Resampling) -> Run:
    dtype, channels = plan.blend.stored, plan.channels
    positions, windows = math.prod(taps.length for taps in plan.taps), [taps.size for taps in plan.taps]
    is_planar = channels.size == 1 or channels.strides[0] != dtype.size
    share = min(_MOST_CHANNELS, channels.size * size_of(plan.batches) // _WANTED_TASKS)
    block = 1, 1 if is_planar else even_block(channels.size, share, target.current().lanes(dtype))
    strides = [(0, *each[1:]) for each in plan.strides]
    detail = (positions, dtype.size * (1 if is_planar else channels.size), *windows, *strides)
    time = math.prod(windows) * _WINDOW_TIME + positions * _CLEAR_TIME
    grid = grid_for([channels, *plan.batches], (0, 0, 0), block, time)
    return grid_launcher(build, Spec(dtype, plan.blend.index_dtype, is_planar), *grid, detail)

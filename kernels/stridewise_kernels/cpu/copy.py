"""Copies a strided block into rows of neighbours, converting it: matmul's packing, and tiled transposes."""

from __future__ import annotations

from functools import cache
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, lanes_for
from stridewise_kernels.cpu.native import by_vectors
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, lesser, splat

LARGEST_TILE = 16


def tile_size(source: DType, result: DType) -> int:
    cpu = target.current()
    return min(cpu.lanes(source), cpu.lanes(result), LARGEST_TILE)


@cache
def transposing_copier(source: DType, result: DType, cpu: target.Target) -> Any:
    """As `row_copier`, for a source in which neighbouring rows are neighbours in memory.

    It writes whole tiles, so the output needs room for rows and columns rounded up to `tile_size`.
    """
    size = tile_size(source, result)
    source_step, result_step = source.size, result.size

    @procedure
    def move_tile(at: Value, stride: Value, rows: Any, columns: Any, out: Value, out_stride: Value) -> None:
        places = [at + (i if columns is None else lesser(columns - 1, i)) * stride for i in range(size)]
        for place in places if columns is None else ():  # each is a line of its own, far from the last
            simd.prefetch(place + size * stride)
        loaded = [cast(simd.load(place, source, size, rows), result) for place in places]
        for i, row in enumerate(simd.transpose(loaded)):
            simd.store(out + i * out_stride, row)

    @compiled
    def copy(
        at: int, row_stride: int, stride: int, rows: int, columns: int, out: int, out_stride: int
    ) -> None:
        for column in range(0, columns, size):
            for row in range(0, rows, size):
                source_tile = at + column * stride + row * source_step
                out_tile = out + row * out_stride + column * result_step
                if row + size <= rows and column + size <= columns:
                    move_tile(source_tile, stride, None, None, out_tile, out_stride)
                else:
                    move_tile(source_tile, stride, rows - row, columns - column, out_tile, out_stride)

    return copy


@cache
def row_copier(source: Access, result: DType, cpu: target.Target) -> Any:
    """`copy(at, row_stride, column_stride, rows, columns, out, out_row_stride)` for any source.

    It writes whole vectors, so the output needs room for columns rounded up to a register.
    """
    lanes, result_step = lanes_for([source], cpu.lanes(result)), result.size

    @procedure
    def copy_row(at: Value, stride: Value, columns: Value, out: Value) -> None:
        def move(column: Value, count: Value | None) -> None:
            value = source.read(at + column * source.stride(stride), stride, lanes, count)
            simd.store(out + column * result_step, splat(cast(value, result), lanes))

        by_vectors(columns, lanes, move)

    @compiled
    def copy(
        at: int, row_stride: int, stride: int, rows: int, columns: int, out: int, out_stride: int
    ) -> None:
        for row in range(rows):
            copy_row(at + row * row_stride, stride, columns, out + row * out_stride)

    return copy

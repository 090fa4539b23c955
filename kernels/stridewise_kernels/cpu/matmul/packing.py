"""Copies blocks of A and B into the layout and dtype that the tile reads fastest."""

from __future__ import annotations

from typing import Any, NamedTuple

from stridewise_kernels.cpu import copy, simd
from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, panel_at
from stridewise_kernels.cpu.native import CACHE_LINE, least
from stridewise_kernels.dtypes import DType, bfloat16, uint16, uint32
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.plan.matmul import Matmul
from stridewise_kernels.scalar.value import Value, constant

_STRIP_ROWS = copy.LARGEST_TILE


class Source(NamedTuple):
    """How a matrix lies in memory. `access` is along a row; transposed means that columns are contiguous."""

    access: Access
    is_transposed: bool


def source_with(dtype: DType, has_dense_columns: bool, has_dense_rows: bool) -> Source:
    return Source(
        Access(MEMORY, dtype, 1 if has_dense_rows else None), has_dense_columns and not has_dense_rows
    )


def source_for(plan: Matmul, operand: int, rows: Axis, columns: Axis) -> Source:
    return source_with(plan.dtypes[operand], plan.is_dense(operand, rows), plan.is_dense(operand, columns))


def copier(source: Source, dtype: DType) -> Any:
    if source.is_transposed:
        return copy.transposing_copier(source.access.dtype, dtype, target.current())
    return copy.row_copier(source.access, dtype, target.current())


def padded_depth(depth: int) -> int:
    """Rows of a packed panel of B: room for the last transposed tile."""
    return -(-depth // _STRIP_ROWS) * _STRIP_ROWS


_as_panel = staged(Panel)


@staged
def _zero_half(address: Value) -> None:
    simd.store(address, constant(0, uint16))


def a_packer(source: Source | None, tile: Tile) -> Any:
    """`pack(a, rows, depth, buffer)` gives a panel with contiguous rows; without a source, A as it is."""
    step = tile.a_dtype.size
    if source is None:
        return staged(lambda a, *_: Panel(a.at, a.row_stride, step))
    dtype, is_paired = bfloat16 if tile.is_paired else tile.a_dtype, tile.is_paired
    copy_block, size = copier(source, dtype), dtype.size

    @compiled
    def pack(a: Any, rows: int, depth: int, buffer: int) -> Any:
        # An odd number of lines keeps the rows in different cache sets.
        pitch = (depth * size + 4 * CACHE_LINE) // CACHE_LINE * CACHE_LINE | CACHE_LINE
        copy_block(a.at, a.row_stride, a.column_stride, rows, depth, buffer, pitch)
        for row in range(rows if is_paired else 0):
            _zero_half(buffer + row * pitch + depth * size)
        return _as_panel(buffer, pitch, step)

    return pack


def b_packer(source: Source | None, tile: Tile) -> Any:
    """`pack(b, depth, columns, buffer, panel_stride, spare)` gives the first of B's panels of NR columns."""
    if source is None:
        return staged(lambda b, *_: b)
    width, pitch = tile.columns, tile.columns * tile.b.dtype.size
    copy_block = _pair_copier(source, tile) if tile.is_paired else _plain_copier(source, tile)
    rows_per_step = 2 if tile.is_paired else 1
    # Read the source in long runs, whichever way it lies.
    strip = 1 << 30 if source.is_transposed else _STRIP_ROWS

    @compiled
    def pack(b: Any, depth: int, columns: int, buffer: int, panel_stride: int, spare: int) -> Any:
        for k in range(0, depth, strip):
            for j in range(0, columns, width):
                out = buffer + j // width * panel_stride + k // rows_per_step * pitch
                copy_block(panel_at(b, k, j), least(strip, depth - k), least(width, columns - j), out, spare)
        return _as_panel(buffer, pitch, 0)

    return pack


def _plain_copier(source: Source, tile: Tile) -> Any:
    copy_block, pitch = copier(source, tile.b.dtype), tile.columns * tile.b.dtype.size
    return compiled(lambda b, rows, columns, out, _: copy_block(b[0], b[1], b[2], rows, columns, out, pitch))


def _pair_copier(source: Source, tile: Tile) -> Any:
    """Interleaves each two rows, by way of a plain copy. An odd last row is paired with zeros."""
    copy_block, width = copier(source, bfloat16), tile.columns
    pitch = 2 * width

    @staged
    def pair_rows(at: Value, has_second: Value, out: Value) -> None:
        first, second = (simd.load(at + offset, uint16, width).to(uint32) for offset in (0, pitch))
        simd.store(out, first | second * has_second.to(uint32) << 16)

    @compiled
    def copy_pairs(b: Any, rows: int, columns: int, out: int, spare: int) -> None:
        copy_block(b.at, b.row_stride, b.column_stride, rows, columns, spare, pitch)
        for row in range(0, rows, 2):
            pair_rows(spare + row * pitch, row + 1 < rows, out + row * pitch)

    return copy_pairs

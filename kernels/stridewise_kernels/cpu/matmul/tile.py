"""The register tile: MR rows by NR columns of C, summed over k without leaving the registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.native import CACHE_LINE, cpu, repeat, when
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import DType, bool_, float32, int16, uint8, uint32
from stridewise_kernels.jit.emitter import ir
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Complex, Number, Value, constant, fma, lesser, splat


class Tile(NamedTuple):
    """NR is `vectors` times `lanes`. With `is_paired`, each step of k takes two bfloat16 values of each."""

    rows: int
    vectors: int
    lanes: int
    a_dtype: DType
    b: Access
    c: Access
    is_paired: bool = False
    b_ahead: int = 0  # bytes along each row of B to prefetch, where it is read in place from memory

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Panel(NamedTuple):
    """Where an operand's part of a tile starts, and its strides: A is rows by k, and B is k by columns."""

    at: Any
    row_stride: Any
    column_stride: Any


class Stream(NamedTuple):
    """Memory that a later tile will need: each step of k fetches some `lines`, and moves on `step` bytes."""

    at: Value
    step: Value
    lines: int


def sum_dtype(result: DType) -> DType:
    """Vectors can't multiply bytes, and the low byte of a wider sum is the same."""
    return uint8 if result is bool_ else int16 if result.size == 1 else result.arithmetic


def multiplication_time(tile: Tile) -> float:
    """Nanoseconds for each multiplication of a full tile."""
    return INSTRUCTION_TIME * (4 if tile.c.dtype.kind == "c" else 1) / tile.lanes / (1 + tile.is_paired)


class _BrainFloat(ir.Type):
    """llvmlite lacks LLVM's bfloat."""

    def _to_string(self) -> str:
        return "bfloat"


_BRAIN_FLOAT = _BrainFloat()


def _dot_pairs(total: Value, a: Value, b: Value) -> Value:
    pairs = ir.VectorType(_BRAIN_FLOAT, 2 * total.lanes)
    handles = (cpu().builder.bitcast(splat(x, total.lanes).handle, pairs) for x in (a, b))
    return Value(
        float32,
        total.lanes,
        cpu().call("llvm.x86.avx512bf16.dpbf16ps.512", total.handle.type, total.handle, *handles),
    )


def multiply_add(total: Number, a: Number, b: Number) -> Number:
    if isinstance(total, Complex):
        return Complex(
            fma(-a.im, b.im, fma(a.re, b.re, total.re)), fma(a.im, b.re, fma(a.re, b.im, total.im))
        )
    return fma(a, b, total)


def _accumulate(tile: Tile, total: Number, a: Number, b: Number) -> Number:
    if tile.is_paired:
        return _dot_pairs(total, a, b)
    return total | a & b if tile.c.dtype is bool_ else multiply_add(total, a, b)


def _counts(tile: Tile, columns: Value | None) -> list[Value | None]:
    """Only the last vector can be partial."""
    return [*[None] * (tile.vectors - 1), None if columns is None else columns - tile.columns + tile.lanes]


def add_products(
    tile: Tile, sums: Sequence[Number], a_places: Sequence[Value], b_values: Sequence[Number]
) -> list[Number]:
    """One step of k: the element of A at each place, times a row of B, is added to a row of sums."""
    updated = []
    for i, place in enumerate(a_places):
        a_value = cast(simd.load(place, tile.a_dtype, 1), b_values[0].dtype)
        updated += [_accumulate(tile, sums[i * tile.vectors + j], a_value, x) for j, x in enumerate(b_values)]
    return updated


def multiply(
    tile: Tile,
    a: Any,
    b: Any,
    depth: Value,
    rows: Value,
    columns: Value | None,
    ahead: Sequence[Value] = (),
    stream: Stream | None = None,
) -> list[Number]:
    """The tile's sums, row by row. `columns` is None if B may be read for the whole width.

    Rows past `rows` repeat the last one, so that A is never read outside its bounds. The rows of A that
    start at `ahead` are prefetched on the way, as is the `stream`.
    """
    dtype = sum_dtype(tile.c.dtype)
    operand_dtype = uint32 if tile.is_paired else dtype
    a_rows = [simd.opaque(a.at + lesser(rows - 1, i) * a.row_stride) for i in range(tile.rows)]
    vector_stride = tile.lanes * tile.b.stride(b.column_stride)

    def step(k: Value, sums: list[Number]) -> list[Number]:
        b_row, a_offset = b.at + k * b.row_stride, k * a.column_stride
        b_values = [
            cast(tile.b.read(b_row + j * vector_stride, b.column_stride, tile.lanes, count), operand_dtype)
            for j, count in enumerate(_counts(tile, columns))
        ]
        for j in range(tile.vectors if tile.b_ahead else 0):
            tile.b.prefetch(b_row + j * vector_stride, tile.lanes, tile.b_ahead)
        if stream:
            for line in range(stream.lines):
                simd.prefetch(stream.at + k * stream.step + line * CACHE_LINE, level=2)
        for address in ahead:
            simd.prefetch(address + a_offset, level=2)
        return add_products(tile, sums, [a_row + a_offset for a_row in a_rows], b_values)

    return repeat(depth, [constant(0, dtype, tile.lanes)] * (tile.rows * tile.vectors), step)


def store(
    tile: Tile,
    sums: list[Number],
    c: Any,
    rows: Value,
    columns: Any,
    adds: bool = False,
    finish: Callable[[Number, int, int, Value | None], Number] | None = None,
) -> None:
    """Write the sums to the panel `c`. With `adds`, it holds the sums over earlier steps of k.

    `finish(sums, row, column, count)` gives what to store in place of a vector of sums.
    """
    for i in range(tile.rows):
        with when(rows > i):
            for j, count in enumerate(_counts(tile, columns)):
                total = sums[i * tile.vectors + j]
                place = c.at + i * c.row_stride + j * tile.lanes * tile.c.stride(c.column_stride)
                if adds:
                    before = simd.load(place, total.dtype, tile.lanes, count)
                    total = total | before if tile.c.dtype is bool_ else total + before
                value = finish(total, i, j * tile.lanes, count) if finish else cast(total, tile.c.dtype)
                tile.c.write(place, c.column_stride, value, tile.lanes, count)


@staged
def panel_at(panel: Any, row: Value, column: Value) -> Panel:
    return Panel(panel.at + row * panel.row_stride + column * panel.column_stride, *panel[1:])

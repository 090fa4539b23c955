"""Implicit GEMM on matmul's shared-memory tiles, with any strides. Sums are float32 or wider.

Each thread takes m's nest apart once, and k's for each element that it fetches. The tile's columns, along
which a warp writes, follow whichever of m and n is the result's fast axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.cuda.conv import implicit
from stridewise_kernels.cuda.conv.implicit import Bounds, Product, added
from stridewise_kernels.cuda.flow import when
from stridewise_kernels.cuda.hardware import gpu, moved
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.cuda.matmul.tiled import Feed, Slabs, sum_slabs
from stridewise_kernels.cuda.matmul.tiles import LARGE_SIDE, SMALL_SIDE
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import Axis, ceil_div, size_of
from stridewise_kernels.plan.conv import OUT, WEIGHTS, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, lesser

_ENOUGH_BLOCKS, _LEAST_DEPTH = 256, 256


class Spec(NamedTuple):
    dtype: DType
    expr: Expr
    is_along_k: tuple[bool, bool]
    is_swapped: bool
    side: int


class Work(NamedTuple):
    """`grid` gives the operands' offsets, and then the first of m, n and k."""

    m: Nest
    n: Nest
    k: Nest
    grid: Nest
    sizes: tuple[Integer, ...]
    depth: Integer
    bounds: Bounds


class _GatheredSlabs(Slabs):
    def __init__(self, spec: Spec, work: Work, operand: int, pointer: Value, block: Sequence[Value]) -> None:
        super().__init__(Feed(spec.dtype, spec.is_along_k[operand - X], 1), spec.dtype, spec.side)
        self.work, self.operand, self.pointer = work, operand, pointer
        first, last = block[operand - X - 3], work.sizes[operand - X] - 1
        self.k_end = lesser(block[-1] + work.depth, work.sizes[2])
        self.outer = [
            added(
                block, work.bounds.starts, locate(work[operand - X], lesser(first + x.to(first.dtype), last))
            )
            for _, x in self.places
        ]

    def fetch(self, first: Value) -> list[Sequence[Number]]:
        packets = []
        for (k, _), outer in zip(self.places, self.outer, strict=True):
            term = first + k.to(first.dtype)
            offsets, is_wanted = added(outer, locate(self.work.k, term)), term < self.k_end
            if self.operand == X:
                is_wanted = implicit.is_inside(self.work.bounds, offsets, is_wanted)
            packets.append(
                implicit.load_if(is_wanted, moved(self.pointer, offsets[self.operand]), self.result)
            )
        return packets


def convolve_tiles(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    index, order = work.depth.dtype, slice(None, None, -1 if spec.is_swapped else 1)
    block = locate(work.grid, gpu().block_index().to(index))
    a, b = [_GatheredSlabs(spec, work, operand, arguments[operand], block) for operand in (X, WEIGHTS)][order]
    for row, column, runs in sum_slabs(a, b, block[-1], a.k_end):
        for start, sums in runs.items():
            for j, total in enumerate(sums, start):
                m, n = added(block[-3:-1], [row.to(index), (column + j).to(index)][order])
                offsets = added(block, work.bounds.starts, locate(work.m, m), locate(work.n, n))
                with when((m < work.sizes[0]) & (n < work.sizes[1])):
                    implicit.finish(spec.expr, total, arguments, offsets)


def _follows(operand: int, first: Axis, other: Axis) -> bool:
    """Whether neighbours along the first axis are the closer ones."""
    return first.size > 1 and (other.size == 1 or abs(first.strides[operand]) <= abs(other.strides[operand]))


def prepare(device: Runtime, product: Product) -> Run:
    m, n, k = sizes = size_of(product.m), product.n.size, size_of(product.k)

    def count_tiles(side: int) -> int:
        return ceil_div(m, side) * ceil_div(n, side) * product.groups.size

    is_large = (
        product.dtype.size <= 4 and min(m, n) > SMALL_SIDE and 2 * count_tiles(LARGE_SIDE) >= _ENOUGH_BLOCKS
    )
    side = LARGE_SIDE if is_large else SMALL_SIDE

    def prepare_pieces(product: Product, pieces: Axis) -> Run:
        depth, none = ceil_div(k, pieces.size), (0,) * len(pieces.strides)
        grid = [
            Axis(ceil_div(n, side), (*none, 0, side, 0)),
            Axis(ceil_div(m, side), (*none, side, 0, 0)),
            Axis(pieces.size, (*pieces.strides, 0, 0, depth)),
            Axis(product.groups.size, (*product.groups.strides, 0, 0, 0)),
        ]
        along_k = _follows(X, product.k[0], product.m[0]), _follows(WEIGHTS, product.k[0], product.n)
        spec = Spec(product.dtype, product.expr, along_k, _follows(OUT, product.m[0], product.n), side)
        work = Work(
            nest_of(product.m),
            [product.n],
            nest_of(product.k),
            nest_of(grid, 4),
            sizes,
            depth,
            product.bounds,
        )
        return launcher(device, convolve_tiles, spec, product.formats, work, size_of(grid), resident=2)

    count = min(_ENOUGH_BLOCKS // count_tiles(side), k // _LEAST_DEPTH) * product.may_split
    return implicit.in_pieces(device, product, count, prepare_pieces)

"""A thread for each result, for depthwise convolutions and others with too few filters to fill a tile.

Threads follow the result through memory, so neighbours share their lines of x in the L1 cache. Each walks k
in rows: it takes the nest apart once for each, and steps along the innermost axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.conv import implicit
from stridewise_kernels.cuda.conv.implicit import Bounds, Product, added
from stridewise_kernels.cuda.elementwise import indices_of_thread
from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.hardware import THREADS, load, moved
from stridewise_kernels.cuda.launch import ENOUGH_THREADS, launcher
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, bool_
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import Axis, ceil_div, padded, reorder, size_of
from stridewise_kernels.plan.conv import OUT, WEIGHTS, X
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import widen
from stridewise_kernels.scalar.value import Value, constant, fma, lesser

_LEAST_DEPTH = 64


class Spec(NamedTuple):
    dtype: DType
    expr: Expr


class Work(NamedTuple):
    """`results` gives the operands' offsets, and then the first row of k."""

    results: Nest
    along_row: Nest
    rows: Nest
    count: Integer
    row_count: Integer
    piece_rows: Integer
    bounds: Bounds


def convolve_directly(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    (index,), zero = indices_of_thread(work.count, 1), constant(0, work.count.dtype)
    with when(index < work.count):
        *own, first = locate(work.results, index)
        own = added(own, work.bounds.starts)

        def add_row(row: Value, total: Value) -> Any:
            start = added(own, locate(work.rows, row))

            def add_term(term: Value, subtotal: Value) -> Value:
                offsets = added(start, locate(work.along_row, term))
                is_inside = implicit.is_inside(work.bounds, offsets, constant(True, bool_))
                (x,) = implicit.load_if(is_inside, moved(arguments[X], offsets[X]), spec.dtype)
                (factor,) = load(moved(arguments[WEIGHTS], offsets[WEIGHTS]), spec.dtype)
                return fma(widen(x), widen(factor), subtotal)

            return total + loop(zero, work.along_row[0].size, 1, add_term, nothing)[1]

        nothing = constant(0, spec.dtype.arithmetic)
        _, total = loop(first, lesser(first + work.piece_rows, work.row_count), 1, add_row, nothing)
        implicit.finish(spec.expr, total, arguments, own)


def prepare(device: Runtime, product: Product) -> Run:
    along_row, *rows = padded(product.k, 2, len(product.n.strides))

    def prepare_pieces(product: Product, pieces: Axis) -> Run:
        piece_rows = ceil_div(size_of(rows), pieces.size)
        axes = [
            Axis(size, (*strides, 0))
            for size, strides in reorder([*product.m, product.n, product.groups], OUT)
        ]
        axes.append(Axis(pieces.size, (*pieces.strides, piece_rows)))
        counts = size_of(axes), size_of(rows), piece_rows
        work = Work(nest_of(axes, 4), [along_row], nest_of(rows), *counts, product.bounds)
        blocks = ceil_div(work.count, THREADS)
        return launcher(
            device, convolve_directly, Spec(product.dtype, product.expr), product.formats, work, blocks
        )

    count = min(ENOUGH_THREADS // product.results, size_of(rows), size_of(product.k) // _LEAST_DEPTH)
    return implicit.in_pieces(device, product, count * product.may_split, prepare_pieces)

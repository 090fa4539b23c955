"""A convolution, or its weight gradient, as a matrix product whose m and k are nests of axes.

For a convolution m is the pixels and k the taps and channels; for the gradient it is the other way round.
Along each padded axis, one more operand counts x's position, which tells whether a term is inside the image.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cuda.access import read_leaf
from stridewise_kernels.cuda.flow import either
from stridewise_kernels.cuda.hardware import load, moved, store
from stridewise_kernels.cuda.launch import formats_of, with_workspace
from stridewise_kernels.cuda.records import Integer
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, unsigned
from stridewise_kernels.expr import Expr, conversion, evaluate, leaves
from stridewise_kernels.plan.axes import Axis, Strides, coalesce, padded, reorder, size_of
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, LEAVES, OUT, Conv, X, sum_of_parts
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, constant


class Bounds(NamedTuple):
    """Where each operand starts, and the extent of x along each of the positions, which come last."""

    starts: tuple[Integer, ...]
    extents: tuple[Integer, ...]


class Product(NamedTuple):
    """The operands are the result, x, the other factor, the epilogue's leaves and the positions."""

    dtype: DType
    expr: Expr
    m: list[Axis]
    n: Axis
    k: list[Axis]
    groups: Axis
    bounds: Bounds
    may_split: bool  # whether the result is contiguous and has no epilogue, so that pieces of k can add up

    @property
    def formats(self) -> str:
        return "q" * LEAVES + formats_of(leaves(self.expr)[1:])

    @property
    def results(self) -> int:
        return size_of([*self.m, self.n, self.groups])


def product_of(conv: Conv, is_gradient: bool) -> Product:
    out = conv.out_strides
    x = conv.x_strides
    weights = conv.weight_strides
    leaf_strides = conv.epilogue.strides
    bounded = [i for i, window in enumerate(conv.windows) if window.is_padded]

    def axis(size: int, of_result: tuple[int, int], of_x: int, of_weights: int, step: Strides = ()) -> Axis:
        which, count = of_result
        own = (out[which] * count, of_x, of_weights)[:: -1 if is_gradient else 1]
        positions = [step[1] if step and step[0] == i else 0 for i in bounded]
        return Axis(size, (*own, *[strides[which] * count for strides in leaf_strides], *positions))

    pixels = [axis(conv.batch, (BATCH, 1), x[BATCH], 0)]
    terms = [axis(conv.channels, (0, 0), x[CHANNEL], weights[2])]
    for i, w in enumerate(conv.windows):
        pixels.append(axis(w.size, (DEPTH + i, 1), x[DEPTH + i] * w.stride, 0, (i, w.stride)))
        terms.append(axis(w.taps, (0, 0), x[DEPTH + i] * w.dilation, weights[3 + i], (i, w.dilation)))
    filters = axis(conv.filters, (CHANNEL, 1), 0, weights[1])
    groups = axis(conv.groups, (CHANNEL, conv.filters), x[CHANNEL] * conv.channels, weights[0])
    m, k = (
        padded(coalesce(reorder([each for each in axes if each.size > 1], X)), 1, len(filters.strides))
        for axes in ((terms, pixels) if is_gradient else (pixels, terms))
    )
    starts = [*conv.offsets, *[-conv.windows[i].padding for i in bounded]]
    starts[X] -= sum(w.padding * stride for w, stride in zip(conv.windows, x[DEPTH:], strict=True))
    bounds = Bounds(tuple(starts), tuple([conv.windows[i].extent for i in bounded]))
    return Product(conv.dtype, conv.epilogue.expr, m, filters, k, groups, bounds, is_gradient)


def added(*offsets: Sequence[Value]) -> list[Value]:
    return [sum(each[1:], each[0]) for each in zip(*offsets, strict=False)]


def is_inside(bounds: Bounds, offsets: Sequence[Value], condition: Value) -> Value:
    extents = bounds.extents
    for position, extent in zip(offsets[len(bounds.starts) - len(extents) :], extents, strict=False):
        bits = unsigned(extent.dtype.size)
        condition &= position.bits_as(bits) < extent.bits_as(bits)
    return condition


def load_if(condition: Value, address: Value, dtype: DType) -> Any:
    return either(condition, lambda: load(address, dtype), lambda: [constant(0, dtype)])


def finish(expr: Expr, total: Number, arguments: Sequence[Value], offsets: Sequence[Value]) -> None:
    others = enumerate(leaves(expr)[1:], LEAVES)
    values = [total, *(read_leaf(leaf, arguments[i], offsets[i]) for i, leaf in others)]
    store(moved(arguments[OUT], offsets[OUT]), [evaluate(expr, values.__getitem__)])


def in_pieces(device: Runtime, product: Product, count: int, prepare: Callable[[Product, Axis], Run]) -> Run:
    """`prepare` takes the axis of the pieces of k, whose partial sums a reduction then adds up."""
    wide, others = product.dtype.arithmetic, (0,) * (len(product.n.strides) - 1)
    if count < 2:
        return prepare(product, Axis(1, (0, *others)))

    def widened(axis: Axis) -> Axis:
        return Axis(axis.size, (axis.strides[OUT] // product.dtype.size * wide.size, *axis.strides[1:]))

    partial = product._replace(
        expr=conversion(wide, wide),
        m=list(map(widened, product.m)),
        n=widened(product.n),
        groups=widened(product.groups),
    )
    nbytes = product.results * wide.size
    multiply = prepare(partial, Axis(count, (nbytes, *others)))
    add_up = registry.choose("reduce", device.name, sum_of_parts(product.dtype, count, product.results)).run

    def run(partials: int, out: int, x: int, gradient: int) -> int:
        multiply(partials, x, gradient)
        return add_up(out, partials)

    return with_workspace(device, count * nbytes, run)

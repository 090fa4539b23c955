"""Max and average pooling, by sliding or adaptive windows. A result is channels-last if its input is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.dispatch import Plan, Primitive, as_tensor
from stridewise.dtypes import dtype_of
from stridewise.layout import Layout, integers
from stridewise.nn.functional.mapped import (
    Maps,
    backward_plan,
    forward_plan,
    linear_gradient,
    per_axis,
    remembered,
)
from stridewise.ops.joining import concat
from stridewise.tape.modes import is_grad_enabled
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import int32, int64
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.plan.taps import Adaptive, Window
from stridewise_kernels.scalar.blends import MAX, PEAK, ROUTE, SUM

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

_PIECE_TAPS = 1 << 19


def _average_rule(maps: Maps, x: Layout) -> Plan:
    if x.element.kind != "f":
        raise TypeError(f"avg_pool: {x.element} is not supported; cast with .astype() to a real float dtype")
    return forward_plan("avg_pool", "pool", SUM, maps, x)


def _route_rule(parameters: tuple[Maps, Shape], gradient: Layout, indices: Layout) -> Plan:
    if indices.element not in (int32, int64) or gradient.element.is_half:
        raise TypeError(f"max_pool_gradient: can't route {gradient.element} by {indices.element} indices")
    return backward_plan("max_pool_gradient", "pool_route", ROUTE, *parameters, gradient, indices)


# The parameter of each is a `Window` or an `Adaptive` for each of the last axes: `max_pool(maps, x)`.
max_pool = Primitive("max_pool", partial(forward_plan, "max_pool", "pool", MAX))
max_pool_with_indices = Primitive("max_pool_with_indices", partial(forward_plan, "max_pool", "pool", PEAK))
avg_pool = Primitive("avg_pool", _average_rule)


def _recorded_rule(maps: Maps, x: Layout) -> Plan:
    """Indices that only the backward pass sees are no wider than the values that it routes."""
    return forward_plan("max_pool", "pool", PEAK, maps, x, int64 if x.element.size == 8 else int32)


_recorded_max_pool = Primitive("max_pool_with_indices", _recorded_rule)
_route, _spread = Primitive("max_pool_gradient", _route_rule), linear_gradient("avg_pool_gradient", "pool")


def max_pool_gradient(maps: Maps, gradient: Tensor, indices: Tensor, shape: Shape) -> Tensor:
    """The gradient of an input of `shape`, given the indices from `max_pool_with_indices(maps, input)`."""
    wide = gradient.astype(dtype_of(gradient._layout.element.arithmetic), copy=False)
    return _route((maps, shape), wide, indices).astype(gradient.dtype, copy=False)


def avg_pool_gradient(maps: Maps, gradient: Tensor, shape: Shape) -> Tensor:
    """The gradient of the input, of `shape`, of `avg_pool(maps, input)`."""
    return _spread((maps, shape), gradient)


def _images(op: str, rank: int, x: Any) -> Tensor:
    tensor = as_tensor(x)
    if len(tensor._layout.shape) - rank not in (1, 2):
        raise ValueError(
            f"{op}: expected {rank + 2} axes, or {rank + 1} without a batch, not shape {tensor.shape}"
        )
    return tensor


@remembered
def _windows(
    op: str, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, *options: Any
) -> Maps:
    ceil_mode, counts_padding, divisor = options
    widths = per_axis(kernel_size, rank, op, "kernel_size")
    strides = widths if stride is None or not integers(stride, op) else per_axis(stride, rank, op, "stride")
    pads, dilations = per_axis(padding, rank, op, "padding"), per_axis(dilation, rank, op, "dilation")
    if min(widths + strides + dilations) < 1:
        raise ValueError(
            f"{op}: kernel_size {widths}, stride {strides} and dilation {dilations} must be positive"
        )
    if any(not 0 <= pad <= width // 2 for pad, width in zip(pads, widths, strict=True)):
        raise ValueError(f"{op}: padding {pads} must be between 0 and half of kernel_size {widths}")
    if divisor == 0:
        raise ValueError(f"{op}: divisor_override can't be zero")
    divisors = [None] * rank if divisor is None else [divisor] + [1] * (rank - 1)
    return tuple(
        Window(width, step, pad, pad, gap, bool(ceil_mode), bool(counts_padding), by)
        for width, step, pad, gap, by in zip(widths, strides, pads, dilations, divisors, strict=True)
    )


@remembered
def _adaptive_windows(op: str, sizes: Shape, output_size: Any) -> Maps:
    if isinstance(output_size, tuple | list) and len(output_size) == len(sizes):
        output_size = [own if n is None else n for n, own in zip(output_size, sizes, strict=True)]
    return tuple(map(Adaptive, per_axis(output_size, len(sizes), op, "output_size")))


def _largest(maps: Maps, x: Tensor, return_indices: bool) -> Any:
    if return_indices:
        return max_pool_with_indices.unary(maps, x)
    if x.requires_grad and is_grad_enabled():  # the backward pass would have to find the indices again
        return _recorded_max_pool.unary(maps, x)[0]
    return max_pool.unary(maps, x)


def _in_pieces(pool: Callable[..., Any], maps: Any, x: Tensor, *options: Any) -> Any:
    """`pool(maps, x, *options)`. A long signal is cut into pieces that share one small table of taps."""
    window, size = maps[0], x._layout.shape[-1]
    if len(maps) > 1 or size * window.width <= 4 * _PIECE_TAPS * window.stride:
        return pool(maps, x, *options)
    length, count, pieces = window.length_for(size), max(_PIECE_TAPS // window.width, 1), []
    if length <= count:
        return pool(maps, x, *options)
    for first in range(0, length, count):
        start = first * window.stride - window.before
        stop = start + (count - 1) * window.stride + (window.width - 1) * window.dilation + 1
        own, low = window._replace(before=max(-start, 0)), max(start, 0)
        if first + count < length:
            own = own._replace(after=max(stop - size, 0), ceil_mode=False)
        piece = pool((own,), x[..., low : stop if first + count < length else size], *options)
        pieces.append((piece[0], piece[1] + low) if type(piece) is tuple else (piece,))
    results = tuple(concat(parts, axis=-1) for parts in zip(*pieces, strict=True))
    return results if len(results) > 1 else results[0]


def _named(function: Any, op: str, summary: str) -> Any:
    function.__name__ = function.__qualname__ = op
    function.__doc__ = summary
    return function


def _pools(rank: int) -> list[Callable[..., Any]]:
    """The four functions for so many axes."""
    names = [f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_max", "adaptive_avg")]
    axes = f"(N, C, {', '.join('DHW'[-rank:])})"
    whole, last_axes = (Adaptive(1),) * rank, tuple(range(-rank, 0))

    def largest(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        maps = _windows(names[0], rank, kernel_size, stride, padding, dilation, ceil_mode, True, None)
        return _in_pieces(_largest, maps, _images(names[0], rank, input), return_indices)

    def average(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        options = ceil_mode, count_include_pad, divisor_override
        maps = _windows(names[1], rank, kernel_size, stride, padding, 1, *options)
        return _in_pieces(avg_pool.unary, maps, _images(names[1], rank, input))

    def adaptive_largest(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        x = _images(names[2], rank, input)
        return _largest(_adaptive_windows(names[2], x._layout.shape[-rank:], output_size), x, return_indices)

    def adaptive_average(input: Any, output_size: Any) -> Tensor:
        x = _images(names[3], rank, input)
        maps = _adaptive_windows(names[3], x._layout.shape[-rank:], output_size)
        if maps == whole and x._layout.element.kind == "f" and x._layout.size:
            return x.mean(last_axes, keepdims=True)
        return avg_pool.unary(maps, x)

    summaries = [
        f"The largest value in each window of {axes}, and if asked its index in the plane. NaN wins.",
        f"The mean of each window of {axes}.",
        f"`max_pool{rank}d` with windows that give `output_size`, in which None keeps a size.",
        f"`avg_pool{rank}d` with windows that give `output_size`, in which None keeps a size.",
    ]
    return list(map(_named, (largest, average, adaptive_largest, adaptive_average), names, summaries))


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _pools(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _pools(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _pools(3)

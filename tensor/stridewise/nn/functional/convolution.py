"""Convolutions, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stridewise.dispatch import as_tensor
from stridewise.layout import integers
from stridewise.ops import convolution as primitives
from stridewise.ops.convolution import Convolution
from stridewise_kernels.plan.axes import Shape

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]

Sizes = int | Sequence[int]


def convolve(x: Any, weight: Any, bias: Any, options: Convolution, is_transposed: bool = False) -> Tensor:
    """A convolution over 1 to 3 axes, with any padding at each end of each. `x` may lack its batch axis."""
    x, primitive = as_tensor(x), primitives.conv_transpose if is_transposed else primitives.conv
    others = (as_tensor(weight),) if bias is None else (as_tensor(weight), as_tensor(bias))
    if len(x._layout.shape) == len(options.stride) + 1:
        return primitive(options, x[None], *others)[0]
    return primitive(options, x, *others)


def _for_each_axis(op: str, rank: int, name: str, sizes: Shape, least: int) -> Shape:
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ValueError(f"{op}: {name} takes one integer or {rank}, each at least {least}, not {sizes}")
    return sizes * (rank // len(sizes))


@lru_cache(maxsize=1024)
def _options(
    op: str, rank: int, stride: Shape, padding: Shape, dilation: Shape, groups: Shape
) -> Convolution:
    return Convolution(
        _for_each_axis(op, rank, "stride", stride, 1),
        tuple([(size, size) for size in _for_each_axis(op, rank, "padding", padding, 0)]),
        _for_each_axis(op, rank, "dilation", dilation, 1),
        *_for_each_axis(op, 1, "groups", groups, 1),
    )


def _padded_by_name(op: str, options: Convolution, name: str, taps: Shape) -> Convolution:
    if name not in ("same", "valid"):
        raise ValueError(f'{op}: padding is "same", "valid" or integers, not {name!r}')
    if name == "valid" or len(taps) != len(options.stride):  # the primitive explains a wrong rank
        return options
    if max(options.stride) > 1:
        raise ValueError(
            f'{op}: padding="same" needs a stride of 1, not {options.stride}; give it in numbers'
        )
    totals = [(count - 1) * dilation for count, dilation in zip(taps, options.dilation, strict=True)]
    return options._replace(padding=tuple([(total // 2, total - total // 2) for total in totals]))


def _conv(op: str, rank: int, operands: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> Tensor:
    x, weight, bias = operands
    sizes = (0,) if isinstance(padding, str) else integers(padding, op)
    options = _options(op, rank, integers(stride, op), sizes, integers(dilation, op), integers(groups, op))
    if isinstance(padding, str):
        weight = as_tensor(weight)
        options = _padded_by_name(op, options, padding, weight.shape[2:])
    return convolve(x, weight, bias, options)


def _conv_transpose(op: str, rank: int, operands: Any, output_padding: Any, *sizes: Any) -> Tensor:
    x, weight, bias = operands
    options = _options(op, rank, *[integers(each, op) for each in sizes])
    extra = _for_each_axis(op, rank, "output_padding", integers(output_padding, op), 0)
    if any(extra):
        if any(n >= max(both) for n, *both in zip(extra, options.stride, options.dilation, strict=True)):
            raise ValueError(
                f"{op}: output_padding {extra} must be less than the stride {options.stride} "
                f"or the dilation {options.dilation}"
            )
        padding = [(before, after - n) for (before, after), n in zip(options.padding, extra, strict=True)]
        options = options._replace(padding=tuple(padding))
    return convolve(x, weight, bias, options, is_transposed=True)


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates (batch, channels, length) with (filters, channels / groups, *taps)."""
    return _conv("conv1d", 1, (input, weight, bias), stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates (batch, channels, height, width) with (filters, channels / groups, *taps)."""
    return _conv("conv2d", 2, (input, weight, bias), stride, padding, dilation, groups)


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates (batch, channels, depth, height, width) with (filters, channels / groups, *taps)."""
    return _conv("conv3d", 3, (input, weight, bias), stride, padding, dilation, groups)


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, whose stride enlarges. Weights are (channels, filters / groups, *taps)."""
    operands = input, weight, bias
    return _conv_transpose("conv_transpose1d", 1, operands, output_padding, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, whose stride enlarges. Weights are (channels, filters / groups, *taps)."""
    operands = input, weight, bias
    return _conv_transpose("conv_transpose2d", 2, operands, output_padding, stride, padding, dilation, groups)


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv3d`, whose stride enlarges. Weights are (channels, filters / groups, *taps)."""
    operands = input, weight, bias
    return _conv_transpose("conv_transpose3d", 3, operands, output_padding, stride, padding, dilation, groups)


def conv_input_gradient(
    gradient: Tensor, weight: Tensor, input_shape: Shape, options: Convolution, is_transposed: bool = False
) -> Tensor:
    """The gradient of a batched convolution's input, from that of its result."""
    if is_transposed:
        return convolve(gradient, weight, None, options)
    # The stride may have left the end of the input unread, and its gradient is zero there.
    axes = zip(input_shape[2:], gradient.shape[2:], weight.shape[2:], *options[:3], strict=True)
    padding = [
        (before, (size - 1) * stride + (taps - 1) * dilation + 1 - before - extent)
        for extent, size, taps, stride, (before, _), dilation in axes
    ]
    return convolve(gradient, weight, None, options._replace(padding=tuple(padding)), is_transposed=True)


def conv_weight_gradient(
    gradient: Tensor, x: Tensor, weight_shape: Shape, options: Convolution, is_transposed: bool = False
) -> Tensor:
    """The gradient of a batched convolution's weight, from that of its result. It is contiguous."""
    operands = (gradient, x) if is_transposed else (x, gradient)
    result: Tensor = primitives.weight_gradient((options, tuple(weight_shape)), *operands)
    return result

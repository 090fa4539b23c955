"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import stridewise as sw
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import Ints
from stridewise.nn.functional import pooling
from stridewise.nn.functional.convolution import convolve
from stridewise.ops.convolution import Convolution
from stridewise.tensor import Tensor
from stridewise_kernels.plan.taps import Window

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


class _Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    padding: tuple[int, int]

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _axes(
    x: Tensor, taps: Sequence[int], strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> list[_Axis]:
    rank = len(taps)
    if rank > 3:
        raise NotImplementedError("windows over more than three axes are not implemented")
    if x.ndim != rank + 2 or not rank:
        raise ValueError(f"expected a batch axis, channels and {rank} more axes")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * (2 * rank)
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise ValueError(f"strides {strides}, dilations {dilations} and pads {pads} don't fit {rank} axes")
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError(
            f"the window {taps}, strides {strides}, dilations {dilations} or pads {pads} are too low"
        )
    axes = list(map(_Axis, x.shape[2:], taps, strides, dilations, zip(pads[:rank], pads[rank:], strict=True)))
    if auto_pad == "NOTSET":
        return axes
    if any(pads):
        raise ValueError(f"pads {pads} contradict auto_pad={auto_pad}")
    totals = [0 if auto_pad == "VALID" else max(a.reach - 1 - (a.size - 1) % a.stride, 0) for a in axes]
    return [axis._replace(padding=_halves(total, auto_pad)) for axis, total in zip(axes, totals, strict=True)]


def _taps(weight: Tensor, kernel_shape: Sequence[int] | None, group: int) -> tuple[int, ...]:
    if kernel_shape not in (None, list(weight.shape[2:])) or group < 1:
        raise ValueError(f"kernel_shape {kernel_shape} and group {group} don't fit the weights")
    return weight.shape[2:]


def _options(axes: Sequence[_Axis], group: int) -> Convolution:
    _, _, strides, dilations, padding = zip(*axes, strict=True)
    return Convolution(strides, padding, dilations, group)


@op("Conv")
def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, _taps(weight, kernel_shape, group), strides, dilations, pads, auto_pad)
    return convolve(x, weight, bias, _options(axes, group))


@op("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, _taps(weight, kernel_shape, group), strides, dilations, pads, auto_pad)
    if output_shape is None and auto_pad.startswith("SAME"):
        output_shape = [axis.size * axis.stride for axis in axes]
    for i, (axis, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True)):
        before, after = axis.padding
        if output_shape is not None:
            total = (axis.size - 1) * axis.stride + axis.reach + extra - output_shape[i - len(axes)]
            before, after = _halves(total, auto_pad) if total > 0 else (0, total)
        axes[i] = axis._replace(padding=(before, after - extra))
    return convolve(x, weight, bias, _options(axes, group), is_transposed=True)


def _windows(axes: Sequence[_Axis], ceil_mode: int, counts_padding: int) -> tuple[Window, ...]:
    return tuple(
        Window(a.taps, a.stride, *a.padding, a.dilation, bool(ceil_mode), bool(counts_padding)) for a in axes
    )


@op("AveragePool")
def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    return pooling.avg_pool.unary(_windows(axes, ceil_mode and auto_pad == "NOTSET", count_include_pad), x)


@op("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints | None = None,
    outputs: int,
) -> Any:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    windows = _windows(axes, ceil_mode and auto_pad == "NOTSET", True)
    if outputs == 1:
        return pooling.max_pool.unary(windows, x)
    result, index = pooling.max_pool_with_indices(windows, x)
    plane = x.shape[2:]
    if storage_order:  # the first axis is the fastest
        steps = [(math.prod(plane[i + 1 :]), size, math.prod(plane[:i])) for i, size in enumerate(plane)]
        index = sum(index // ours % size * theirs for ours, size, theirs in steps)
    # ONNX counts through the whole tensor, and we through each plane.
    planes = sw.arange(math.prod(x.shape[:2]), device=x.device).reshape(*x.shape[:2], *[1] * len(plane))
    return result, index + planes * math.prod(plane)

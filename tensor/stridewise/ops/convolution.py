"""The primitives of convolution: their checks, their plans, and what they offer the compiler."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from stridewise import forms
from stridewise.device import CPU
from stridewise.dispatch import Plan, Primitive
from stridewise.layout import Layout, common_device, dense
from stridewise.ops.launching import launched
from stridewise.ops.reductions import constant_plan
from stridewise_kernels import registry
from stridewise_kernels.plan.axes import Shape, ceil_div
from stridewise_kernels.plan.conv import Conv, Window, flattened, phases, plan_conv, without_sums
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.registry import Kernel

_ALIGNMENT = 64
_MOST_OPTION = 1 << 24  # keeps the offsets of pixels outside the image within 64 bits


class Convolution(NamedTuple):
    """An item for each spatial axis. Padding is (before, after), and may be negative.

    A transposed convolution crops its result by the padding.
    """

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int = 1


def _check_operands(op: str, options: Convolution, x: Layout, weight: Layout, *bias: Layout) -> None:
    rank = len(options.stride)
    if not 1 <= rank <= 3 or len(options.padding) != rank or len(options.dilation) != rank:
        raise ValueError(
            f"{op}: stride, padding and dilation need an item for each of 1 to 3 axes: {options}"
        )
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise ValueError(
            f"{op}: the input and the weight need {rank + 2} axes each (the input may lack its batch axis), "
            f"but have shapes {x.shape} and {weight.shape}"
        )
    if min(*options.stride, *options.dilation, options.groups) < 1:
        raise ValueError(f"{op}: stride, dilation and groups must be positive: {options}")
    if (
        max(*options.stride, *options.dilation, *[abs(n) for ends in options.padding for n in ends])
        > _MOST_OPTION
    ):
        raise ValueError(f"{op}: stride, padding and dilation can be at most {_MOST_OPTION}: {options}")
    elements = [each.element for each in (x, weight, *bias)]
    if x.element.kind != "f" or len(set(elements)) > 1:
        raise TypeError(
            f"{op}: the operands need one float dtype, not {' and '.join(map(str, elements))}; use .astype()"
        )
    common_device([x, weight, *bias], op, CPU)
    if not weight.size or not math.prod(x.shape[1:]):
        raise ValueError(
            f"{op}: only the batch may be empty, but the shapes are {x.shape} and {weight.shape}"
        )
    if weight.shape[0] % options.groups:
        raise ValueError(
            f"{op}: groups={options.groups} must divide the first axis of the weight {weight.shape}"
        )


def _result_shape(
    is_transposed: bool, options: Convolution, x: Layout, weight: Layout, *bias: Layout
) -> Shape:
    op = f"conv{'_transpose' * is_transposed}{len(options.stride)}d"
    _check_operands(op, options, x, weight, *bias)
    channels, filters = (weight.shape[1] * options.groups, weight.shape[0])[:: -1 if is_transposed else 1]
    if x.shape[1] != channels:
        raise ValueError(
            f"{op}: a weight of shape {weight.shape} with groups={options.groups} takes {channels} channels, "
            f"but the input of shape {x.shape} has {x.shape[1]}; channels come before the spatial axes"
        )
    if bias and bias[0].shape != (filters,):
        raise ValueError(f"{op}: the bias needs shape {(filters,)}, one for each filter, not {bias[0].shape}")
    sizes = []
    for extent, taps, stride, padding, dilation in zip(
        x.shape[2:], weight.shape[2:], *options[:3], strict=True
    ):
        gain = sum(padding) - (taps - 1) * dilation
        sizes.append((extent - 1) * stride + 1 - gain if is_transposed else (extent + gain - 1) // stride + 1)
    if min(sizes) < 1:
        raise ValueError(
            f"{op}: an input of shape {x.shape} is too small for a weight of shape {weight.shape} with "
            f"padding {options.padding} and dilation {options.dilation}; "
            f"pad {'less' if is_transposed else 'more'}"
        )
    return (x.shape[0], filters, *sizes)


def _windows(options: Convolution, sizes: Shape, extents: Shape, taps: Shape) -> list[Window]:
    befores = [before for before, _ in options.padding]
    return list(map(Window, sizes, extents, taps, options.stride, options.dilation, befores))


def _is_channels_last(x: Layout) -> bool:
    steps = [abs(stride) for size, stride in zip(x.shape[2:], x.strides[2:], strict=True) if size > 1]
    return x.ndim > 3 and x.shape[1] > 1 and 0 < abs(x.strides[1]) < min(steps, default=0)


def _channels_last(shape: Shape, like: Layout) -> Layout:
    return dense(shape, like.element, like.device, (0, *range(2, len(shape)), 1))


class _Problem(NamedTuple):
    is_transposed: bool
    options: Convolution
    x: Layout
    weight: Layout
    bias: Layout | None = None

    def whole(self, out: Layout, epilogue: Epilogue | None = None) -> Conv:
        _, options, x, weight, bias = self
        groups, (first, second, *tap_strides) = options.groups, weight.strides
        within = (second, first) if self.is_transposed else (first, second)
        return plan_conv(
            x.element,
            (x.shape[0], groups, out.shape[1] // groups, x.shape[1] // groups),
            _windows(options, out.shape[2:], x.shape[2:], weight.shape[2:]),
            (out.strides, x.strides, (first * (weight.shape[0] // groups), *within, *tap_strides)),
            None if bias is None else bias.strides[0],
            epilogue,
        )

    def _plain(self, whole: Conv) -> list[Conv]:
        return list(map(flattened, phases(whole) if self.is_transposed else [whole]))

    def _in_turn(self, whole: Conv, op: str, convs: Sequence[Conv], weight_offsets: Sequence[int]) -> Kernel:
        """The phases of a transposed convolution as one kernel. It first fills any gaps between them."""
        kernels, fill = [registry.choose(op, self.x.device, conv) for conv in convs], None
        if sum(conv.pixels for conv in convs) < whole.pixels:
            fill = registry.choose("elementwise", self.x.device, without_sums(whole))
        elif len(kernels) == 1:
            return kernels[0]
        runs = [(kernel.run, at) for kernel, at in zip(kernels, weight_offsets, strict=True)]

        def run(out: int, x: int, weight: int, *leaves: Any) -> int:
            if fill:
                fill.run(out, 0.0, *leaves)
            for phase, offset in runs:
                phase(out, x, weight + offset, *leaves)
            return 0

        name, reason, _ = next(filter(None, [*kernels, fill]))
        return Kernel(name, f"{reason}, in {len(kernels)} phases of the stride", run)

    def kernel(self, out: Layout, epilogue: Epilogue | None) -> Kernel:
        convs = self._plain(whole := self.whole(out, epilogue))
        return self._in_turn(whole, "conv", convs, [0] * len(convs))

    def packed(self, out: Layout, epilogue: Epilogue | None) -> forms.Packed | None:
        if out.device != CPU:
            return None
        from stridewise_kernels.cpu.conv.variants import packing_for

        convs = self._plain(whole := self.whole(out, epilogue))
        packings = list(filter(None, map(packing_for, convs)))
        if not packings or len(packings) < len(convs):
            return None
        *starts, nbytes = accumulate(
            [ceil_div(p.nbytes, _ALIGNMENT) * _ALIGNMENT for p in packings], initial=0
        )

        def pack(destination: int, weights: int) -> int:
            return sum(p.pack(destination + at, weights) for p, at in zip(packings, starts, strict=True))

        key = tuple([p.key for p in packings])
        return forms.Packed(self._in_turn(whole, "conv_packed", convs, starts), key, nbytes, pack)

    def best(self, out: Layout) -> Layout:
        if out.device == CPU:
            from stridewise_kernels.cpu.conv.variants import prefers_channels_last

            if not prefers_channels_last(self.whole(out)):
                return dense(out.shape, out.element, out.device)
        return _channels_last(out.shape, out)


def _rule(is_transposed: bool, options: Convolution, x: Layout, weight: Layout, *bias: Layout) -> Plan:
    shape = _result_shape(is_transposed, options, x, weight, *bias)
    out = _channels_last(shape, x) if _is_channels_last(x) else dense(shape, x.element, x.device)
    problem = _Problem(is_transposed, options, x, weight, *bias)
    form = forms.Product(problem.kernel, problem.packed, problem.best(out))
    return launched(out, [x, weight, *bias], lambda: problem.kernel(out, None), form)


def _weight_gradient_rule(parameters: tuple[Convolution, Shape], x: Layout, gradient: Layout) -> Plan:
    options, shape = parameters
    out = dense(shape, gradient.element, gradient.device)
    if (expected := _result_shape(False, options, x, out)) != gradient.shape:
        raise ValueError(f"conv_weight_gradient: the gradient needs shape {expected}, not {gradient.shape}")
    if not x.size:
        return constant_plan(out, 0)
    conv = flattened(_Problem(False, options, x, out).whole(gradient))
    return launched(out, [x, gradient], lambda: registry.choose("conv_weight_gradient", out.device, conv))


conv = Primitive("conv", partial(_rule, False))
conv_transpose = Primitive("conv_transpose", partial(_rule, True))
weight_gradient = Primitive("conv_weight_gradient", _weight_gradient_rule)

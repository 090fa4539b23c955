"""The plan of a convolution, and of a transposed one as several plain ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from stridewise_kernels.dtypes import DType, float64
from stridewise_kernels.expr import Builder, conversion
from stridewise_kernels.plan.axes import Shape, Strides, ceil_div
from stridewise_kernels.plan.elementwise import Elementwise, plan_elementwise
from stridewise_kernels.plan.epilogue import Epilogue, chained
from stridewise_kernels.plan.reduce import Reduction, plan_reduction

# The arguments of a launch. The epilogue's leaves follow.
OUT, X, WEIGHTS, LEAVES = range(4)
GRADIENT = WEIGHTS  # a weight gradient takes the result's gradient there
BATCH, CHANNEL, DEPTH, HEIGHT, WIDTH = range(5)  # the axes of the input and the result


class Window(NamedTuple):
    """Along one axis, tap t of result i reads the input at i * stride + t * dilation - padding."""

    size: int = 1  # of the result
    extent: int = 1  # of the input, outside which it is zero
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def span(self, results: int, taps: int) -> int:
        """How much of the input so many neighbouring results and taps reach across."""
        return (results - 1) * self.stride + (taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.padding > 0 or self.span(self.size, self.taps) - self.padding > self.extent


class Conv(NamedTuple):
    """Always over three axes, none of them empty. `filters` and `channels` are those of one group.

    The epilogue starts from the sums in the dtype of arithmetic, and adds the bias and rounds by itself.
    A weight gradient has the plan of its convolution, and takes (weights' gradient, x, result's gradient).
    """

    dtype: DType
    batch: int
    groups: int
    filters: int
    channels: int
    windows: tuple[Window, ...]
    out_strides: Strides
    x_strides: Strides
    weight_strides: Strides  # along groups, filters, channels and the taps of each axis
    epilogue: Epilogue
    offsets: Strides  # added to the arguments

    @property
    def sizes(self) -> Shape:
        return tuple([window.size for window in self.windows])

    @property
    def taps(self) -> Shape:
        return tuple([window.taps for window in self.windows])

    @property
    def out_shape(self) -> Shape:
        return self.batch, self.groups * self.filters, *self.sizes

    @property
    def extents(self) -> Shape:
        return tuple([window.extent for window in self.windows])

    @property
    def steps(self) -> Shape:
        return tuple([window.stride for window in self.windows])

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.sizes)

    @property
    def depth(self) -> int:
        """The terms of each sum."""
        return self.channels * math.prod(self.taps)

    @property
    def is_depthwise(self) -> bool:
        return self.filters == self.channels == 1


def dot(steps: Sequence[int], strides: Sequence[int]) -> int:
    return sum(step * stride for step, stride in zip(steps, strides, strict=True))


def _rounding(dtype: DType, bias_stride: int | None) -> Epilogue:
    builder, wide = Builder(), dtype.arithmetic
    total = builder.memory(wide)
    if bias_stride is not None:
        total = builder.apply("add", wide, total, builder.cast(builder.memory(dtype), wide))
    builder.cast(total, dtype)
    return Epilogue(builder.finish(), () if bias_stride is None else ((0, bias_stride, 0, 0, 0),))


def plan_conv(
    dtype: DType,
    shape: Shape,
    windows: Sequence[Window],
    strides: Sequence[Strides],
    bias_stride: int | None = None,
    epilogue: Epilogue | None = None,
) -> Conv:
    """`shape` is (batch, groups, filters, channels), and `strides` are the result's, x's and the weights'."""
    missing = 3 - len(windows)

    def in_3d(steps: Strides) -> Strides:
        return (*steps[: -len(windows)], *[0] * missing, *steps[-len(windows) :])

    later = epilogue and epilogue._replace(strides=tuple(map(in_3d, epilogue.strides)))
    whole = chained(_rounding(dtype, bias_stride), later)
    assert whole is not None
    (batch, groups, filters, channels), (out, x, weights) = shape, map(in_3d, strides)
    axes, offsets = (*[Window()] * missing, *windows), (0,) * (LEAVES + len(whole.strides))
    return Conv(dtype, batch, groups, filters, channels, axes, out, x, weights, whole, offsets)


def flattened(conv: Conv) -> Conv:
    """A pointwise convolution's rows as one long row, as far as every operand has them end to end."""
    *outer, row = conv.windows
    operands = conv.out_strides, conv.x_strides, *conv.epilogue.strides
    for axis in (HEIGHT, DEPTH):
        window = outer[axis - DEPTH]
        is_pointwise = all(each == Window(each.size, each.size) for each in (window, row))
        if not is_pointwise or (window.size > 1 and any(s[axis] != s[WIDTH] * row.size for s in operands)):
            break
        outer[axis - DEPTH], row = Window(), Window(row.size * window.size, row.size * window.size)
    return conv._replace(windows=(*outer, row))


def _phases_along(window: Window) -> Iterator[tuple[int, int, Window]]:
    """For the results at each remainder of the stride: that remainder, the last tap, and a plain window.

    With stride 2 and taps 0, 1 and 2, even results take taps 2 and 0 of two neighbours, and odd ones tap 1.
    """
    size, extent, taps, stride, dilation, padding = window
    shared = math.gcd(stride, dilation)
    reaching: dict[int, list[int]] = {}
    for tap in range(taps):
        reaching.setdefault((tap * dilation - padding) % stride, []).append(tap)
    for first, used in reaching.items():
        if first < size:
            spacing = dilation // shared if used[1:] else 1
            before = (used[-1] * dilation - first - padding) // stride
            yield (
                first,
                used[-1],
                Window(ceil_div(size - first, stride), extent, len(used), 1, spacing, before),
            )


def phases(conv: Conv) -> Iterator[Conv]:
    """Plain convolutions that together make the transposed one, in which x's pixel i adds through tap t to
    the result's at i * stride + t * dilation - padding. They leave out any results that no tap reaches.
    """

    def stepped(strides: Strides, steps: Sequence[int]) -> Strides:
        return (*strides[:-3], *[stride * step for stride, step in zip(strides[-3:], steps, strict=True)])

    def moved(strides: Strides, steps: Sequence[int]) -> int:
        return dot(steps, strides[-3:])

    steps = [window.stride for window in conv.windows]
    tap_steps = [-window.stride // math.gcd(window.stride, window.dilation) for window in conv.windows]
    out, weights, leaves = conv.out_strides, conv.weight_strides, conv.epilogue.strides
    for chosen in product(*map(_phases_along, conv.windows)):
        firsts, last_taps, windows = zip(*chosen, strict=True)
        yield conv._replace(
            windows=windows,
            out_strides=stepped(out, steps),
            weight_strides=stepped(weights, tap_steps),
            epilogue=conv.epilogue._replace(strides=tuple([stepped(leaf, steps) for leaf in leaves])),
            offsets=(moved(out, firsts), 0, moved(weights, last_taps), *[moved(s, firsts) for s in leaves]),
        )


def without_sums(conv: Conv) -> Elementwise:
    """The whole result as if no tap reached it. It takes the result, 0.0 for the sums, and the leaves."""
    builder, shape = Builder(), conv.out_shape
    builder.cast(builder.scalar(float64), conv.dtype.arithmetic)
    whole = chained(Epilogue(builder.finish(), ((0,) * len(shape),)), conv.epilogue)
    assert whole is not None
    return plan_elementwise(whole.expr, shape, [conv.out_strides, *whole.strides])


def sum_of_parts(dtype: DType, parts: int, size: int) -> Reduction:
    """Adds up partial weight gradients, which lie end to end in the dtype of arithmetic."""
    wide = dtype.arithmetic
    strides = (0, dtype.size), (size * wide.size, wide.size)
    return plan_reduction("sum", conversion(wide, wide), dtype, (parts, size), strides, (0,))

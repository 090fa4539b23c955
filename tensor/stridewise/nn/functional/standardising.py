"""The primitives behind layer, RMS, group and batch norm, which differ only in what makes a row.

The parameters are `(extent, eps)`. The extent is the shape of the last axes for layer and RMS norm, the
number of groups for group norm, and None for batch norm. A missing weight or bias is a Python number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.dtypes import Element
from stridewise.layout import Layout, dense
from stridewise.ops import creation, mapping
from stridewise.ops.staging import Placed, broadcast, formula_plan
from stridewise.tensor import Tensor
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.axes import Shape, Strides

Parameters = tuple[Any, float]

_SMALL_PLANES, _LEAST_SPLIT_SIZE = range(2, 200), 1 << 18


class _Rows:
    """The problem's axes are the input's, except that group norm splits the channels in two."""

    def __init__(self, op: str, extent: Any, x: Layout) -> None:
        self.op, self.x, self.shape, self.is_grouped = op, x, x.shape, isinstance(extent, int)
        if isinstance(extent, tuple):
            if not extent or x.shape[-len(extent) :] != extent:
                raise ValueError(f"{op}: normalized_shape {extent} must be the end of shape {x.shape}")
            self.axes = self.weight_axes = tuple(range(x.ndim - len(extent), x.ndim))
            self.weight_shape: Shape = extent
            return
        self.weight_shape = (channels_of(op, x.shape),)
        if not self.is_grouped:
            self.axes, self.weight_axes = (0, *range(2, x.ndim)), (1,)
            return
        if extent < 1 or x.shape[1] % extent:
            raise ValueError(
                f"{op}: the {x.shape[1]} channels of shape {x.shape} don't make {extent} equal groups"
            )
        self.shape = (x.shape[0], extent, x.shape[1] // extent, *x.shape[2:])
        self.axes, self.weight_axes = tuple(range(2, x.ndim + 1)), (1, 2)

    def _split(self, strides: Strides, axis: int) -> Strides:
        return (
            (*strides[:axis], strides[axis] * self.shape[2], *strides[axis:]) if self.is_grouped else strides
        )

    def _along(self, axes: Sequence[int], layout: Layout, strides: Strides) -> Placed:
        by_axis = dict(zip(axes, strides, strict=True))
        return Placed(layout, tuple(by_axis.get(axis, 0) for axis in range(len(self.shape))))

    def whole(self, layout: Layout) -> Placed:
        if layout.shape != self.x.shape:
            raise ValueError(f"{self.op}: expected a gradient of shape {self.x.shape}, not {layout.shape}")
        return Placed(layout, self._split(layout.strides, 1))

    def result(self) -> Placed:
        return self.whole(mapping.like_inputs(self.x.shape, self.x.element, [self.x], self.op))

    def weight(self, signature: Signature, name: str = "weight") -> Placed:
        if not isinstance(signature, Layout):
            return broadcast(signature, self.shape)
        check_shape(self.op, name, signature.shape, self.weight_shape, self.x.shape)
        return self._along(self.weight_axes, signature, self._split(signature.strides, 0))

    def new_weight(self, element: Element) -> Placed:
        return self.weight(dense(self.weight_shape, element, self.x.device))

    def statistic(self, layout: Layout | None = None) -> Placed:
        """A value for each row: a new one unless its layout is given."""
        kept = [axis for axis in range(len(self.shape)) if axis not in self.axes]
        layout = layout or dense(
            tuple(self.shape[axis] for axis in kept), self.x.element.arithmetic, self.x.device
        )
        return self._along(kept, layout, layout.strides)


def channels_of(op: str, shape: Shape) -> int:
    if len(shape) < 2:
        raise ValueError(f"{op}: expected (batch, channels, ...), not shape {shape}; add a batch axis")
    return shape[1]


def check_shape(op: str, name: str, shape: Shape, expected: Shape, input_shape: Shape) -> None:
    if shape != expected:
        raise ValueError(
            f"{op}: for an input of shape {input_shape}, {name} must have shape {expected}, not {shape}"
        )


class _Moments(NamedTuple):
    """The rounded mean is taken off first, which is nearly exact, and then the `error` of that mean.

    So values far from zero lose no digits, though everything is in their own dtype.
    """

    shifted: Term
    error: Term
    mean: Term
    variance: Term
    scale: Term

    @property
    def centred(self) -> Term:
        return self.shifted - self.error


def moments_of(x: Term, eps: float, rounded_mean: Term | None = None) -> _Moments:
    rounded_mean = rounded_mean or x.reduce("mean")
    shifted = x - rounded_mean
    error = shifted.reduce("mean")
    variance = ((shifted * shifted).reduce("mean") - error * error).apply("maximum", 0)
    return _Moments(shifted, error, rounded_mean + error, variance, (variance + eps).apply("rsqrt"))


def _rms_scale(x: Term, eps: float) -> Term:
    return ((x * x).reduce("mean") + eps).apply("rsqrt")


@lru_cache(maxsize=64)
def _forward_formula(op: str, parameters: Parameters, is_grouped: bool) -> Callable[..., list[Term]]:
    """One function for all shapes, so that its expression is built once."""
    extent, eps = parameters

    def formula(x: Term, weight: Term, bias: Term) -> list[Term]:
        if op == "rms_norm":
            return [x * _rms_scale(x, eps) * weight + bias]
        moments = moments_of(x, eps)
        if isinstance(extent, tuple):
            return [moments.centred * moments.scale * weight + bias]
        scale = moments.scale * weight  # which changes only from channel to channel
        result = moments.shifted * scale + (bias - moments.error * scale)
        return [result] if is_grouped else [result, moments.mean, moments.variance]

    return formula


def _forward_rule(op: str, parameters: Parameters, x: Layout, weight: Signature, bias: Signature) -> Plan:
    (extent, eps), rows = parameters, _Rows(op, parameters[0], x)
    formula = _forward_formula(op, parameters, rows.is_grouped)
    results = [rows.result(), *[rows.statistic()] * (2 if extent is None else 0)]
    operands = [rows.whole(x), rows.weight(weight), rows.weight(bias, "bias")]
    plan = formula_plan(op, formula, rows.shape, rows.axes, operands, results)
    has_small_planes = x.ndim > 2 and x.is_contiguous and math.prod(x.shape[2:]) in _SMALL_PLANES
    if rows.is_grouped and has_small_planes and x.device == CPU and x.size >= _LEAST_SPLIT_SIZE:
        return plan._replace(bind=partial(_in_two_launches, rows, eps, operands))
    return plan


def _in_two_launches(rows: _Rows, eps: float, operands: Sequence[Placed]) -> Bound:
    """Apart from the channels' weights, a group's moments take one long run instead of many short ones."""

    def measure(x: Term) -> list[Term]:
        pivot = x.reduce("mean")
        moments = moments_of(x, eps, pivot)
        return [pivot, moments.error, moments.scale]

    def apply(x: Term, weight: Term, bias: Term, pivot: Term, error: Term, scale: Term) -> list[Term]:
        gain = scale * weight
        return [(x - pivot) * gain + (bias - error * gain)]

    op, shape, statistics = rows.op, rows.shape, [rows.statistic()] * 3
    first = formula_plan(op, measure, shape, rows.axes, operands[:1], statistics).bind()
    second = formula_plan(op, apply, shape, rows.axes[1:], [*operands, *statistics], [rows.result()]).bind()
    return Bound(lambda x, *affine: second.run(x, *affine, *first.run(x)), [*first.kernels, *second.kernels])


def _through_moments(gradient: Term, moments: _Moments) -> tuple[Term, Term, Term]:
    """The input's gradient before scaling, the gradient's mean, and that of gradient * output."""
    mean = gradient.reduce("mean")
    overlap = ((gradient * moments.shifted).reduce("mean") - moments.error * mean) * moments.scale
    return gradient - mean - moments.centred * (overlap * moments.scale), mean, overlap


def _input_gradient_rule(
    parameters: tuple[str, Parameters], x: Layout, gradient: Layout, weight: Signature
) -> Plan:
    """Also gives each row's scale, and its mean if it has one, for the weight's gradient."""
    op, (extent, eps) = parameters
    rows = _Rows(op, extent, x)

    def formula(x: Term, gradient: Term, weight: Term) -> list[Term]:
        weighted = gradient * weight
        if op == "rms_norm":
            scale = _rms_scale(x, eps)
            return [(weighted - x * ((weighted * x).reduce("mean") * scale * scale)) * scale, scale]
        moments = moments_of(x, eps)
        return [_through_moments(weighted, moments)[0] * moments.scale, moments.scale, moments.mean]

    results = [rows.result(), *[rows.statistic()] * (1 if op == "rms_norm" else 2)]
    operands = [rows.whole(x), rows.whole(gradient), rows.weight(weight)]
    return formula_plan(op, formula, rows.shape, rows.axes, operands, results)


def _weight_gradient_rule(
    parameters: tuple[str, Any], x: Layout, gradient: Layout, *statistics: Layout
) -> Plan:
    rows = _Rows(*parameters, x)

    def formula(x: Term, gradient: Term, scale: Term, mean: Term | None = None) -> list[Term]:
        return [(gradient * ((x - mean if mean else x) * scale)).reduce("sum"), gradient.reduce("sum")]

    axes = [axis for axis in range(len(rows.shape)) if axis not in rows.weight_axes]
    operands = [rows.whole(x), rows.whole(gradient), *map(rows.statistic, statistics)]
    return formula_plan(
        rows.op, formula, rows.shape, axes, operands, [rows.new_weight(x.element.arithmetic)] * 2
    )


def _batch_gradient_rule(eps: float, x: Layout, gradient: Layout, *others: Signature) -> Plan:
    rows = _Rows("batch_norm", None, x)

    def formula(x: Term, gradient: Term, weight: Term, mean: Term, count: Term) -> list[Term]:
        moments = moments_of(x, eps, mean)
        unscaled, gradient_mean, overlap = _through_moments(gradient, moments)
        return [unscaled * (moments.scale * weight), overlap * count, gradient_mean * count]

    operands = [rows.whole(x), rows.whole(gradient), *map(rows.weight, others)]
    results = [rows.result(), rows.statistic(), rows.statistic()]
    return formula_plan(rows.op, formula, rows.shape, rows.axes, operands, results)


layer, rms, group = (
    Primitive(op, partial(_forward_rule, op)) for op in ("layer_norm", "rms_norm", "group_norm")
)
# Its results are the output, the mean and the biased variance.
batch = Primitive("batch_norm_training", partial(_forward_rule, "batch_norm"))
_input_gradient = Primitive("norm_input_gradient", _input_gradient_rule)
_weight_gradient = Primitive("norm_weight_gradient", _weight_gradient_rule)
_batch_gradient = Primitive("batch_norm_gradient", _batch_gradient_rule)


def norm_gradients(
    op: str, parameters: Parameters, gradient: Tensor, x: Tensor, weight: Any, wants_weights: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Those of the input, weight and bias of "layer_norm", "rms_norm" or "group_norm"."""
    if not x.size:
        shape = _Rows(op, parameters[0], x._layout).weight_shape
        of_weight, of_bias = (creation.zeros(shape, dtype=x.dtype, device=x.device) for _ in range(2))
        return gradient, of_weight, of_bias
    of_input, *statistics = _input_gradient((op, parameters), x, gradient, weight)
    if not wants_weights:
        return of_input, None, None
    return of_input, *_weight_gradient((op, parameters[0]), x, gradient, *statistics)


def batch_norm_gradients(
    eps: float, gradient: Tensor, x: Tensor, weight: Any, mean: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the input, weight and bias of "batch_norm_training", given the mean that it returned."""
    count = float(x.shape[0] * math.prod(x.shape[2:]))
    gradients: tuple[Tensor, Tensor, Tensor] = _batch_gradient(eps, x, gradient, weight, mean, count)
    return gradients

"""Group norm's gradients by way of each channel's sums, which any layout gives in one launch.

The input's gradient is linear in the input and in the result's gradient, with factors for each channel of
each sample. A small kernel finds those from the sums, and with them the weight's and the bias's gradients.
"""

from __future__ import annotations

import math
from typing import Any

from stridewise.dispatch import Plan, Primitive, Signature
from stridewise.layout import Layout, dense
from stridewise.nn.functional.standardising import Parameters, moments_of
from stridewise.ops.staging import Placed, broadcast, formula_plan, row_plan
from stridewise.tensor import Tensor
from stridewise_kernels.formula import Term

LEAST_PLANE = 32  # elements, under which the sums would cost as much to store as the input to read
_OP = "group_norm"


def _sums_rule(_: None, x: Layout, gradient: Layout) -> Plan:
    def formula(x: Term, gradient: Term) -> list[Term]:
        pivot = x.reduce("mean")
        moments = moments_of(x, 0.0, pivot)
        overlap = (gradient * moments.shifted).reduce("mean")
        return [pivot, moments.error, moments.variance, gradient.reduce("mean"), overlap]

    out = dense((*x.shape[:2], *[1] * (x.ndim - 2)), x.element.arithmetic, x.device)
    operands = [broadcast(each, x.shape) for each in (x, gradient)]
    return formula_plan(_OP, formula, x.shape, range(2, x.ndim), operands, [broadcast(out, x.shape)] * 5)


def _factors_rule(parameters: tuple[Parameters, int], *signatures: Signature) -> Plan:
    ((groups, eps), plane), (*sums, weight) = parameters, signatures
    (batch, channels, *_), size = sums[0].shape, sums[0].element.size
    siblings = channels // groups

    def formula(
        pivot: Term, error: Term, variance: Term, gradient: Term, overlap: Term, weight: Term
    ) -> list[Term]:
        near = pivot - pivot.reduce("mean")
        offset = near - (near + error).reduce("mean")  # from the group's mean to the channel's pivot
        distance = offset + error
        scale = ((variance + distance * distance).reduce("mean") + eps).apply("rsqrt")
        with_output = (overlap + offset * gradient) * scale
        slope = (weight * with_output).reduce("mean") * scale * scale
        shift = offset * slope + (weight * gradient).reduce("mean") * scale
        return [weight * scale, slope, shift, with_output * plane, gradient * plane]

    each = Placed(sums[0], (channels * size, siblings * size, size))
    step = weight.strides[0] if isinstance(weight, Layout) else 0
    operands = [*[each] * len(sums), Placed(weight, (0, siblings * step, step))]
    return formula_plan(_OP, formula, (batch, groups, siblings), [2], operands, [each] * 5)


def _input_rule(_: None, x: Layout, *others: Layout) -> Plan:
    def formula(x: Term, gradient: Term, pivot: Term, gain: Term, slope: Term, shift: Term) -> Term:
        return gradient * gain - ((x - pivot) * slope + shift)

    return row_plan(_OP, formula, range(2, x.ndim), x, *others)


_sums = Primitive("group_norm_sums", _sums_rule)
_factors = Primitive("group_norm_factors", _factors_rule)
_input_gradient = Primitive("group_norm_gradient", _input_rule)


def group_norm_gradients(
    parameters: Parameters, gradient: Tensor, x: Tensor, weight: Any, wants_weights: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Those of the input, weight and bias, for an input that is not empty."""
    sums = _sums(None, x, gradient)
    *factors, of_weight, of_bias = _factors((parameters, math.prod(x.shape[2:])), *sums, weight)
    of_input = _input_gradient(None, x, gradient, sums[0], *factors)
    if not wants_weights:
        return of_input, None, None
    axes = (0, *range(2, x.ndim))
    return of_input, of_weight.sum(axes), of_bias.sum(axes)

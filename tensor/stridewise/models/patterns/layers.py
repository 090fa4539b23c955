"""Padded convolution, and layer norm and GELU, which ONNX lacked before opsets 17 and 20."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from stridewise.models.patterns.origins import Origins, are_alike, is_number
from stridewise.nn import functional as F
from stridewise.ops.convolution import conv
from stridewise.tensor import Tensor


def padded_conv(origins: Origins, result: Tensor) -> Tensor | None:
    """Models that came from TensorFlow pad with zeros in an op of its own."""
    call = origins.of(result, "conv")
    pad = call and origins.of(call.operands[0], "constant_pad")
    if not call or not pad or not is_number(pad.operands[1]) or pad.operands[1] != 0:
        return None
    (x, _), options = pad.operands, call.parameters
    amounts = ((0, 0),) * (x.ndim - len(pad.parameters)) + pad.parameters
    if any(amounts[0] + amounts[1]) or min(map(min, amounts + options.padding)) < 0 or not x.size:
        return None
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(amounts[2:], options.padding, strict=True))
    merged: Tensor = conv(options._replace(padding=padding), x, *call.operands[1:])
    return merged


def gelu(origins: Origins, result: Tensor) -> Tensor | None:
    """x * (erf(x / √2) + 1) / 2, with the half applied anywhere."""
    product, scale = origins.unscaled(result)
    for pair in origins.either_way(product, "multiply"):
        if all(are_alike(factor, result) for factor in pair):
            (x, a), (shifted, b) = map(origins.unscaled, pair)
            for erf, one in origins.either_way(shifted, "add"):
                if is_number(one) and one == 1 and (operands := origins.operands(erf, "erf")):
                    inner, slope = origins.unscaled(operands[0])
                    tolerance = 1e-15 if result.itemsize == 8 else 1e-7
                    if inner is x and scale * a * b == 0.5 and abs(slope - math.sqrt(0.5)) < tolerance:
                        return origins.note_layer(F.gelu(x), F.gelu, x)
    return None


def _last_axis_mean_of(origins: Origins, mean: Any) -> Any:
    origin = origins.of(mean, "mean")
    if origin is None:
        return None
    (x,), (axis, keepdims, dtype, _) = origin.operands, origin.parameters
    is_last = axis in (-1, x.ndim - 1, (-1,), (x.ndim - 1,))
    return x if is_last and keepdims and dtype is None else None


def _layer_norm(eps: float, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def _norm(origins: Origins, x: Tensor, eps: float, *affine: Tensor) -> Tensor:
    layer = partial(_layer_norm, eps)
    return origins.note(origins.note_layer(layer(x, *affine), layer, x, *affine), "norm", eps, (x, *affine))


def standardised(origins: Origins, result: Tensor) -> Tensor | None:
    """(x - mean) / sqrt(mean((x - mean)²) + eps)."""
    centred, deviation = origins.operands(result, "divide")
    x, mean = origins.operands(centred, "subtract") or (None, None)
    if not are_alike(x, result) or _last_axis_mean_of(origins, mean) is not x:
        return None
    for padded in origins.operands(deviation, "sqrt"):
        for variance, eps in origins.either_way(padded, "add"):
            base, power = origins.operands(_last_axis_mean_of(origins, variance), "pow") or (None, None)
            if base is centred and is_number(power) and power == 2 and is_number(eps):
                return _norm(origins, x, float(eps))
    return None


def _absorbed(name: str, position: int, origins: Origins, result: Tensor) -> Tensor | None:
    for normed, row in origins.either_way(result, name):
        norm = origins.of(normed, "norm")
        is_next = norm and len(norm.operands) == position and isinstance(row, Tensor)
        if norm and is_next and (row.shape, row.dtype) == (normed.shape[-1:], normed.dtype):
            return _norm(origins, norm.operands[0], norm.parameters, *norm.operands[1:], row)
    return None


def scaled_norm(origins: Origins, result: Tensor) -> Tensor | None:
    return _absorbed("multiply", 1, origins, result)


def shifted_norm(origins: Origins, result: Tensor) -> Tensor | None:
    return _absorbed("add", 2, origins, result)

"""Arithmetic, logic, casts and activations. ONNX gives an op's operands one dtype, so nothing promotes."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import DType, element_of
from stridewise.models.onnx.table import OPS, op
from stridewise.models.onnx.values import Array, Number, Operand, namespace, on_device
from stridewise.nn import functional as F
from stridewise.tensor import Tensor

# Those that shape arithmetic uses have NumPy's names too.
_EXACT_UNARY = {"Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_invert", "IsNaN": "isnan"}
_EXACT_UNARY |= {
    name: name.lower() for name in ("Abs", "Ceil", "Floor", "Reciprocal", "Round", "Sign", "Sqrt")
}
_UNARY = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sigmoid Sin Sinh Tan Tanh"
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}


def _exact_unary(name: str) -> Callable[..., Any]:
    def run(x: Array) -> Any:
        return getattr(namespace(x), name)(x)

    return run


def _unary(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def run(x: Tensor) -> Tensor:
        return function(x)

    return run


def _variadic(name: str) -> Callable[..., Any]:
    def run(*operands: Operand) -> Any:
        return reduce(getattr(namespace(*operands), name), operands)

    return run


OPS.update({name: _exact_unary(ours) for name, ours in _EXACT_UNARY.items()})
OPS.update({name: _unary(getattr(sw, name.lower())) for name in _UNARY.split()})
OPS.update({name: _unary(getattr(F, name.lower())) for name in ("Relu", "HardSwish", "Mish", "Softplus")})
OPS.update({name: _variadic(ours) for name, ours in _BINARY.items()})
OPS.update({"Sum": _variadic("add"), "Max": _variadic("maximum"), "Min": _variadic("minimum")})


def _is_integer(*operands: Any) -> bool:
    return element_of(next(x.dtype for x in operands if hasattr(x, "dtype"))).is_integer


def _truncated_quotient(a: Any, b: Any) -> Any:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


@op("Div")
def _div(a: Operand, b: Operand) -> Any:
    return _truncated_quotient(a, b) if _is_integer(a, b) else a / b


@op("Mod")
def _mod(a: Operand, b: Operand, *, fmod: Literal[0, 1] = 0) -> Any:
    if not fmod:
        return a % b
    if _is_integer(a, b):
        return a - _truncated_quotient(a, b) * b
    return namespace(a, b).copysign(abs(a) % abs(b), a)


@op("Pow")
def _pow(base: Array, exponent: Any, *, device: Device) -> Any:
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= base.ndim:
        power = base ** exponent.item()
    elif namespace(base, exponent) is np:
        power = base**exponent
    else:
        power = on_device(base, device) ** on_device(exponent, device)
    return power.astype(base.dtype, copy=False)


@op("Mean")
def _mean(*operands: Operand) -> Any:
    return reduce(namespace(*operands).add, operands) / len(operands)


@op("BitShift")
def _bit_shift(x: Operand, by: Operand, *, direction: Literal["LEFT", "RIGHT"]) -> Any:
    return x << by if direction == "LEFT" else x >> by


@op("Where")
def _where(condition: Operand, a: Operand, b: Operand) -> Any:
    return namespace(condition, a, b).where(condition, a, b)


@op("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@op("Clip")
def _clip(x: Operand, low: Operand = None, high: Operand = None) -> Any:
    xp = namespace(x, low, high)
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


@op("Cast")
def _cast(x: Array, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Any:
    """The other attributes apply only to 8-bit floats."""
    return x.astype(to, copy=False)


@op("CastLike")
def _cast_like(x: Array, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return x.astype(like.dtype, copy=False)


@op("Dropout")
def _dropout(
    x: Tensor, ratio: Number = 0.5, training_mode: Number = False, *, seed: int = 0, outputs: int
) -> Any:
    if training_mode and ratio != 0:
        raise NotImplementedError("random dropout is not implemented; export the model in eval() mode")
    return x if outputs == 1 else (x, sw.ones_like(x, dtype=sw.bool))


@op("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@op("PRelu")
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return sw.where(x < 0, x * slope, x)


@op("ThresholdedRelu")
def _thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return sw.where(x > alpha, x, 0)


@op("Elu")
def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@op("Selu")
def _selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return F.elu(x, alpha) * gamma


@op("Celu")
def _celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x / alpha) * alpha


@op("Gelu")
def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@op("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return sw.clip(x * alpha + beta, 0, 1)


@op("Softsign")
def _softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@op("Swish")
def _swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()

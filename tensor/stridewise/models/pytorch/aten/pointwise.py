"""Arithmetic, comparisons and functions, of tensors, host scalars and Python's own values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.models.pytorch.aten.table import Shares, aten
from stridewise.models.pytorch.aten.values import (
    cast,
    floating,
    is_tensor,
    kind_of,
    number,
    on_device,
    promoted,
    result_type,
)
from stridewise.tensor import Tensor

_ERFC_TERMS = 20


def _apply(name: str, x: Any, other: Any, needs_float: bool = False) -> Any:
    """NumPy and we both have the array API's names."""
    dtype = floating(result_type(x, other)) if needs_float else result_type(x, other)
    x, other = cast(x, dtype), cast(other, dtype)
    if isinstance(x, Tensor) or isinstance(other, Tensor):
        return getattr(sw, name)(x, other)
    with np.errstate(all="ignore"):
        return getattr(np, name)(dtype.type(x), dtype.type(other))


def _binary(
    name: str, plain: Callable[..., Any] | None = None, needs_float: bool = False
) -> Callable[..., Any]:
    def run(x: Any, other: Any) -> Any:
        if plain is None or is_tensor(x) or is_tensor(other):
            return _apply(name, x, other, needs_float)
        result = plain(x, other)
        return cast(result, sw.int64) if type(result) is int else result

    return run


@aten("sym_pow", on_host=True)
def _power_of_sizes(base: Any, exponent: Any) -> Any:
    if type(exponent) is int and exponent > 64 and type(base) is int:
        raise OverflowError(f"{base} ** {exponent} doesn't fit 64 bits")
    return base**exponent


_add, _subtract = _binary("add", operator.add), _binary("subtract", operator.sub)
_raise_to, _divide = _binary("pow", math.pow), _binary("divide", operator.truediv, True)
multiply = aten("mul multiply", Shares.LISTS, on_host=True)(_binary("multiply", operator.mul))
_floor_divide = aten("floor_divide floordiv", on_host=True)(_binary("floor_divide", operator.floordiv))
_remainder = aten("remainder mod", on_host=True)(_binary("remainder", operator.mod))
maximum = aten("maximum", on_host=True)(_binary("maximum", max))
minimum = aten("minimum", on_host=True)(_binary("minimum", min))
_less, _not_equal, _copy_sign = _binary("less"), _binary("not_equal"), _binary("copysign")
aten("true_divide truediv", on_host=True)(_divide)

for _names, _name, _plain in [
    ("eq", "equal", operator.eq),
    ("ne not_equal", "not_equal", operator.ne),
    ("lt less", "less", operator.lt),
    ("le less_equal", "less_equal", operator.le),
    ("gt greater", "greater", operator.gt),
    ("ge greater_equal", "greater_equal", operator.ge),
    ("bitwise_and __and__", "bitwise_and", operator.and_),
    ("bitwise_or __or__", "bitwise_or", operator.or_),
    ("bitwise_xor __xor__", "bitwise_xor", operator.xor),
]:
    aten(_names, on_host=True, folds=True)(_binary(_name, _plain))
aten("bitwise_left_shift __lshift__", on_host=True)(
    _binary("bitwise_left_shift", lambda a, b: a << min(b, 64))
)
aten("bitwise_right_shift __rshift__", on_host=True)(_binary("bitwise_right_shift", operator.rshift))
for _name in ("logical_and", "logical_or", "logical_xor"):
    aten(_name, on_host=True)(_binary(_name))
for _name in ("atan2", "hypot", "copysign", "logaddexp"):
    aten(_name, on_host=True)(_binary(_name, getattr(math, _name, None), True))


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else multiply(x, factor)


@aten("add", Shares.LISTS, on_host=True)
def add(x: Any, other: Any, alpha: Any = 1) -> Any:
    return _add(x, scaled(other, alpha))


@aten("sub subtract", on_host=True)
def sub(x: Any, other: Any, alpha: Any = 1) -> Any:
    return _subtract(x, scaled(other, alpha))


@aten("rsub", on_host=True)
def rsub(x: Any, other: Any, alpha: Any = 1) -> Any:
    return sub(other, x, alpha)


@aten("pow", on_host=True)
def power(x: Any, exponent: Any) -> Any:
    """In TorchScript a power of two numbers is a float."""
    return _raise_to(x, exponent)


@aten("div divide", on_host=True)
def div(x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return _divide(x, other)
    if rounding_mode == "floor":
        return _floor_divide(x, other)
    if rounding_mode != "trunc":
        raise ValueError(f"rounding_mode must be 'floor' or 'trunc', not {rounding_mode!r}")
    if kind_of(result_type(x, other)) == "f":
        return (sw if isinstance(quotient := _divide(x, other), Tensor) else np).trunc(quotient)
    was_rounded_away = _not_equal(_less(x, 0), _less(other, 0)) & _not_equal(_remainder(x, other), 0)
    return _add(_floor_divide(x, other), was_rounded_away)


@aten("fmod", on_host=True)
def fmod(x: Any, other: Any) -> Any:
    """The remainder with the sign of x."""
    if not (is_tensor(x) or is_tensor(other)):
        return math.fmod(x, other)
    if kind_of(dtype := result_type(x, other)) != "f":
        return sub(x, multiply(div(x, other, "trunc"), other))
    x, other = (y.astype(dtype, copy=False) if is_tensor(y) else y for y in (x, other))
    return _copy_sign(_remainder(abs(x), abs(other)), x)


def _unary(name: str, plain: Callable[..., Any] | None, needs_float: bool) -> Callable[..., Any]:
    def run(x: Any, *, on: Device) -> Any:
        if plain is not None and not is_tensor(x):
            return plain(x)
        x = x.astype(floating(x.dtype), copy=False) if needs_float else x
        if isinstance(x, Tensor) or not hasattr(np, name):
            return getattr(sw, name)(on_device(x, on))
        with np.errstate(all="ignore"):
            return getattr(np, name)(x)

    return run


_FLOAT_FUNCTIONS = "exp expm1 log1p log2 log10 sqrt rsqrt reciprocal sigmoid erf sin cos tan asin acos atan"
for _name in (*_FLOAT_FUNCTIONS.split(), "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"):
    aten(_name, on_host=True)(_unary(_name, getattr(math, _name, None), True))
for _name in ("ceil", "floor", "trunc", "isnan", "isinf", "isfinite", "square", "signbit", "logical_not"):
    aten(_name, on_host=True)(_unary(_name, getattr(math, _name, None), False))
aten("neg negative", on_host=True)(_unary("negative", operator.neg, False))
aten("abs absolute fabs", on_host=True)(_unary("abs", abs, False))
aten("bitwise_not", on_host=True)(_unary("bitwise_invert", operator.invert, False))
aten("exp2")(lambda x: power(2.0, x))
aten("frac")(lambda x: x - sw.trunc(x))
aten("sign")(lambda x: sw.where(sw.isnan(x), 0, sw.sign(x)))
_log = _unary("log", math.log, True)
aten("log", on_host=True)(lambda x, base=None, *, on: _log(x, on=on) if base is None else math.log(x, base))
_round = _unary("round", lambda x: float(round(x)), False)


@aten("round", on_host=True)
def round_(x: Any, decimals: int = 0, *, on: Device) -> Any:
    return (
        _divide(_round(multiply(x, 10.0**decimals), on=on), 10.0**decimals) if decimals else _round(x, on=on)
    )


@aten("clamp clip", on_host=True)
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@aten("erfc")
def erfc(x: Tensor) -> Tensor:
    """From 3 on, 1 - erf(x) has too few digits even in float64, and a continued fraction converges fast."""
    wide = fraction = cast(x, sw.float64)
    for n in range(_ERFC_TERMS, 0, -1):
        fraction = wide + n / 2 / fraction
    tail = sw.exp(-wide * wide) / (fraction * math.sqrt(math.pi))
    return cast(sw.where(wide < 3, 1 - sw.erf(wide), tail), floating(x.dtype))


@aten("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return sw.log(_divide(x, 1 - x))


aten("clamp_min", on_host=True)(lambda x, min: maximum(x, min))
aten("clamp_max", on_host=True)(lambda x, max: minimum(x, max))


@aten("where")
def where(condition: Tensor, self: Any = None, other: Any = None) -> Any:
    if self is None:
        return list(sw.nonzero(condition))
    return cast(sw.where(condition, *promoted(self, other)), result_type(self, other))


@aten("masked_fill", on_host=True)
def masked_fill(x: Any, mask: Any, value: Any, *, on: Device) -> Tensor:
    return sw.where(on_device(mask, on), cast(value, x.dtype), on_device(x, on))


@aten("nan_to_num")
def nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if kind_of(x.dtype) in "bui":
        return x.clone()
    largest = float(sw.finfo(x.dtype).max)
    y = sw.where(x == math.inf, largest if posinf is None else posinf, x)
    y = sw.where(x == -math.inf, -largest if neginf is None else neginf, y)
    return sw.where(sw.isnan(x), nan or 0.0, y)


aten("addcmul")(lambda x, tensor1, tensor2, value=1: add(x, multiply(tensor1, tensor2), value))
aten("addcdiv")(lambda x, tensor1, tensor2, value=1: add(x, _divide(tensor1, tensor2), value))
aten("lerp")(lambda x, end, weight: add(x, multiply(sub(end, x), weight)))
aten("equal")(lambda x, other: x.shape == other.shape and not number(_not_equal(x, other).any()))


@aten("old_div", on_host=True)
def old_div(x: Any, other: Any) -> Any:
    """Before PyTorch 1.6, the quotient of integer tensors was an integer."""
    is_whole = (is_tensor(x) or is_tensor(other)) and kind_of(result_type(x, other)) in "bui"
    return div(x, other, "trunc" if is_whole else None)

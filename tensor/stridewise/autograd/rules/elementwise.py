"""Gradients of elementwise ops and copies. At a kink they follow PyTorch's choices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import stridewise as sw
from stridewise.custom.ops import elementwise
from stridewise.tape.table import Site, define, joint


def _same(g: Any) -> Any:
    return g


def _flat(g: Any) -> Any:
    return sw.zeros_like(g)


def fused(name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    """The formula as one kernel, which `explain` lists under the op's name."""
    formula.__name__ = f"{name}_gradient"
    return elementwise(formula)


def _define_fused(name: str, operands: str, **formulas: Callable[..., Any]) -> None:
    define(name, operands, **{operand: fused(name, formula) for operand, formula in formulas.items()})


define("positive real conj copy assign full", "x", x=_same)
define("ceil floor trunc round sign imag", "x", x=_flat)
define("floor_divide", "x y", x=_flat, y=_flat)
define("nextafter", "x y", x=_same, y=_flat)
define("negative", "x", x=lambda g: -g)
define("add", "x y", x=_same, y=_same)
define("subtract", "x y", x=_same, y=lambda g: -g)
define("multiply", "x y", x=lambda g, y: g * y, y=lambda g, x: g * x)
define("divide", "x y", x=lambda g, y: g / y, y=fused("divide", lambda g, x, y: -g * (x / y / y)))
define("remainder", "x y", x=_same, y=lambda g, x, y: -g * sw.floor_divide(x, y))
define("copysign", "x y", x=lambda g, x, y: g * sw.sign(x) * sw.copysign(sw.ones_like(g), y), y=_flat)
define("exp", "x", x=lambda g, out: g * out)
define("log", "x", x=lambda g, x: g / x)
define(
    "where",
    "condition x y",
    condition=lambda g: None,
    x=lambda g, condition: sw.where(condition, g, 0),
    y=lambda g, condition: sw.where(condition, 0, g),
)

_UNARY: dict[str, Callable[..., Any]] = {
    "abs": lambda g, x: g * sw.sign(x),
    "square": lambda g, x: 2 * g * x,
    "reciprocal": lambda g, out: -g * out * out,
    "sqrt": lambda g, out: g / (2 * out),
    "rsqrt": lambda g, out: -0.5 * g * out * out * out,
    "expm1": lambda g, x: g * math.exp(x),
    "sigmoid": lambda g, out: g * out * (1 - out),
    "erf": lambda g, x: g * (2 / math.sqrt(math.pi)) * math.exp(-x * x),
    "log1p": lambda g, x: g / (1 + x),
    "log2": lambda g, x: g / (x * math.log(2)),
    "log10": lambda g, x: g / (x * math.log(10)),
    "sin": lambda g, x: g * math.cos(x),
    "cos": lambda g, x: -g * math.sin(x),
    "tan": lambda g, out: g * (1 + out * out),
    "asin": lambda g, x: g / math.sqrt((1 - x) * (1 + x)),
    "acos": lambda g, x: -g / math.sqrt((1 - x) * (1 + x)),
    "atan": lambda g, x: g / (1 + x * x),
    "sinh": lambda g, x: g * math.cosh(x),
    "cosh": lambda g, x: g * math.sinh(x),
    "tanh": lambda g, out: g * (1 - out * out),
    "asinh": lambda g, x: g / math.hypot(x, 1),
    "acosh": lambda g, x: g / (math.sqrt(x - 1) * math.sqrt(x + 1)),
    "atanh": lambda g, x: g / ((1 - x) * (1 + x)),
}
for _name, _formula in _UNARY.items():
    _define_fused(_name, "x", x=_formula)


def _share(g: Any, x: Any, y: Any) -> Any:
    """x's share of the gradient of the larger of the two."""
    return 0 if x < y else g / 2 if x == y else g


def _over_radius_squared(numerator: Any, x: Any, y: Any) -> Any:
    radius = math.hypot(x, y)
    return 0 if radius == 0 else numerator / radius / radius


_define_fused("maximum", "x y", x=lambda g, x, y: _share(g, x, y), y=lambda g, x, y: _share(g, y, x))
_define_fused("minimum", "x y", x=lambda g, x, y: _share(g, y, x), y=lambda g, x, y: _share(g, x, y))
_define_fused(
    "hypot",
    "x y",
    x=lambda g, x, out: 0 if out == 0 else g * (x / out),
    y=lambda g, y, out: 0 if out == 0 else g * (y / out),
)
_define_fused(
    "atan2",
    "y x",
    y=lambda g, y, x: g * _over_radius_squared(x, x, y),
    x=lambda g, y, x: -g * _over_radius_squared(y, x, y),
)
_define_fused(
    "logaddexp",
    "x y",
    x=lambda g, x, y: g / 2 if x == y else g * sw.sigmoid(x - y),
    y=lambda g, x, y: g / 2 if x == y else g * sw.sigmoid(y - x),
)

_power = fused("pow", lambda g, x, y: 0 if y == 0 else g * y * x ** (y - 1.0))
_SHORT_POWERS = {
    2: fused("pow", lambda g, x: 2 * g * x),
    3: fused("pow", lambda g, x: 3 * g * x * x),
    0.5: fused("pow", lambda g, x: g / (2 * math.sqrt(x))),
    -1: fused("pow", lambda g, x: -g / x / x),
}


def _base_gradient(g: Any, call: Site, x: Any, y: Any) -> Any:
    short = _SHORT_POWERS.get(call.parameters)
    return short(g, x) if short else _power(g, x, y)


define(
    "pow",
    "x y",
    x=_base_gradient,
    y=fused("pow", lambda g, x, y, out: 0 if x == 0 and y >= 0 else g * out * math.log(x)),
)

_between = fused("clip", lambda g, x, low, high: g if low <= x <= high else 0)
_below = fused("clip", lambda g, x, low, high: g if x < low <= high else 0)
_above = fused("clip", lambda g, x, low, high: g if x > high or low > high else 0)


@joint("clip", "x *bounds")
def _clip(g: Any, call: Site, x: Any, *bounds: Any) -> list[Any]:
    steps = call.parameters.split()
    limits = {"maximum": -math.inf, "minimum": math.inf} | dict(zip(steps, bounds, strict=True))
    parts = [_between] + [_below if step == "maximum" else _above for step in steps]
    return [
        part(g, x, *limits.values()) if need else None for part, need in zip(parts, call.needs, strict=True)
    ]

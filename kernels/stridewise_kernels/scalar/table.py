"""Every elementwise op. The frontend's functions, the tests and the docs all come from this table."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stridewise_kernels.scalar import (
    activations,
    arithmetic,
    complex_arithmetic,
    complex_exponential,
    complex_trigonometric,
    division,
    exponential,
    hyperbolic,
    logarithm,
    losses,
    noise,
    power,
    trigonometric,
    value,
)
from stridewise_kernels.scalar.value import Complex, Number

# How an op's dtypes follow from its operands' common dtype.
SAME = "same"
NUMERIC = "numeric"  # as SAME, but bools count as int8
FLOAT = "float"  # integers and bools become floats first
MAGNITUDE = "magnitude"  # as SAME, but a complex operand gives a real result
TEST = "test"  # the result is bool
COMPARISON = "comparison"  # as TEST, and exact between any two integers
LOGICAL = "logical"  # operands become bool first
CHOICE = "choice"  # the first operand becomes bool, and the others set the dtype


class Op(NamedTuple):
    """`kinds` are the kinds of dtype that it computes on, and `cost` is rough vector instructions."""

    name: str
    arity: int
    rule: str
    kinds: str
    cost: int
    summary: str
    real: Callable[..., Number]
    complex: Callable[..., Number] | None = None  # None where `real` serves, or complex is not in `kinds`
    takes_half: bool = False

    def emit(self, *operands: Number) -> Number:
        return (self.complex if self.complex and isinstance(operands[-1], Complex) else self.real)(*operands)


_ALL, _NUMBERS, _BITS = "biufc", "iufc", "biu"
_compare, _rounding = arithmetic.comparison, arithmetic.rounding

# fmt: off
_ROWS = [
    Op("add", 2, SAME, _ALL, 1, "x1 + x2", arithmetic.add),
    Op("subtract", 2, SAME, _NUMBERS, 1, "x1 - x2", operator.sub),
    Op("multiply", 2, SAME, _ALL, 1, "x1 * x2", arithmetic.multiply),
    Op("divide", 2, FLOAT, "fc", 6, "x1 / x2", operator.truediv, complex_arithmetic.divide),
    Op("floor_divide", 2, NUMERIC, "iuf", 12, "x1 / x2, rounded down", division.floor_divide),
    Op("remainder", 2, NUMERIC, "iuf", 14, "x1 modulo x2, with the sign of x2", division.remainder),
    Op("negative", 1, SAME, _NUMBERS, 1, "-x", operator.neg),
    Op("positive", 1, SAME, _NUMBERS, 1, "A copy of x", arithmetic.identity),
    Op("abs", 1, MAGNITUDE, _ALL, 1, "The magnitude of x", abs, complex_arithmetic.magnitude),
    Op("sign", 1, SAME, _NUMBERS, 3, "x / |x|, or 0", arithmetic.sign, complex_arithmetic.sign),
    Op("square", 1, NUMERIC, _NUMBERS, 1, "x * x", arithmetic.square),
    Op("reciprocal", 1, FLOAT, "fc", 6, "1 / x", arithmetic.reciprocal, complex_arithmetic.reciprocal),
    Op("maximum", 2, SAME, "biuf", 2, "The larger operand; NaN if either is", arithmetic.maximum),
    Op("minimum", 2, SAME, "biuf", 2, "The smaller operand; NaN if either is", arithmetic.minimum),
    Op("copysign", 2, FLOAT, "f", 1, "x1 with the sign of x2", arithmetic.with_sign_of, None, True),
    Op("nextafter", 2, FLOAT, "f", 10, "The float next to x1, toward x2", arithmetic.nextafter, None, True),
    Op("where", 3, CHOICE, _ALL, 1, "x1 where the condition holds, else x2", value.select, None, True),

    Op("ceil", 1, SAME, "biuf", 1, "x rounded up", _rounding(value.ceil)),
    Op("floor", 1, SAME, "biuf", 1, "x rounded down", _rounding(value.floor)),
    Op("trunc", 1, SAME, "biuf", 1, "x rounded toward zero", _rounding(value.trunc)),
    Op("round", 1, SAME, _ALL, 1, "The nearest integer, ties to even", _rounding(value.rint),
       partial(value.by_part, value.rint)),

    Op("real", 1, MAGNITUDE, _ALL, 1, "The real part", arithmetic.identity, operator.attrgetter("re")),
    Op("imag", 1, MAGNITUDE, _ALL, 1, "The imaginary part", arithmetic.zero_like, operator.attrgetter("im")),
    Op("conj", 1, SAME, _ALL, 1, "The complex conjugate", arithmetic.identity, complex_arithmetic.conj),

    Op("equal", 2, COMPARISON, _ALL, 1, "x1 == x2", _compare(operator.eq), complex_arithmetic.equal),
    Op("not_equal", 2, COMPARISON, _ALL, 1, "x1 != x2", _compare(operator.ne), complex_arithmetic.not_equal),
    Op("less", 2, COMPARISON, "biuf", 1, "x1 < x2", _compare(operator.lt)),
    Op("less_equal", 2, COMPARISON, "biuf", 1, "x1 <= x2", _compare(operator.le)),
    Op("greater", 2, COMPARISON, "biuf", 1, "x1 > x2", _compare(operator.gt)),
    Op("greater_equal", 2, COMPARISON, "biuf", 1, "x1 >= x2", _compare(operator.ge)),
    Op("isnan", 1, TEST, _ALL, 1, "Whether x is NaN", arithmetic.isnan, complex_arithmetic.isnan),
    Op("isinf", 1, TEST, _ALL, 2, "Whether x is infinite", arithmetic.isinf, complex_arithmetic.isinf),
    Op("isfinite", 1, TEST, _ALL, 2, "Whether x is neither infinite nor NaN", arithmetic.isfinite,
       complex_arithmetic.isfinite),
    Op("signbit", 1, TEST, "f", 1, "Whether the sign bit is set", arithmetic.signbit, None, True),

    Op("logical_and", 2, LOGICAL, "b", 1, "Whether both are nonzero", operator.and_),
    Op("logical_or", 2, LOGICAL, "b", 1, "Whether either is nonzero", operator.or_),
    Op("logical_xor", 2, LOGICAL, "b", 1, "Whether exactly one is nonzero", operator.xor),
    Op("logical_not", 1, LOGICAL, "b", 1, "Whether x is zero", operator.invert),
    Op("bitwise_and", 2, SAME, _BITS, 1, "x1 & x2", operator.and_),
    Op("bitwise_or", 2, SAME, _BITS, 1, "x1 | x2", operator.or_),
    Op("bitwise_xor", 2, SAME, _BITS, 1, "x1 ^ x2", operator.xor),
    Op("bitwise_invert", 1, SAME, _BITS, 1, "~x", operator.invert),
    Op("bitwise_left_shift", 2, NUMERIC, "iu", 2, "x1 << x2", arithmetic.left_shift),
    Op("bitwise_right_shift", 2, NUMERIC, "iu", 2, "x1 >> x2", arithmetic.right_shift),

    Op("sqrt", 1, FLOAT, "fc", 8, "The square root", value.sqrt, complex_arithmetic.sqrt),
    Op("rsqrt", 1, FLOAT, "f", 14, "1 / sqrt(x)", power.rsqrt),
    Op("hypot", 2, FLOAT, "f", 24, "sqrt(x1² + x2²), without overflow on the way", power.hypot),
    Op("pow", 2, NUMERIC, _NUMBERS, 56, "x1 to the power x2", power.power, complex_exponential.power),

    Op("exp", 1, FLOAT, "fc", 14, "e to the power x", exponential.exp, complex_exponential.exp),
    Op("expm1", 1, FLOAT, "fc", 22, "exp(x) - 1, accurate near 0", exponential.expm1,
       complex_exponential.expm1),
    Op("sigmoid", 1, FLOAT, "f", 22, "1 / (1 + exp(-x))", exponential.sigmoid),
    Op("erf", 1, FLOAT, "f", 32, "The error function", exponential.erf),
    Op("log", 1, FLOAT, "fc", 17, "The natural logarithm", logarithm.log, complex_exponential.log),
    Op("log1p", 1, FLOAT, "fc", 28, "log(1 + x), accurate near 0", logarithm.log1p,
       complex_exponential.log1p),
    Op("log2", 1, FLOAT, "fc", 17, "The logarithm to base 2", logarithm.log2, complex_exponential.log2),
    Op("log10", 1, FLOAT, "fc", 23, "The logarithm to base 10", logarithm.log10, complex_exponential.log10),
    Op("logaddexp", 2, FLOAT, "f", 54, "log(exp(x1) + exp(x2)), without overflow", logarithm.logaddexp),

    Op("sin", 1, FLOAT, "fc", 22, "The sine of x radians", trigonometric.sin, complex_trigonometric.sin),
    Op("cos", 1, FLOAT, "fc", 22, "The cosine of x radians", trigonometric.cos, complex_trigonometric.cos),
    Op("tan", 1, FLOAT, "fc", 28, "The tangent of x radians", trigonometric.tan, complex_trigonometric.tan),
    Op("asin", 1, FLOAT, "fc", 26, "The inverse sine", trigonometric.asin, complex_trigonometric.asin),
    Op("acos", 1, FLOAT, "fc", 30, "The inverse cosine", trigonometric.acos, complex_trigonometric.acos),
    Op("atan", 1, FLOAT, "fc", 22, "The inverse tangent", trigonometric.atan, complex_trigonometric.atan),
    Op("atan2", 2, FLOAT, "f", 32, "The angle of the point (x2, x1)", trigonometric.atan2),

    Op("sinh", 1, FLOAT, "fc", 28, "The hyperbolic sine", hyperbolic.sinh, complex_trigonometric.sinh),
    Op("cosh", 1, FLOAT, "fc", 20, "The hyperbolic cosine", hyperbolic.cosh, complex_trigonometric.cosh),
    Op("tanh", 1, FLOAT, "fc", 28, "The hyperbolic tangent", hyperbolic.tanh, complex_trigonometric.tanh),
    Op("asinh", 1, FLOAT, "fc", 48, "The inverse hyperbolic sine", hyperbolic.asinh,
       complex_trigonometric.asinh),
    Op("acosh", 1, FLOAT, "fc", 42, "The inverse hyperbolic cosine", hyperbolic.acosh,
       complex_trigonometric.acosh),
    Op("atanh", 1, FLOAT, "fc", 38, "The inverse hyperbolic tangent", hyperbolic.atanh,
       complex_trigonometric.atanh),
]

_ACTIVATION_ROWS = [
    Op("relu", 1, SAME, "iuf", 1, "max(x, 0)", activations.relu),
    Op("relu6", 1, SAME, "iuf", 2, "x limited to [0, 6]", activations.relu6),
    Op("hardtanh", 3, SAME, "iuf", 2, "x limited to [x2, x3]", activations.hardtanh),
    Op("leaky_relu", 2, FLOAT, "f", 3, "x, times x2 where it is negative", activations.leaky_relu),
    Op("hardsigmoid", 1, FLOAT, "f", 4, "relu6(x + 3) / 6", activations.hardsigmoid),
    Op("hardswish", 1, FLOAT, "f", 5, "x * hardsigmoid(x)", activations.hardswish),
    Op("gelu", 1, FLOAT, "f", 22, "x times the normal distribution function", activations.gelu),
    Op("gelu_tanh", 1, FLOAT, "f", 24, "GELU's approximation by tanh", activations.gelu_tanh),
    Op("silu", 1, FLOAT, "f", 21, "x * sigmoid(x)", activations.silu),
    Op("glu", 2, FLOAT, "f", 21, "x1 * sigmoid(x2)", activations.glu),
    Op("elu", 2, FLOAT, "f", 25, "x, or x2 * expm1(x) where it is negative", activations.elu),
    Op("selu", 1, FLOAT, "f", 26, "ELU, scaled to keep a unit variance", activations.selu),
    Op("logsigmoid", 1, FLOAT, "f", 45, "log(sigmoid(x))", activations.logsigmoid),
    Op("softplus", 3, FLOAT, "f", 54, "log1p(exp(x * x2)) / x2, or x past x3", activations.softplus),
    Op("mish", 1, FLOAT, "f", 26, "x * tanh(softplus(x))", activations.mish),
]
_LOSS_ROWS = [
    Op("squared_error", 2, FLOAT, "f", 2, "(x1 - x2)²", losses.squared_error),
    Op("smooth_error", 3, FLOAT, "f", 7, "|x1 - x2|, rounded off within x3 of 0", losses.smooth_error),
    Op("binary_entropy", 2, FLOAT, "f", 50, "The cross-entropy of a probability", losses.binary_entropy),
    Op("logit_entropy", 3, FLOAT, "f", 52, "The cross-entropy of a logit", losses.logit_entropy),
]
# fmt: on


def _gradient_of(op: Op, module: object) -> Op:
    name = f"{op.name}_gradient"
    return Op(name, op.arity + 1, FLOAT, "f", op.cost + 2, f"{op.name}'s gradient", getattr(module, name))


# These are functions of `stridewise` and methods of its tensors. The others serve `stridewise.nn`.
PUBLIC_OPS = {op.name: op for op in _ROWS}
ACTIVATIONS = {op.name: op for op in _ACTIVATION_ROWS}
_OTHER_ROWS = [
    *_LOSS_ROWS,
    *(_gradient_of(op, activations) for op in _ACTIVATION_ROWS),
    *(_gradient_of(op, losses) for op in _LOSS_ROWS),
    Op("random_bits", 1, SAME, "iu", 12, "Random bits for a 64-bit counter", noise.random_bits),
    Op(
        "random_fraction", 2, FLOAT, "f", 12, "A uniform draw for a position and a key", noise.random_fraction
    ),
    Op("random_normal", 2, FLOAT, "f", 40, "A normal draw for a position and a key", noise.random_normal),
]
# The kinds of dtype on which an op's result doesn't depend on its operand.
CONSTANT_ON = {"isnan": "biu", "isinf": "biu", "isfinite": "biu", "imag": "biuf"}
OPS = PUBLIC_OPS | ACTIVATIONS | {op.name: op for op in _OTHER_ROWS}

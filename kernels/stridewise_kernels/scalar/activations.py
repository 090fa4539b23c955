"""Activations of neural networks. Each `_gradient` takes the result's gradient and then the same operands."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import float32
from stridewise_kernels.scalar.coefficients import NORMAL_TAIL, NORMAL_TAIL_PIECES
from stridewise_kernels.scalar.exponential import erf, exp, expm1, moderate_exp, sigmoid
from stridewise_kernels.scalar.floats import piecewise, polynomial, prefers_piecewise
from stridewise_kernels.scalar.logarithm import log1p
from stridewise_kernels.scalar.value import Operand, Value, fma, greater, lesser, select

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_TWICE_ROOT, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715  # of GELU's tanh form
_SATURATION = 40  # from here on, the normal density and 1 - tanh(softplus) round to 0


def relu(x: Value) -> Value:
    return greater(0, x)


def relu_gradient(gradient: Value, x: Value) -> Value:
    return select(x <= 0, 0, gradient)


def hardtanh(x: Value, low: Operand, high: Operand) -> Value:
    return lesser(high, greater(low, x))


def hardtanh_gradient(gradient: Value, x: Value, low: Operand, high: Operand) -> Value:
    return select((x <= low) | (x >= high), 0, gradient)


def relu6(x: Value) -> Value:
    return hardtanh(x, 0, 6)


def relu6_gradient(gradient: Value, x: Value) -> Value:
    return hardtanh_gradient(gradient, x, 0, 6)


def leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


def leaky_relu_gradient(gradient: Value, x: Value, slope: Value) -> Value:
    return select(x > 0, gradient, gradient * slope)


def hardsigmoid(x: Value) -> Value:
    return relu6(x + 3) * (1 / 6)


def hardsigmoid_gradient(gradient: Value, x: Value) -> Value:
    return select(abs(x) < 3, gradient * (1 / 6), 0)


def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


def hardswish_gradient(gradient: Value, x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, gradient, gradient * fma(x, 1 / 3, 0.5)))


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """|x|, limited to where the tail is 0, and the chance that a standard normal exceeds it."""
    if prefers_piecewise(x.dtype):
        size = lesser(6.5, abs(x))
        return size, piecewise(size, NORMAL_TAIL_PIECES)
    if x.dtype is float32:
        size = lesser(6, abs(x))
        return size, select(size < 6, 0.5 * moderate_exp(size * polynomial(size, NORMAL_TAIL[float32])), 0)
    size = lesser(_SATURATION, abs(x))
    return size, fma(erf(size * math.sqrt(0.5)), -0.5, 0.5)


def gelu(x: Value) -> Value:
    size, tail = _normal_tail(x)
    return fma(-size, tail, relu(x))


def gelu_gradient(gradient: Value, x: Value) -> Value:
    size, tail = lesser(_SATURATION, abs(x)), _normal_tail(x)[1]
    below = fma(size * (-1 / math.sqrt(2 * math.pi)), exp(size * size * -0.5), tail)  # the slope at -|x|
    return gradient * select(x < 0, below, 1 - below)


def gelu_tanh(x: Value) -> Value:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which needs one exponential and doesn't cancel."""
    return x / (1 + exp(x * fma(x * x, -_TWICE_ROOT * _CUBIC, -_TWICE_ROOT)))


def gelu_tanh_gradient(gradient: Value, x: Value) -> Value:
    x = hardtanh(x, -_SATURATION, _SATURATION)
    gate = sigmoid(x * fma(x * x, _TWICE_ROOT * _CUBIC, _TWICE_ROOT))
    return gradient * gate * fma(x * (1 - gate), fma(x * x, 3 * _TWICE_ROOT * _CUBIC, _TWICE_ROOT), 1)


def glu(x: Value, gate: Value) -> Value:
    return x / (1 + exp(-gate))


def glu_gradient(gradient: Value, x: Value, gate: Value) -> Value:
    """With respect to the gate. That of x is `glu(gradient, gate)`."""
    opening = sigmoid(gate)
    return gradient * x * opening * (1 - opening)


def silu(x: Value) -> Value:
    return glu(x, x)


def silu_gradient(gradient: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return gradient * gate * fma(x, 1 - gate, 1)


def elu(x: Value, alpha: Operand) -> Value:
    return select(x > 0, x, expm1(x) * alpha)


def elu_gradient(gradient: Value, x: Value, alpha: Operand) -> Value:
    return select(x > 0, gradient, gradient * exp(x) * alpha)


def selu(x: Value) -> Value:
    return elu(x, _SELU_ALPHA) * _SELU_SCALE


def selu_gradient(gradient: Value, x: Value) -> Value:
    return elu_gradient(gradient, x, _SELU_ALPHA) * _SELU_SCALE


def logsigmoid(x: Value) -> Value:
    return lesser(0, x) - log1p(exp(-abs(x)))


def logsigmoid_gradient(gradient: Value, x: Value) -> Value:
    return gradient * sigmoid(-x)


def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return select(x * beta > threshold, x, -logsigmoid(-(x * beta)) / beta)


def softplus_gradient(gradient: Value, x: Value, beta: Value, threshold: Value) -> Value:
    return select(x * beta > threshold, gradient, gradient * sigmoid(x * beta))


def _mish_terms(x: Value) -> tuple[Value, Value]:
    """e = exp(x), and the n with tanh(softplus(x)) = n / (n + 2)."""
    e = exp(lesser(_SATURATION, x))
    return e, e * (e + 2)


def mish(x: Value) -> Value:
    _, n = _mish_terms(x)
    return x * (n / (n + 2))


def mish_gradient(gradient: Value, x: Value) -> Value:
    e, n = _mish_terms(x)
    inverse = 1 / (n + 2)
    return gradient * inverse * fma(4 * lesser(_SATURATION, x), e * (e + 1) * inverse, n)

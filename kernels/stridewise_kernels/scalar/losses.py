"""The loss of one prediction `x` against its target `y`. Each `_gradient` is with respect to `x`."""

from __future__ import annotations

from stridewise_kernels.scalar.activations import logsigmoid
from stridewise_kernels.scalar.arithmetic import sign
from stridewise_kernels.scalar.exponential import sigmoid
from stridewise_kernels.scalar.logarithm import log, log1p
from stridewise_kernels.scalar.value import Value, fma, greater, select

# PyTorch's limits, which keep the loss and gradient of a certain but wrong prediction finite.
_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12


def squared_error(x: Value, y: Value) -> Value:
    return (x - y) * (x - y)


def squared_error_gradient(gradient: Value, x: Value, y: Value) -> Value:
    return 2 * (x - y) * gradient


def smooth_error(x: Value, y: Value, beta: Value) -> Value:
    size = abs(x - y)
    return select(size < beta, size * size * (0.5 / beta), size - 0.5 * beta)


def smooth_error_gradient(gradient: Value, x: Value, y: Value, beta: Value) -> Value:
    return gradient * select(abs(x - y) < beta, (x - y) * (1 / beta), sign(x - y))


def binary_entropy(x: Value, y: Value) -> Value:
    return (y - 1) * greater(_LEAST_LOG, log1p(-x)) - y * greater(_LEAST_LOG, log(x))


def binary_entropy_gradient(gradient: Value, x: Value, y: Value) -> Value:
    return gradient * (x - y) / greater(_LEAST_VARIANCE, x * (1 - x))


def logit_entropy(x: Value, y: Value, positive_weight: Value) -> Value:
    """The two logarithms share their exponential, and neither term cancels the other."""
    shared = logsigmoid(abs(x))
    return fma(positive_weight * y, greater(0, -x) - shared, (1 - y) * (greater(0, x) - shared))


def logit_entropy_gradient(gradient: Value, x: Value, y: Value, positive_weight: Value) -> Value:
    return gradient * ((1 - y) * sigmoid(x) - positive_weight * y * sigmoid(-x))

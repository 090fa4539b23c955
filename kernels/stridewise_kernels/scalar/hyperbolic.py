"""Hyperbolic functions of real numbers, and their inverses."""

from __future__ import annotations

import math

from stridewise_kernels.scalar.coefficients import SINH, TANH, TANH_PIECES
from stridewise_kernels.scalar.exponential import exp_factors, moderate_exp, saturation
from stridewise_kernels.scalar.floats import odd_series, piecewise, prefers_piecewise
from stridewise_kernels.scalar.logarithm import log1p
from stridewise_kernels.scalar.value import Value, copysign, fma, lesser, scale, select, sqrt

HUGE = 2.0**56  # from here on, x + 1 rounds to x
TANH_SATURATION = 20  # from here on, tanh rounds to 1


def _half_exp(size: Value) -> Value:
    """exp(size) / 2, which is finite for a little longer than exp."""
    m, n = exp_factors(lesser(saturation(size.dtype), size))
    return scale(m, n - 1)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    size = abs(x)
    half = _half_exp(size)
    return copysign(select(size < 1, odd_series(size, x * x, SINH[x.dtype]), half - 0.25 / half), x)


def tanh(x: Value) -> Value:
    if prefers_piecewise(x.dtype):
        return copysign(piecewise(lesser(10, abs(x)), TANH_PIECES), x)
    size = lesser(TANH_SATURATION, abs(x))
    near_one = 1 - 2 / (moderate_exp(size + size) + 1)
    return copysign(select(size < 0.625, odd_series(size, size * size, TANH[x.dtype]), near_one), x)


def _log1p_or_log_of_twice(excess: Value, x: Value) -> Value:
    """log1p(excess), which tends to log(2x): that takes over before `excess` can overflow."""
    is_huge = x > HUGE
    logarithm = log1p(select(is_huge, x, excess))
    return select(is_huge, logarithm + math.log(2), logarithm)


def asinh(x: Value) -> Value:
    size = abs(x)
    return copysign(_log1p_or_log_of_twice(size + x * x / (1 + sqrt(fma(x, x, 1))), size), x)


def acosh(x: Value) -> Value:
    t = select(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(t + sqrt(fma(t, t, t + t)), x)


def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(0.5 * log1p((size + size) / (1 - size)), x)

"""Logarithms. `split_exponent` puts zeros, infinities and NaN in the exponent, so none needs a test here."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import float64
from stridewise_kernels.scalar.coefficients import LN2, LOG, LOG10_2, LOG10_E, LOG_HEADS, LOG_STEP, LOG_TAILS
from stridewise_kernels.scalar.exponential import exp
from stridewise_kernels.scalar.floats import bits_of, exact_sum, ordered_sum, polynomial, residual, rounder
from stridewise_kernels.scalar.value import (
    Operand,
    Value,
    copysign,
    fma,
    greater,
    lesser,
    lookup,
    select,
    split_exponent,
)


def _log_terms(x: Value) -> tuple[Value, Value, Value, Value]:
    """n, f, s and t, with log(x) = n ln 2 + f + s t. The first two are exact and the product is small.

    With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - s f.
    """
    m, n = split_exponent(x)
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return n, f, s, fma(square, polynomial(square, LOG[x.dtype]), -f)


def _natural_log(x: Value, extra: Operand) -> Value:
    n, f, s, t = _log_terms(x)
    head, tail = LN2[x.dtype]
    return fma(n, head, f + fma(s, t, fma(n, tail, extra)))


def log(x: Value) -> Value:
    return _natural_log(x, -0.0)


def log_plus(x: Value, error: Value) -> Value:
    """log(x + error), where the error is about an ulp of x at most."""
    # Where the ratio is NaN, the result is not finite and any number serves.
    return _natural_log(x, greater(error / x, -1))


def log1p(x: Value) -> Value:
    total = 1 + x
    return copysign(log_plus(total, x - (total - 1)), x)


def log2(x: Value) -> Value:
    n, f, s, t = _log_terms(x)
    return fma(fma(s, t, f), 1 / math.log(2), n)


def log10(x: Value) -> Value:
    """Keeps the constants' tails, so that powers of ten give whole numbers."""
    n, f, s, t = _log_terms(x)
    (two_head, two_tail), (e_head, e_tail) = LOG10_2[x.dtype], LOG10_E[x.dtype]
    small = fma(s * t, e_head, fma(f, e_tail, n * two_tail))
    return fma(n, two_head, fma(f, e_head, small))


def logaddexp(a: Value, b: Value) -> Value:
    large, small = greater(a, b), lesser(b, a)  # in this order, one of them keeps a NaN
    gap, error = exact_sum(small, -large)
    ratio = exp(select(a == b, 0, gap))  # equal infinities have no difference
    # exp magnifies the gap's rounding error, so put that back. It is NaN only where it can't matter.
    return large + log1p(fma(ratio, greater(error, -1), ratio))


def precise_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a head and a tail, good to about ten more bits than a float. x is positive and finite."""
    dtype = x.dtype
    m, n = split_exponent(x)
    # An inverse this short makes r exact, and its bits index the table of its logarithms.
    shift = rounder(dtype) / len(LOG_HEADS[dtype])
    shifted = 1 / m + shift
    r = residual(m, shifted - shift, -1)
    coarse = fma(n, LN2[dtype][0], lookup(LOG_HEADS[dtype], bits_of(shifted), dtype))
    coarse_tail = fma(n, LN2[dtype][1], lookup(LOG_TAILS[dtype], bits_of(shifted), dtype))
    minus_half_r = r * -0.5
    fine = fma(minus_half_r, r, r)
    fine_tail = residual(minus_half_r, r, r - fine)
    head, error = ordered_sum(coarse, fine)
    tail = fma(r * r * r, polynomial(r, LOG_STEP[dtype]), (coarse_tail + fine_tail) + error)
    # float64's tail, times an exponent, could be too large for exp's polynomial.
    return ordered_sum(head, tail) if dtype is float64 else (head, tail)

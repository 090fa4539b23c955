"""exp and the functions made of it."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import DType, float64
from stridewise_kernels.scalar.coefficients import ERF, ERF_PIECES, ERFC, EXP, EXP_STEP, LN2, ROOTS_OF_TWO
from stridewise_kernels.scalar.floats import (
    bits_of,
    fraction_bits,
    largest_exponent,
    piecewise,
    polynomial,
    power_of_two,
    prefers_piecewise,
    rounder,
)
from stridewise_kernels.scalar.value import (
    Value,
    copysign,
    emitter,
    floor,
    fma,
    greater,
    lesser,
    lookup,
    scale,
    select,
)


def saturation(dtype: DType) -> float:
    """Past this size, exp is infinite or zero with room to spare."""
    return (largest_exponent(dtype) + fraction_bits(dtype) + 3) * math.log(2)


def clamp(x: Value, limit: float) -> Value:
    """Keeps NaN."""
    return lesser(limit, greater(-limit, x))


def _reduce(x: Value, steps: int = 1) -> tuple[Value, Value, Value]:
    """x / ln 2 rounded to n = k / steps, exactly what n heads of ln 2 leave of x, and k in the low bits."""
    shift = rounder(x.dtype) / steps
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    return n, fma(n, -LN2[x.dtype][0], x), bits_of(shifted)


def exp_factors(x: Value) -> tuple[Value, Value]:
    """m between 0.7 and 2 and a whole n, with exp(x) = m 2**n. |x| is under three times `saturation`."""
    # A table halves float64's polynomial. float32's is too short to gain.
    roots = ROOTS_OF_TWO[float64] if x.dtype is float64 and emitter().has_register_lookup else None
    n, head, k = _reduce(x, len(roots) if roots else 1)
    r = fma(n, -LN2[x.dtype][1], head)
    if not roots:
        return fma(fma(polynomial(r, EXP[x.dtype]), r, 1), r, 1), n
    root = lookup(roots, k, float64)
    return fma(root, fma(r * r, polynomial(r, EXP_STEP[float64]), r), root), floor(n)


def exp_terms(x: Value, extra: Value | None = None) -> tuple[Value, Value, Value]:
    """An exact head, a small tail and a whole n, with exp(x + extra) = (1 + head + tail) 2**n."""
    n, head, _ = _reduce(x)
    rest = n * -LN2[x.dtype][1] if extra is None else fma(n, -LN2[x.dtype][1], extra)
    r = head + rest
    return head, fma(r * r, polynomial(r, EXP[x.dtype]), rest), n


def exp(x: Value) -> Value:
    return scale(*exp_factors(clamp(x, saturation(x.dtype))))


def moderate_exp(x: Value) -> Value:
    """exp, for an x whose result is known to be a normal number."""
    m, n = exp_factors(x)
    return scale(m, n, is_normal=True)


def expm1(x: Value) -> Value:
    negligible = fraction_bits(x.dtype) + 3  # beside 2**negligible, a 1 is lost
    head, tail, n = exp_terms(lesser(saturation(x.dtype), greater(-negligible * math.log(2), x)))
    one = power_of_two(greater(-n, -negligible))
    return copysign(scale(((1 - one) + head) + tail, n), x)


def sigmoid(x: Value) -> Value:
    small = scale(*exp_factors(greater(-saturation(x.dtype), -abs(x))))
    return select(x < 0, small, 1) / (1 + small)


def erf(x: Value) -> Value:
    size = lesser(4 if x.dtype.size == 4 else 6, abs(x))
    if prefers_piecewise(x.dtype):
        return copysign(lesser(1, size) + piecewise(size, ERF_PIECES), x)
    near_zero = fma(size, polynomial(size * size, ERF[x.dtype]), size)
    near_one = 1 - moderate_exp(polynomial(size - 1, ERFC[x.dtype]))
    return copysign(select(size < 1, near_zero, near_one), x)

"""Algebraic functions and tests of complex numbers. Special values are NumPy's."""

from __future__ import annotations

import math

from stridewise_kernels.scalar import arithmetic, power
from stridewise_kernels.scalar.floats import power_of_two
from stridewise_kernels.scalar.value import Complex, Value, constant, copysign, fma, greater, select
from stridewise_kernels.scalar.value import sqrt as real_sqrt


def conj(z: Complex) -> Complex:
    return Complex(z.re, -z.im)


def equal(a: Complex, b: Complex) -> Value:
    return (a.re == b.re) & (a.im == b.im)


def not_equal(a: Complex, b: Complex) -> Value:
    return ~equal(a, b)


def is_zero(z: Complex) -> Value:
    return (z.re == 0) & (z.im == 0)


def isnan(z: Complex) -> Value:
    return arithmetic.isnan(z.re) | arithmetic.isnan(z.im)


def isinf(z: Complex) -> Value:
    return arithmetic.isinf(z.re) | arithmetic.isinf(z.im)


def isfinite(z: Complex) -> Value:
    return arithmetic.isfinite(z.re) & arithmetic.isfinite(z.im)


def magnitude(z: Complex) -> Value:
    return power.hypot(z.re, z.im)


def rescaled(z: Complex) -> tuple[Complex, Value]:
    """w whose parts are safe to square and an even n, with z = w 2**n."""
    n = power.excess_exponent(greater(abs(z.re), abs(z.im)))
    return z * power_of_two(-n), n


def _safe_magnitude(w: Complex) -> Value:
    return real_sqrt(fma(w.re, w.re, w.im * w.im))


def sign(z: Complex) -> Complex:
    w, _ = rescaled(z)
    size = _safe_magnitude(w)
    re_is_infinite, im_is_infinite = arithmetic.isinf(z.re), arithmetic.isinf(z.im)
    unit = select(is_zero(z), 0, Complex(w.re / size, w.im / size))
    unit = select(im_is_infinite, Complex(0, copysign(1, z.im)), unit)
    unit = select(re_is_infinite, Complex(copysign(1, z.re), 0), unit)
    return select(re_is_infinite & im_is_infinite, constant(complex(math.nan, math.nan), z.dtype), unit)


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method: the ratio of the divisor's parts stands in for their squares, which could overflow."""
    is_wide = abs(b.re) >= abs(b.im)
    large, small = select(is_wide, (b.re, b.im), (b.im, b.re))
    ratio = small / large
    # Unfused, as in NumPy: an fma would expose the ratio's rounding error in parts that should be zero.
    wide = Complex(a.re + a.im * ratio, a.im - a.re * ratio)
    tall = Complex(a.re * ratio + a.im, a.im * ratio - a.re)
    above, below = select(is_zero(b), (a, 0), (select(is_wide, wide, tall), large + small * ratio))
    return Complex(above.re / below, above.im / below)


def reciprocal(z: Complex) -> Complex:
    return divide(constant(1, z.dtype), z)


def sqrt(z: Complex) -> Complex:
    """The larger part comes from a sum that can't cancel, and the smaller from their product, im / 2."""
    w, n = rescaled(z)
    large = real_sqrt(0.5 * (abs(w.re) + _safe_magnitude(w))) * power_of_two(0.5 * n)
    large = select(isinf(z), math.inf, large)
    small = select(is_zero(z), 0, select(arithmetic.isinf(z.im), math.inf, abs(z.im) / (large + large)))
    re, im = select(z.re < 0, (small, large), (large, small))
    return Complex(re, copysign(im, z.im))

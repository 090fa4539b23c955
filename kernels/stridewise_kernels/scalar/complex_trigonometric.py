"""Circular and hyperbolic functions of complex numbers, and their inverses.

Each is its twin turned through a right angle. On a cut, the sign of a zero part picks the side.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from stridewise_kernels.scalar import complex_arithmetic, exponential, hyperbolic, logarithm, trigonometric
from stridewise_kernels.scalar.arithmetic import isfinite, isinf, isnan
from stridewise_kernels.scalar.complex_exponential import exp_times, log_magnitude
from stridewise_kernels.scalar.floats import bits_of, flip_sign
from stridewise_kernels.scalar.hyperbolic import HUGE, TANH_SATURATION
from stridewise_kernels.scalar.trigonometric import atan2
from stridewise_kernels.scalar.value import Complex, Value, copysign, fma, rarely, select


def _turned(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """-i function(iz). For an odd function that commutes with conj, that is a swap of the parts."""

    def twin(z: Complex) -> Complex:
        w = function(Complex(z.im, z.re))
        return Complex(w.im, w.re)

    return twin


def _sinh_and_cosh_times(x: Value, sinh_factor: Value, cosh_factor: Value) -> tuple[Value, Value]:
    """A factor of zero gives zero, and so does sinh(0), even when the other operand is NaN."""

    def large() -> tuple[Value, Value]:
        return flip_sign(exp_times(abs(x), sinh_factor, -1), bits_of(x)), exp_times(abs(x), cosh_factor, -1)

    moderate = hyperbolic.sinh(x) * sinh_factor, hyperbolic.cosh(x) * cosh_factor
    odd, even = rarely(abs(x) > TANH_SATURATION, large, moderate)
    odd = select(isnan(odd) & ((x == 0) | (sinh_factor == 0)), 0, odd)
    return odd, select(cosh_factor == 0, cosh_factor, even)


def _infinite_without_angle(z: Complex, re: Value) -> Value:
    return select(isinf(z.re) & ~isfinite(z.im), math.inf, re)


def sinh(z: Complex) -> Complex:
    re, im = _sinh_and_cosh_times(z.re, trigonometric.cos(z.im), trigonometric.sin(z.im))
    return Complex(_infinite_without_angle(z, re), im)


def cosh(z: Complex) -> Complex:
    im, re = _sinh_and_cosh_times(z.re, trigonometric.sin(z.im), trigonometric.cos(z.im))
    return Complex(_infinite_without_angle(z, re), im)


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.im, z.re))


def tanh(z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), in which nothing cancels."""
    x, y = z.re, z.im
    cosine, growth = trigonometric.cos(y), hyperbolic.sinh(x)
    wave, below = trigonometric.sin(y) * cosine, fma(growth, growth, cosine * cosine)

    def saturated() -> Complex:
        im = 4 * wave * exponential.exp(-2 * abs(x))
        limit = Complex(select(isnan(im), im, copysign(1, x)), im)
        return select(isinf(x) & ~isfinite(y), Complex(copysign(1, x), copysign(0, y)), limit)

    moderate = Complex(
        select(x == 0, x, growth * hyperbolic.cosh(x) / below), select(y == 0, y, wave / below)
    )
    return rarely(abs(x) > TANH_SATURATION, saturated, moderate)


def _is_huge(z: Complex) -> Value:
    return (abs(z.re) > HUGE) | (abs(z.im) > HUGE)


def _asin_terms(z: Complex) -> tuple[Value, Value]:
    """c and h, with asin(z) = atan2(re, c) ± ih and acos(z) = atan2(c, re) ∓ ih.

    Kahan's products of sqrt(1 - z) and sqrt(1 + z): in the upper half plane, all their terms are positive.
    """
    x, y = z.re, abs(z.im)
    left, right = complex_arithmetic.sqrt(Complex(1 - x, y)), complex_arithmetic.sqrt(Complex(1 + x, y))
    c = fma(left.re, right.re, left.im * right.im)
    h = hyperbolic.asinh(fma(left.re, right.im, left.im * right.re))
    c, h = rarely(_is_huge(z), lambda: (y, log_magnitude(z) + math.log(2)), (c, h))
    return select(x == 0, 1, c), h  # on the imaginary axis, the angle is known even if im is NaN


def asin(z: Complex) -> Complex:
    c, h = _asin_terms(z)
    return Complex(atan2(z.re, c), copysign(h, z.im))


def acos(z: Complex) -> Complex:
    c, h = _asin_terms(z)
    return Complex(atan2(c, z.re), copysign(h, -z.im))


def acosh(z: Complex) -> Complex:
    w = acos(z)
    return Complex(abs(w.im), copysign(w.re, z.im))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.re), abs(z.im)
    gap = 1 - x
    re = 0.25 * logarithm.log1p(4 * x / fma(gap, gap, y * y))
    im = 0.5 * atan2(y + y, gap * (1 + x) - y * y)
    # Beside the pole, y² would underflow.
    re = rarely((x == 1) & (y < 1 / HUGE), lambda: 0.5 * (math.log(2) - logarithm.log(y)), re)

    def far() -> tuple[Value, Value]:
        inverse = select(complex_arithmetic.isinf(z), 0, complex_arithmetic.reciprocal(z * 0.5).re * 0.5)
        return inverse, select(isnan(y), y, select(isnan(inverse), inverse, math.pi / 2))

    re, im = rarely(_is_huge(z), far, (re, im))
    return Complex(copysign(select(x == 0, x, re), z.re), copysign(im, z.im))


sin, tan, asinh, atan = _turned(sinh), _turned(tanh), _turned(asin), _turned(atanh)

"""Exponentials, logarithms and powers of complex numbers. The cut runs along the negative real axis."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import signed
from stridewise_kernels.scalar import complex_arithmetic, exponential
from stridewise_kernels.scalar.arithmetic import isfinite, isinf
from stridewise_kernels.scalar.complex_arithmetic import is_zero, rescaled
from stridewise_kernels.scalar.floats import exact_product, exact_sum, largest_exponent, power_of_two
from stridewise_kernels.scalar.logarithm import log_plus
from stridewise_kernels.scalar.power import is_whole, repeated_squaring
from stridewise_kernels.scalar.trigonometric import atan2, cos, sin
from stridewise_kernels.scalar.value import (
    Complex,
    Value,
    constant,
    fma,
    greater,
    lesser,
    rarely,
    scale,
    select,
)

_MOST_MULTIPLIED_POWER = 99


def exp_times(x: Value, factor: Value, doublings: int = 0) -> Value:
    """exp(x) * factor * 2**doublings for a factor up to 1, which may be finite where exp(x) is not."""
    most = largest_exponent(x.dtype) - 2
    m, n = exponential.exp_factors(
        lesser(3 * most * math.log(2), greater(-exponential.saturation(x.dtype), x))
    )
    first = lesser(most, greater(0, n))
    return scale(factor * power_of_two(first) * m, n - first + doublings)


def exp(z: Complex) -> Complex:
    x, y = z.re, z.im
    result = Complex(exp_times(x, cos(y)), select(y == 0, y, exp_times(x, sin(y))))
    without_angle = select(x > 0, Complex(x, math.nan), 0)
    return select(isinf(x) & ~isfinite(y), without_angle, result)


def expm1(z: Complex) -> Complex:
    whole, half_sine = exp(z), sin(0.5 * z.im)
    near_zero = exponential.expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine
    return Complex(select(abs(z.re) < 0.5, near_zero, whole.re - 1), whole.im)


def log_magnitude(z: Complex, re_error: Value | None = None) -> Value:
    """log |z + re_error|. The squares are summed in twice the precision, for the sake of |z| near 1."""
    w, n = rescaled(z)
    (re_square, re_tail), (im_square, im_tail) = exact_product(w.re, w.re), exact_product(w.im, w.im)
    total, tail = exact_sum(re_square, im_square)
    tail = tail + (re_tail + im_tail)
    if re_error is not None:
        tail = fma(w.re + w.re, re_error * power_of_two(-n), tail)
    return select(complex_arithmetic.isinf(z), math.inf, fma(n, math.log(2), 0.5 * log_plus(total, tail)))


def log(z: Complex) -> Complex:
    return Complex(log_magnitude(z), atan2(z.im, z.re))


def log1p(z: Complex) -> Complex:
    re, error = exact_sum(z.re, constant(1, z.re.dtype))
    return Complex(log_magnitude(Complex(re, z.im), error), atan2(z.im, re))


def log2(z: Complex) -> Complex:
    return log(z) * (1 / math.log(2))


def log10(z: Complex) -> Complex:
    return log(z) * math.log10(math.e)


def power(base: Complex, exponent: Complex) -> Complex:
    """exp(exponent * log(base)). As in NumPy, small whole powers are multiplied out, so 1j**2 is -1."""
    times = abs(exponent.re)
    is_small_whole = (exponent.im == 0) & is_whole(times) & (times <= _MOST_MULTIPLIED_POWER)

    def multiplied() -> Complex:
        product = repeated_squaring(base, select(is_small_whole, times, 0).to(signed(times.dtype.size)))
        return select(exponent.re < 0, complex_arithmetic.reciprocal(product), product)

    result = rarely(is_small_whole, multiplied, exp(exponent * log(base)))
    of_zero = select(exponent.re > 0, 0, constant(complex(math.nan, math.nan), base.dtype))
    return select(is_zero(base) & ~is_zero(exponent), of_zero, result)

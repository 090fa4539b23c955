"""Circular functions of real numbers, and their inverses."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import float32, float64
from stridewise_kernels.scalar.arithmetic import signbit
from stridewise_kernels.scalar.coefficients import ASIN, ATAN, COS, HALF_PI, SHORT_HALF_PI, SIN
from stridewise_kernels.scalar.floats import bits_of, flip_sign, odd_series, ordered_sum, polynomial, rounder
from stridewise_kernels.scalar.value import (
    Value,
    copysign,
    fma,
    greater,
    has_fma,
    lesser,
    libm,
    rarely,
    select,
    sqrt,
)


def _reduce(size: Value) -> tuple[Value, Value]:
    """r within π/4 of zero and an integer whose low bits are n, with size = n π/2 + r."""
    shifted = fma(size, 2 / math.pi, rounder(size.dtype))
    n = shifted - rounder(size.dtype)
    if has_fma():
        first, second, third = HALF_PI[size.dtype]
        return fma(n, -third, fma(n, -second, fma(n, -first, size))), bits_of(shifted)
    first, second, third, fourth = SHORT_HALF_PI[float64]
    n = n.to(float64)
    r, error = ordered_sum(size.to(float64) - n * first, n * -second)
    if size.dtype is float64:
        r = r + (error - n * third) - n * fourth
    return r.to(size.dtype), bits_of(shifted)


def _or_libm(name: str, x: Value, usual: Value) -> Value:
    """Hands over the arguments for which `_reduce` has too few bits of π."""
    limit = 2.0**17 if x.dtype is float32 else 2.0**28 if has_fma() else 2.0**20
    return rarely(abs(x) > limit, lambda: libm(name, x), usual)


def _quadrant(x: Value) -> tuple[Value, Value, Value]:
    """sin(r), cos(r) and n, with |x| = n π/2 + r."""
    r, n = _reduce(abs(x))
    square = r * r
    return odd_series(r, square, SIN[x.dtype]), fma(square, polynomial(square, COS[x.dtype]), 1), n


def sin(x: Value) -> Value:
    sine, cosine, n = _quadrant(x)
    sign = n << x.dtype.bits - 2 ^ bits_of(x)
    return _or_libm("sin", x, flip_sign(select(n & 1 == 0, sine, cosine), sign))


def cos(x: Value) -> Value:
    sine, cosine, n = _quadrant(x)
    return _or_libm("cos", x, flip_sign(select(n & 1 == 0, cosine, sine), n + 1 << x.dtype.bits - 2))


def tan(x: Value) -> Value:
    sine, cosine, n = _quadrant(x)
    above, below = select(n & 1 == 0, (sine, cosine), (cosine, sine))
    return _or_libm("tan", x, flip_sign(above / below, n << x.dtype.bits - 1 ^ bits_of(x)))


def _quarter_turns_minus(turns: int, angle: Value) -> Value:
    head, tail, _ = HALF_PI[angle.dtype]
    return turns * head - (angle - turns * tail)


def _small_asin(x: Value) -> tuple[Value, Value]:
    """Whether |x| < 1/2; then asin |x| if so, else acos |x| / 2, which is asin sqrt((1 - |x|) / 2)."""
    size = abs(x)
    is_small = size < 0.5
    square = select(is_small, x * x, fma(size, -0.5, 0.5))
    return is_small, odd_series(select(is_small, size, sqrt(square)), square, ASIN[x.dtype])


def asin(x: Value) -> Value:
    is_small, angle = _small_asin(x)
    return copysign(select(is_small, angle, _quarter_turns_minus(1, angle + angle)), x)


def acos(x: Value) -> Value:
    is_small, angle = _small_asin(x)
    near_end = select(x < 0, _quarter_turns_minus(2, angle + angle), angle + angle)
    return select(is_small, _quarter_turns_minus(1, copysign(angle, x)), near_end)


def _first_quadrant_angle(ratio: Value, is_steep: Value) -> Value:
    """`ratio` is the shorter side over the longer."""
    angle = odd_series(ratio, ratio * ratio, ATAN[ratio.dtype])
    return select(is_steep, _quarter_turns_minus(1, angle), angle)


def atan(x: Value) -> Value:
    size = abs(x)
    return copysign(_first_quadrant_angle(select(size > 1, 1 / size, size), size > 1), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    ratio = lesser(run, rise) / greater(rise, run)  # in this order, one of them keeps a NaN
    ratio = select(rise == run, (rise != 0).to(x.dtype), ratio)  # 0 / 0 and inf / inf
    angle = _first_quadrant_angle(ratio, rise > run)
    return copysign(select(signbit(x), _quarter_turns_minus(2, angle), angle), y)

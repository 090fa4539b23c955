"""Powers and roots of real numbers."""

from __future__ import annotations

import math

from stridewise_kernels.scalar.exponential import clamp, exp_terms, saturation
from stridewise_kernels.scalar.floats import (
    bits_of,
    exact_product,
    flip_sign,
    fraction_bits,
    largest_exponent,
)
from stridewise_kernels.scalar.logarithm import precise_log
from stridewise_kernels.scalar.value import (
    Number,
    Value,
    constant,
    fma,
    greater,
    has_fma,
    rarely,
    repeat_while,
    scale,
    select,
    sqrt,
    unify,
)


def power(base: Value, exponent: Value) -> Value:
    return _float_power(base, exponent) if base.dtype.kind == "f" else repeated_squaring(base, exponent)


def repeated_squaring(base: Number, exponent: Value) -> Number:
    """The integer exponent counts as unsigned."""

    def step(product: Number, square: Number, bits: Value) -> tuple[Number, Number, Value]:
        return select(bits & 1 != 0, product * square, product), square * square, bits >> 1

    one = constant(1, base.dtype, max(base.lanes, exponent.lanes))
    return repeat_while(lambda *state: state[2] != 0, step, (one, base, bits_of(exponent)))[0]


def _float_power(x: Value, y: Value) -> Value:
    """exp(y log x), with under half an ulp of error before the last rounding, so that 10**2 is 100."""
    log_head, log_tail = precise_log(abs(x))
    product, error = exact_product(y, log_head)
    head, tail, n = exp_terms(product, fma(y, log_tail, error))
    size = scale(1 + (head + tail), n)
    is_in_range = abs(product) < saturation(x.dtype)
    is_usual = is_in_range & (x > 0)
    if not has_fma():
        is_usual &= x != 1  # its product is in range even when y is too large for `exact_product`
    return rarely(~is_usual, lambda: _special_power(x, y, size, is_in_range), size)


def _special_power(x: Value, y: Value, size: Value, is_in_range: Value) -> Value:
    """Negative bases, and results that are zero, infinite or NaN."""
    x, y = unify(x, y)
    grows = (abs(x) > 1) == (y > 0)
    size = select(is_in_range, size, select(grows, constant(math.inf, x.dtype), 0))
    size = select((x != x) | (y != y), math.nan, size)
    size = select((y == 0) | ((abs(x) == 1) & (y == y)) | (x == 1), 1, size)
    is_integer = is_whole(y)
    is_odd = is_integer & ~is_whole(y * 0.5)
    has_no_real_power = (x < 0) & (x > -math.inf) & ~is_integer
    return select(has_no_real_power, math.nan, select(is_odd, flip_sign(size, bits_of(x)), size))


def is_whole(x: Value) -> Value:
    all_whole = 2.0 ** fraction_bits(x.dtype)
    size = abs(clamp(x, all_whole))
    return (size + all_whole) - all_whole == size


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def excess_exponent(size: Value) -> Value:
    """An even n for which size / 2**n is safe to square."""
    edge, step = (2 * int(largest_exponent(size.dtype) * share) for share in (0.15, 0.36))
    return select(size > 2.0**edge, step, select(size < 2.0**-edge, -step, constant(0, size.dtype)))


def hypot(a: Value, b: Value) -> Value:
    a, b = abs(a), abs(b)
    n = excess_exponent(greater(a, b))
    x, y = (scale(side, -n, is_normal=True) for side in (a, b))
    length = scale(sqrt(fma(x, x, y * y)), n, is_normal=True)
    return select((a == math.inf) | (b == math.inf), math.inf, length)

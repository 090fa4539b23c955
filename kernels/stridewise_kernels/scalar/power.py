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
    Value,
    constant,
    fma,
    greater,
    lesser,
    rarely,
    repeat_while,
    scale,
    select,
    sqrt,
    unify,
)


def power(base: Value, exponent: Value) -> Value:
    return _float_power(base, exponent) if base.dtype.kind == "f" else _integer_power(base, exponent)


def _integer_power(base: Value, exponent: Value) -> Value:
    """Repeated squaring, which wraps. The exponent counts as unsigned."""

    def step(product: Value, square: Value, bits: Value) -> tuple[Value, Value, Value]:
        return select(bits & 1 != 0, product * square, product), square * square, bits >> 1

    one = constant(1, base.dtype, max(base.lanes, exponent.lanes))
    return repeat_while(lambda *state: state[2] != 0, step, (one, base, bits_of(exponent)))[0]


def _float_power(x: Value, y: Value) -> Value:
    """exp(y log x), with under half an ulp of error before the last rounding, so that 10**2 is 100."""
    log_head, log_tail = precise_log(abs(x))
    product, error = exact_product(y, log_head)
    head, tail, n = exp_terms(product, fma(y, log_tail, error))
    size = scale(1 + (head + tail), n)
    # A base of 1 keeps the product small even when y is too large to split in halves.
    is_in_range = (abs(product) < saturation(x.dtype)) & (abs(y) < 2.0**100)
    return rarely(~(is_in_range & (x > 0)), lambda: _special_power(x, y, size, is_in_range), size)


def _special_power(x: Value, y: Value, size: Value, is_in_range: Value) -> Value:
    """Negative bases, and results that are zero, infinite or NaN."""
    x, y = unify(x, y)
    grows = (abs(x) > 1) == (y > 0)
    size = select(is_in_range, size, select(grows, constant(math.inf, x.dtype), 0))
    size = select((x != x) | (y != y), math.nan, size)
    size = select((y == 0) | ((abs(x) == 1) & (y == y)) | (x == 1), 1, size)
    is_whole = _is_whole(y)
    is_odd = is_whole & ~_is_whole(y * 0.5)
    has_no_real_power = (x < 0) & (x > -math.inf) & ~is_whole
    return select(has_no_real_power, math.nan, select(is_odd, flip_sign(size, bits_of(x)), size))


def _is_whole(x: Value) -> Value:
    all_whole = 2.0 ** fraction_bits(x.dtype)
    size = abs(clamp(x, all_whole))
    return (size + all_whole) - all_whole == size


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def safe_scale(size: Value) -> tuple[Value, Value]:
    """A power of four that brings `size` to where its square is safe, and the inverse of that."""
    edge, step = (2.0 ** (2 * int(largest_exponent(size.dtype) * share)) for share in (0.15, 0.36))
    one = constant(1, size.dtype)
    return select(size > edge, (1 / step, step), select(size < 1 / edge, (step, 1 / step), (one, one)))


def hypot(a: Value, b: Value) -> Value:
    a, b = abs(a), abs(b)
    large, small = greater(a, b), lesser(b, a)  # in this order, one of them keeps a NaN
    factor, inverse = safe_scale(large)
    large, small = large * factor, small * factor
    return select(
        (a == math.inf) | (b == math.inf), math.inf, sqrt(fma(large, large, small * small)) * inverse
    )

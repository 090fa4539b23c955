"""Division of pixels, and floored division. Integer division by zero gives 0, and overflow wraps."""

from __future__ import annotations

from stridewise_kernels.dtypes import float32, float64, int32, int64, uint64
from stridewise_kernels.scalar.floats import largest_exponent, residual, rounder
from stridewise_kernels.scalar.value import (
    Value,
    copysign,
    floor,
    fma,
    greater,
    has_fma,
    libm,
    quotient,
    rarely,
    select,
)


def divide_byte(a: Value, b: Value) -> Value:
    """a / b, rounded as a division rounds it, where a is a float32 that was cast from a byte.

    A divisor that all lanes share is inverted once. The exact residual of the product then corrects it,
    provided that no step can overflow or underflow.
    """
    if not (b.lanes == 1 < a.lanes and has_fma()):
        return a / b
    inverse = 1 / b
    estimate = a * inverse
    is_moderate = (abs(b) > 2.0**-60) & (abs(b) < 2.0**60)
    quotients: Value = rarely(~is_moderate, lambda: a / b, fma(fma(-estimate, b, a), inverse, estimate))
    return quotients


def floor_divide(a: Value, b: Value) -> Value:
    return _float_divmod(a, b)[0] if a.dtype.kind == "f" else _integer_floor_divide(a, b)


def remainder(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return _float_divmod(a, b)[1]
    return select(b == 0, 0, a - _integer_floor_divide(a, b) * b)


def _integer_floor_divide(a: Value, b: Value) -> Value:
    """Divides in floating point, since no vector unit divides integers.

    (a + ½) / b lies at least 1 / 2b from any integer, so its floor survives the two roundings of a
    product with the reciprocal while a has three bits to spare. A scalar divisor is inverted only once.
    """
    real = float32 if a.dtype.size <= 2 else float64
    divisor = b.to(real)
    inverse = select(b == 0, 0, 1 / divisor)
    result = _small_integer(floor((a.to(real) + copysign(0.5, divisor)) * inverse)).to(a.dtype)
    if a.dtype.size < 8:
        return result
    return rarely(abs(a).bits_as(uint64) >= 1 << 49, lambda: _wide_floor_divide(a, b), result)


def _small_integer(x: Value) -> Value:
    """A whole float as an integer. Only AVX-512 converts to int64, so a sum moves it into the low bits."""
    if x.dtype is float32:
        return x.to(int32)
    return (x + 1.5 * 2.0**52).bits_as(int64) - 0x4338_0000_0000_0000


def _wide_floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "u":
        return select(b == 0, 0, quotient(a, select(b == 0, 1, b)))
    traps = (b == 0) | (b == -1)
    toward_zero = quotient(a, select(traps, 1, b))
    rounded_up = (toward_zero * b != a) & ((a ^ b) < 0)
    return select(traps, a * b, toward_zero - rounded_up.to(a.dtype))


def _fmod(a: Value, b: Value) -> Value:
    """C's `fmod`. While the quotient is small enough to round, what its multiple leaves is exact."""
    size, step = abs(a), abs(b)
    ratio = size / step
    nearest = (ratio + rounder(a.dtype)) - rounder(a.dtype)
    leftover = residual(-nearest, step, size)
    leftover = copysign(select(leftover < 0, leftover + step, leftover), a)
    may_overflow = greater(size, step) > 2.0 ** (largest_exponent(a.dtype) - 1)
    is_hard = ((ratio >= rounder(a.dtype) / 3) | may_overflow) & (b != 0)
    return rarely(is_hard, lambda: libm("fmod", a, b), leftover)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, from the exact remainder of the division toward zero."""
    leftover = _fmod(a, b)
    ratio = (a - leftover) / b
    crosses = (leftover != 0) & ((b < 0) != (leftover < 0))
    ratio = select(crosses, ratio - 1, ratio)
    whole = floor(ratio)
    whole = select(ratio == 0, copysign(0, a / b), select(ratio - whole > 0.5, whole + 1, whole))
    modulus = select(leftover == 0, copysign(0, b), select(crosses, leftover + b, leftover))
    return select(b == 0, a / b, whole), modulus

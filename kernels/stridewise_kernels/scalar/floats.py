"""The float formats, and the steps that the elementary functions share."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise_kernels.dtypes import DType, float32, unsigned
from stridewise_kernels.scalar.value import Operand, Value, emitter, fma, has_fma, lookup, unify

_LONGEST_HORNER_CHAIN = 7


def fraction_bits(dtype: DType) -> int:
    return 23 if dtype is float32 else 52


def largest_exponent(dtype: DType) -> int:
    """Also the bias of the exponent field."""
    return 127 if dtype is float32 else 1023


def rounder(dtype: DType) -> float:
    """Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits."""
    return 1.5 * 2.0 ** fraction_bits(dtype)


def bits_of(x: Value) -> Value:
    return x.bits_as(unsigned(x.dtype.size))


def flip_sign(x: Value, bits: Value) -> Value:
    """-x where the top bit of `bits` is set, else x."""
    return (bits_of(x) ^ bits & 1 << x.dtype.bits - 1).bits_as(x.dtype)


def power_of_two(n: Value) -> Value:
    """2**n for a whole float n that gives a normal number."""
    biased = n + (rounder(n.dtype) + largest_exponent(n.dtype))
    return (bits_of(biased) << fraction_bits(n.dtype)).bits_as(n.dtype)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. A long one runs as two chains, of even and odd terms, to halve the latency."""
    first, *rest = coefficients
    if len(coefficients) <= _LONGEST_HORNER_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    return fma(fma(_horner(square, rest[1::2]), x, _horner(square, rest[::2])), x, first)


def _horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    total = unify(coefficients[-1], x)[0]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def odd_series(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """x + x³ P(x²), in which only the last sum's rounding counts in full."""
    return fma(x * square, polynomial(square, coefficients), x)


def prefers_piecewise(dtype: DType) -> bool:
    """Whether `piecewise` beats two polynomials and a select."""
    return dtype is float32 and emitter().has_register_lookup


def piecewise(size: Value, rows: Sequence[Sequence[float]]) -> Value:
    """A polynomial for each of 32 intervals, eight to each doubling of 1 + size.

    The first row holds the intervals' centres, and each of the others a coefficient.
    """
    index = bits_of(size + 1) >> fraction_bits(size.dtype) - 3
    centre, *coefficients = (lookup(row, index, size.dtype) for row in rows)
    return _horner(size - centre, coefficients)


def ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error. `large` is zero or has no lower exponent than `small`."""
    total = large + small
    return total, (large - total) + small


def exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error, for operands in any order."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product and its exact error, barring overflow and underflow."""
    product = a * b
    if has_fma():
        return product, fma(a, b, -product)
    (a_head, a_tail), (b_head, b_tail) = _halves(a), _halves(b)
    return product, (a_head * b_head - product) + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def residual(a: Value, b: Value, c: Operand) -> Value:
    """a * b + c rounded once on every target, where c nearly cancels the product."""
    if has_fma():
        return fma(a, b, c)
    product, error = exact_product(a, b)
    return (product + c) + error


def _halves(x: Value) -> tuple[Value, Value]:
    dropped = fraction_bits(x.dtype) // 2 + 1
    head = (bits_of(x) + (1 << dropped - 1) >> dropped << dropped).bits_as(x.dtype)
    return head, x - head

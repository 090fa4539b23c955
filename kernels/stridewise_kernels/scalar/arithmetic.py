"""Exact functions of real numbers and bools: arithmetic, comparisons, signs and bits."""

from __future__ import annotations

import math
from collections.abc import Callable

from stridewise_kernels.dtypes import bool_, signed, uint16, uint64, unsigned
from stridewise_kernels.scalar.casts import widen
from stridewise_kernels.scalar.value import Number, Value, constant, copysign, greater, lesser, select


def identity(x: Number) -> Number:
    return x


def add(a: Number, b: Number) -> Number:
    return a | b if a.dtype is bool_ else a + b


def multiply(a: Number, b: Number) -> Number:
    return a & b if a.dtype is bool_ else a * b


def square(x: Number) -> Number:
    return x * x


def reciprocal(x: Value) -> Value:
    return 1 / x


def zero_like(x: Value) -> Value:
    return constant(0, x.dtype)


def _unless_nan(a: Value, other: Value) -> Value:
    """`a + a` is the same NaN. With `a` itself, LLVM trades one min or max for two slower comparisons."""
    return select(a != a, a + a, other) if a.dtype.kind == "f" else other


def maximum(a: Value, b: Value) -> Value:
    return _unless_nan(a, greater(a, b))


def minimum(a: Value, b: Value) -> Value:
    return _unless_nan(a, lesser(a, b))


def sign(x: Value) -> Value:
    if x.dtype.kind == "f":
        return select(abs(x) > 0, copysign(1, x), abs(x))
    return lesser(x, 1) if x.dtype.kind == "u" else greater(lesser(x, 1), -1)


def signbit(x: Value) -> Value:
    return x.bits_as(signed(x.dtype.size)) < 0


def with_sign_of(x: Value, source: Value) -> Value:
    """Takes half types as they are stored, since a GPU drops the sign of a NaN that it widens."""
    if not x.dtype.is_half:
        return copysign(x, source)
    return (x.bits_as(uint16) & 0x7FFF | source.bits_as(uint16) & 0x8000).bits_as(x.dtype)


def isnan(x: Value) -> Value:
    return x != x


def isinf(x: Value) -> Value:
    return abs(x) == math.inf if x.dtype.kind == "f" else constant(False, bool_)


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf if x.dtype.kind == "f" else constant(True, bool_)


def rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """A rounding function that leaves integers as they are."""
    return lambda x: function(x) if x.dtype.kind == "f" else x


def comparison(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Also compares int64 with uint64 exactly, which no common dtype could."""

    def exact(a: Value, b: Value) -> Value:
        if a.dtype is b.dtype:
            return compare(a, b)
        a_rank, b_rank = (x >= 0 for x in (a, b))
        return select(a_rank == b_rank, compare(a.to(uint64), b.to(uint64)), compare(a_rank, b_rank))

    return exact


def _is_in_width(count: Value) -> Value:
    return count.bits_as(unsigned(count.dtype.size)) < count.dtype.bits


def left_shift(x: Value, count: Value) -> Value:
    return select(_is_in_width(count), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    if x.dtype.kind == "i":
        return x >> select(_is_in_width(count), count, x.dtype.bits - 1)
    return select(_is_in_width(count), x >> count, 0)


def nextafter(x: Value, toward: Value) -> Value:
    """Takes half types as they are stored, since the step is one unit of their own precision."""
    integer = signed(x.dtype.size)
    a, b = widen(x), widen(toward)
    bits, toward_bits = x.bits_as(integer), toward.bits_as(integer)
    stepped = select((b > a) == (a > 0), bits + 1, bits - 1)
    stepped = select(a == 0, toward_bits & integer.bounds[0] | 1, stepped)
    return select(a != a, bits, select((a == b) | (b != b), toward_bits, stepped)).bits_as(x.dtype)

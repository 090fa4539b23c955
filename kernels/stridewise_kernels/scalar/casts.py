"""Conversion between any two dtypes."""

from __future__ import annotations

from stridewise_kernels.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, uint16, uint32
from stridewise_kernels.scalar.value import (
    Complex,
    Number,
    Value,
    emitter,
    greater,
    lesser,
    select,
)


def cast(x: Number, dtype: DType) -> Number:
    """As NumPy's `astype`, except that floats saturate at an integer's bounds and NaN gives 0."""
    if x.dtype is dtype:
        return x
    if isinstance(x, Complex):
        if dtype.kind == "c":
            return Complex(x.re.to(dtype.real), x.im.to(dtype.real))
        return (x.re != 0) | (x.im != 0) if dtype is bool_ else cast(x.re, dtype)
    if dtype.kind == "c":
        return Complex(cast(x, dtype.real), 0)
    if x.dtype.is_half:
        return cast(_widen_bfloat16(x) if x.dtype is bfloat16 else _widen_float16(x), dtype)
    if dtype is float16:
        return _to_float16(_round_to_odd(x) if x.dtype is float64 else x.to(float32))
    if dtype is bfloat16:
        return _to_bfloat16(x.to(float32))
    if x.dtype.kind == "f" and dtype.is_integer:
        return _saturate(x, dtype)
    return x.to(dtype)


def widen(x: Number) -> Number:
    """A half value as float32; any other as it is."""
    return cast(x, x.dtype.arithmetic)


def _saturate(x: Value, dtype: DType) -> Value:
    low, high = dtype.bounds
    x = greater(select(x == x, x, 0), low)
    if dtype.size < 4:
        return lesser(x, high).to(int32).to(dtype)
    # The float type may not hold `high`, but it holds the power of two above it.
    return select(x >= high + 1, high, x.to(dtype))


def _round_to_odd(x: Value) -> Value:
    """float64 to float32 such that a second rounding, to float16, is as good as a direct one."""
    nearest = x.to(float32)
    back = nearest.to(float64)
    toward_zero = nearest.bits_as(uint32) - (abs(back) > abs(x)).to(uint32)
    return (toward_zero | (back != x).to(uint32)).bits_as(float32)


def _widen_bfloat16(x: Value) -> Value:
    return (x.bits_as(uint16).to(uint32) << 16).bits_as(float32)


def _to_bfloat16(x: Value) -> Value:
    bits = x.bits_as(uint32)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    return (select(x != x, bits | 0x40_0000, rounded) >> 16).to(uint16).bits_as(bfloat16)


def _widen_float16(x: Value) -> Value:
    if emitter().converts_half:
        return emitter().widen_half(x)
    bits = x.bits_as(uint16).to(uint32)
    shifted = (bits & 0x7FFF) << 13
    # The product moves the exponent to float32's bias, and normalises subnormals on the way.
    finite = (shifted.bits_as(float32) * 2.0**112).bits_as(uint32)
    magnitude = select(shifted >= 0x7C00 << 13, shifted | 0x7F80_0000, finite)
    return (magnitude | (bits & 0x8000) << 16).bits_as(float32)


def _to_float16(x: Value) -> Value:
    if emitter().converts_half:
        return emitter().narrow_to_half(x)
    size = abs(x)
    bits = size.bits_as(uint32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    # Floats next to 0.5 are 2**-24 apart, as float16's subnormals are, so the sum does the rounding.
    subnormal = (size + 0.5).bits_as(uint32) - 0x3F00_0000
    magnitude = select(size < 2.0**-14, subnormal, lesser(normal, 0x7C00))
    sign = x.bits_as(uint32) >> 16 & 0x8000
    return (select(x != x, 0x7E00, magnitude) | sign).to(uint16).bits_as(float16)

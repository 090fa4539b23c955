"""The arithmetic of a product that runs on the ordinary cores."""

from __future__ import annotations

from stridewise_kernels.dtypes import DType, bool_, int32
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Complex, Number, fma


def accumulator_for(result: DType) -> DType:
    """Narrow integers wrap to the same low bits in int32, which is what a register holds anyway."""
    return int32 if result.kind in "biu" and result.size < 4 else result.arithmetic


def as_factor(x: Number, result: DType) -> Number:
    return cast(cast(x, result.arithmetic), accumulator_for(result))


def multiply_add(a: Number, b: Number, total: Number, result: DType) -> Number:
    if result is bool_:
        return total | a & b
    if isinstance(a, Complex):
        return Complex(
            fma(-a.im, b.im, fma(a.re, b.re, total.re)), fma(a.im, b.re, fma(a.re, b.im, total.im))
        )
    return fma(a, b, total)

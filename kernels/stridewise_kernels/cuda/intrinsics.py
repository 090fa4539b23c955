"""The primitives of `scalar.value` as NVVM spells them. A thread holds one lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

from stridewise_kernels.dtypes import DType, bool_, float16, float32, raw, uint8
from stridewise_kernels.jit.emitter import Emitter, llvm_type
from stridewise_kernels.scalar.value import Complex, Number, Value, emitting


class CudaEmitter(Emitter):
    """NVVM reads an old dialect of LLVM, with no `fneg`, no half type and few float intrinsics."""

    def unary(self, name: str, x: Value) -> Value:
        return -0.0 - x if x.dtype.kind == "f" else super().unary(name, x)

    def binary(self, name: str, a: Value, b: Value) -> Value:
        if name == "mul" and a.dtype.kind == "f" and not a.dtype.is_half:
            # NVVM would fuse a plain product into the next sum, which breaks the exact sums and products.
            return self.apply("__nv_fmul_rn" if a.dtype is float32 else "__nv_dmul_rn", a, b)
        return super().binary(name, a, b)

    def intrinsic(self, name: str, *operands: Value) -> Value:
        return self.libm(name, *operands)

    def libm(self, name: str, *operands: Value) -> Value:
        return super().libm(f"__nv_{name}", *operands)

    def widen_half(self, x: Value) -> Value:
        return self._instruction("cvt.f32.f16 $0, $1;", "=f,h", float32, x)

    def narrow_to_half(self, x: Value) -> Value:
        return self._instruction("cvt.rn.f16.f32 $0, $1;", "=h,f", float16, x)

    def _instruction(self, text: str, constraints: str, dtype: DType, x: Value) -> Value:
        assembly = ir.InlineAsm(ir.FunctionType(llvm_type(dtype), [x.handle.type]), text, constraints)
        return Value(dtype, 1, self.builder.call(assembly, [x.handle]))


def numba_type(dtype: DType) -> Any:
    """Half types travel as their bits, and bools as bytes: Numba can't store a bool through a pointer."""
    return getattr(types, (raw(dtype) if dtype.is_half or dtype is bool_ else dtype).name)


def _to_staged(builder: Any, dtype: DType, handle: Any) -> Number:
    if dtype.kind == "c":
        return Complex(*(Value(dtype.real, 1, builder.extract_value(handle, i)) for i in (0, 1)))
    return Value(uint8, 1, handle) != 0 if dtype is bool_ else Value(dtype, 1, handle)


def _to_numba(context: Any, builder: Any, x: Number) -> Any:
    if not isinstance(x, Complex):
        return (x.to(uint8) if x.dtype is bool_ else x).handle
    pair = context.get_value_type(numba_type(x.dtype))(ir.Undefined)
    return builder.insert_value(builder.insert_value(pair, x.re.handle, 0), x.im.handle, 1)


def bind_staged(function: Callable[..., Number], parameters: Sequence[DType], result: DType) -> Any:
    """A function of numbers, as an intrinsic that CUDA kernels call with the dtypes' `numba_type`s."""

    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        handles = [builder.extract_value(packed[0], i) for i in range(len(parameters))]
        with emitting(CudaEmitter(builder)):
            arguments = [_to_staged(builder, *pair) for pair in zip(parameters, handles, strict=True)]
            return _to_numba(context, builder, function(*arguments))

    def definition(typer: Any, *argument_types: Any) -> Any:
        return numba_type(result)(types.StarArgTuple.from_types(list(map(numba_type, parameters)))), emit

    definition.__name__ = function.__name__
    return intrinsic(definition)

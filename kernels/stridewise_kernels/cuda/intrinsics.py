"""The primitives of `scalar.value` and `hardware` as NVVM spells them. A thread holds one lane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

from stridewise_kernels.cuda.hardware import Gpu
from stridewise_kernels.cuda.runtime import Source
from stridewise_kernels.dtypes import DType, bfloat16, float16, float32, int32, int64, uint32
from stridewise_kernels.jit.emitter import I32, llvm_type
from stridewise_kernels.scalar.value import Value, emitting

_GLOBAL_SPACE, _SHARED_SPACE = 1, 3
_SHARED_NAME = "stridewise_shared"
_MATRIX_SHAPES = {float16: ("m16n8k16", "f16"), bfloat16: ("m16n8k16", "bf16"), float32: ("m16n8k8", "tf32")}


def _register_class(dtype: DType) -> str:
    return "f" if dtype is float32 else {2: "h", 4: "r", 8: "l"}[dtype.size]


class CudaEmitter(Gpu):
    """NVVM reads an old dialect of LLVM, with no `fneg`, no half type and few float intrinsics."""

    def _ptx(
        self, text: str, results: Sequence[DType], *operands: Value, memory: bool = False, warp: bool = False
    ) -> list[Value]:
        """One instruction, in which $0, $1, ... are the results and then the operands.

        Loads and stores may not cross one that touches `memory`, nor branches one that needs the `warp`.
        """
        constraints = [f"={_register_class(dtype)}" for dtype in results]
        constraints += [_register_class(x.dtype) for x in operands] + ["~{memory}"] * memory
        kinds = list(map(llvm_type, results))
        returned = ir.LiteralStructType(kinds) if len(kinds) > 1 else kinds[0] if kinds else ir.VoidType()
        signature = ir.FunctionType(returned, [x.handle.type for x in operands])
        assembly = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=memory or warp)
        call = self.builder.call(assembly, [x.handle for x in operands], attrs=("convergent",) * warp)
        return [
            Value(dtype, 1, self.builder.extract_value(call, i) if len(results) > 1 else call)
            for i, dtype in enumerate(results)
        ]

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
        return self._ptx("cvt.f32.f16 $0, $1;", [float32], x)[0]

    def narrow_to_half(self, x: Value) -> Value:
        return self._ptx("cvt.rn.f16.f32 $0, $1;", [float16], x)[0]

    def thread_index(self) -> Value:
        return Value(int32, 1, self.call("llvm.nvvm.read.ptx.sreg.tid.x", I32))

    def block_index(self) -> Value:
        return Value(int32, 1, self.call("llvm.nvvm.read.ptx.sreg.ctaid.x", I32))

    def _in_shared(self, offset: Value) -> Any:
        """An array with no length and no definition is the shared memory that the launch asks for."""
        module = self.builder.module
        if _SHARED_NAME not in module.globals:
            memory = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), _SHARED_NAME, _SHARED_SPACE)
            memory.linkage, memory.align = "external", 128
        return self.builder.gep(module.globals[_SHARED_NAME], [I32(0), offset.handle])

    def _shared_address(self, offset: Value) -> Value:
        start = self._in_shared(self.constant(0, int32, 1))
        return Value(int32, 1, self.builder.ptrtoint(start, I32)) + offset

    def pointer(self, address: Value, kind: Any, nbytes: int, is_write: bool) -> Any:
        if address.dtype is int64:
            return self.builder.inttoptr(address.handle, kind.as_pointer(_GLOBAL_SPACE))
        return self.builder.bitcast(self._in_shared(address), kind.as_pointer(_SHARED_SPACE))

    def multiply_high(self, a: Value, b: Value) -> Value:
        return self._ptx(f"mul.hi.u{a.dtype.bits} $0, $1, $2;", [a.dtype], a, b)[0]

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", ir.VoidType())

    def shuffle_words(self, words: Sequence[Value], lane: Value) -> list[Value]:
        text = "shfl.sync.idx.b32 $0, $1, $2, 31, 0xffffffff;"
        return [self._ptx(text, [uint32], word, lane, warp=True)[0] for word in words]

    def copy_async(self, shared: Value, address: Value, nbytes: Value) -> None:
        text = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
        self._ptx(text, [], self._shared_address(shared), address, nbytes, memory=True)

    def commit_copies(self) -> None:
        self._ptx("cp.async.commit_group;", [], memory=True)

    def wait_for_copies(self, pending: int) -> None:
        self._ptx(f"cp.async.wait_group {pending};", [], memory=True)

    def load_matrices(self, row: Value, is_transposed: bool) -> list[Value]:
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_transposed}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
        return self._ptx(text, [uint32] * 4, self._shared_address(row), memory=True, warp=True)

    def multiply_matrices(
        self, dtype: DType, a: Sequence[Value], b: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        shape, kind = _MATRIX_SHAPES[dtype]
        registers = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        text = f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 {registers};"
        return self._ptx(text, [float32] * 4, *a, *b, *sums, warp=True)


def bind(source: Source) -> tuple[Any, Any, list[Gpu]]:
    """The kernel's body as a Numba intrinsic, the type of its argument, and its emitter once it has run."""
    words, emitters = types.UniTuple(types.int64, source.parameters), list[Gpu]()

    def emit(context: Any, builder: Any, signature: Any, handles: Any) -> Any:
        emitters.append(CudaEmitter(builder))
        with emitting(emitters[-1]):
            source.trace([Value(int64, 1, builder.extract_value(handles[0], i)) for i in range(words.count)])
        return context.get_dummy_value()

    def body(typer: Any, parameters: Any) -> Any:
        return types.void(words), emit

    return intrinsic(body), words, emitters

"""Runs Numba's front end: Python in, unoptimised LLVM out. Every use of Numba's internals is here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import compiler, cpu, typed_passes, types, untyped_passes
from numba.core.codegen import AOTCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

from stridewise_kernels.dtypes import DType, bool_, int64
from stridewise_kernels.jit.cpu_emitter import CpuEmitter
from stridewise_kernels.jit.emitter import llvm_type
from stridewise_kernels.jit.target import Target
from stridewise_kernels.scalar.value import Complex, Value, emitting


class Register(types.Type):
    """A `Value` or `Complex` on its way through compiled code, which can only pass it on."""

    def __init__(self, dtype: DType, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Register)
class RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: Register) -> None:
        part = llvm_type(register.dtype.real, register.lanes)
        super().__init__(manager, register, ir.ArrayType(part, 2) if register.dtype.kind == "c" else part)


def _numba_type(item: Any) -> Any:
    if item is None:
        return types.none
    if isinstance(item, tuple):
        return types.BaseTuple.from_types([_numba_type(part) for part in item], type(item))
    if isinstance(item, int) or (item.dtype, item.lanes) == (int64, 1):
        return types.int64
    return types.boolean if (item.dtype, item.lanes) == (bool_, 1) else Register(item.dtype, item.lanes)


def _to_staged(builder: Any, kind: Any, handle: Any) -> Any:
    if kind == types.none:
        return None
    if isinstance(kind, types.BaseTuple):
        parts = [_to_staged(builder, part, builder.extract_value(handle, i)) for i, part in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if not isinstance(kind, Register):
        return Value(bool_ if isinstance(kind, types.Boolean) else int64, 1, handle)
    if kind.dtype.kind == "c":
        return Complex(
            *(Value(kind.dtype.real, kind.lanes, builder.extract_value(handle, i)) for i in (0, 1))
        )
    return Value(kind.dtype, kind.lanes, handle)


def _to_numba(context: Any, builder: Any, kind: Any, item: Any) -> Any:
    if item is None:
        return context.get_dummy_value()
    if isinstance(item, tuple):
        parts = [_to_numba(context, builder, *pair) for pair in zip(kind, item, strict=True)]
        return context.make_tuple(builder, kind, parts)
    if isinstance(item, Complex):
        return context.make_tuple(builder, kind, [item.re.handle, item.im.handle])
    return context.get_constant(kind, item) if isinstance(item, int) else item.handle


def _as_intrinsic(name: str, resolve: Callable[[Any], tuple[Any, Callable[..., Any]]]) -> Any:
    """`resolve` maps a tuple type of arguments to the result type and `emit(context, builder, tuple)`."""

    def definition(typer: Any, *argument_types: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in argument_types])
        result, emit = resolve(packed)
        return result(packed), lambda context, builder, _, handles: emit(context, builder, handles[0])

    definition.__name__ = name
    function = intrinsic(definition)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(function)


def bind_staged(function: Callable[..., Any], target: Target, returns: bool) -> Any:
    def resolve(packed: Any) -> tuple[Any, Callable[..., Any]]:
        def run(builder: Any, arguments: Any) -> Any:
            with emitting(CpuEmitter(builder, target)):
                return function(*_to_staged(builder, packed, arguments))

        # Numba wants the result's type before any code exists, so run the body once on a throwaway.
        signature = ir.FunctionType(ir.VoidType(), [cpu_target.target_context.get_value_type(packed)])
        trial = ir.Function(ir.Module(), signature, "trial")
        result = _numba_type(
            run(ir.IRBuilder(trial.append_basic_block()), trial.args[0]) if returns else None
        )
        return result, lambda context, builder, given: _to_numba(
            context, builder, result, run(builder, given)
        )

    return _as_intrinsic(function.__name__, resolve)


def bind_compiled(function: Callable[..., Any], target: Target) -> Any:
    @cache
    def resolve(packed: Any) -> tuple[Any, Callable[..., Any]]:
        lowered = lower(function, tuple(packed))

        def emit(context: Any, builder: Any, arguments: Any) -> Any:
            context.add_linking_libs([lowered.library])
            handles = [builder.extract_value(arguments, i) for i in range(len(packed))]
            return context.call_internal_no_propagate(builder, lowered.fndesc, lowered.signature, handles)[1]

        return lowered.signature.return_type, emit

    return _as_intrinsic(function.__name__, resolve)


class _UnoptimisedLibrary(AOTCodeLibrary):
    """Numba would optimise and assemble each helper apart; we do both once, on the whole kernel."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ShortPipeline(compiler.CompilerBase):
    """Only the passes that loops over integers need, which halves Numba's share of the compile time."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("stridewise")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


def lower(function: Callable[..., Any], argument_types: tuple[Any, ...], parallel: bool = False) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.auto_parallel = cpu.ParallelOptions(parallel)
    context = cpu_target.target_context
    library = _UnoptimisedLibrary(context.codegen(), function.__name__)
    pipeline = compiler.Compiler if parallel else _ShortPipeline
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, argument_types, None, flags, {}, library, pipeline
    )


def lower_entry_point(function: Callable[..., Any], symbol: str, parallel: bool) -> Any:
    """A module in which `symbol` is the function with C's convention: int64s in, an int64 (or 0) out."""
    arguments = (types.int64,) * function.__code__.co_argcount
    lowered, context = lower(function, arguments, parallel), cpu_target.target_context
    library = _UnoptimisedLibrary(context.codegen(), symbol)
    module, word = library.create_ir_module(symbol), ir.IntType(64)
    entry = ir.Function(module, ir.FunctionType(word, [word] * len(arguments)), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    _, result = context.call_internal_no_propagate(builder, lowered.fndesc, lowered.signature, entry.args)
    builder.ret(word(0) if lowered.signature.return_type == types.none else result)
    library.add_ir_module(module)
    library.add_linking_library(lowered.library)
    library.finalize()
    return library._final_module

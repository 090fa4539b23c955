"""Turns a kernel into a self-contained object file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from stridewise_kernels.jit import lowering
from stridewise_kernels.jit.target import Target


@cache
def _machine(target: Target, level: int = 2) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM splits 512-bit vectors in two on some AVX-512 CPUs unless told otherwise.
    features = target.features + (",-prefer-256-bit" if "+avx512f" in target.features else "")
    architecture = llvm.Target.from_triple(llvm.get_process_triple())
    # LLVM's in-memory linker gets position-independent x86 code wrong.
    relocation = "static" if architecture.name.startswith("x86") else "default"
    return architecture.create_target_machine(target.cpu, features, opt=level, reloc=relocation, jit=True)


def _optimised(function: Callable[..., Any], symbol: str, target: Target, parallel: bool) -> Any:
    module = lowering.lower_entry_point(function, symbol, parallel)
    for definition in module.functions:
        if not definition.is_declaration and definition.name != symbol:
            definition.linkage = "internal"
            if not parallel:
                definition.add_function_attribute("alwaysinline")
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    # Kernels spell out their own vectors and unrolling, so LLVM's would only cost compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(_machine(target), options)
    passes.getModulePassManager().run(module, passes)
    return module


def compile_object(function: Callable[..., Any], symbol: str, target: Target, parallel: bool) -> bytes:
    with global_compiler_lock:
        code: bytes = _machine(target).emit_object(_optimised(function, symbol, target, parallel))
        return code


def assemble_plainly(text: str, target: Target) -> bytes:
    """An object file from LLVM's text, unoptimised: for code that must compile fast rather than run fast."""
    with global_compiler_lock:
        module = llvm.parse_assembly(text)
        module.triple = llvm.get_process_triple()
        module.verify()
        code: bytes = _machine(target, 0).emit_object(module)
        return code


def assembly(function: Callable[..., Any], target: Target) -> str:
    with global_compiler_lock:
        return str(_machine(target).emit_assembly(_optimised(function, "kernel", target, False)))

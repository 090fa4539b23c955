"""Gives the address of a kernel: from this process, else from the disk cache, else by compiling it."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from stridewise_kernels import interrupts
from stridewise_kernels.cpu.buffers import check_room
from stridewise_kernels.jit import cache as disk
from stridewise_kernels.jit import target

Builder = Callable[[Any], Callable[..., Any]]

# Address space that must be free. The first compile imports Numba, which loads SciPy's BLAS if there is one.
_LINKING_BYTES, _COMPILING_BYTES, _FIRST_COMPILING_BYTES = 4 << 20, 32 << 20, 256 << 20

lock = threading.RLock()
counts: Counter[str] = Counter()  # kernels "compiled" and "loaded" by this process
_addresses: dict[Hashable, int] = {}
_observers: ContextVar[tuple[Callable[[Any, Any], object], ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: Callable[[Any, Any], object]) -> Iterator[None]:
    """Tell of each kernel that a new plan takes: its builder and spec, or None and a GPU kernel's source."""
    before = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(before)


def announce(build: Builder | None, spec: Hashable) -> None:
    for observer in _observers.get():
        observer(build, spec)


def address_of(build: Builder, spec: Hashable, parallel: bool = False) -> int:
    """The entry point of `build(spec)`. The builder must depend on nothing else but the target.

    `repr(spec)` is part of the cache key, so it must tell apart any two specs that differ.
    """
    announce(build, spec)
    key = (build, spec, target.current())
    address = _addresses.get(key)
    if address is None:
        with lock, interrupts.deferred():
            address = _addresses.get(key) or _load(*key, parallel)
            _addresses[key] = address
    return address


def _load(build: Builder, spec: Hashable, cpu: target.Target, parallel: bool) -> int:
    def compile_kernel(symbol: str) -> bytes:
        from stridewise_kernels.jit import compiler

        return compiler.compile_object(build(spec), symbol, cpu, parallel)

    symbol, code = cached_code(build.__module__, f"{build.__qualname__} {spec!r} {cpu!r}", compile_kernel)
    return link(symbol, code, f"{build.__qualname__}({spec!r})")


def cached_code(module: str, description: str, compile_kernel: Callable[[str], bytes]) -> tuple[str, bytes]:
    """A symbol for the kernel so described, and its code: from disk, else from `compile_kernel(symbol)`."""
    with lock, interrupts.deferred():
        key = disk.key_for(module, description)
        symbol = f"stridewise_{key}"
        code = disk.read(key)
        if code is None:
            check_room(_COMPILING_BYTES if counts["compiled"] else _FIRST_COMPILING_BYTES, "compile a kernel")
            code = compile_kernel(symbol)
            disk.write(key, code)
            counts["compiled"] += 1
        else:
            counts["loaded"] += 1
        return symbol, code


def link(symbol: str, code: bytes, kernel: str) -> int:
    """Add an object file to this process, and give the address of its symbol."""
    import llvmlite.binding as llvm

    with lock:
        check_room(_LINKING_BYTES, "load a kernel")
        engine = _engine()
        # LLVM ends the process when it meets a symbol that it can't resolve.
        if missing := [name for name in undefined_symbols(code) if not _is_resolvable(name)]:
            raise RuntimeError(f"the kernel {kernel} needs missing symbols: {missing}")
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address: int = engine.get_function_address(symbol)
        return address


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    # Daemon threads and exit handlers may run kernels while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _is_resolvable(name: str) -> bool:
    import llvmlite.binding as llvm

    return name == "_GLOBAL_OFFSET_TABLE_" or bool(llvm.address_of_symbol(name))


def undefined_symbols(code: bytes) -> Iterator[str]:
    """The external symbols of an ELF object, including those that only code generation added."""
    import llvmlite.binding as llvm

    if code.startswith(b"\x7fELF"):
        parsed = llvm.ObjectFileRef.from_data(code)
        tables = {s.name(): s.data() for s in parsed.sections() if s.name() in (b".symtab", b".strtab")}
        for name_at, section in struct.iter_unpack("<I2xH16x", tables[b".symtab"]):
            if name_at and not section:
                yield tables[b".strtab"][name_at:].partition(b"\0")[0].decode()


_held_across_fork = ExitStack()


def _hold_locks() -> None:
    """A child that inherited one of these locked, from a thread that it doesn't have, would hang."""
    lock.acquire()
    _held_across_fork.callback(lock.release)
    if numba_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        _held_across_fork.enter_context(numba_lock)


def _release_locks() -> None:
    _held_across_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks)

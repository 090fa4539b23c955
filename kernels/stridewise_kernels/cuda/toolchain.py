"""Compiles kernels to PTX and assembles them, with no GPU or driver."""

from __future__ import annotations

import importlib
import re
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock

from stridewise_kernels.cuda import intrinsics
from stridewise_kernels.cuda.runtime import Source
from stridewise_kernels.jit import loader

Capability = tuple[int, int]


class Assembly(NamedTuple):
    cubin: bytes
    registers: int
    stack_bytes: int
    spilled_bytes: int


@cache
def _import_array_registry() -> None:
    """One line of this module reads `np.row_stack`, gone in NumPy 2.5. Lend the name while it loads."""
    if not hasattr(np, "row_stack"):
        with mock.patch.object(np, "row_stack", np.vstack, create=True):
            importlib.import_module("numba.cuda.np.arrayobj")


def compile_to_ptx(source: Source, capability: Capability) -> tuple[str, int]:
    """PTX whose entry point has the source's name, and the bytes of shared memory that a launch must give."""
    body, words, emitters = intrinsics.bind(source)

    def kernel(parameters: Any) -> None:
        body(parameters)

    bounds = (source.threads, source.resident) if source.resident else source.threads
    # `cc` covers the kernel alone: for each function that it calls, the dispatcher asks the current device.
    device = SimpleNamespace(compute_capability=capability)
    with loader.lock, global_compiler_lock:
        _import_array_registry()
        with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
            ptx: str = cuda.compile_ptx(kernel, (words,), cc=capability, launch_bounds=bounds)[0]
    (mangled,) = re.findall(r"\.entry (\S+)\(", ptx)
    return ptx.replace(mangled, source.name), emitters[-1].shared_bytes


def _assemble(ptx: str, capability: Capability) -> Assembly:
    architecture = "sm_{}{}".format(*capability)
    options = LinkerOptions(arch=architecture, ptxas_options=["-v"], verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    cubin, log = bytes(linker.link("cubin").code), linker.get_info_log()
    counted = (re.findall(rf"(\d+) {what}", log) for what in ("registers", "bytes stack", "bytes spill"))
    return Assembly(cubin, *(max(map(int, numbers)) for numbers in counted))


def assemble(ptx: str, capability: Capability) -> Assembly:
    """A kernel that would spill to keep its blocks resident gives up some of them instead."""
    assembly, wish = _assemble(ptx, capability), re.search(r"\.minnctapersm (\d+)", ptx)
    if assembly.spilled_bytes and wish and int(wish[1]) > 1:
        return assemble(ptx.replace(wish[0], f".minnctapersm {int(wish[1]) - 1}"), capability)
    return assembly

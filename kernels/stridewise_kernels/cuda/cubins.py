"""Gives a kernel's machine code: from the disk cache, else by compiling it."""

from __future__ import annotations

import struct
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from stridewise_kernels.cuda.runtime import Source
from stridewise_kernels.jit import loader

_HEADER = struct.Struct("q")


@cache
def _compilers() -> list[str | None]:
    def installed(package: str) -> str | None:
        try:
            return version(package)
        except PackageNotFoundError:  # a toolkit from the system or from conda
            return None

    return [installed(package) for package in ("numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")]


def cubin_for(source: Source, capability: tuple[int, int]) -> tuple[bytes, int]:
    """The cubin, whose entry point has the source's name, and the bytes of shared memory that it needs."""

    def compile_entry(_: str) -> bytes:
        from stridewise_kernels.cuda import toolchain

        ptx, shared_bytes = toolchain.compile_to_ptx(source, capability)
        return _HEADER.pack(shared_bytes) + toolchain.assemble(ptx, capability).cubin

    description = f"{source.description} {capability} {_compilers()}"
    _, entry = loader.cached_code(source.body.__module__, description, compile_entry)
    return entry[_HEADER.size :], _HEADER.unpack_from(entry)[0]

"""The CPU that kernels are compiled for."""

from __future__ import annotations

import sys
from functools import cache
from typing import NamedTuple

from stridewise_kernels.cpu.buffers import check_room
from stridewise_kernels.dtypes import DType


class Target(NamedTuple):
    """`cpu` and `features` go to LLVM; the other fields steer the shapes of kernels."""

    name: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool
    converts_half: bool
    least_masked_size: int  # the smallest element that loads and stores can mask; 16 means none
    has_bfloat16_dot: bool = False

    def lanes(self, dtype: DType) -> int:
        """Elements in a register; a complex value takes a register for each part."""
        return self.vector_bytes // dtype.real.size


_SHAPES = {
    "avx512": Target("avx512", "", "", 64, 32, True, True, 1),
    "avx2": Target("avx2", "", "", 32, 16, True, True, 4),
    "neon": Target("neon", "", "", 16, 32, True, True, 16),
    "baseline": Target("baseline", "", "", 16, 16, False, False, 16),
}
_REQUIRED_FEATURES = {
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c"},
}
_X86_LEVELS = {"avx2": "x86-64-v3", "baseline": "x86-64"}
NAMES = tuple(_SHAPES)
_LLVM_BYTES = 192 << 20

_chosen: Target | None = None


@cache
def host() -> Target:
    if "llvmlite.binding" not in sys.modules:
        check_room(_LLVM_BYTES, "load LLVM")
    import llvmlite.binding as llvm

    try:
        flags = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM can't list them on every system
        flags = {}
    present = {name for name, enabled in flags.items() if enabled}
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        name = "neon"
    else:
        name = next((name for name, needs in _REQUIRED_FEATURES.items() if needs <= present), "baseline")
    return _SHAPES[name]._replace(
        cpu=llvm.get_host_cpu_name(),
        features=",".join("-+"[enabled] + name for name, enabled in sorted(flags.items())),
        has_bfloat16_dot=name == "avx512" and "avx512bf16" in present,
    )


def imitation(name: str) -> Target:
    """Another CPU's kernel shapes in code that this one can run; LLVM splits vectors that are too wide."""
    real = host()
    if name == real.name:
        return real
    if name in _X86_LEVELS and real.name in _REQUIRED_FEATURES:
        return _SHAPES[name]._replace(cpu=_X86_LEVELS[name])
    return _SHAPES[name]._replace(cpu=real.cpu, features=real.features)


def current() -> Target:
    return _chosen or host()


def choose(target: Target | None) -> None:
    """Compile for `target` from now on, or for the host if it is None. Existing plans keep their code."""
    global _chosen
    _chosen = target

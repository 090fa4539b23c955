"""What Stridewise finds on this machine."""

from __future__ import annotations

import os
import platform
from importlib.metadata import version
from typing import Any

import stridewise as sw
from stridewise import device
from stridewise_kernels.cpu import threads
from stridewise_kernels.cuda import devices
from stridewise_kernels.jit import cache, target

_NOTABLE_FEATURES = ("sse4.2", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512bf16", "neon", "sve")


def _cache_state() -> str:
    entries = cache.entries()
    state = f"{len(entries)} kernels, {sum(entries.values()) / 1e6:.1f} MB"
    return (
        state if cache.is_writeable() else f"{state}; not writeable, so each process compiles what it lacks"
    )


def _describe_gpus() -> str:
    try:
        gpus: list[Any] = [devices.runtime_for(name) for name in device.gpus() or [device.resolve("cuda")]]
    except devices.CudaUnavailableError as error:
        return f"not available: {error}"
    return "; ".join(
        "{} {}, sm_{}{}, {:.0f} GiB".format(gpu.name, gpu.model, *gpu.capability, gpu.total_bytes / 2**30)
        for gpu in gpus
    )


def run() -> int:
    cpu = target.host()
    features = [name for name in _NOTABLE_FEATURES if f"+{name}" in cpu.features.split(",")]
    layer = threads.threading_layer()
    rows = {
        "Stridewise": f"{sw.__version__} on Python {platform.python_version()}",
        "Libraries": ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "llvmlite")),
        "CPU": f"{cpu.cpu} ({platform.machine()}), {os.cpu_count()} logical cores",
        "Features": ", ".join(features) or "none of note",
        "Kernels": f"{cpu.name} shapes: {cpu.registers} registers of {8 * cpu.vector_bytes} bits",
        "Threads": f"{sw.get_num_threads()}, by Numba's {layer} layer"
        if layer
        else "1: no layer is safe here",
        "Cache": f"{cache.directory()} ({_cache_state()})",
        "Devices": ", ".join(device.available()),
        "CUDA": _describe_gpus(),
    }
    for name, value in rows.items():
        print(f"{name:11}{value}")
    return 0

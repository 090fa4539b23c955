"""Devices, which are named by strings: "cpu", "cuda:N" and "emulator"."""

from __future__ import annotations

import re
from functools import cache

from stridewise_kernels.cuda import devices
from stridewise_kernels.cuda.devices import EMULATOR, CudaUnavailableError, runtime_for

Device = str

CPU = "cpu"


@cache
def gpus() -> tuple[Device, ...]:
    """The CUDA devices that kernels can run on."""

    def is_usable(name: Device) -> bool:
        try:
            runtime_for(name)
        except CudaUnavailableError:
            return False
        return True

    try:
        return tuple(filter(is_usable, (f"cuda:{i}" for i in range(devices.count_gpus()))))
    except CudaUnavailableError:
        return ()


def available() -> list[Device]:
    """The devices that tensors can live on."""
    return [CPU, *gpus(), EMULATOR]


def resolve(device: Device | None, default: Device = CPU) -> Device:
    """A device's full name. Every dtype has CUDA kernels, so "auto" depends on the machine alone."""
    if device is None:
        return default
    if device is CPU:
        return device
    name = str(device)
    if name in (CPU, EMULATOR):
        return name
    if name == "auto":
        current = devices.current_gpu() if gpus() else CPU
        return current if current in gpus() else (*gpus(), CPU)[0]
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", name):
        return runtime_for(f"cuda:{int(match[1])}" if match[1] else devices.current_gpu()).name
    raise ValueError(f"unknown device {device!r}; use 'cpu', 'cuda', 'cuda:N', 'emulator' or 'auto'")


def synchronize(device: Device | None = None) -> None:
    """Wait for the queued work of a device, or of all in use. On the CPU an op is done when it returns."""
    for name in devices.in_use() if device is None else [resolve(device)]:
        if name != CPU:
            runtime_for(name).synchronize()

"""Devices, which are named by strings."""

from __future__ import annotations

import re

Device = str

CPU = "cpu"


def available() -> list[Device]:
    """The devices that tensors can live on."""
    return [CPU]


def resolve(device: Device | None, default: Device = CPU) -> Device:
    if device is None:
        return default
    name = str(device)
    if name in (CPU, "auto"):
        return CPU
    if re.fullmatch(r"cuda(:\d+)?|emulator", name):
        raise RuntimeError(f"device {name!r} is not available: this version has kernels for 'cpu' only")
    raise ValueError(f"unknown device {device!r}; use 'cpu' or 'auto'")


def synchronize(device: Device | None = None) -> None:
    """Wait for a device's queued work. On the CPU an op is done when it returns."""
    resolve(device)

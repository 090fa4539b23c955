"""The array API standard's inspection API."""

from __future__ import annotations

from typing import Any

from stridewise.device import CPU, Device, available, resolve
from stridewise.dtypes import DType, default_for, dtype_of
from stridewise.layout import MOST_AXES
from stridewise.ops.datatypes import isdtype
from stridewise_kernels.dtypes import BY_NAME

_DEFAULT_KINDS = {"real floating": "f", "complex floating": "c", "integral": "i", "indexing": "i"}


class Info:
    """What this namespace supports. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Which of the standard's optional behaviours there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MOST_AXES}

    def default_device(self) -> Device:
        """Where a tensor goes if no device is named."""
        return CPU

    def devices(self) -> tuple[Device, ...]:
        """The CPU, each usable GPU, and the emulator."""
        return tuple(available())

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The dtype of each kind that is used when none is named."""
        resolve(device)
        return {name: dtype_of(default_for(kind)) for name, kind in _DEFAULT_KINDS.items()}

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes, or those of a kind, by name. It has no half types."""
        resolve(device)
        every = {name: dtype_of(element) for name, element in BY_NAME.items() if not element.is_half}
        return {name: dtype for name, dtype in every.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """An object that lists the devices, dtypes and capabilities."""
    return Info()

"""CuPy's views of memory that others own. They carry arrays into and out of Stridewise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy


def view_of(
    owner: Any,
    index: int,
    address: int,
    nbytes: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: Any,
) -> Any:
    """It keeps `owner` alive."""
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, index), 0)
    return cupy.ndarray(shape, dtype, memory, strides)


def adopt(array: Any) -> Any:
    """A CuPy view of another library's GPU array. CuPy makes its current stream wait for the producer's."""
    if isinstance(array, cupy.ndarray):
        return array
    if hasattr(array, "__dlpack__"):
        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return cupy.from_dlpack(array)
    return cupy.asarray(array)

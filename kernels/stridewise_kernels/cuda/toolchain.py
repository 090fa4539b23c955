"""Compiles kernels to PTX, with no GPU or driver."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import types

from stridewise_kernels.cuda.intrinsics import numba_type
from stridewise_kernels.dtypes import DType


class Pointer(NamedTuple):
    """A kernel parameter that is an address, and is indexed by element."""

    dtype: DType


@cache
def _import_array_registry() -> None:
    """One line of this module reads `np.row_stack`, gone in NumPy 2.5. Lend the name while it loads."""
    if not hasattr(np, "row_stack"):
        with mock.patch.object(np, "row_stack", np.vstack, create=True):
            importlib.import_module("numba.cuda.np.arrayobj")


def compile_to_ptx(
    kernel: Callable[..., Any], parameters: Sequence[DType | Pointer], capability: tuple[int, int]
) -> str:
    signature = tuple(
        types.CPointer(numba_type(kind.dtype)) if isinstance(kind, Pointer) else numba_type(kind)
        for kind in parameters
    )
    # `cc` covers the kernel alone: for each function that it calls, the dispatcher asks the current device.
    device = SimpleNamespace(compute_capability=capability)
    with global_compiler_lock:
        _import_array_registry()
        with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
            ptx: str = cuda.compile_ptx(kernel, signature, cc=capability)[0]
    return ptx

"""Finds the runtime behind a device's name. Nothing of CUDA's is imported until a GPU is asked for."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stridewise_kernels.cuda.runtime import Runtime

EMULATOR = "emulator"
_INSTALL = "pip install '.[cuda]' in a clone of Stridewise"

_runtimes: dict[str, Runtime] = {}


class CudaUnavailableError(RuntimeError):
    """The message says what is missing, and how to get it."""


def _check_extra() -> None:
    if missing := [name for name in ("cupy", "numba_cuda") if not find_spec(name)]:
        raise CudaUnavailableError(f"CUDA needs {' and '.join(missing)}: {_INSTALL}, or use device='cpu'")


def count_gpus() -> int:
    """At least one, or an error."""
    _check_extra()
    try:
        from stridewise_kernels.cuda import driver
    except ImportError as error:
        raise CudaUnavailableError(
            f"CuPy is installed but does not load: uninstall every cupy package, then {_INSTALL}"
        ) from error
    return driver.count_gpus()


def current_gpu() -> str:
    """The device that "cuda" means: CuPy's current one."""
    if not any(name != EMULATOR for name in _runtimes):
        count_gpus()
    from stridewise_kernels.cuda import driver

    return f"cuda:{driver.current_index()}"


def in_use() -> list[str]:
    return list(_runtimes)


def runtime_for(device: str) -> Runtime:
    """`device` is "emulator" or "cuda:N"."""
    if device in _runtimes:
        return _runtimes[device]
    if device == EMULATOR:
        from stridewise_kernels.cuda.emulator.machine import Emulator

        return _runtimes.setdefault(device, Emulator())
    index, count = int(device.removeprefix("cuda:")), count_gpus()
    if index >= count:
        names = ", ".join(f"'cuda:{i}'" for i in range(count))
        raise CudaUnavailableError(f"there is no {device!r}; use {names}, or check CUDA_VISIBLE_DEVICES")
    from stridewise_kernels.cuda.driver import CudaDevice

    return _runtimes.setdefault(device, CudaDevice(index))

"""Which GPUs there are, and what to do if there is none."""

from __future__ import annotations

import cupy

from stridewise_kernels.cuda.devices import CudaUnavailableError

_LEAST_DRIVER = 13000


def count_gpus() -> int:
    runtime = cupy.cuda.runtime
    version = runtime.driverGetVersion()
    if not version:
        raise CudaUnavailableError(
            "no NVIDIA driver was found: install one (in a container, start it with --gpus all), "
            "or use device='cpu', or 'auto' to take a GPU only if there is one"
        )
    if version < _LEAST_DRIVER:
        raise CudaUnavailableError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, but 13.0 is needed: "
            "update it to release 580 or later, or use device='cpu'"
        )
    try:
        count, why = int(runtime.getDeviceCount()), ""
    except runtime.CUDARuntimeError as error:
        count, why = 0, f" ({error})"
    if not count:
        raise CudaUnavailableError(
            f"no GPU can be used{why}: check nvidia-smi and CUDA_VISIBLE_DEVICES, start worker processes "
            "with 'spawn' rather than 'fork', or use device='cpu'"
        )
    return count


def current_index() -> int:
    return int(cupy.cuda.runtime.getDevice())

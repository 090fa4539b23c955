"""CUDA devices, through CuPy: its allocator, its current stream and its binding of the driver."""

import cupy

from stridewise_kernels.cuda.driver.device import CudaDevice
from stridewise_kernels.cuda.driver.discovery import count_gpus, current_index
from stridewise_kernels.cuda.driver.sharing import adopt

__all__ = ["CudaDevice", "adopt", "count_gpus", "cupy", "current_index"]

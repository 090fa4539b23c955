"""CUDA kernels. Only `toolchain` and `intrinsics` import numba-cuda."""

"""GPU kernels, for CUDA devices and for the emulator.

A kernel is staged code (see `scalar.value`) for one thread, written in `hardware` and `flow`. Only
`toolchain` and `intrinsics` import numba-cuda, and only `driver` imports CuPy.
"""

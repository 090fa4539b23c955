"""Kernels for the CPU: Numba loops around explicit vectors, shared among threads by `prange`."""

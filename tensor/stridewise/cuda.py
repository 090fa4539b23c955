"""Questions about the GPUs, and choices that only they have."""

from __future__ import annotations

from stridewise import device
from stridewise_kernels.cuda.matmul import options
from stridewise_kernels.cuda.matmul.options import MatmulOptions


def is_available() -> bool:
    """Whether tensors can live on "cuda". To learn why not, ask for one there."""
    return bool(device.gpus())


def device_count() -> int:
    """How many GPUs can be used."""
    return len(device.gpus())


def set_matmul_options(*, tf32: bool | None = None, cublas: bool | None = None) -> MatmulOptions:
    """Change the given options for all threads, and return all as they were.

    `tf32`, off at first, rounds the factors of large float32 products to 11 bits and uses the tensor cores.
    `cublas`, on at first, sends large plain float products to cuBLAS.
    """
    before = options.current
    options.choose(
        MatmulOptions(before.tf32 if tf32 is None else tf32, before.cublas if cublas is None else cublas)
    )
    return before

"""The user's choices among the GPU's matmul kernels."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels import registry


class MatmulOptions(NamedTuple):
    tf32: bool = False
    cublas: bool = True


current = MatmulOptions()


def choose(options: MatmulOptions) -> None:
    global current
    current = options
    registry.notify()

"""The warp instructions in NumPy, after the PTX manual.

Each maps the uint32 words that lanes give, shaped (warps, 32, words), to the words that they get.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise_kernels.cuda.hardware import WARP

Words = np.ndarray[Any, Any]


def shuffle(words: Words) -> Words:
    """shfl.sync.idx: the first word names the lane that the others come from."""
    return words[np.arange(len(words))[:, None], words[:, :, 0] % WARP, 1:]


def load_matrices(words: Words, is_transposed: bool) -> Words:
    """ldmatrix.x4: a lane gives the row that it points to. Lane i gets each matrix's i-th pair."""
    matrices = np.ascontiguousarray(words[:, :, :4]).view(np.uint16).reshape(-1, 4, 8, 8)
    if is_transposed:
        matrices = np.ascontiguousarray(matrices.swapaxes(2, 3))
    return matrices.view(np.uint32).reshape(-1, 4, WARP).swapaxes(1, 2)


_DECODERS: dict[str, Callable[[Words], Words]] = {
    "float16": lambda words: words.view(np.float16),
    "bfloat16": lambda words: (words.view(np.uint16).astype(np.uint32) << 16).view(np.float32),
    "float32": lambda words: (words & 0xFFFF_E000).view(np.float32),
}


def multiply_matrices(words: Words, dtype: str) -> Words:
    """mma.sync.m16n8: four words of A, two of B and four sums.

    Each register is a matrix of eight rows, in which lanes 4r to 4r + 3 hold row r. A's are its top left,
    bottom left, top right and bottom right. B's are the left and right of its transpose. The sums are two
    neighbours in the top half and two in the bottom half.
    """
    warps = len(words)
    with np.errstate(all="ignore"):
        values = _DECODERS[dtype](np.ascontiguousarray(words[:, :, :6])).astype(np.float64)
        values = values.reshape(warps, 8, 4, 3, 2, -1)  # row, lane in the row, pair of registers, which of it
        a = values[:, :, :, :2].transpose(0, 4, 1, 3, 2, 5).reshape(warps, 16, -1)
        b = values[:, :, :, 2].transpose(0, 3, 2, 4, 1).reshape(warps, -1, 8)
        products = (a @ b).reshape(warps, 2, WARP, 2).swapaxes(1, 2).reshape(warps, WARP, 4)
        sums: Words = (products + words[:, :, 6:10].view(np.float32)).astype(np.float32)
    return sums.view(np.uint32)


TWINS: dict[str, Callable[[Words], Words]] = {
    "shfl": shuffle,
    "ldmatrix": partial(load_matrices, is_transposed=False),
    "ldmatrix.trans": partial(load_matrices, is_transposed=True),
    **{f"mma.{dtype}": partial(multiply_matrices, dtype=dtype) for dtype in _DECODERS},
}

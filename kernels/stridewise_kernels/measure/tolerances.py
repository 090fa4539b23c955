"""How far an answer may be from a reference's and still count as right."""

from typing import Any

import numpy as np

# Wide enough for any order of summation. Accuracy to the ulp is the test suite's business.
TOLERANCES = {
    "bfloat16": 1.6e-2,
    "float16": 2e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def is_inexact(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.name in TOLERANCES


def widened(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if not is_inexact(array):
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)

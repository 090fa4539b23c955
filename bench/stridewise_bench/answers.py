"""The right answer to a case, and whether a contender gave it."""

import math
from collections.abc import Sequence

import numpy as np

from stridewise_bench.cases.case import Case
from stridewise_bench.libraries import NUMPY
from stridewise_bench.program import Program, assigns

# Wide enough for any order of summation. Accuracy to the ulp is the test suite's business.
_TOLERANCES = {
    "bfloat16": 1.6e-2,
    "float16": 2e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}
_CHUNK = 1 << 15


def reference_answer(case: Case, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """NumPy's answer, in double precision for floats and exact for the rest."""
    operands = [_widened(array) for array in arrays]
    if assigns(case.reference):
        operands[0] = operands[0].copy()
    names = {**NUMPY.names, "erf": np.vectorize(math.erf)}
    return np.asarray(Program(case.reference, names, operands).once(), order="C")


def find_fault(answer: np.ndarray, reference: np.ndarray) -> str | None:
    """What is wrong with `answer`, or None."""
    if answer.shape != reference.shape:
        return f"shape {answer.shape}, expected {reference.shape}"
    if _is_inexact(answer) != _is_inexact(reference):
        return f"dtype {answer.dtype}, expected one like {reference.dtype}"
    tolerance = _TOLERANCES.get(answer.dtype.name)
    got, expected = answer.reshape(-1), reference.reshape(-1)
    # In chunks, so that the temporaries stay in cache.
    for start in range(0, expected.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        if tolerance is None:
            right = got[chunk] == expected[chunk]
        else:
            # The mean allows for elements that cancel to nearly zero.
            scale = np.abs(_widened(expected[chunk]))
            right = np.abs(_widened(got[chunk]) - expected[chunk]) <= tolerance * (scale + scale.mean())
        if not right.all():
            index = start + int(right.argmin())
            return f"element {index} is {got[index]!s}, expected {expected[index]!s}"
    return None


def _is_inexact(array: np.ndarray) -> bool:
    return array.dtype.name in _TOLERANCES


def _widened(array: np.ndarray) -> np.ndarray:
    if not _is_inexact(array):
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)

"""The right answer to a case, and whether a contender gave it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise_bench.cases.case import Case
from stridewise_bench.libraries import NUMPY
from stridewise_bench.program import Program, assigns
from stridewise_kernels.measure.tolerances import TOLERANCES, is_inexact, widened

_CHUNK = 1 << 15


def each_result(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def reference_answers(case: Case, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each result of the case, in double precision for floats and exact for the rest."""
    if case.reference is None:
        return []
    operands = [widened(array.copy("K") if case.in_place else array) for array in arrays]
    if callable(case.reference):
        return [np.asarray(result, order="C") for result in each_result(case.reference(*operands))]
    if assigns(case.reference):
        operands[0] = operands[0].copy()
    names = {**NUMPY.names, "erf": np.vectorize(math.erf)}
    return [np.asarray(x, order="C") for x in each_result(Program(case.reference, names, operands).once())]


def first_fault(
    answers: Sequence[np.ndarray], references: Sequence[np.ndarray], tolerance: float | None
) -> str | None:
    """What is wrong with the first wrong one of several results, or None."""
    if len(answers) != len(references):
        return f"{len(answers)} results, expected {len(references)}"
    for position, (answer, reference) in enumerate(zip(answers, references, strict=True)):
        if fault := find_fault(answer, reference, tolerance):
            return f"result {position}: {fault}" if len(answers) > 1 else fault
    return None


def find_fault(answer: np.ndarray, reference: np.ndarray, tolerance: float | None = None) -> str | None:
    """What is wrong with `answer`, or None."""
    if answer.shape != reference.shape:
        return f"shape {answer.shape}, expected {reference.shape}"
    if is_inexact(answer) != is_inexact(reference):
        return f"dtype {answer.dtype}, expected one like {reference.dtype}"
    tolerance = (tolerance or TOLERANCES[answer.dtype.name]) if is_inexact(answer) else None
    got, expected = answer.reshape(-1), reference.reshape(-1)
    # In chunks, so that the temporaries stay in cache.
    for start in range(0, expected.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        if tolerance is None:
            right = got[chunk] == expected[chunk]
        else:
            # The mean allows for elements that cancel to nearly zero.
            scale = np.abs(widened(expected[chunk]))
            right = np.abs(widened(got[chunk]) - expected[chunk]) <= tolerance * (scale + scale.mean())
        if not right.all():
            index = start + int(right.argmin())
            return f"element {index} is {got[index]!s}, expected {expected[index]!s}"
    return None

"""Whether an answer is close enough to a reference's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.lab.contenders import Array, as_array
from stridewise_kernels.measure.tolerances import TOLERANCES, is_inexact, widened


def expected_by(reference: Callable[..., Any], operands: Sequence[Any]) -> list[Array]:
    """In double precision, and as the operands are: either is right where a narrow float overflows."""
    wide = [widened(x) if isinstance(x, np.ndarray) else x for x in operands]
    is_narrow = any(a is not b for a, b in zip(wide, operands, strict=True))
    with np.errstate(all="ignore"):
        results = [
            reference(*[x.copy() if isinstance(x, np.ndarray) else x for x in each])
            for each in (wide, operands)[: 1 + is_narrow]
        ]
    if results[0] is None:
        raise TypeError("the reference must return its result")
    return list(map(as_array, results))


def typical_size(arrays: Sequence[Array]) -> float:
    sizes = np.concatenate([np.abs(widened(x).ravel() * 1.0) for x in arrays])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def find_fault(
    answer: Array,
    expected: Sequence[Array],
    rtol: float | None = None,
    atol: float | None = None,
    scale: float | None = None,
) -> str | None:
    """What is wrong, or None. By default a result may be off by `rtol` of its own size and of `scale`."""
    if answer.shape != expected[0].shape:
        return f"the shape is {answer.shape}, expected {expected[0].shape}"
    if is_inexact(answer) != is_inexact(expected[0]):
        return f"the dtype is {answer.dtype}, expected one like {expected[-1].dtype}"
    rtol = max(TOLERANCES.get(x.dtype.name, 0) for x in (answer, *expected)) if rtol is None else rtol
    atol = rtol * (typical_size(expected[:1]) if scale is None else scale) if atol is None else atol
    is_right = np.zeros(answer.shape, bool)
    with np.errstate(all="ignore"):
        for each in expected:
            if rtol or atol or is_inexact(answer):
                is_right |= np.isclose(widened(answer), widened(each), rtol, atol, equal_nan=True)
            else:
                is_right |= answer == each
    if is_right.all():
        return None
    index = tuple(map(int, np.unravel_index(is_right.argmin(), answer.shape)))
    count = f" ({answer.size - is_right.sum()} of {answer.size} are wrong)" * (answer.size > 1)
    return f"element {list(index)} is {answer[index]!s}, expected {expected[0][index]!s}{count}"

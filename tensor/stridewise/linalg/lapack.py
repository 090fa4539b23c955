"""NumPy's LAPACK, through the generalised ufuncs that lie behind `np.linalg`.

Its public functions compute single precision in double, and take longer to check a small matrix than to
factor it. They stay the last word: they get any call that fails here, and all calls if a ufunc is missing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from stridewise.dtypes import Element, dtype_of
from stridewise.layout import Layout
from stridewise_kernels.plan.axes import Shape

Array = np.ndarray[Any, Any]
Function = Callable[..., Any]
Results = Sequence[tuple[Shape, Element]]

_UFUNCS = vars(import_module("numpy.linalg._umath_linalg"))
_LEAST_SINGLE_SIZE = 32  # rows or columns; with fewer, double precision costs next to nothing more
_DOUBLED = str.maketrans("fF", "dD")
_raising_failure = np.errstate(all="ignore", invalid="raise")  # that flag is how the ufuncs report one


def _or_else(direct: Function, public: Function, results: Results) -> Function:
    direct, public = _raising_failure(direct), np.errstate(all="ignore")(public)

    def run(*arrays: Array) -> Any:
        try:
            return direct(*arrays)
        except (FloatingPointError, ValueError):  # the second is for a workspace that float32 can't count
            found = public(*arrays)
        pairs = zip(found if len(results) > 1 else [found], results, strict=True)
        with np.errstate(all="ignore"):
            return [np.asarray(array, dtype_of(element), order="C") for array, (_, element) in pairs]

    return run


def by_ufunc(name: str, public: Function, inputs: Sequence[Layout], results: Results) -> Function | None:
    """A function that gives `public`'s results in a list, in C's order and the given dtypes."""
    if (ufunc := _UFUNCS.get(name)) is None or not inputs[0].size:
        return None
    outs = [(shape, dtype_of(element)) for shape, element in results]
    loop = "".join([*(x.dtype.char for x in inputs), "->", *(dtype.char for _, dtype in outs)])
    if max(inputs[0].shape[-2:]) < _LEAST_SINGLE_SIZE or loop not in ufunc.types:
        loop = loop.translate(_DOUBLED)
    needs_finite = name in ("eig", "eigvals")

    def direct(*arrays: Array) -> list[Array]:
        if needs_finite and not np.isfinite(arrays[0]).all():
            raise FloatingPointError
        found = [np.empty(*out) for out in outs]
        ufunc(*arrays, *found, signature=loop)
        return found

    return _or_else(direct, public, results)


def qr(mode: str, x: Layout, results: Results) -> Function | None:
    """NumPy has this only in double precision."""
    (q_shape, _), (r_shape, _) = results
    rows, columns = x.shape[-2:]
    factor = _UFUNCS.get("qr_r_raw")
    expand = _UFUNCS.get("qr_complete" if mode == "complete" and rows > columns else "qr_reduced")
    if factor is None or expand is None or not x.size:
        return None
    wide, row, column = x.dtype.char.translate(_DOUBLED), np.arange(r_shape[-2])[:, None], np.arange(columns)

    def direct(array: Array) -> list[Array]:
        packed, q, r = array.astype(wide), np.empty(q_shape, x.dtype), np.zeros(r_shape, x.dtype)
        expand(packed, factor(packed), q)
        np.copyto(r, packed[..., : len(row), :], where=row <= column)
        return [q, r]

    return _or_else(direct, lambda array: np.linalg.qr(array, mode), results)  # type: ignore[arg-type]

"""NumPy's LAPACK, through the generalised ufuncs that lie behind `np.linalg`.

Its public functions compute single precision in double, and take longer to check a small matrix than to
factor it. They stay the last word: they get any call that fails here, and all calls if a ufunc is missing.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import starmap
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stridewise.dtypes import Element, dtype_of
from stridewise.layout import Layout
from stridewise.ops.sharing import by_pieces
from stridewise_kernels.dtypes import float32, float64
from stridewise_kernels.plan.axes import Shape

Array = np.ndarray[Any, Any]
Function = Callable[..., Any]
Results = Sequence[tuple[Shape, Element]]

_MODULE = import_module("numpy.linalg._umath_linalg")
_UFUNCS = vars(_MODULE)
# With fewer rows and columns, double precision costs next to nothing more, and LAPACK uses no threads.
_LEAST_LARGE_SIZE = 32
_LEAST_SINGLE_DETERMINANT = 96  # rows, from which a call for each matrix beats double precision
_COST = 64  # of an element of a small matrix, as `by_pieces` counts it
_MOST_THREADS = 4  # since they contend for OpenBLAS's buffers
_BLOCK = 64  # columns that QR reflects together
_BLOCKED_QR = {float32: ("s", 8_000), float64: ("d", 16_000)}  # LAPACK's prefix, and the least size
_DOUBLED = str.maketrans("fF", "dD")
_raising_failure = np.errstate(all="ignore", invalid="raise")  # that flag is how the ufuncs report one


def _or_else(fill: Function, public: Function, x: Layout, results: Results, threads: int) -> Function:
    """`fill` takes the inputs, and then the results to write to. `threads` may share small matrices."""
    fill, public = _raising_failure(fill), np.errstate(all="ignore")(public)
    outs = [(shape, dtype_of(element)) for shape, element in results]
    *batch, rows, columns = x.shape
    is_shared = batch and threads > 1 and max(rows, columns) < _LEAST_LARGE_SIZE

    def run(*arrays: Array) -> Any:
        found = list(starmap(np.empty, outs))
        try:
            if is_shared:
                by_pieces(fill, (*arrays, *found), range(len(batch)), _COST, threads)
            else:
                fill(*arrays, *found)
            return found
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
    loop = "".join(
        [*(x.dtype.char for x in inputs), "->", *(dtype_of(element).char for _, element in results)]
    )
    size, is_determinant = max(inputs[0].shape[-2:]), name in ("det", "slogdet")
    if is_determinant and loop[0] == "f" and size >= _LEAST_SINGLE_DETERMINANT and _routine("sgetrf"):
        return _or_else(_single_determinant, public, inputs[0], results, 1)
    if size < _LEAST_LARGE_SIZE or is_determinant or loop not in ufunc.types:
        loop = loop.translate(_DOUBLED)
    needs_finite = name in ("eig", "eigvals")

    def fill(*arrays: Array) -> None:
        if needs_finite and not np.isfinite(arrays[0]).all():
            raise FloatingPointError
        ufunc(*arrays, signature=loop)

    return _or_else(fill, public, inputs[0], results, _MOST_THREADS if name.startswith(("eig", "svd")) else 1)


@cache
def _routine(name: str) -> Any:
    """From the OpenBLAS of NumPy's wheels, whose names promise 64-bit integers. None for another LAPACK."""
    return getattr(ctypes.CDLL(_MODULE.__file__), f"scipy_{name}_64_", None)


def _call(name: str, *arguments: int | Array, letters: Sequence[bytes] = ()) -> None:
    """Fortran takes each argument by address: letters, the rest and a status. The letters' lengths follow."""
    arrays = [np.array([x], np.int64) if isinstance(x, int) else x for x in (*arguments, 0)]
    _routine(name)(*letters, *[array.ctypes for array in arrays], *[ctypes.c_size_t(1)] * len(letters))
    if status := arrays[-1][0]:
        raise ValueError(f"{name} failed with status {status}")


def _single_determinant(array: Array, out: Array, logarithms: Array | None = None) -> None:
    """NumPy's ufuncs add the pivots' logarithms in single precision, and lose up to half the digits."""
    rows = array.shape[-1]
    partners, unswapped = np.empty(rows, np.int64), np.arange(1, rows + 1)
    for at in np.ndindex(array.shape[:-2]):
        packed = array[at].copy()  # which Fortran sees transposed
        _call("sgetrf", rows, rows, packed, rows, partners)
        pivots = packed.diagonal().astype(np.float64)
        sign = -1 if np.count_nonzero((pivots < 0) != (partners != unswapped)) % 2 else 1
        logarithm = np.log(abs(pivots)).sum()
        if logarithms is None:
            out[at] = sign * np.exp(logarithm)
        else:
            out[at], logarithms[at] = sign, logarithm


def _blocked_qr(prefix: str, is_upper: Array, array: Array, q: Array, r: Array) -> None:
    """These routines factor each block by matrix products, where NumPy's go column by column."""
    (rows, columns), q_columns, dtype = array.shape[-2:], q.shape[-1], array.dtype
    steps = min(rows, columns)
    block = min(steps, _BLOCK)
    triangles, work = np.empty((steps, block), dtype), np.empty(block * max(columns, q_columns), dtype)
    for at in np.ndindex(array.shape[:-2]):
        packed, product = np.array(array[at], order="F"), np.eye(rows, q_columns, dtype=dtype, order="F")
        _call(f"{prefix}geqrt", rows, columns, block, packed, rows, triangles, block, work)
        r[at] = np.where(is_upper, packed[:q_columns], 0)
        for j in reversed(range(0, steps, block)):  # each block changes only the corner from its diagonal on
            count = min(block, steps - j)
            sizes = rows - j, q_columns - j, count, count
            operands = packed[j:, j:], rows, triangles[j:], block, product[j:, j:], rows
            _call(f"{prefix}gemqrt", *sizes, *operands, work, letters=(b"L", b"N"))
        q[at] = product


def qr(mode: str, x: Layout, results: Results) -> Function | None:
    """NumPy's ufuncs for this have only double precision, and threads slow them down."""
    rows, columns = x.shape[-2:]
    factor = _UFUNCS.get("qr_r_raw")
    expand = _UFUNCS.get("qr_complete" if mode == "complete" and rows > columns else "qr_reduced")
    if factor is None or expand is None or not x.size:
        return None
    wide = np.dtype(x.dtype.char.translate(_DOUBLED))
    r_rows = rows if mode == "complete" else min(rows, columns)
    is_upper = sliding_window_view(np.arange(1 - r_rows, columns) >= 0, columns)[::-1]

    def fill(array: Array, q: Array, r: Array) -> None:
        packed = array.astype(wide)
        expand(packed, factor(packed), q)
        r.fill(0)
        np.copyto(r, packed[..., :r_rows, :], "same_kind", is_upper)

    prefix, least_size = _BLOCKED_QR.get(x.element, ("", 0))
    is_large = min(rows, columns) >= _LEAST_LARGE_SIZE and rows * columns >= least_size
    is_blocked = prefix and is_large and _routine(f"{prefix}geqrt") and _routine(f"{prefix}gemqrt")
    quickest = partial(_blocked_qr, prefix, is_upper) if is_blocked else fill
    return _or_else(quickest, partial(np.linalg.qr, mode=mode), x, results, 1)

"""Functions of matrices and vectors that are made of other ops."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.dtypes import Element, as_float, dtype_of
from stridewise.layout import Layout, common_shape
from stridewise.linalg.decompositions import as_matrices, inv, svd_work, svdvals
from stridewise.ops import creation, host, reductions, views
from stridewise.ops.borrowed import Work, borrowed, cast
from stridewise.ops.datatypes import finfo

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A view of each matrix's diagonal. A positive `offset` picks one above the main one."""
    return views.diagonal(as_matrices(x, "diagonal"), offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The `sum` of each matrix's diagonal."""
    return reductions.sum(views.diagonal(as_matrices(x, "trace"), offset, -2, -1), -1, dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of `x1[i] * x2[j]`."""
    a, b = creation.as_tensors(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer: shapes {a.shape} and {b.shape} must each have one axis; flatten them")
    return a[:, None] * b


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix to a whole power, by repeated squaring. A negative one is a power of the inverse."""
    x, n = as_matrices(x, "matrix_power", is_square=True), operator.index(n)
    if n == 0:
        return views.broadcast_to(creation.eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape).copy()
    result = base = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return x.copy() if n == 1 else result


def _with_tolerance(x: Any, rtol: Any, op: str) -> tuple[Tensor, Tensor, Element]:
    """The matrices and the tolerance in the precision to compute in, and the dtype that they stand for."""
    x = as_matrices(x, op)
    element = as_float(x._layout.element)
    if rtol is None:
        rtol = max(x.shape[-2:]) * float(finfo(dtype_of(element)).eps)
    dtype, device = dtype_of(element.arithmetic.real), None if isinstance(rtol, TensorBase) else x.device
    make = partial(creation.full, ()) if isinstance(rtol, float) else host.asarray
    return cast(x, element.arithmetic), make(rtol, dtype, device=device), element


def _is_significant(values: Any, rtol: Any) -> Any:
    """Which singular values count as nonzero."""
    return values > values[..., :1] * rtol[..., None]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest. It defaults to `max(m, n)` epsilons."""
    x, rtol, _ = _with_tolerance(x, rtol, "matrix_rank")
    return reductions.count_nonzero(_is_significant(svdvals(x), rtol), -1)


@borrowed("pinv")
def _pinv(_: None, x: Layout, rtol: Layout) -> Work:
    """The product is the library's too: its threads spin on after the SVD, and would stall ours."""
    svd, shape = svd_work(False, x), (*common_shape([x.shape[:-2], rtol.shape], "pinv"), *x.shape[:-3:-1])

    def compute(xp: Any, array: Any, tolerance: Any) -> Any:
        u, values, vh = svd.on_host(array) if xp is np and svd.on_host else svd.compute(xp, array)
        scales = xp.where(_is_significant(values, tolerance), 1 / values, 0)
        result = (vh.swapaxes(-1, -2) * scales[..., None, :]) @ u.swapaxes(-1, -2)
        return result.conj() if x.element.kind == "c" else result

    return Work(compute, [(shape, x.element)])


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse of each matrix, from the singular values that `matrix_rank` would count."""
    x, rtol, element = _with_tolerance(x, rtol, "pinv")
    return cast(_pinv(None, x, rtol), element)

"""Functions of matrices and vectors that are made of other ops."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from stridewise.dtypes import Element, as_float, dtype_of, promote
from stridewise.linalg.decompositions import as_matrices, inv, svd, svdvals
from stridewise.ops import creation, joining, reductions, views
from stridewise.ops.borrowed import cast
from stridewise.ops.datatypes import finfo
from stridewise.ops.einsum.products import vector_axis
from stridewise.ops.elementwise import where
from stridewise.ops.indexing import unstack

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A view of each matrix's diagonal. A positive `offset` picks one above the main one."""
    return views.diagonal(as_matrices(x, "diagonal"), offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The `sum` of each matrix's diagonal."""
    return reductions.sum(diagonal(as_matrices(x, "trace"), offset=offset), -1, dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of `x1[i] * x2[j]`."""
    a, b = creation.as_tensors(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer: shapes {a.shape} and {b.shape} must each have one axis; flatten them")
    return a[:, None] * b


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of 3 elements along an axis. The other axes broadcast."""
    a, b = creation.as_tensors(x1, x2)
    axis = vector_axis("cross", a.shape, b.shape, operator.index(axis))
    if a.shape[axis] != 3:
        raise ValueError(f"cross: shapes {a.shape} and {b.shape} must have size 3 along axis {axis}")
    element = promote([a._layout.element, b._layout.element])
    p, q = (unstack(cast(x, element.arithmetic), axis) for x in (a, b))
    parts = [p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return cast(joining.stack(parts, axis), element)


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix to a whole power, by repeated squaring. A negative one is a power of the inverse."""
    x, n = as_matrices(x, "matrix_power", is_square=True), operator.index(n)
    if n == 0:
        return views.broadcast_to(creation.eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape).copy()
    result = base = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return x.copy() if n == 1 else result


def _in_arithmetic(x: Any, op: str) -> tuple[Tensor, Element]:
    """The matrices in the dtype to compute in, and the dtype that they stand for."""
    x = as_matrices(x, op)
    element = as_float(x._layout.element)
    return cast(x, element.arithmetic), element


def _is_significant(values: Tensor, x: Tensor, element: Element, rtol: Any) -> Tensor:
    """Which of x's singular values count as nonzero."""
    if rtol is None:
        rtol = max(x.shape[-2:]) * finfo(dtype_of(element)).eps
    return values > values[..., :1] * creation.as_tensors(values, rtol)[1][..., None]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest. It defaults to `max(m, n)` epsilons."""
    x, element = _in_arithmetic(x, "matrix_rank")
    return reductions.count_nonzero(_is_significant(svdvals(x), x, element, rtol), -1)


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse of each matrix, from the singular values that `matrix_rank` would count."""
    x, element = _in_arithmetic(x, "pinv")
    u, values, vh = svd(x, full_matrices=False)
    scales = where(_is_significant(values, x, element, rtol), 1 / values, 0)
    result = (vh.mT * scales[..., None, :]) @ u.mT
    return cast(result.conj() if element.kind == "c" else result, element)

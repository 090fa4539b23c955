"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stridewise.dispatch import as_tensor
from stridewise.dtypes import as_float
from stridewise.layout import as_axes, integers
from stridewise.linalg.decompositions import as_matrices, svdvals
from stridewise.ops import views
from stridewise.ops.borrowed import cast
from stridewise.ops.einsum.contraction import contraction
from stridewise.ops.einsum.subscripts import letters
from stridewise.ops.reductions import Axes

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_squares = contraction("vector_norm")


def _widened(x: Tensor) -> Tensor:
    return cast(x, as_float(x._layout.element).arithmetic)


def _finished(norms: Tensor, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    norms = cast(norms, as_float(x._layout.element).real)
    return views.expand_dims(norms, tuple(axes)) if keepdims else norms


@lru_cache(maxsize=256)
def _subscripts(ndim: int, axes: tuple[int, ...]) -> str:
    every, kept = letters(range(ndim)), letters([i for i in range(ndim) if i not in axes])
    return f"{every},{every}->{kept}"


@lru_cache(maxsize=256)
def _axes(given: tuple[int, ...] | None, ndim: int) -> tuple[int, ...]:
    return as_axes(range(ndim) if given is None else given, ndim, "vector_norm")


def _norms(x: Tensor, axes: tuple[int, ...], order: float) -> Tensor:
    if order == 0:
        return (x != 0).sum(axes)
    if order == 2:
        x = abs(x) if x._layout.element.kind == "c" else x
        return _squares(_subscripts(x.ndim, axes), x, x).sqrt()
    if order == 1 or (order == math.inf and not x.size):  # the greatest of no magnitudes is 0
        return abs(x).sum(axes)
    if math.isinf(order):
        return abs(x).max(axes) if order > 0 else abs(x).min(axes)
    if x.requires_grad and order > 0:  # a power's slope at zero may be infinite, where a norm's is zero
        x = x.masked_fill(x == 0, 0)
    return (abs(x) ** order).sum(axes) ** (1 / order)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. 0 counts nonzeros, and `inf` and `-inf` give the extremes."""
    x = as_tensor(x)
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, not {ord!r}; see matrix_norm")
    axes = _axes(None if axis is None else integers(axis, "vector_norm"), len(x._layout.shape))
    return _finished(_norms(_widened(x), axes, float(ord)), x, axes, keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix: "fro", "nuc", or the extreme column sum (±1), row sum (±inf) or gain (±2)."""
    x = as_matrices(x, "matrix_norm")
    wide, last = _widened(x), x.ndim - 2
    if ord == "fro":
        norms = _norms(wide, (last, last + 1), 2)
    elif ord == "nuc":
        norms = svdvals(wide).sum(-1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        order = float(ord)
        values = svdvals(wide) if abs(order) == 2 else abs(wide).sum(-2 if abs(order) == 1 else -1)
        norms = _norms(values, (last,), order * math.inf)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    return _finished(norms, x, (-2, -1), keepdims)

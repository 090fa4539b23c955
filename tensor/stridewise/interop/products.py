"""NumPy's products, on our matmul kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise import linalg
from stridewise.dtypes import float64
from stridewise.interop.fallback import as_tensor, delivered, promoted, refuse_unless
from stridewise.ops import matmul, reductions, shapes, views
from stridewise.ops.einsum.contraction import einsum
from stridewise.ops.einsum.products import tensordot, vecdot


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = promoted((a, b))
    if not (a.ndim and b.ndim):
        return delivered(a * b, out)
    return delivered(matmul.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2)), out)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promoted((a, b))
    return tensordot(a, b, axes)


def _einsum(subscripts: Any, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    """`optimize` only chooses an order of contraction, which ours always does."""
    if isinstance(subscripts, str):
        return delivered(einsum(subscripts, *promoted(operands)), out)
    items = [subscripts, *operands]  # each operand and then its list of axes, and perhaps the output's
    items[:-1:2] = promoted(items[:-1:2])
    return delivered(einsum(*items), out)


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return reductions.sum(views.diagonal(as_tensor(a), offset, axis1, axis2), -1)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_tensor(x)
    is_vector = (x.ndim if axis is None else np.size(axis)) == 1
    refuse_unless(is_vector or (ord is None and np.size(axis) <= 2), "only one matrix norm is translated")
    x = x if x._layout.element.kind in "fc" else shapes.astype(x, float64)
    refuse_unless(x.dtype.name != "bfloat16", "NumPy's result is of another dtype")
    return linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)


def _outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = promoted((a, b))
    return delivered(shapes.reshape(a, (a.size, 1)) * shapes.reshape(b, b.size), out)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    np.dot: _dot,
    np.outer: _outer,
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)),
    np.vdot: lambda a, b: vecdot(*[shapes.reshape(x, -1) for x in promoted((a, b))]),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.trace: _trace,
    np.linalg.norm: _norm,
    np.linalg.matmul: np.matmul,
    np.linalg.vecdot: np.vecdot,
    np.linalg.tensordot: _tensordot,
}

"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stridewise as sw
from stridewise.device import Device
from stridewise.models.pytorch.aten.pointwise import maximum, minimum, sub
from stridewise.models.pytorch.aten.table import aten, first_result_of
from stridewise.models.pytorch.aten.values import (
    cast,
    dtype_for,
    floating,
    is_tensor,
    kind_of,
    on_device,
    promoted,
)
from stridewise.tensor import Tensor


def _axes(x: Tensor, dim: Any) -> Any:
    """An empty list means every axis."""
    return None if not x.ndim or dim is None or dim == [] else dim if type(dim) is int else tuple(dim)


def _total_type(x: Tensor, dtype: int | None) -> Any:
    return dtype_for(dtype, x.dtype if kind_of(x.dtype) in "fc" else sw.int64)


@aten("sum")
def sum_(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: int | None = None) -> Any:
    if isinstance(x, list):
        return sum(x)
    return sw.sum(x, axis=_axes(x, dim), keepdims=keepdim, dtype=_total_type(x, dtype))


@aten("prod")
def prod(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: int | None = None) -> Tensor:
    return sw.prod(x, axis=_axes(x, dim), keepdims=keepdim, dtype=_total_type(x, dtype))


@aten("mean")
def mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: int | None = None) -> Tensor:
    return sw.mean(cast(x, dtype_for(dtype, x.dtype)), axis=_axes(x, dim), keepdims=keepdim)


aten("cumsum")(lambda x, dim, *, dtype=None: sw.cumulative_sum(x, axis=dim, dtype=_total_type(x, dtype)))
aten("cumprod")(lambda x, dim, *, dtype=None: sw.cumulative_prod(x, axis=dim, dtype=_total_type(x, dtype)))
aten("count_nonzero")(lambda x, dim=None: sw.count_nonzero(x, axis=_axes(x, dim)))


def _plain(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False: reduce(x, axis=_axes(x, dim), keepdims=keepdim)


for _name, _reduce in {"amax": sw.max, "amin": sw.min, "argmax": sw.argmax, "argmin": sw.argmin}.items():
    aten(_name)(_plain(_reduce))
aten("logsumexp")(_plain(lambda x, **axes: sw.logsumexp(cast(x, floating(x.dtype)), **axes)))


def _logical(reduce: Callable[..., Tensor], of_list: Callable[..., bool]) -> Callable[..., Any]:
    def run(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(x, list):
            return of_list(x)
        result = reduce(x, axis=() if dim == [] else _axes(x, dim), keepdims=keepdim)
        return cast(result, sw.uint8) if x.dtype == sw.uint8 else result

    return run


aten("any")(_logical(sw.any, any))
aten("all")(_logical(sw.all, all))


def _add_extreme(name: str, of_list: Callable[..., Any], of_pair: Callable[..., Any]) -> None:
    value, position = _plain(getattr(sw, name)), _plain(getattr(sw, f"arg{name}"))

    def run(x: Any, dim: Any = None, keepdim: bool = False, *, on: Device) -> Any:
        if dim is not None and (is_tensor(dim) or not is_tensor(x)):
            return of_pair(x, dim)
        if isinstance(x, list):
            return of_list(x)
        x = on_device(x, on)
        return value(x) if dim is None else (value(x, dim, keepdim), position(x, dim, keepdim))

    aten(f"{name} sym_{name}", on_host=True)(run)
    aten(first_result_of(name))(value)


_add_extreme("max", max, maximum)
_add_extreme("min", min, minimum)


def _spread(reduce: Callable[..., Tensor], with_mean: bool) -> Callable[..., Any]:
    def run(
        x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
    ) -> Any:
        if type(dim) is bool:
            dim, unbiased = None, dim
        correction = int(unbiased) if correction is None else correction
        spread = reduce(x, axis=_axes(x, dim), correction=correction, keepdims=keepdim)
        return (spread, mean(x, dim, keepdim)) if with_mean else spread

    return run


for _name in ("var", "std"):
    aten(_name)(_spread(getattr(sw, _name), False))
    aten(f"{_name}_mean")(_spread(getattr(sw, _name), True))


@aten("linalg_vector_norm")
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = cast(x, dtype_for(dtype, x.dtype))
    return sw.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=ord)


@aten("norm")
def norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype=dtype)


aten("frobenius_norm")(lambda x, dim=None, keepdim=False: vector_norm(x, 2, dim, keepdim))


@aten("linalg_norm")
def linalg_norm(
    x: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if ord not in (None, "fro") and (x.ndim if dim is None else len(dim)) != 1:
        raise NotImplementedError(f"the matrix norm of order {ord!r} is not supported")
    return vector_norm(x, 2 if ord in (None, "fro") else ord, dim, keepdim, dtype=dtype)


@aten("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (x / maximum(vector_norm(x, 2, dim, True), eps) for x in sw.broadcast_arrays(*promoted(x1, x2)))
    return sw.sum(a * b, axis=dim)


@aten("pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return vector_norm(sub(x1, x2) + eps, p, -1, keepdim)


@aten("cdist _cdist_forward")
def cdist(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """The mode only lets PyTorch trade accuracy for speed."""
    return vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)


@aten("diff")
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    parts = promoted(*(part for part in (prepend, x, append) if part is not None))
    return sw.diff(sw.concat(parts, axis=dim), axis=dim, n=n)

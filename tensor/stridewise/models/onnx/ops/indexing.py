"""Gathers, scatters, and ops that select by value."""

from typing import Any, Literal

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import element_of
from stridewise.layout import Layout
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import Number, is_host, on_device
from stridewise.models.selecting import along, gathered, positions, scatter_key, top_k
from stridewise.ops.borrowed import Work, borrowed
from stridewise.tensor import Tensor

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_UFUNCS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@op("Gather")
def _gather(x: Any, index: Any, *, axis: int = 0, device: Device) -> Any:
    if is_host(index) and not index.ndim:
        return along(x, axis, index.item())
    if is_host(x) and is_host(index):
        return x.take(index, axis)
    return sw.take(on_device(x, device), on_device(index, device), axis)


@op("GatherElements")
def _gather_elements(x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return gathered(x, index, axis)


@op("GatherND")
def _gather_nd(x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    if x.shape[:batch_dims] != index.shape[:batch_dims] or not index.shape[-1]:
        raise ValueError(f"the data and the indices must share {batch_dims} batch axes, and index another")
    batch = [positions(index.shape[:-1], axis, x.device) for axis in range(batch_dims)]
    return x[(*batch, *sw.unstack(index, -1))]


@borrowed("scatter_reduce")
def _scatter_reduce(ufunc: str, x: Layout, *_: Layout) -> Work:
    def compute(xp: Any, data: Any, updates: Any, *indices: Any) -> Any:
        result = data.copy()
        getattr(xp, ufunc).at(result, indices, updates)
        return result

    return Work(compute, [(x.shape, x.element)])


def _scattered(x: Tensor, indices: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        is_integer = element_of(x.dtype).is_integer
        wide = sw.float64 if not is_integer else sw.uint64 if x.dtype == sw.uint64 else sw.int64
        terms = x.astype(wide), updates.astype(wide)
        total, count = (_scattered(a, indices, b, "add") for a, b in (terms, map(sw.ones_like, terms)))
        return (total // count if is_integer else total / count).astype(x.dtype)
    if reduction != "none":
        result: Tensor = _scatter_reduce(_UFUNCS[reduction], x, updates, *indices)
        return result
    result = x.clone()
    result[indices] = updates
    return result


@op("ScatterElements")
def _scatter_elements(
    x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    if index.shape != updates.shape or index.ndim != x.ndim:
        raise ValueError("the indices and updates must have one shape, with as many axes as the data")
    return _scattered(x, scatter_key(index, axis), updates, reduction)


@op("ScatterND")
def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    if updates.shape != (expected := index.shape[:-1] + x.shape[index.shape[-1] :]):
        raise ValueError(f"the updates must have shape {expected}")
    if not index.shape[-1]:  # each update is for the whole tensor
        first = sw.zeros(index.shape[:-1], sw.int64, device=x.device)
        return _scattered(x[None], (first,), updates, reduction)[0]
    return _scattered(x, sw.unstack(index, -1), updates, reduction)


@op("OneHot")
def _one_hot(index: Tensor, depth: Number, values: Tensor, *, axis: int = -1) -> Tensor:
    index = sw.expand_dims(index.astype(sw.int64, copy=False), axis)
    classes = positions((int(depth), *index.shape[axis % index.ndim + 1 :]), 0, index.device)
    return sw.where((index == classes) | (index + int(depth) == classes), values[1], values[0])


@op("NonZero")
def _nonzero(x: Tensor) -> Tensor:
    return sw.stack(sw.nonzero(x)) if x.ndim else sw.stack(sw.nonzero(x[None]))[:0]


@op("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return sw.take(x, sw.nonzero(condition)[0], axis)


@op("TopK")
def _top_k(
    x: Tensor, k: Number, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return top_k(x, k, axis, bool(largest))

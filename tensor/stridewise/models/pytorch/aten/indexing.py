"""Reading and writing at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import stridewise as sw
from stridewise.models.pytorch.aten.pointwise import scaled
from stridewise.models.pytorch.aten.table import aten
from stridewise.models.pytorch.aten.values import cast, promoted
from stridewise.models.selecting import gathered, key_along, scatter_key, top_k
from stridewise.nn import functional
from stridewise.ops.accumulating import index_sums
from stridewise.tensor import Tensor


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """Bytes are masks, as bools are."""
    return tuple(
        slice(None) if i is None else cast(i, sw.bool) if i.dtype == sw.uint8 else i for i in indices
    )


@aten("index _unsafe_index")
def index(x: Any, indices: Any) -> Any:
    if not isinstance(x, Tensor):
        return x.index(indices)
    picked = x[_key(indices)]
    return picked if picked.flags.writeable else picked.clone()


def _with(x: Tensor, key: Any, value: Any) -> Tensor:
    result = x.clone()
    result[key] = cast(value, x.dtype)
    return result


def _with_added(x: Tensor, key: Any, values: Tensor) -> Tensor:
    """A position that the key repeats gets each of its values."""
    positions = sw.arange(x.size, device=x.device).reshape(x.shape)[key]
    sums = index_sums(sw.broadcast_to(values, positions.shape), positions, x.size)
    return cast(x + sums.reshape(x.shape), x.dtype)


@aten("index_put _index_put_impl _unsafe_index_put")
def index_put(
    x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    key, values = _key(indices), cast(values, x.dtype)
    if accumulate:
        return _with_added(x, key, values)
    if len(key) == 1 and isinstance(mask := key[0], Tensor) and mask.dtype == sw.bool and values.size == 1:
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} doesn't match shape {x.shape}")
        return sw.where(mask[(..., *[None] * (x.ndim - mask.ndim))], values.reshape(()), x)
    return _with(x, key, values)


aten("index_select")(lambda x, dim, index: sw.take(x, index.reshape(-1), axis=dim))
aten("take")(lambda x, index: sw.take(x, index))
aten("index_fill")(lambda x, dim, index, value: _with(x, key_along(x, dim, index), value))
aten("index_copy")(lambda x, dim, index, source: _with(x, key_along(x, dim, index), source))
aten("nonzero")(lambda x: sw.stack(sw.nonzero(x), axis=1))
aten("nonzero_numpy")(lambda x: list(sw.nonzero(x)))
aten("one_hot")(lambda x, num_classes=-1: functional.one_hot(x, num_classes))


@aten("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = sw.broadcast_arrays(x, mask)
    return x[mask]


@aten("gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return gathered(x, index, dim)


@aten("take_along_dim")
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    return sw.take(x, indices.reshape(-1)) if dim is None else sw.take_along_axis(x, indices, axis=dim)


def _scattered(dim: int, index: Tensor, src: Any) -> tuple[Any, Any]:
    """The key and the values that a scatter stands for."""
    return scatter_key(index, dim), src[tuple(map(slice, index.shape))] if getattr(src, "ndim", 0) else src


aten("scatter")(lambda x, dim, index, src: _with(x, *_scattered(dim, index, src)))
aten("scatter_add")(lambda x, dim, index, src: _with_added(x, *_scattered(dim, index, src)))
aten("index_add")(
    lambda x, dim, index, source, *, alpha=1: _with_added(x, key_along(x, dim, index), scaled(source, alpha))
)


@aten("slice_scatter")
def slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return _with(x, key_along(x, dim, slice(start, end, step)), src)


@aten("select_scatter")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _with(x, key_along(x, dim, index), src)


@aten("embedding")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The options affect only gradients."""
    return functional.embedding(indices, weight)


@aten("argsort")
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    return sw.argsort(x, axis=dim, descending=descending)


@aten("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> tuple[Tensor, Tensor]:
    order = argsort(x, dim, descending)
    return sw.take_along_axis(x, order, axis=dim), order


@aten("topk")
def topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    return top_k(x, k, dim, largest)


@aten("isin")
def isin(x: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return sw.isin(*promoted(x, test_elements), invert=invert)


@aten("bucketize")
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    edges, values = promoted(boundaries, x)
    places = sw.searchsorted(edges, values, side="right" if right else "left")
    return cast(places, sw.int32 if out_int32 else sw.int64)


@aten("fill_diagonal")
def fill_diagonal(x: Tensor, fill_value: Any) -> Tensor:
    if x.ndim != 2:
        raise NotImplementedError("only a matrix's diagonal can be filled")
    return sw.where(
        sw.eye(x.shape[0], x.shape[1], dtype=sw.bool, device=x.device), cast(fill_value, x.dtype), x
    )

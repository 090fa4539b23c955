"""Ways to pick elements along one axis, which ONNX and ATen define alike. Some also take host arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import stridewise as sw
from stridewise.device import Device
from stridewise.layout import as_axis
from stridewise.tensor import Tensor


def key_along(x: Any, axis: int, key: Any) -> tuple[Any, ...]:
    """The ellipsis makes a single element a view, not a scalar."""
    return *[slice(None)] * as_axis(axis, x.ndim, "axis"), key, ...


def along(x: Any, axis: int, key: Any) -> Any:
    return x[key_along(x, axis, key)]


def split_into(x: Any, sizes: Sequence[int], axis: int) -> list[Any]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"the sizes {sizes} don't add up to axis {axis} of shape {x.shape}")
    return [along(x, axis, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def positions(shape: tuple[int, ...], axis: int, device: Device) -> Tensor:
    """Each element's position along one axis of `shape`, ready to broadcast."""
    return sw.arange(shape[axis], device=device).reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def gathered(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Along the other axes the index may be shorter than x, and doesn't broadcast."""
    axis = as_axis(axis, x.ndim, "gather")
    if any(i != axis and n > size for i, (n, size) in enumerate(zip(index.shape, x.shape, strict=False))):
        raise ValueError("the indices are longer than the data along an axis that is not gathered")
    covered = tuple(slice(None if i == axis else size) for i, size in enumerate(index.shape))
    return sw.take_along_axis(x[covered], index, axis)


def scatter_key(index: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The key to the elements that `gathered` reads."""
    axis = as_axis(axis, index.ndim, "scatter")
    return tuple(index if i == axis else positions(index.shape, i, index.device) for i in range(index.ndim))


def top_k(x: Tensor, k: int, axis: int, is_largest: bool) -> tuple[Tensor, Tensor]:
    """The values, in order, and their positions."""
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"axis {axis} of shape {x.shape} doesn't have {k} elements")
    order = along(sw.argsort(x, axis=axis, descending=is_largest), axis, slice(k))
    return sw.take_along_axis(x, order, axis), order

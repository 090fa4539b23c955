"""Ops that make, measure, rearrange, join and split tensors."""

import math
from typing import Any, Literal

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import DType, element_of
from stridewise.layout import as_axes, as_axis
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import MOST_ON_HOST, Array, Ints, Number, is_host, namespace, on_device
from stridewise.models.selecting import split_into
from stridewise.tensor import Tensor


@op("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], np.int64)


@op("Size")
def _size(x: Any) -> Any:
    return np.array(x.size, np.int64)


@op("Reshape")
def _reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Any:
    return x.reshape(tuple(size if size or allowzero else x.shape[i] for i, size in enumerate(shape)))


@op("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Any:
    axis = axis if axis == x.ndim else as_axis(axis, x.ndim, "Flatten")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def _squeeze(x: Array, axes: Ints | None = None) -> Any:
    return x.squeeze(None if axes is None else tuple(axes))


@op("Unsqueeze")
def _unsqueeze(x: Array, axes: Ints) -> Any:
    if axes == [0]:  # as in nearly all shape arithmetic, where NumPy's function is slow
        return x[None]
    return namespace(x).expand_dims(x, tuple(axes))


@op("Transpose")
def _transpose(x: Array, *, perm: Ints | None = None) -> Any:
    return x.T if perm is None else namespace(x).permute_dims(x, tuple(perm))


@op("Expand")
def _expand(x: Array, shape: Ints, *, device: Device) -> Any:
    target = sw.broadcast_shapes(x.shape, tuple(shape))
    if is_host(x) and math.prod(target) <= MOST_ON_HOST:
        return np.broadcast_to(x, target)
    return x if x.shape == target else sw.broadcast_to(on_device(x, device), target)


@op("ConstantOfShape")
def _constant_of_shape(shape: Ints, *, value: Any = None, device: Device) -> Any:
    return _expand(np.zeros((), np.float32) if value is None else value.reshape(()), shape, device=device)


@op("Tile")
def _tile(x: Array, repeats: Ints, *, device: Device) -> Any:
    if len(repeats) != x.ndim:
        raise ValueError(f"there are {len(repeats)} repeats for {x.ndim} axes")
    if is_host(x) and max(x.size, 1) * math.prod(filter(None, repeats)) <= MOST_ON_HOST:
        return np.tile(x, repeats)
    return sw.tile(on_device(x, device), tuple(repeats))


@op("Range")
def _range(
    start: Any, limit: Number, step: Number, *, stash_type: DType | None = None, device: Device
) -> Any:
    """Values are worked out in 64 bits, whatever the stash type."""
    first = start.item()
    if element_of(start.dtype).is_integer and (limit - first) / step <= MOST_ON_HOST:
        return np.array(range(first, limit, step), start.dtype)
    return sw.arange(first, limit, step, start.dtype, device=device)


@op("EyeLike")
def _eye_like(x: Any, *, dtype: DType | None = None, k: int = 0, device: Device) -> Tensor:
    rows, columns = x.shape
    return sw.eye(rows, columns, k=k, dtype=x.dtype if dtype is None else dtype, device=device)


@op("Trilu")
def _trilu(x: Tensor, k: Number = 0, *, upper: int = 1) -> Tensor:
    return (sw.triu if upper else sw.tril)(x, k)


@op("Concat")
def _concat(*parts: Array, axis: int) -> Any:
    return parts[0] if len(parts) == 1 else namespace(*parts).concat(parts, axis=axis)


@op("Split")
def _split(
    x: Array, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Any, ...]:
    if split is None:
        length, count = x.shape[axis], outputs
        if length % count and num_outputs is None:
            raise ValueError(f"{length} doesn't divide into {count} equal parts")
        size = -(-length // count)
        split = [min(size, max(length - i * size, 0)) for i in range(count)]
    if len(split) != outputs or num_outputs not in (None, outputs):
        raise ValueError(f"there are {num_outputs or len(split)} parts for {outputs} outputs")
    return tuple(split_into(x, split, axis))


@op("Slice")
def _slice(x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Any:
    key = [slice(None)] * x.ndim
    chosen = as_axes(range(len(starts)) if axes is None else axes, x.ndim, "Slice")
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        # Going backwards from before the first element, ONNX starts at that element where Python takes none.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*key, ...)]


@op("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape(n, b, b, c // b**2, h, w).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


@op("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).permute(order).reshape(n, c * b**2, h // b, w // b)

"""Sequences of tensors, which are lists that nothing changes."""

from typing import Any

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import DType
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import Number, on_device
from stridewise.models.selecting import split_into
from stridewise.tensor import Tensor


@op("SequenceEmpty")
def _empty(*, dtype: DType | None = None) -> list[Any]:
    return []


@op("SequenceConstruct")
def _construct(*items: Any) -> list[Any]:
    return list(items)


@op("SequenceLength")
def _length(items: Any) -> Any:
    return np.array(len(items), np.int64)


@op("SequenceAt")
def _at(items: Any, position: Number) -> Any:
    return items[position]


@op("SequenceInsert")
def _insert(items: Any, item: Any, position: Number = None) -> list[Any]:
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise IndexError(f"position {position} is outside a sequence of {len(items)}")
    return [*items[:position], item, *items[position:]]


@op("SequenceErase")
def _erase(items: Any, position: Number = -1) -> list[Any]:
    rest = list(items)
    del rest[position]
    return rest


@op("ConcatFromSequence")
def _concat(items: Any, *, axis: int, new_axis: int = 0, device: Device) -> Tensor:
    return (sw.stack if new_axis else sw.concat)([on_device(x, device) for x in items], axis)


@op("SplitToSequence")
def _split(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Any]:
    if split is None and not keepdims:
        return list(sw.unstack(x, axis))
    sizes, length = 1 if split is None else split.tolist(), x.shape[axis]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return split_into(x, sizes, axis)

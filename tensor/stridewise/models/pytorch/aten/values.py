"""PyTorch's promotion, and the values that stand for its dtypes and small tensors.

A dtype is TorchScript's number for it. A NumPy scalar is a "host scalar": a tensor with no axes that is kept
on the host. Traced code does its arithmetic on sizes with such tensors, which so costs nothing once compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import DType, Element, default_for, dtype_of, element_of, promote
from stridewise.interop.pytorch.storages import DTYPES, element_numbered
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import BY_NAME

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}
_PYTHON_TYPES: dict[str, Any] = {"b": bool, "u": int, "i": int, "f": float, "c": complex}


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | np.generic)


def mapped(value: Any, function: Callable[[Any, int], Any], depth: int = 0) -> Any:
    """New containers like the value's, with `function(item, its depth)` applied at every level."""
    value = function(value, depth)
    if isinstance(value, dict):
        return {key: mapped(item, function, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(mapped(item, function, depth + 1) for item in value)
    return value


def on_device(value: Any, device: Device) -> Any:
    """A host scalar as a tensor, or a list with each of its host scalars so."""
    if isinstance(value, np.generic):
        return sw.full((), value.item(), value.dtype, device=device)
    if type(value) is list and any(isinstance(item, np.generic) for item in value):
        return [on_device(item, device) for item in value]
    return value


def number(value: Any) -> Any:
    return value.item() if is_tensor(value) else value


def dtype_for(code: int | None, default: Any = None) -> Any:
    return default if code is None else dtype_of(element_numbered(code, "script"))


def code_of(dtype: DType) -> int:
    return DTYPES[dtype.name].script


def kind_of(dtype: DType) -> str:
    return element_of(dtype).kind


def _promoted(a: Element, b: Element) -> Element:
    """Unlike NumPy's, an integer never widens a float."""
    low, high = sorted((a, b), key=lambda element: _RANKS[element.kind])
    return high if low.kind in "bui" and high.kind in "fc" else promote([a, b])


def result_type(*operands: Any) -> DType:
    """Tensors with axes outrank those without, which outrank numbers, unless those are of a higher kind."""
    match operands:
        case (Tensor() as a, Tensor() as b) if a._layout.element is b._layout.element:
            return a.dtype
    tiers: list[list[Element]] = [[], [], []]
    for x in operands:
        if is_tensor(x):
            tiers[not x.ndim].append(element_of(x.dtype))
        elif x.__class__ in _PYTHON_KINDS:  # not `type(x)`, which sees through the compiler's floats
            tiers[2].append(default_for(_PYTHON_KINDS[x.__class__]))
        else:
            raise TypeError(f"expected a tensor or a number, not {type(x).__name__}")
    result, *lesser = (reduce(_promoted, tier) for tier in tiers if tier)
    for element in lesser:
        if result.kind == "f" and element.kind == "c":
            result = BY_NAME["complex128" if result.size == 8 else "complex64"]
        elif _RANKS[element.kind] > _RANKS[result.kind]:
            result = element
    return dtype_of(result)


def floating(dtype: DType) -> DType:
    return dtype if kind_of(dtype) in "fc" else sw.float32


def cast(x: Any, dtype: DType) -> Any:
    """A tensor as the dtype, or else a Python number that leaves the dtype of its partner alone."""
    if isinstance(x, Tensor):
        return sw.astype(x, dtype, copy=False)
    element = element_of(dtype)
    kind = _PYTHON_TYPES[element.kind]
    value = x if x.__class__ is kind else kind(number(x))
    if element.is_integer:
        low, high = element.bounds
        return (value - low) % (high - low + 1) + low
    return value


def promoted(*operands: Any) -> list[Any]:
    dtype = result_type(*operands)
    return [cast(x, dtype) for x in operands]

"""Crossing between tensors and Python: `asarray` in, and `numpy` and `item` out."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.device import CPU, Device, resolve
from stridewise.dispatch import Bound, Plan, Primitive, Runner, as_tensor
from stridewise.dtypes import Element, complex128, default_for, dtype_of, element_of, float64, promote
from stridewise.layout import Layout, strided
from stridewise.memory import ReadOnlyStorage, Storage
from stridewise.ops import shapes
from stridewise.runners import assemble
from stridewise_kernels.dtypes import bfloat16

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_DATA_POINTER = object.__basicsize__  # the first field of NumPy's array struct; `.ctypes.data` is far slower
_word_at = ctypes.c_size_t.from_address
_PYTHON_NUMBERS = {bool, int, float, complex}


def _wrap_rule(layout: Layout, _: type) -> Plan:
    def run(array: np.ndarray[Any, Any]) -> Tensor:
        storage = (Storage if array.flags.writeable else ReadOnlyStorage)(array)
        return assemble(layout, storage, _word_at(id(array) + _DATA_POINTER).value)

    return Plan(layout, lambda: Bound(run))


_wrap = Primitive("asarray", _wrap_rule)


def _leaf_types(items: Any) -> set[Any]:
    """In nested lists, the class of each Python number and the dtype of each array."""
    if not isinstance(items, list | tuple):
        return {getattr(items, "dtype", type(items))}
    types = set(map(type, items))
    return types if types <= _PYTHON_NUMBERS else set().union(*map(_leaf_types, items))


def _from_python(data: Any, element: Element | None) -> np.ndarray[Any, Any]:
    if element is not None:
        return np.array(data, dtype_of(element))
    array = np.array(data)
    if array.dtype.kind not in "fc":
        return array
    types = _leaf_types(data)
    if array.size and types.isdisjoint((float, complex)):  # only Python's floats are narrowed
        return array
    arrays = [element_of(dtype, "asarray") for dtype in types if isinstance(dtype, np.dtype)]
    with np.errstate(over="ignore"):
        return array.astype(dtype_of(promote([default_for(array.dtype.kind), *arrays])))


def _to_array(data: Any, element: Element | None) -> tuple[np.ndarray[Any, Any], bool]:
    """The data as an array that kernels can read, and whether that is a copy."""
    if type(data) is np.ndarray:
        array, is_copy = data, False
    elif isinstance(data, np.generic):
        array, is_copy = np.array(data), True
    elif isinstance(data, int | float | complex | list | tuple | range):
        array, is_copy = _from_python(data, element), True
    elif "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray):
        raise TypeError("asarray: a masked array would lose its mask; call .filled() on it first")
    else:
        array, is_copy = np.asarray(data), False
    if array.dtype.kind in "OUS":
        raise TypeError(
            f"asarray: expected numbers that fit 64 bits, but {type(data).__name__} gave {array.dtype.name}"
        )
    size = array.itemsize
    if not (array.dtype.isnative and array.flags.aligned) or (
        size > 4 and any(s % size for s in array.strides)
    ):
        return array.astype(array.dtype.newbyteorder("=")), True
    return array, is_copy


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Device | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor of `obj`, which shares the memory of an array or buffer where it can.

    An array keeps its dtype; Python floats become float32. `copy=True` always copies, and False never.
    """
    element = None if dtype is None else element_of(dtype, "asarray")
    resolve(device)
    tensor: Any
    if isinstance(obj, TensorBase):
        tensor, is_copy = obj, False
    else:
        array, is_copy = _to_array(obj, element)
        tensor = _wrap(strided(array.shape, array.strides, element_of(array.dtype, "asarray"), CPU), array)
    is_cast = element is not None and element is not tensor._layout.element
    if copy is False and (is_copy or is_cast):
        raise ValueError(
            "asarray: copy=False, but this data's type, dtype, byte order or alignment needs a copy"
        )
    if is_cast or (copy and not is_copy):
        return shapes.astype(tensor, dtype if is_cast else tensor._layout.dtype)
    return tensor


def as_tensor_beside(x: Any, operands: Sequence[Any]) -> Tensor:
    """`asarray`, but a list's floats keep all their digits where the other operands make the result wide."""
    tensor = as_tensor(x)
    if isinstance(x, list | tuple) and (element := tensor._layout.element).kind in "fc":
        common = promote([element, *(y._layout.element for y in operands if isinstance(y, TensorBase))])
        if common.real.size > element.real.size:
            return asarray(x, float64 if element.kind == "f" else complex128)
    return tensor


class _Export:
    """What an exported array refers to, which keeps the storage alive as long as any view of the array."""

    __slots__ = ("__array_interface__", "storage")

    def __init__(self, storage: Storage, interface: dict[str, Any]) -> None:
        self.storage, self.__array_interface__ = storage, interface


def exporter(x: Layout) -> Runner:
    is_bfloat16, is_read_only = x.element is bfloat16, x.overlaps_itself
    fixed = {
        "version": 3,
        "shape": x.shape,
        "strides": x.strides,
        "typestr": "u2" if is_bfloat16 else x.dtype.str,
    }

    def run(tensor: Tensor) -> np.ndarray[Any, Any]:
        data = tensor._address, is_read_only or not tensor._storage.is_writeable
        array = np.asarray(_Export(tensor._storage, {**fixed, "data": data}))
        return array.view(x.dtype) if is_bfloat16 else array

    return run


def _numpy_rule(_: None, x: Layout) -> Plan:
    return Plan(None, lambda: Bound(exporter(x)))


def _item_rule(_: None, x: Layout) -> Plan:
    if x.size != 1:
        raise ValueError(f"item: shape {x.shape} has {x.size} elements, not one; index or reduce it first")
    if x.element.is_half or x.element.kind in "bc":
        export = exporter(x)
        return Plan(None, lambda: Bound(lambda tensor: export(tensor).item()))
    read = np.ctypeslib.as_ctypes_type(x.dtype).from_address
    return Plan(None, lambda: Bound(lambda tensor: read(tensor._address).value))


_numpy, _item = Primitive("numpy", _numpy_rule), Primitive("item", _item_rule)


def numpy(x: Tensor, /) -> np.ndarray[Any, Any]:
    """A NumPy array that shares this tensor's memory."""
    return _numpy.unary(None, x)


def item(x: Tensor, /) -> Any:
    """The only element, as a Python number."""
    return _item.unary(None, x)

"""Crossing between tensors and Python: `asarray` in, and `numpy` and `item` out."""

from __future__ import annotations

import sys
from array import ArrayType
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.constants import frozen
from stridewise.device import CPU, Device, resolve
from stridewise.dispatch import NO_DATA, Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import (
    DType,
    Element,
    complex128,
    default_for,
    dtype_of,
    element_of,
    float32,
    float64,
    promote,
)
from stridewise.layout import Layout, strided
from stridewise.memory import ReadOnlyStorage, SnapshotStorage, Storage
from stridewise.ops import exchange, shapes, transfers
from stridewise.runners import assemble
from stridewise.shortcuts import Shortcut
from stridewise.shortcuts.numpy_abi import address_of
from stridewise_kernels.dtypes import bfloat16

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_PYTHON_DATA = int, float, complex, list, tuple, range
_BUFFERS = str, bytes, bytearray, memoryview, ArrayType  # the sequences that NumPy reads whole
_PYTHON_NUMBERS = {bool, int, float, complex}
_FLOAT32_BOUND = 3e38
_narrowed = np.errstate(over="ignore")(np.ndarray.astype)


def _wrap_rule(layout: Layout, _: type) -> Plan:
    def run(array: np.ndarray[Any, Any]) -> Tensor:
        storage = (Storage if array.flags.writeable else ReadOnlyStorage)(array)
        return assemble(layout, storage, address_of(array))

    return Plan(layout, lambda: Bound(run))


# A memory scope tells an array that is the tensor's alone from one that the caller already had.
share, own = Primitive("asarray", _wrap_rule), Primitive("asarray", _wrap_rule)


def _leaf_types(items: Any) -> set[Any]:
    """In nested lists, the class of each Python number and the dtype of each array."""
    if not isinstance(items, (list, tuple)):
        return {getattr(items, "dtype", items.__class__)}
    types = set(map(type, items))
    if types == {list}:
        return _leaf_types(list(chain.from_iterable(items)))
    return types if types <= _PYTHON_NUMBERS else set().union(*map(_leaf_types, items))


@lru_cache(maxsize=64)
def _dtype_for(kind: str, *other_leaves: Any) -> DType:
    arrays = [element_of(dtype, "asarray") for dtype in other_leaves if isinstance(dtype, np.dtype)]
    return dtype_of(promote([default_for(kind), *arrays]))


def _from_python(data: Any, element: Element | None) -> np.ndarray[Any, Any]:
    if element is not None:
        return np.array(data, dtype_of(element))
    if type(data) is float and abs(data) < _FLOAT32_BOUND:
        return np.array(data, float32)
    array = np.array(data)
    if (kind := array.dtype.kind) not in "fc":
        return array
    types = _leaf_types(data)
    if array.size and types.isdisjoint((float, complex)):  # only Python's floats are narrowed
        return array
    return _narrowed(array, _dtype_for(kind, *types - _PYTHON_NUMBERS))


def _to_array(data: Any, element: Element | None) -> tuple[np.ndarray[Any, Any], bool]:
    """The data as an array that kernels can read, and whether that is a copy."""
    if type(data) is np.ndarray:
        array, is_copy = data, False
    elif isinstance(data, np.generic):
        array, is_copy = np.array(data), True
    elif isinstance(data, _PYTHON_DATA):
        array, is_copy = _from_python(data, element), True
    elif isinstance(data, Sequence) and not isinstance(data, _BUFFERS):
        array, is_copy = _from_python(list(data), element), True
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


def _wrap(primitive: Primitive, array: np.ndarray[Any, Any]) -> Tensor:
    array, is_copy = _to_array(array, None)
    layout = strided(array.shape, array.strides, element_of(array.dtype, "asarray"), CPU)
    tensor: Tensor = (own if is_copy else primitive)(layout, array)
    return tensor


_shared, _owned = Shortcut("wrap", partial(_wrap, share)), Shortcut("wrap", partial(_wrap, own))


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    device: Device | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `obj`, which shares the memory of an array or buffer where it can.

    An array keeps its dtype; Python floats become float32. `copy=True` always copies, and False never.
    With `requires_grad` the result is a new leaf.
    """
    if type(obj) is np.ndarray and dtype is device is copy is None and not requires_grad:
        return _shared.call(obj)
    if requires_grad:
        return asarray(obj, dtype, device=device, copy=copy).detach().requires_grad_()
    element = None if dtype is None else element_of(dtype, "asarray")
    tensor: Any
    if isinstance(obj, TensorBase):
        tensor, is_copy = obj, False
    elif type(obj) is not np.ndarray and not isinstance(obj, _PYTHON_DATA) and exchange.is_on_gpu(obj):
        tensor, is_copy = exchange.from_gpu_array(obj), False
    else:
        array, is_copy = _to_array(obj, element)
        tensor = (_owned if is_copy else _shared).call(array)
    is_cast = element is not None and element is not tensor._layout.element
    if copy is False and (is_copy or is_cast):
        raise ValueError(
            "asarray: copy=False, but this data's type, dtype, byte order or alignment needs a copy"
        )
    if device is not None and (name := resolve(device)) != tensor._layout.device:
        if copy is False:
            raise ValueError(
                f"asarray: copy=False, but moving from {tensor._layout.device} to {name} is a copy"
            )
        return shapes.moved_as(tensor, name, element or tensor._layout.element, False)
    if is_cast or (copy and not is_copy):
        return shapes.astype(tensor, dtype if is_cast else tensor._layout.dtype)
    return tensor


def constant(obj: Any, /, dtype: Any = None, *, device: Device | None = None) -> Tensor:
    """A read-only copy without a gradient. `sw.compile` packs such weights, and folds ops on them, once."""
    x = asarray(obj, dtype, device=device, copy=True).detach()
    return frozen(x) if x._address < NO_DATA else x  # what a trace computes may differ at each replay


def take_over(array: np.ndarray[Any, Any]) -> Tensor:
    """`asarray` for a new array that nothing else refers to."""
    return _owned.call(array)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, on the host or on a GPU."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__; use sw.asarray()")
    if not (type(x) is np.ndarray or isinstance(x, TensorBase) or exchange.is_on_gpu(x)):
        from stridewise.ops import capsules

        x = capsules.to_array(x, copy)
    return asarray(x, device=device, copy=copy)


def as_tensor_on(x: Any, device: Device) -> Tensor:
    """For indices and masks. Data that is no tensor yet has no device of its own, and goes to this one."""
    return as_tensor(x) if device == CPU or isinstance(x, TensorBase) else asarray(x, device=device)


def as_tensor_beside(x: Any, operands: Sequence[Any]) -> Tensor:
    """`asarray`, but a list joins the other operands' device, and keeps all its digits if they are wide."""
    tensor = as_tensor(x)
    if not isinstance(x, (list, tuple)):
        return tensor
    element, others = tensor._layout.element, [y._layout for y in operands if isinstance(y, TensorBase)]
    if (
        element.kind in "fc"
        and promote([element, *(y.element for y in others)]).real.size > element.real.size
    ):
        tensor = asarray(x, float64 if element.kind == "f" else complex128)
    return transfers.mirrored(tensor, others[0].device) if others else tensor


class _Export:
    """What an exported array refers to, which keeps the storage alive as long as any view of the array."""

    __slots__ = ("__array_interface__", "storage")

    def __init__(self, storage: Storage, interface: dict[str, Any]) -> None:
        self.storage, self.__array_interface__ = storage, interface


def _as_array(x: Tensor) -> np.ndarray[Any, Any]:
    layout = x._layout
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": "u2" if layout.element is bfloat16 else layout.dtype.str,
        "data": (x._address, layout.overlaps_itself or not x._storage.is_writeable),
    }
    array = np.asarray(_Export(x._storage, interface))
    return array.view(layout.dtype) if layout.element is bfloat16 else array


exported = Shortcut("export", _as_array)  # for runners, which are past the tape, the hooks and the checks


def _numpy_rule(_: None, x: Layout) -> Plan:
    if x.device != CPU:
        raise TypeError(f"numpy: NumPy can't share memory on {x.device}; call .cpu() first")
    return Plan(None, lambda: Bound(lambda tensor: exported.call(tensor)))


def _item_rule(_: None, x: Layout) -> Plan:
    if x.size != 1:
        raise ValueError(f"item: shape {x.shape} has {x.size} elements, not one; index or reduce it first")
    if x.device != CPU:
        return Plan(None, lambda: Bound(lambda tensor: item(transfers.mirrored(tensor, CPU))))
    if x.element.is_half or x.element.kind == "c":
        return Plan(None, lambda: Bound(lambda tensor: exported.call(tensor).item()))
    read = np.ctypeslib.as_ctypes_type(x.dtype).from_address
    return Plan(None, lambda: Bound(lambda tensor: read(tensor._address).value))


_numpy, _item = Primitive("numpy", _numpy_rule), Primitive("item", _item_rule)
as_numpy = Shortcut("export", partial(_numpy.unary, None))
_as_item = Shortcut("read", partial(_item.unary, None))


def numpy(x: Tensor, /) -> np.ndarray[Any, Any]:
    """A NumPy array that shares this tensor's memory."""
    return as_numpy.call(x)


def to_array(x: Tensor, /, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    return np.array(numpy(x), dtype=dtype, copy=copy)


def pickled(x: Tensor) -> tuple[Any, ...]:
    """The values, since addresses mean nothing elsewhere. Under protocol 5 NumPy sends them without a copy.

    For that they must be one block in C's order and of a dtype that the buffer protocol knows.
    """
    array = numpy(transfers.mirrored(x, CPU))
    if type(x._storage) is SnapshotStorage:  # protocol 5 would keep it read-only
        array = array.copy()
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    if not array.transpose(order).flags.c_contiguous:
        array = array.transpose(order).copy().transpose(np.argsort(order))
    block = array.transpose(order).view("u2" if x._layout.element is bfloat16 else array.dtype)
    return unpickled, (
        block,
        tuple(map(order.index, range(array.ndim))),
        x._layout.element.name,
        x._layout.device,
    )


def unpickled(block: np.ndarray[Any, Any], axes: tuple[int, ...], dtype: str, device: Device) -> Tensor:
    array = _to_array(block, None)[0].view(dtype_of(element_of(dtype)))
    return take_over(array.transpose(axes)).to(device)


def item(x: Tensor, /) -> Any:
    """The only element, as a Python number."""
    return _as_item.call(x)

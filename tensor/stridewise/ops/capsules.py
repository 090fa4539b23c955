"""DLPack on the host. NumPy makes and takes the capsules, with bfloat16 relabelled as uint16 for it."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from stridewise.dtypes import dtype_of
from stridewise_kernels.dtypes import bfloat16

_UINT, _BFLOAT = 1, 4
_IS_COPIED = 2
_VERSIONED = b"dltensor_versioned"

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`, which is itself the start of an unversioned capsule."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _opened(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    name = _name_of(capsule)
    if name != _VERSIONED:
        return _Tensor.from_address(_pointer_in(capsule, b"dltensor")), None
    header = _Versioned.from_address(_pointer_in(capsule, name))
    return header.tensor, header


def from_array(array: np.ndarray[Any, Any], max_version: Any, is_copy: bool) -> Any:
    is_bfloat16 = array.dtype.name == "bfloat16"
    capsule = (array.view("u2") if is_bfloat16 else array).__dlpack__(max_version=max_version)
    tensor, header = _opened(capsule)
    if is_bfloat16:
        tensor.code = _BFLOAT
    if header is not None and is_copy:
        header.flags |= _IS_COPIED
    return capsule


class _Relabelling:
    """Stands between NumPy and a producer."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.is_bfloat16 = producer, False

    def __dlpack__(self, **terms: Any) -> Any:
        capsule = self.producer.__dlpack__(**terms)
        tensor = _opened(capsule)[0]
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UINT, True
        return capsule


def to_array(producer: Any, copy: bool | None) -> np.ndarray[Any, Any]:
    """With `copy=False` the producer may not copy either. Any copy that is wanted is the caller's to make."""
    source = _Relabelling(producer)
    try:
        array = np.from_dlpack(source, copy=False if copy is False else None)
    except TypeError:  # a producer from before `copy`, which never does
        array = np.from_dlpack(source)
    return array.view(dtype_of(bfloat16)) if source.is_bfloat16 else array

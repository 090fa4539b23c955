"""What we assume of NumPy's C interface, and the check that this NumPy has it.

Every C extension loads the table in `_ARRAY_API`, calls its functions by number, and has the offsets of an
array's fields compiled in. So NumPy keeps all three while the ABI version, from function 0, stays the same.
"""

from __future__ import annotations

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

ABI_VERSION = 0x02000000  # of NumPy 2
_GET_ABI_VERSION, _NEW_FROM_DESCR, _SET_BASE_OBJECT = 0, 94, 282

_WORD = ctypes.sizeof(ctypes.c_size_t)
_HEADER_WORDS = object.__basicsize__ // _WORD
# The fields of an array, of which `ndim` and `flags` have 32 bits.
DATA, NDIM, SHAPE, STRIDES, _, DTYPE, FLAGS = range(_HEADER_WORDS, _HEADER_WORDS + 7)
LOW_HALF, WRITEABLE_FLAG = 0xFFFFFFFF, 0x400

_word_at = ctypes.c_size_t.from_address


def _table() -> Any:
    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    return pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


def _has_known_fields() -> bool:
    """Tries them on a sample. No pointer is followed until the plain fields have been found in place."""
    if np.ndarray.__basicsize__ <= FLAGS * _WORD:
        return False
    sample = np.empty((3, 5), np.int16)
    words = (ctypes.c_size_t * (FLAGS + 1)).from_address(id(sample))
    found = words[DATA], words[NDIM] & LOW_HALF, words[DTYPE], words[FLAGS] & LOW_HALF
    if found != (sample.ctypes.data, sample.ndim, id(sample.dtype), sample.flags.num):
        return False
    pair_at = (ctypes.c_size_t * sample.ndim).from_address
    return (tuple(pair_at(words[SHAPE])), tuple(pair_at(words[STRIDES]))) == (sample.shape, sample.strides)


@cache
def functions() -> list[int]:
    """The addresses of `PyArray_NewFromDescr` and `PyArray_SetBaseObject`, or none under another ABI."""
    try:
        table = _table()
    except (ImportError, AttributeError, ValueError):
        return []
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(table[_GET_ABI_VERSION])() != ABI_VERSION or not _has_known_fields():
        return []
    return [table[_NEW_FROM_DESCR], table[_SET_BASE_OBJECT]]


def address_of(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data`, which is far slower."""
    return _word_at(id(array) + DATA * _WORD).value if functions() else array.ctypes.data

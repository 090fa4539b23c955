"""Python's objects, for compiled code that holds the GIL. An object is its address, and 0 is an exception."""

from __future__ import annotations

import ctypes
import sys
from array import array
from typing import Any

from stridewise_kernels.cpu.native import WORD, Integer, external, set_word, stack_buffer, word
from stridewise_kernels.jit.staging import procedure, staged
from stridewise_kernels.scalar.value import Value

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()

FIRST_FIELD = object.__basicsize__ // WORD  # the header before it ends with the type
_FIRST_ITEM = tuple.__basicsize__ // WORD
_FIRST_BYTE = bytes.__basicsize__ - 1

keep, drop = external("Py_IncRef"), external("Py_DecRef")  # both ignore 0
new_object, new_bytes = external("PyType_GenericAlloc"), external("PyBytes_FromStringAndSize")
new_integer, integer_bits = external("PyLong_FromLongLong"), external("PyLong_AsUnsignedLongLongMask")
attribute, vector_call = external("PyObject_GetAttr"), external("PyObject_Vectorcall")


@staged
def type_of(python_object: Value) -> Value:
    found: Value = word(python_object, FIRST_FIELD - 1)
    return found


@staged
def length(tuple_or_list: Value) -> Value:
    found: Value = word(tuple_or_list, FIRST_FIELD)
    return found


@staged
def items(python_tuple: Value) -> Value:
    """Where the addresses of its items lie."""
    return python_tuple + _FIRST_ITEM * WORD


@staged
def item(python_tuple: Value, index: Integer) -> Value:
    found: Value = word(items(python_tuple), index)
    return found


@staged
def bytes_address(python_bytes: Value) -> Value:
    return python_bytes + _FIRST_BYTE


@procedure
def share(holder: Value, slot: Integer, python_object: Value) -> None:
    """Fills an empty slot with a new reference."""
    keep(python_object)
    set_word(holder, slot, python_object)


@staged
def call(function: Value, *arguments: Value) -> Value:
    given = stack_buffer((len(arguments) + 1) * WORD)
    for i, argument in enumerate(arguments):
        set_word(given, i, argument)
    result: Value = vector_call(function, given, len(arguments), 0)
    return result


def slot_of(cls: type, name: str) -> int:
    """The offset in words of one of a class's `__slots__`, found by setting it on a sample."""
    sample: object = object.__new__(cls)
    marker = object()
    setattr(sample, name, marker)
    return list((ctypes.c_size_t * (cls.__basicsize__ // WORD)).from_address(id(sample))).index(id(marker))


def state(numbers: list[int], *kept: Any) -> tuple[Any, ...]:
    """The `self` of a built-in function: the objects that it uses, after its numbers as words."""
    return array("q", numbers).tobytes(), *kept


@staged
def numbers_in(self: Value) -> Value:
    address: Value = bytes_address(item(self, 0))
    return address

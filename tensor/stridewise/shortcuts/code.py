"""The compiled side of each kind of shortcut: make the key, find its lesson, and build the result."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from stridewise import fastcall
from stridewise.layout import MOST_AXES, Layout
from stridewise.shortcuts import BUCKETS
from stridewise_kernels.cpu import entry, objects
from stridewise_kernels.cpu.native import WORD, call_address, external, set_word, stack_words, word
from stridewise_kernels.cpu.objects import (
    FIRST_FIELD,
    bytes_address,
    drop,
    integer_bits,
    item,
    keep,
    length,
    new_integer,
    new_object,
    share,
    type_of,
)
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import compiled

# The objects of the state, and its numbers, which are functions of NumPy's C API.
_TENSOR, _HOOKED, _TABLE, _FUNCTION, _LEARN = range(1, 6)
_CONSTANTS = Layout, np.ndarray, int, tuple, slice, None, ..., 0, "is_writeable", True
_PLAIN, _NDARRAY, _INT, _TUPLE, _SLICE, _NONE, _ELLIPSIS, _ZERO, _IS_WRITEABLE, _TRUE = range(6, 16)
_NEW_FROM_DESCR, _SET_BASE_OBJECT = range(2)
_NUMPY_API = 94, 282
# The items of a lesson.
_KEY, _NEXT, _LAYOUT, _WORDS, _EXTRA = range(5)
# The fields of NumPy's array, of which `ndim` and `flags` have 32 bits.
_DATA, _NDIM, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(FIRST_FIELD, FIRST_FIELD + 7)
_LOW_HALF, _WRITEABLE_FLAG = 0xFFFFFFFF, 0x400
_MIXER = 0x2545F4914F6CDD1D

_list_item, _unpack_slice = external("PyList_GetItem"), external("PySlice_Unpack")
_fit_slice, _checked_integer = external("PySlice_AdjustIndices"), external("PyLong_AsLongLongAndOverflow")


class _Slots(NamedTuple):
    tensor: fastcall.Slots
    shape: int
    strides: int


@compiled
def _is_plain_tensor(self: int, x: int, layout_slot: int) -> bool:
    if length(item(self, _HOOKED)) or type_of(x) != item(self, _TENSOR):
        return False
    return type_of(word(x, layout_slot)) == item(self, _PLAIN)


@compiled
def _read_integer(self: int, number: int, place: int) -> bool:
    """Whether it is an `int` that fits a word. It takes two words at `place`, and leaves the second zero."""
    if type_of(number) != item(self, _INT):
        return False
    set_word(place, 1, 0)
    set_word(place, 0, _checked_integer(number, place + WORD))
    return word(place, 1) == 0


@compiled
def _bucket(key: int, size: int) -> int:
    mixed = 0
    for i in range(size):
        mixed = (mixed + word(key, i)) * _MIXER
    return mixed >> 40 & BUCKETS - 1


@compiled
def _find(self: int, key: int, size: int) -> int:
    """A new reference to the key's lesson, 0 if Python must always act, or -1 if none is known.

    A key of size 0 is that of a call which can't be described.
    """
    if size == 0:
        return 0
    lesson = _list_item(item(self, _TABLE), _bucket(key, size))
    while lesson != item(self, _NONE):
        known, same = bytes_address(item(lesson, _KEY)), 0
        if length(item(lesson, _KEY)) == size * WORD:
            while same < size and word(known, same) == word(key, same):
                same += 1
        if same == size:
            if item(lesson, _LAYOUT) == item(self, _NONE):
                return 0
            keep(lesson)  # an allocation may run the collector, and so any code
            return lesson
        lesson = item(lesson, _NEXT)
    return -1


@compiled
def _leave_to_python(self: int, given: int, count: int, found: int, key: int, size: int) -> int:
    if found == 0:
        return objects.vector_call(item(self, _FUNCTION), given, count, 0)
    arguments = stack_words(count + 2)
    set_word(arguments, 0, objects.new_bytes(key, size * WORD))
    set_word(arguments, 1, new_integer(_bucket(key, size)))
    for i in range(count):
        set_word(arguments, i + 2, word(given, i))
    is_made = word(arguments, 0) != 0 and word(arguments, 1) != 0
    result = objects.vector_call(item(self, _LEARN), arguments, count + 2, 0) if is_made else 0
    drop(word(arguments, 0))
    drop(word(arguments, 1))
    return result


def _assembler(slots: fastcall.Slots) -> Any:
    layout_slot, storage_slot, address_slot, base_slot = slots[:4]

    @compiled
    def assemble(self: int, lesson: int, storage: int, address: int, base: int) -> int:
        """Takes over the references to the lesson and the storage."""
        keep(base)
        tensor = new_object(item(self, _TENSOR), 0) if storage else 0
        boxed = new_integer(address) if tensor else 0
        if boxed:
            share(tensor, layout_slot, item(lesson, _LAYOUT))
            set_word(tensor, storage_slot, storage)
            set_word(tensor, address_slot, boxed)
            set_word(tensor, base_slot, base)
        else:
            for part in (tensor, storage, base):
                drop(part)
        drop(lesson)
        return tensor if boxed else 0

    return assemble


def _viewer(slots: fastcall.Slots) -> Any:
    assemble, storage_slot, address_slot, base_slot = _assembler(slots), *slots[1:4]

    @compiled
    def view_of(self: int, lesson: int, x: int, offset: int) -> int:
        storage, base = word(x, storage_slot), word(x, base_slot)
        keep(storage)
        address = integer_bits(word(x, address_slot)) + offset
        return assemble(self, lesson, storage, address, x if base == item(self, _NONE) else base)

    return view_of


@compiled
def _describe_index(self: int, index: int, shape: int, strides: int, key: int) -> tuple[int, int]:
    """Writes two words for each item, and gives the key's size and the view's offset."""
    is_tuple = type_of(index) == item(self, _TUPLE)
    count, axis, offset, bounds = length(index) if is_tuple else 1, 0, 0, stack_words(3)
    if count > MOST_AXES:
        return 0, 0
    for i in range(count):
        part, kind, step = item(index, i) if is_tuple else index, -1, 0
        if part == item(self, _ELLIPSIS):
            kind, end = -2, length(shape)
            for later in range(i + 1, count):
                end -= item(index, later) != item(self, _NONE)
            if end < axis:
                return 0, 0
            axis = end
        elif part != item(self, _NONE):
            if axis == length(shape):
                return 0, 0
            size = integer_bits(item(shape, axis))
            if type_of(part) == item(self, _SLICE):
                for field in range(3):  # the step comes last
                    bound = word(part, FIRST_FIELD + field)
                    if bound != item(self, _NONE) and not _read_integer(self, bound, bounds):
                        return 0, 0
                if word(part, FIRST_FIELD + 2) != item(self, _NONE) and word(bounds, 0) == 0:
                    return 0, 0
                _unpack_slice(part, bounds, bounds + WORD, bounds + 2 * WORD)
                step = word(bounds, 2)
                kind = _fit_slice(size, bounds, bounds + WORD, step)
            elif _read_integer(self, part, bounds) and -size <= word(bounds, 0) < size:
                kind = -3
                set_word(bounds, 0, word(bounds, 0) + (size if word(bounds, 0) < 0 else 0))
            else:
                return 0, 0
            offset += word(bounds, 0) * integer_bits(item(strides, axis))
            axis += 1
        set_word(key, 1 + 2 * i, kind)
        set_word(key, 2 + 2 * i, step)
    return 1 + 2 * count, offset


def _build_index(slots: _Slots) -> Callable[..., Any]:
    view_of, layout_slot, shape_slot, strides_slot = _viewer(slots.tensor), slots.tensor.layout, *slots[1:]

    def call(self: int, given: int, count: int) -> int:
        x, key, size, offset = word(given, 0), stack_words(1 + 2 * MOST_AXES), 0, 0
        if _is_plain_tensor(self, x, layout_slot):
            layout = word(x, layout_slot)
            set_word(key, 0, layout)
            shape, strides = word(layout, shape_slot), word(layout, strides_slot)
            size, offset = _describe_index(self, word(given, 1), shape, strides, key)
        lesson = _find(self, key, size)
        if lesson <= 0:
            return _leave_to_python(self, given, count, lesson, key, size)
        return view_of(self, lesson, x, offset if word(bytes_address(item(lesson, _WORDS)), 1) else 0)

    return call


@compiled
def _describe_integers(self: int, parameters: int, key: int) -> int:
    """Writes how deep in tuples they lie, and their values, and gives the key's size."""
    depth, inner = 0, parameters
    while type_of(inner) == item(self, _TUPLE) and length(inner) == 1:
        depth, inner = depth + 1, item(inner, 0)
    is_tuple = type_of(inner) == item(self, _TUPLE)
    count = length(inner) if is_tuple else 0 if inner == item(self, _NONE) else 1
    if count > MOST_AXES:
        return 0
    set_word(key, 1, 2 * depth + is_tuple)
    for i in range(count):
        if not _read_integer(self, item(inner, i) if is_tuple else inner, key + (2 + i) * WORD):
            return 0
    return 2 + count


def _build_view(slots: _Slots) -> Callable[..., Any]:
    view_of, layout_slot = _viewer(slots.tensor), slots.tensor.layout

    def call(self: int, given: int, count: int) -> int:
        x, key, size = word(given, 0), stack_words(3 + MOST_AXES), 0
        if _is_plain_tensor(self, x, layout_slot):
            set_word(key, 0, word(x, layout_slot))
            size = _describe_integers(self, word(given, 1), key)
        lesson = _find(self, key, size)
        if lesson <= 0:
            return _leave_to_python(self, given, count, lesson, key, size)
        return view_of(self, lesson, x, word(bytes_address(item(lesson, _WORDS)), 0))

    return call


def _build_wrap(slots: _Slots) -> Callable[..., Any]:
    assemble, owner_slot, writes_slot = _assembler(slots.tensor), slots.tensor.owner, slots.tensor.writes

    def call(self: int, given: int, count: int) -> int:
        array, key, size = word(given, 0), stack_words(2 + 2 * MOST_AXES), 0
        if length(item(self, _HOOKED)) == 0 and type_of(array) == item(self, _NDARRAY):
            ndim = word(array, _NDIM) & _LOW_HALF
            set_word(key, 0, word(array, _DTYPE))
            set_word(key, 1, word(array, _FLAGS) & _LOW_HALF)
            for axis in range(ndim):
                set_word(key, 2 + 2 * axis, word(word(array, _SHAPE), axis))
                set_word(key, 3 + 2 * axis, word(word(array, _STRIDES), axis))
            size = 2 + 2 * ndim
        lesson = _find(self, key, size)
        if lesson <= 0:
            return _leave_to_python(self, given, count, lesson, key, size)
        storage = new_object(item(lesson, _EXTRA), 0)
        if storage:
            share(storage, owner_slot, array)
            share(storage, writes_slot, item(self, _ZERO))
        return assemble(self, lesson, storage, word(array, _DATA), item(self, _NONE))

    return call


def _build_export(slots: _Slots) -> Callable[..., Any]:
    layout_slot, storage_slot, address_slot = slots.tensor[:3]

    def call(self: int, given: int, count: int) -> int:
        x, key, size = word(given, 0), stack_words(1), 0
        if _is_plain_tensor(self, x, layout_slot):
            set_word(key, 0, word(x, layout_slot))
            size = 1 if integer_bits(word(x, address_slot)) else 0  # NumPy would allocate for address 0
        lesson = _find(self, key, size)
        if lesson <= 0:
            return _leave_to_python(self, given, count, lesson, key, size)
        words, api, storage = (
            bytes_address(item(lesson, _WORDS)),
            objects.numbers_in(self),
            word(x, storage_slot),
        )
        is_writeable = objects.attribute(storage, item(self, _IS_WRITEABLE))
        drop(is_writeable)
        flags = _WRITEABLE_FLAG if word(words, 0) and is_writeable == item(self, _TRUE) else 0
        ndim, shape, dtype = word(words, 1), words + 2 * WORD, item(lesson, _EXTRA)
        keep(dtype)  # NumPy takes over this reference, and that to the storage
        address, strides = integer_bits(word(x, address_slot)), shape + ndim * WORD
        array = call_address(
            word(api, _NEW_FROM_DESCR), item(self, _NDARRAY), dtype, ndim, shape, strides, address, flags, 0
        )
        if array:
            keep(storage)
            call_address(word(api, _SET_BASE_OBJECT), array, storage)
        drop(lesson)
        return array

    return call


_BUILDERS = {"index": _build_index, "view": _build_view, "wrap": _build_wrap, "export": _build_export}


@cache
def _numpy_functions() -> list[int]:
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return [table[index] for index in _NUMPY_API]


@cache
def _door(kind: str) -> Callable[[object], Callable[..., Any]]:
    slots = _Slots(fastcall.slots(), objects.slot_of(Layout, "shape"), objects.slot_of(Layout, "strides"))
    return entry.binder(loader.address_of(_BUILDERS[kind], slots))


def function_for(
    kind: str,
    tensor_class: type,
    hooked: list[None],
    table: list[Any],
    function: Callable[..., Any],
    learn: Callable[..., Any],
) -> Callable[..., Any]:
    if not objects.HAS_GIL:  # which guards the table
        return function
    given = tensor_class, hooked, table, function, learn
    return _door(kind)(objects.state(_numpy_functions(), *given, *_CONSTANTS))

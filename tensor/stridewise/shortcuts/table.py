"""The compiled code that all kinds of shortcut share: read the arguments, find a lesson, make a tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from stridewise import fastcall
from stridewise.device import CPU
from stridewise.layout import Layout
from stridewise.memory import SnapshotStorage
from stridewise.scalars import INTEGER_WIDTHS
from stridewise.shortcuts import BUCKETS
from stridewise_kernels.cpu import objects
from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.cpu.objects import (
    bytes_address,
    drop,
    item,
    keep,
    length,
    new_integer,
    new_object,
    share,
    type_of,
)
from stridewise_kernels.dtypes import BY_NAME
from stridewise_kernels.jit.staging import compiled

# The objects of a shortcut's state. Its numbers are functions of NumPy's.
TENSOR, HOOKED, _TABLE, _FUNCTION, _LEARN = range(1, 6)
_INDEX_ELEMENTS = tuple(BY_NAME[f"{sign}int{bits}"] for sign in ("", "u") for bits in (8, 16, 32, 64))[:-1]
CONSTANTS = Layout, SnapshotStorage, np.ndarray, int, tuple, slice, None, ..., 0, True
PLAIN, SNAPSHOT, NDARRAY, _INT, TUPLE, SLICE, NONE, ELLIPSIS, ZERO, TRUE = range(6, 16)
CONSTANTS += "is_writeable", CPU, _INDEX_ELEMENTS  # type: ignore[assignment]
_IS_WRITEABLE, HOST, INDEX_ELEMENTS = range(16, 19)
# The items of a lesson.
_KEY, _NEXT, SUBJECT, _WORDS, EXTRA = range(5)
_MIXER = 0x2545F4914F6CDD1D
# Which integers have the same `ScalarType`: a bit is set for each width at which that changes.
_WIDTHS = sum(1 << width for width in INTEGER_WIDTHS if width < 63)

copy_bytes = external("memcpy")
_list_item, _checked_integer = external("PyList_GetItem"), external("PyLong_AsLongLongAndOverflow")


class Slots(NamedTuple):
    """Offsets in words: of a tensor's fields, and then of a layout's."""

    tensor: fastcall.Slots
    is_scalar: int
    node: int
    shape: int
    strides: int
    element: int
    device: int
    sources: str  # a digest, since the kernel cache looks only at the file of the function that it is given


@compiled
def is_plain_tensor(self: int, x: int, layout_slot: int) -> bool:
    if length(item(self, HOOKED)) or type_of(x) != item(self, TENSOR):
        return False
    return type_of(word(x, layout_slot)) == item(self, PLAIN)


@compiled
def is_writeable(self: int, storage: int) -> bool:
    answer = objects.attribute(storage, item(self, _IS_WRITEABLE))
    drop(answer)  # a bool, which lives on
    return answer == item(self, TRUE)


@compiled
def read_integer(self: int, number: int, place: int) -> bool:
    """Whether it is an `int` that fits a word. It takes two words at `place`, and leaves the second zero."""
    if type_of(number) != item(self, _INT):
        return False
    set_word(place, 1, 0)
    set_word(place, 0, _checked_integer(number, place + WORD))
    return word(place, 1) == 0


@compiled
def describe_operand(self: int, x: int, place: int, layout_slot: int, scalar_slot: int) -> bool:
    """Writes two words, which are the same only for operands of the same signature. False if it can't."""
    kind, detail = type_of(x), 0
    if kind == item(self, TENSOR):
        kind, detail = word(x, layout_slot), word(x, scalar_slot)
    elif kind == item(self, _INT):
        if not read_integer(self, x, place):
            return False
        sign = word(place, 0) >> 63
        bits = word(place, 0) ^ sign
        for shift in (1, 2, 4, 8, 16, 32):  # sets every bit below the highest
            bits |= bits >> shift
        detail = bits & _WIDTHS ^ sign
    set_word(place, 0, kind)
    set_word(place, 1, detail)
    return True


@compiled
def _bucket(key: int, size: int) -> int:
    mixed = 0
    for i in range(size):
        mixed = (mixed + word(key, i)) * _MIXER
    return mixed >> 40 & BUCKETS - 1


@compiled
def find(self: int, key: int, size: int) -> int:
    """A new reference to the key's lesson, 0 if Python must always act, or -1 if none is known.

    A key of size 0 is that of a call which can't be described.
    """
    if size == 0:
        return 0
    lesson = _list_item(item(self, _TABLE), _bucket(key, size))
    while lesson != item(self, NONE):
        known, same = bytes_address(item(lesson, _KEY)), 0
        if length(item(lesson, _KEY)) == size * WORD:
            while same < size and word(known, same) == word(key, same):
                same += 1
        if same == size:
            if item(lesson, SUBJECT) == item(self, NONE):
                return 0
            keep(lesson)  # an allocation may run the collector, and so any code
            return lesson
        lesson = item(lesson, _NEXT)
    return -1


@compiled
def words_of(lesson: int) -> int:
    return bytes_address(item(lesson, _WORDS))


@compiled
def leave_to_python(self: int, given: int, count: int, found: int, key: int, size: int) -> int:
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


def storage_maker(slots: Slots) -> Any:
    owner_slot, writes_slot = slots.tensor.owner, slots.tensor.writes

    @compiled
    def new_storage(self: int, storage_class: int, owner: int) -> int:
        storage = new_object(storage_class, 0) if owner else 0
        if storage:
            share(storage, owner_slot, owner)
            share(storage, writes_slot, item(self, ZERO))
        return storage

    return new_storage


def assembler(slots: Slots) -> Any:
    layout_slot, storage_slot, address_slot, base_slot = slots.tensor[:4]

    @compiled
    def assemble(self: int, layout: int, storage: int, address: int, base: int) -> int:
        """Takes over the references to the storage and the address, which are 0 if they couldn't be made."""
        keep(base)
        tensor = new_object(item(self, TENSOR), 0) if storage and address else 0
        if tensor:
            share(tensor, layout_slot, layout)
            set_word(tensor, storage_slot, storage)
            set_word(tensor, address_slot, address)
            set_word(tensor, base_slot, base)
        else:
            for part in (storage, address, base):
                drop(part)
        return tensor

    return assemble

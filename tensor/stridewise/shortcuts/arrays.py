"""The compiled side of `asarray` and `numpy`, which reads and makes NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise.layout import MOST_AXES
from stridewise.shortcuts import table
from stridewise.shortcuts.numpy_abi import DATA, DTYPE, FLAGS, LOW_HALF, NDIM, SHAPE, STRIDES, WRITEABLE_FLAG
from stridewise.shortcuts.table import EXTRA, NDARRAY, SUBJECT, Slots, find, leave_to_python, words_of
from stridewise_kernels.cpu import objects
from stridewise_kernels.cpu.native import WORD, call_address, set_word, stack_words, word
from stridewise_kernels.cpu.objects import drop, integer_bits, item, keep, length, new_integer, type_of

_NEW_FROM_DESCR, _SET_BASE_OBJECT = range(2)  # the numbers of the state


def build_wrap(slots: Slots) -> Callable[..., Any]:
    assemble, new_storage = table.assembler(slots), table.storage_maker(slots)

    def call(self: int, given: int, count: int) -> int:
        array, key, size = word(given, 0), stack_words(2 + 2 * MOST_AXES), 0
        if length(item(self, table.HOOKED)) == 0 and type_of(array) == item(self, NDARRAY):
            ndim = word(array, NDIM) & LOW_HALF
            set_word(key, 0, word(array, DTYPE))
            set_word(key, 1, word(array, FLAGS) & LOW_HALF)
            for axis in range(ndim):
                set_word(key, 2 + 2 * axis, word(word(array, SHAPE), axis))
                set_word(key, 3 + 2 * axis, word(word(array, STRIDES), axis))
            size = 2 + 2 * ndim
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        storage, address = new_storage(self, item(lesson, EXTRA), array), new_integer(word(array, DATA))
        tensor = assemble(self, item(lesson, SUBJECT), storage, address, item(self, table.NONE))
        drop(lesson)
        return tensor

    return call


def build_export(slots: Slots) -> Callable[..., Any]:
    layout_slot, storage_slot, address_slot = slots.tensor[:3]

    def call(self: int, given: int, count: int) -> int:
        x, key, size = word(given, 0), stack_words(1), 0
        if table.is_plain_tensor(self, x, layout_slot):
            set_word(key, 0, word(x, layout_slot))
            size = 1 if integer_bits(word(x, address_slot)) else 0  # NumPy would allocate for address 0
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        words, api, storage = words_of(lesson), objects.numbers_in(self), word(x, storage_slot)
        flags = WRITEABLE_FLAG if word(words, 0) and table.is_writeable(self, storage) else 0
        ndim, shape, dtype = word(words, 1), words + 2 * WORD, item(lesson, EXTRA)
        keep(dtype)  # NumPy takes over this reference, and that to the storage
        address, strides = integer_bits(word(x, address_slot)), shape + ndim * WORD
        array = call_address(
            word(api, _NEW_FROM_DESCR), item(self, NDARRAY), dtype, ndim, shape, strides, address, flags, 0
        )
        if array:
            keep(storage)
            call_address(word(api, _SET_BASE_OBJECT), array, storage)
        drop(lesson)
        return array

    return call

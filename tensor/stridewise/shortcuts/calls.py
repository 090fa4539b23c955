"""The compiled side of calls that repeat a runner, read a tensor's values, or ask a fact about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise.shortcuts import table
from stridewise.shortcuts.table import EXTRA, SUBJECT, Slots, find, leave_to_python, words_of
from stridewise_kernels.cpu import objects
from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.cpu.objects import drop, integer_bits, item, length, share, type_of

_MOST_OPERANDS = 8
# The words of a lesson that holds a runner, and of one that reads a number or bytes.
_GIVES_SCALAR, _COUNT, _ORDER = range(3)
_BUFFER, _NBYTES, _PIECES, _STARTS = range(4)

_sequence_item = external("PySequence_GetItem")


def build_run(slots: Slots) -> Callable[..., Any]:
    layout_slot, scalar_slot = slots.tensor.layout, slots.is_scalar

    def call(self: int, given: int, count: int) -> int:
        key, operands = stack_words(2 * _MOST_OPERANDS), stack_words(_MOST_OPERANDS)
        size = 0 if length(item(self, table.HOOKED)) or count > _MOST_OPERANDS else 2 * count
        for i in range(size // 2):
            if not table.describe_operand(self, word(given, i), key + 2 * i * WORD, layout_slot, scalar_slot):
                size = 0
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        words = words_of(lesson)
        for i in range(word(words, _COUNT)):
            set_word(operands, i, word(given, word(words, _ORDER + i)))
        result = objects.vector_call(item(lesson, SUBJECT), operands, word(words, _COUNT), 0)
        if result and word(words, _GIVES_SCALAR):
            share(result, scalar_slot, item(self, table.TRUE))
        drop(lesson)
        return result

    return call


def build_read(slots: Slots) -> Callable[..., Any]:
    layout_slot, address_slot = slots.tensor.layout, slots.tensor.address

    def call(self: int, given: int, count: int) -> int:
        key, size = stack_words(1), 0
        if count == 1 and table.is_plain_tensor(self, word(given, 0), layout_slot):
            set_word(key, 0, word(word(given, 0), layout_slot))
            size = 1
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        words, address = words_of(lesson), integer_bits(word(word(given, 0), address_slot))
        if word(words, _BUFFER):
            table.copy_bytes(word(words, _BUFFER), address, word(words, _NBYTES))
            value = _sequence_item(item(lesson, SUBJECT), 0)
        else:
            nbytes, pieces = word(words, _NBYTES), word(words, _PIECES)
            value = objects.new_bytes(0, nbytes * pieces)
            for i in range(pieces if value else 0):
                start = address + word(words, _STARTS + i)
                table.copy_bytes(objects.bytes_address(value) + i * nbytes, start, nbytes)
        if value and type_of(value) != item(lesson, EXTRA):
            converted = objects.call(item(lesson, EXTRA), value)
            drop(value)
            value = converted
        drop(lesson)
        return value

    return call


def build_fact(slots: Slots) -> Callable[..., Any]:
    (layout_slot, storage_slot, _, base_slot), node_slot = slots.tensor[:4], slots.node

    def call(self: int, given: int, count: int) -> int:
        x, key, size = word(given, 0) if count == 1 else 0, stack_words(3), 0
        if x and table.is_plain_tensor(self, x, layout_slot) and word(x, node_slot) == 0:
            set_word(key, 0, word(x, layout_slot))
            set_word(key, 1, type_of(word(x, storage_slot)))
            set_word(key, 2, 1 if word(x, base_slot) == item(self, table.NONE) else 0)
            size = 3
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        fact = item(lesson, EXTRA)
        objects.keep(fact)
        drop(lesson)
        return fact

    return call

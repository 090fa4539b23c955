"""The compiled side of calls that repeat a runner, and of those that read a tensor's one number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise.shortcuts import table
from stridewise.shortcuts.table import EXTRA, SUBJECT, Slots, find, leave_to_python, words_of
from stridewise_kernels.cpu import objects
from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.cpu.objects import drop, integer_bits, item, length, share, type_of

_MOST_OPERANDS = 8
# The words of a lesson that holds a runner, and of one that holds a buffer.
_GIVES_SCALAR, _COUNT, _ORDER = range(3)
_BUFFER, _NBYTES = range(2)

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


def build_number(slots: Slots) -> Callable[..., Any]:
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
        table.copy_bytes(word(words, _BUFFER), address, word(words, _NBYTES))
        number = _sequence_item(item(lesson, SUBJECT), 0)
        if number and type_of(number) != item(lesson, EXTRA):
            converted = objects.call(item(lesson, EXTRA), number)
            drop(number)
            number = converted
        drop(lesson)
        return number

    return call

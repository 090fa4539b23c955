"""The compiled side of indexing, assignment and the view methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise.layout import MOST_AXES
from stridewise.memory import SNAPSHOT_BYTES
from stridewise.shortcuts import table
from stridewise.shortcuts.table import (
    ELLIPSIS,
    EXTRA,
    NONE,
    SLICE,
    SUBJECT,
    TUPLE,
    Slots,
    find,
    is_plain_tensor,
    leave_to_python,
    read_integer,
    words_of,
)
from stridewise_kernels.cpu import objects
from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.cpu.objects import (
    FIRST_FIELD,
    bytes_address,
    drop,
    integer_bits,
    item,
    keep,
    length,
    new_integer,
    share,
    type_of,
)
from stridewise_kernels.jit.staging import compiled

# The words of a lesson.
_OFFSET, _SIZE, _BYTES_TO_COPY = range(3)
# What a key has for each item of an index, where a slice has its length.
_NEW_AXIS, _OTHER_AXES, _INTEGER, _INTEGER_TENSOR = range(-4, 0)
_MOST_KEY_WORDS = 3 + 2 * MOST_AXES
_FARTHEST = 2**63 - 1
_FIRST_UNSIGNED = 4  # among the elements that an index may have, whose sizes are 1, 2, 4, 8, 1, 2 and 4

_fit_slice = external("PySlice_AdjustIndices")


def _viewer(slots: Slots) -> Any:
    assemble, (storage_slot, address_slot, base_slot) = table.assembler(slots), slots.tensor[1:4]

    @compiled
    def view_of(self: int, layout: int, x: int, offset: int) -> int:
        storage, address, base = word(x, storage_slot), word(x, address_slot), word(x, base_slot)
        keep(storage)
        if offset:
            address = new_integer(integer_bits(address) + offset)
        else:
            keep(address)
        return assemble(self, layout, storage, address, x if base == item(self, NONE) else base)

    return view_of


def _element_copier(slots: Slots) -> Any:
    assemble, new_storage = table.assembler(slots), table.storage_maker(slots)
    address_slot, scalar_slot = slots.tensor.address, slots.is_scalar

    @compiled
    def snapshot_of(self: int, layout: int, x: int, offset: int, nbytes: int) -> int:
        memory = objects.new_bytes(0, SNAPSHOT_BYTES)
        if memory == 0:
            return 0
        start = bytes_address(memory)
        table.copy_bytes(start, integer_bits(word(x, address_slot)) + offset, nbytes)
        storage = new_storage(self, item(self, table.SNAPSHOT), memory)
        drop(memory)
        snapshot = assemble(self, layout, storage, new_integer(start), item(self, NONE))
        if snapshot:
            share(snapshot, scalar_slot, item(self, table.TRUE))
        return snapshot

    return snapshot_of


def _position_reader(slots: Slots) -> Any:
    layout_slot, address_slot = slots.tensor.layout, slots.tensor.address
    shape_slot, element_slot, device_slot = slots.shape, slots.element, slots.device

    @compiled
    def read_position(self: int, x: int, place: int) -> bool:
        """Whether it is an integer tensor on the host with no axes. Its value goes to `place`."""
        if not is_plain_tensor(self, x, layout_slot):
            return False
        layout, elements = word(x, layout_slot), item(self, table.INDEX_ELEMENTS)
        if length(word(layout, shape_slot)) or word(layout, device_slot) != item(self, table.HOST):
            return False
        for i in range(length(elements)):
            if item(elements, i) == word(layout, element_slot):
                nbytes = 1 << i % _FIRST_UNSIGNED
                set_word(place, 0, 0)
                table.copy_bytes(place, integer_bits(word(x, address_slot)), nbytes)
                spare = 64 - 8 * nbytes if i < _FIRST_UNSIGNED else 0
                set_word(place, 0, word(place, 0) << spare >> spare)
                return True
        return False

    return read_position


@compiled
def _read_slice(self: int, part: int, size: int, bounds: int) -> int:
    """Gives its length, or -1 if Python must read it. Its start, stop and step go to `bounds`."""
    start, stop, given_step = (
        word(part, FIRST_FIELD),
        word(part, FIRST_FIELD + 1),
        word(part, FIRST_FIELD + 2),
    )
    step = 1
    if given_step != item(self, NONE):
        if not read_integer(self, given_step, bounds) or word(bounds, 0) == 0 or word(bounds, 0) < -_FARTHEST:
            return -1
        step = word(bounds, 0)
    if start == item(self, NONE):
        set_word(bounds, 0, 0 if step > 0 else _FARTHEST)
    elif not read_integer(self, start, bounds):
        return -1
    if stop == item(self, NONE):
        set_word(bounds, 1, _FARTHEST if step > 0 else -_FARTHEST)
    elif not read_integer(self, stop, bounds + WORD):
        return -1
    set_word(bounds, 2, step)
    return _fit_slice(size, bounds, bounds + WORD, step)


def _index_describer(slots: Slots) -> Any:
    read_position, layout_slot = _position_reader(slots), slots.tensor.layout
    shape_slot, strides_slot = slots.shape, slots.strides

    @compiled
    def describe_index(self: int, x: int, index: int, key: int) -> tuple[int, int]:
        """Writes the layout and two words for each item, and gives the key's size and the view's offset."""
        is_tuple = type_of(index) == item(self, TUPLE)
        count, axis, offset, bounds = length(index) if is_tuple else 1, 0, 0, stack_words(3)
        if count > MOST_AXES or not is_plain_tensor(self, x, layout_slot):
            return 0, 0
        layout = word(x, layout_slot)
        shape, strides = word(layout, shape_slot), word(layout, strides_slot)
        set_word(key, 0, layout)
        for i in range(count):
            part, kind, step = item(index, i) if is_tuple else index, _NEW_AXIS, 0
            if part == item(self, ELLIPSIS):
                kind, end = _OTHER_AXES, length(shape)
                for later in range(i + 1, count):
                    end -= item(index, later) != item(self, NONE)
                if end < axis:
                    return 0, 0
                axis = end
            elif part != item(self, NONE):
                if axis == length(shape):
                    return 0, 0
                size = integer_bits(item(shape, axis))
                if type_of(part) == item(self, SLICE):
                    kind = _read_slice(self, part, size, bounds)
                    if kind < 0:
                        return 0, 0
                    step = word(bounds, 2)
                else:
                    kind = _INTEGER if read_integer(self, part, bounds) else _INTEGER_TENSOR
                    if kind == _INTEGER_TENSOR and not read_position(self, part, bounds):
                        return 0, 0
                    if not -size <= word(bounds, 0) < size:
                        return 0, 0
                    set_word(bounds, 0, word(bounds, 0) + (size if word(bounds, 0) < 0 else 0))
                offset += word(bounds, 0) * integer_bits(item(strides, axis))
                axis += 1
            set_word(key, 1 + 2 * i, kind)
            set_word(key, 2 + 2 * i, step)
        return 1 + 2 * count, offset

    return describe_index


def build_index(slots: Slots) -> Callable[..., Any]:
    describe_index, view_of, snapshot_of = _index_describer(slots), _viewer(slots), _element_copier(slots)

    def call(self: int, given: int, count: int) -> int:
        key, size, offset = stack_words(_MOST_KEY_WORDS), 0, 0
        if count == 2:
            size, offset = describe_index(self, word(given, 0), word(given, 1), key)
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        x, layout, words = word(given, 0), item(lesson, SUBJECT), words_of(lesson)
        if word(words, _BYTES_TO_COPY):
            result = snapshot_of(self, layout, x, offset, word(words, _BYTES_TO_COPY))
        else:
            result = view_of(self, layout, x, offset if word(words, _SIZE) else 0)
        drop(lesson)
        return result

    return call


def build_assign(slots: Slots) -> Callable[..., Any]:
    describe_index, view_of, scalar_slot = _index_describer(slots), _viewer(slots), slots.is_scalar
    layout_slot, storage_slot, address_slot = slots.tensor[:3]

    @compiled
    def changes_nothing(self: int, view: int, value: int) -> bool:
        """`x[key] += y` ends by assigning the view to itself."""
        if type_of(value) != type_of(view) or word(value, layout_slot) != word(view, layout_slot):
            return False
        is_same = integer_bits(word(value, address_slot)) == integer_bits(word(view, address_slot))
        return is_same and table.is_writeable(self, word(view, storage_slot))

    def call(self: int, given: int, count: int) -> int:
        key, size, offset = stack_words(_MOST_KEY_WORDS), 0, 0
        if count == 3:
            size, offset = describe_index(self, word(given, 0), word(given, 1), key)
        if size:
            is_known = table.describe_operand(
                self, word(given, 2), key + size * WORD, layout_slot, scalar_slot
            )
            size = size + 2 if is_known else 0
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        offset = offset if word(words_of(lesson), _SIZE) else 0
        view, value = view_of(self, item(lesson, SUBJECT), word(given, 0), offset), word(given, 2)
        is_done = view != 0
        if is_done and not changes_nothing(self, view, value):
            written = objects.call(item(lesson, EXTRA), view, value)
            is_done = written != 0
            drop(written)
        drop(view)
        drop(lesson)
        result = item(self, NONE) if is_done else 0
        keep(result)
        return result

    return call


@compiled
def _describe_integers(self: int, parameters: int, key: int) -> int:
    """Writes how deep in tuples they lie, and their values, and gives the key's size."""
    depth, inner = 0, parameters
    while type_of(inner) == item(self, TUPLE) and length(inner) == 1:
        depth, inner = depth + 1, item(inner, 0)
    is_tuple = type_of(inner) == item(self, TUPLE)
    count = length(inner) if is_tuple else 0 if inner == item(self, NONE) else 1
    if count > MOST_AXES:
        return 0
    set_word(key, 1, 2 * depth + is_tuple)
    for i in range(count):
        if not read_integer(self, item(inner, i) if is_tuple else inner, key + (2 + i) * WORD):
            return 0
    return 2 + count


def build_view(slots: Slots) -> Callable[..., Any]:
    view_of, layout_slot = _viewer(slots), slots.tensor.layout

    def call(self: int, given: int, count: int) -> int:
        key, size = stack_words(_MOST_KEY_WORDS), 0
        if 1 <= count <= 2 and is_plain_tensor(self, word(given, 0), layout_slot):
            set_word(key, 0, word(word(given, 0), layout_slot))
            size = _describe_integers(self, word(given, 1), key) if count == 2 else 1
        lesson = find(self, key, size)
        if lesson <= 0:
            return leave_to_python(self, given, count, lesson, key, size)
        view = view_of(self, item(lesson, SUBJECT), word(given, 0), word(words_of(lesson), _OFFSET))
        drop(lesson)
        return view

    return call

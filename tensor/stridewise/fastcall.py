"""Allocates a CPU tensor, or checks that one may be written, and runs its kernel, in one compiled call.

In Python the same steps take longer than NumPy's whole op. The code reads and fills `__slots__` by offset.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from stridewise.base import TensorBase
from stridewise.layout import Layout
from stridewise.memory import POOLED_FROM_BYTES, Storage, allocator_for
from stridewise_kernels.cpu import entry, objects
from stridewise_kernels.cpu.buffers import ALIGNMENT
from stridewise_kernels.cpu.native import WORD, external, least, set_word, stack_words, word
from stridewise_kernels.cpu.objects import drop, integer_bits, item, new_integer, new_object, share
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import compiled
from stridewise_kernels.registry import Run

TENSOR, FLOAT, INTEGER = range(3)  # the kinds of operand

# The objects of every call's state, then those of one that allocates, and those of one that writes.
_NONE, _LAUNCH, _FAILED = range(1, 4)
_TENSOR_CLASS, _STORAGE_CLASS, _LAYOUT, _ZERO, _LEASE = range(4, 9)
_CAREFULLY, _IS_WRITEABLE, _TRUE = range(4, 7)
# Its numbers. Each operand's kind follows, and for a write each operand's `Danger`.
_NBYTES, _IS_BRIEF, _COUNT, _KINDS = range(4)

_is_true = external("PyObject_IsTrue")


class Danger(NamedTuple):
    """An operand may overlap the output if it starts between these distances after it."""

    least: int
    most: int
    is_safe_at_zero: bool


class Slots(NamedTuple):
    """Offsets in words."""

    layout: int
    storage: int
    address: int
    base: int
    owner: int
    writes: int


@cache
def slots() -> Slots:
    fields = [objects.slot_of(TensorBase, name) for name in ("_layout", "_storage", "_address", "_base")]
    return Slots(*fields, *[objects.slot_of(Storage, name) for name in ("owner", "writes")])


@compiled
def _launch(self: int, out: int, operands: int, count: int, address_slot: int) -> bool:
    """Whether all went well; otherwise an exception is set."""
    numbers = objects.numbers_in(self)
    is_brief, used = word(numbers, _IS_BRIEF), least(count, word(numbers, _COUNT))
    arguments = stack_words(used + 1)
    set_word(arguments, 0, integer_bits(out) if is_brief else out)
    for i in range(used):
        kind = word(numbers, _KINDS + i)
        number = word(word(operands, i), address_slot) if kind == TENSOR else word(operands, i)
        if is_brief:
            number = entry.float_bits(number) if kind == FLOAT else integer_bits(number)
        set_word(arguments, i + 1, number)
    if is_brief:
        status = entry.run_briefly(objects.bytes_address(item(self, _LAUNCH)), arguments)
    else:
        answer = objects.vector_call(item(self, _LAUNCH), arguments, used + 1, 0)
        if answer == 0:
            return False
        status = _is_true(answer) & 1
        drop(answer)
    if status == 0 or item(self, _FAILED) == item(self, _NONE):
        return True
    answer = objects.vector_call(item(self, _FAILED), operands, count, 0)
    drop(answer)
    return answer != 0


def _build_allocating(slots: Slots) -> Callable[..., Any]:
    layout_slot, storage_slot, address_slot, base_slot, owner_slot, writes_slot = slots

    def call(self: int, operands: int, count: int) -> int:
        tensor, none = new_object(item(self, _TENSOR_CLASS), 0), item(self, _NONE)
        if tensor == 0:
            return 0
        share(tensor, layout_slot, item(self, _LAYOUT))
        share(tensor, base_slot, none)
        if item(self, _LEASE) == none:
            storage = new_object(item(self, _STORAGE_CLASS), 0)
            set_word(tensor, storage_slot, storage)
            memory = (
                objects.new_bytes(0, word(objects.numbers_in(self), _NBYTES) + ALIGNMENT) if storage else 0
            )
            if memory:
                set_word(storage, owner_slot, memory)
                share(storage, writes_slot, item(self, _ZERO))
                start = objects.bytes_address(memory) + ALIGNMENT - 1 & -ALIGNMENT
                set_word(tensor, address_slot, new_integer(start))
        else:
            pair = objects.call(item(self, _LEASE))
            if pair:
                share(tensor, storage_slot, item(pair, 0))
                share(tensor, address_slot, item(pair, 1))
                drop(pair)
        address = word(tensor, address_slot)
        if address and (item(self, _LAUNCH) == none or _launch(self, address, operands, count, address_slot)):
            return tensor
        drop(tensor)
        return 0

    return call


def _build_writing(slots: Slots) -> Callable[..., Any]:
    storage_slot, address_slot, writes_slot = slots.storage, slots.address, slots.writes

    def call(self: int, given: int, count: int) -> int:
        numbers, destination = objects.numbers_in(self), word(given, 0)
        storage, address = word(destination, storage_slot), word(destination, address_slot)
        is_writeable = objects.attribute(storage, item(self, _IS_WRITEABLE))
        if is_writeable == 0:
            return 0
        drop(is_writeable)
        is_safe, used = is_writeable == item(self, _TRUE), word(numbers, _COUNT)
        for i in range(least(count - 1, used)):
            if word(numbers, _KINDS + i) == TENSOR:
                distance = integer_bits(word(word(given, i + 1), address_slot)) - integer_bits(address)
                at = _KINDS + used + 3 * i
                if word(numbers, at) < distance < word(numbers, at + 1):
                    is_safe = is_safe and distance == 0 and word(numbers, at + 2) != 0
        if not is_safe:
            return objects.vector_call(item(self, _CAREFULLY), given, count, 0)
        before = word(storage, writes_slot)
        after = new_integer(integer_bits(before) + 1)
        if after == 0:
            return 0
        set_word(storage, writes_slot, after)
        drop(before)
        if not _launch(self, address, given + WORD, count - 1, address_slot):
            return 0
        objects.keep(destination)
        return destination

    return call


@cache
def _door(build: loader.Builder) -> Callable[[object], Callable[..., Any]]:
    return entry.binder(loader.address_of(build, slots()))


def allocating_call(
    tensor_class: type,
    layout: Layout,
    launch: Run | None = None,
    kinds: Sequence[int] = (),
    failed: Callable[..., None] | None = None,
) -> Callable[..., Any]:
    """A function of operands of those kinds that returns a new tensor, filled by the launch if there is one.

    `failed(*operands)` is called if the launch gives a status.
    """
    brief = entry.brief_launch(launch)
    lease = allocator_for(layout.device, layout.nbytes) if layout.nbytes >= POOLED_FROM_BYTES else None
    numbers = [layout.nbytes, brief is not None, len(kinds), *kinds]
    return _door(_build_allocating)(
        objects.state(numbers, None, brief or launch, failed, tensor_class, Storage, layout, 0, lease)
    )


def writing_call(
    launch: Run,
    kinds: Sequence[int],
    dangers: Sequence[Danger],
    failed: Callable[..., None],
    carefully: Callable[..., Any],
) -> Callable[..., Any]:
    """A function of a destination and operands. `carefully` takes the calls that are not plainly safe."""
    brief = entry.brief_launch(launch)
    numbers = [0, brief is not None, len(kinds), *kinds, *[n for danger in dangers for n in danger]]
    return _door(_build_writing)(
        objects.state(numbers, None, brief or launch, failed, carefully, "is_writeable", True)
    )

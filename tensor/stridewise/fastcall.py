"""Allocates a small CPU tensor and runs its kernel in one call into compiled code.

In Python the same steps take longer than NumPy's whole op. The code fills in `__slots__` by their offsets,
which it finds by setting each one on a sample object.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from stridewise.base import TensorBase
from stridewise.layout import Layout
from stridewise.memory import Storage
from stridewise_kernels.cpu import entry
from stridewise_kernels.cpu.buffers import ALIGNMENT
from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import compiled

TENSOR, FLOAT, INTEGER = range(3)  # the kinds of operand

# A call's words: sizes, the addresses of objects that it keeps alive, and then each operand's kind.
_NBYTES, _TENSOR_CLASS, _STORAGE_CLASS, _LAYOUT, _NONE, _ZERO, _LAUNCH, _KINDS = range(8)
_FIRST_ITEM = tuple.__basicsize__ // WORD

_new_object, _new_bytes = external("PyType_GenericAlloc"), external("PyBytes_FromStringAndSize")
_keep, _drop = external("Py_IncRef"), external("Py_DecRef")


class _Slots(NamedTuple):
    """Offsets in words."""

    layout: int
    storage: int
    address: int
    base: int
    owner: int
    writes: int


def _slot(cls: type, name: str) -> int:
    sample: object = object.__new__(cls)
    marker = object()
    setattr(sample, name, marker)
    return list((ctypes.c_size_t * (cls.__basicsize__ // WORD)).from_address(id(sample))).index(id(marker))


@compiled
def _share(holder: int, slot: int, item: int) -> None:
    _keep(item)
    set_word(holder, slot, item)


def _build(slots: _Slots) -> Callable[..., Any]:
    layout_slot, storage_slot, address_slot, base_slot, owner_slot, writes_slot = slots

    def call(self: int, operands: int, count: int) -> int:
        words = entry.bytes_address(word(self, _FIRST_ITEM))
        memory = _new_bytes(0, word(words, _NBYTES) + ALIGNMENT)
        address = entry.bytes_address(memory) + ALIGNMENT - 1 & -ALIGNMENT if memory else 0
        boxed_address = entry.new_integer(address)
        storage = _new_object(word(words, _STORAGE_CLASS), 0)
        tensor = _new_object(word(words, _TENSOR_CLASS), 0)
        if memory == 0 or boxed_address == 0 or storage == 0 or tensor == 0:
            for part in (memory, boxed_address, storage, tensor):
                _drop(part)
            return 0  # with Python's MemoryError set
        set_word(storage, owner_slot, memory)
        _share(storage, writes_slot, word(words, _ZERO))
        set_word(tensor, storage_slot, storage)
        set_word(tensor, address_slot, boxed_address)
        _share(tensor, layout_slot, word(words, _LAYOUT))
        _share(tensor, base_slot, word(words, _NONE))
        if word(words, _LAUNCH):
            arguments = stack_words(count + 1)
            set_word(arguments, 0, address)
            for i in range(count):
                operand, kind = word(operands, i), word(words, _KINDS + i)
                if kind == FLOAT:
                    set_word(arguments, i + 1, entry.float_bits(operand))
                else:
                    number = word(operand, address_slot) if kind == TENSOR else operand
                    set_word(arguments, i + 1, entry.integer_bits(number))
            entry.run_briefly(entry.bytes_address(word(words, _LAUNCH)), arguments)
        return tensor

    return call


@cache
def _door() -> Callable[[object], Callable[..., Any]]:
    fields = [_slot(TensorBase, name) for name in ("_layout", "_storage", "_address", "_base")]
    fields += [_slot(Storage, name) for name in ("owner", "writes")]
    return entry.binder(loader.address_of(_build, _Slots(*fields)))


def allocating_call(tensor_class: type, layout: Layout, launch: bytes | None, kinds: Sequence[int]) -> Any:
    """A function of operands of those kinds that returns a new tensor, filled by the brief launch if any."""
    kept = tensor_class, Storage, layout, None, 0
    words = array("q", (layout.nbytes, *map(id, kept), id(launch) if launch else 0, *kinds))
    return _door()((words.tobytes(), launch, kept))

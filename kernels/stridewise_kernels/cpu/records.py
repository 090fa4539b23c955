"""Hands a plan's numbers to its kernel: one NamedTuple class describes them on both sides.

A field is an int, `Strides` (one int for each operand) or a `Nest` (any number of axes).
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any, get_origin, get_type_hints

from stridewise_kernels.cpu.native import WORD, fixed_word
from stridewise_kernels.dtypes import int64, uint64
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.scalar.value import Value, quotient

Nest = list[Axis]  # compiled code sees an address, to be given to `locate`
Pointers = Any  # in compiled code: an address, position or scalar for each operand


def encode(record: Sequence[Any]) -> array[int]:
    words: list[int] = []
    nests = []
    for field in record:
        if type(field) is tuple:
            words += field
        elif type(field) is list:
            nests.append((len(words), field))
            words.append(0)
        else:
            words.append(field)
    for slot, axes in nests:
        words[slot] = len(words) * WORD
        axes = [axis for axis in axes if axis.size != 1]
        words.append(len(axes))
        for size, strides in axes:
            words.append(size)
            words += strides
    return array("q", words)


@cache
def reader(record: Any, operands: int) -> Any:
    """A staged function from the address of `encode`'s words to an instance of the class `record`."""

    def read(address: Value) -> Any:
        fields: list[Any] = []
        at = 0
        for annotation in map(get_origin, get_type_hints(record).values()):
            words = tuple(fixed_word(address, at + i) for i in range(operands if annotation is tuple else 1))
            fields.append(words if annotation is tuple else address + words[0] if annotation else words[0])
            at += len(words)
        return record(*fields)

    return staged(read)


@cache
def argument_reader(count: int) -> Any:
    """A staged function that adds a launch's arguments to the plan's offsets."""
    return staged(lambda address, offsets: tuple(fixed_word(address, i) + offsets[i] for i in range(count)))


@staged
def advance(pointers: Pointers, strides: Any, steps: Value) -> Pointers:
    return tuple(at + steps * stride for at, stride in zip(pointers, strides, strict=True))


@staged
def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """`divmod` of counts, without the sign and zero tests of Python's."""
    whole = quotient(a.bits_as(uint64), b.bits_as(uint64)).bits_as(int64)
    return whole, a - whole * b


@staged
def _take_axis(nest: Value, axis: Value, index: Value, pointers: Pointers) -> tuple[Value, Pointers]:
    entry = nest + WORD * (1 + axis * (1 + len(pointers)))
    rest, position = divide(index, fixed_word(entry, 0))
    return rest, advance(pointers, [fixed_word(entry, 1 + i) for i in range(len(pointers))], position)


@compiled
def locate(nest: int, index: int, pointers: Pointers) -> Pointers:
    """The operands' pointers at the `index`-th point of the nest."""
    for axis in range(fixed_word(nest, 0)):
        index, pointers = _take_axis(nest, axis, index, pointers)
    return pointers

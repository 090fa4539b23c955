"""Hands a plan's numbers to its kernel: one NamedTuple class describes them on both sides.

A field is an int, `Strides` (one int for each operand), a `Nest` (any number of axes) or bytes, which
compiled code sees as their address.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import count, islice
from typing import Any, get_origin, get_type_hints

from stridewise_kernels.cpu.native import WORD, fixed_word, repeat
from stridewise_kernels.dtypes import int64, uint64
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.scalar.value import Value, quotient

Nest = list[Axis]  # compiled code sees an address, to be given to `locate`
Pointers = Any  # in compiled code: an address, position or scalar for each operand


def encode(record: Sequence[Any]) -> array[int]:
    words: list[int] = []
    nests, tables = [], []
    for field in record:
        if type(field) is tuple:
            words += field
        elif type(field) is list:
            nests.append((len(words), field))
            words.append(0)
        elif type(field) is bytes:
            tables.append((len(words), field))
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
    encoded = array("q", words)
    for slot, table in tables:
        encoded[slot] = len(encoded) * WORD
        encoded.frombytes(table + bytes(-len(table) % WORD))
    return encoded


@cache
def reader(records: tuple[Any, ...], operands: int) -> Any:
    """A staged function from the address of `encode`'s words to an instance of each class in turn."""

    def read(address: Value) -> tuple[Any, ...]:
        words = (fixed_word(address, at) for at in count())

        def field(annotation: Any) -> Any:
            if get_origin(annotation) is tuple:
                return tuple(islice(words, operands))
            is_address = annotation is bytes or get_origin(annotation) is list
            return address + next(words) if is_address else next(words)

        return tuple(record(*map(field, get_type_hints(record).values())) for record in records)

    return staged(read)


@cache
def argument_reader(arguments: int) -> Any:
    """A staged function that adds a launch's arguments to the first of the plan's offsets."""

    def read(address: Value, offsets: Any) -> Pointers:
        return tuple(at + fixed_word(address, i) if i < arguments else at for i, at in enumerate(offsets))

    return staged(read)


@staged
def advance(pointers: Pointers, strides: Any, steps: Value) -> Pointers:
    return tuple(at + steps * stride for at, stride in zip(pointers, strides, strict=True))


@staged
def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """`divmod` of counts, without the sign and zero tests of Python's."""
    whole = quotient(a.bits_as(uint64), b.bits_as(uint64)).bits_as(int64)
    return whole, a - whole * b


@staged
def locate(nest: Value, index: Value, pointers: Pointers) -> Pointers:
    """The operands' pointers at the `index`-th point of the nest."""

    def take_axis(axis: Value, state: list[Value]) -> list[Value]:
        entry = nest + WORD * (1 + axis * (1 + len(pointers)))
        rest, position = divide(state[0], fixed_word(entry, 0))
        return [rest, *advance(state[1:], [fixed_word(entry, 1 + i) for i in range(len(pointers))], position)]

    return tuple(repeat(fixed_word(nest, 0), [index, *pointers], take_axis)[1:])

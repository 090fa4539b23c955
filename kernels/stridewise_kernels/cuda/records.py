"""Hands a plan's numbers to its kernel as parameters, each of one 64-bit word.

A record is a NamedTuple of ints, floats, tuples and nests. The kernel sees the same record with a `Value` for
each number. Its ints are int32 wherever every count and every operand's span allows, since 64-bit arithmetic
costs a GPU two to four times as much.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.hardware import gpu
from stridewise_kernels.dtypes import DType, float64, int32, int64, unsigned
from stridewise_kernels.plan.axes import Axis, padded, size_of
from stridewise_kernels.scalar.value import Value

NARROW_REACH = 1 << 30  # leaves room for the threads that overshoot the end

Integer = Any  # an int in a plan, and a Value in its kernel
Nest = Any  # a list of axes in a plan, and a tuple of `Step`s in its kernel


class Step(NamedTuple):
    """An axis, with what it takes to divide by its size: a GPU has no integer divider."""

    size: Integer
    multiplier: Integer
    shift: Integer
    strides: tuple[Integer, ...]


def power_of_two_above(n: int) -> int:
    """The least that is no smaller than n."""
    return 1 << max(n - 1, 0).bit_length()


def nest_of(axes: Sequence[Axis], least: int = 1) -> list[Axis]:
    """Padded to a power of two, so that few ranks need kernels of their own."""
    real = [axis for axis in axes if axis.size != 1]
    return padded(real, power_of_two_above(max(len(real), least)), len(axes[0].strides))


def _step(axis: Axis, bits: int) -> Step:
    """n // size is (n + the high half of n * multiplier) >> shift, for any n below 2**(bits - 1)."""
    shift = (axis.size - 1).bit_length()
    return Step(axis.size, (((1 << shift) - axis.size) << bits) // axis.size + 1, shift, axis.strides)


def _reach(field: Any) -> int:
    """A bound on any index or offset that a kernel can form from the field."""
    if isinstance(field, list):
        spans = zip(*([axis.size * abs(step) for step in axis.strides] for axis in field), strict=True)
        return max(size_of(field), *map(sum, spans))
    if isinstance(field, tuple):
        return max(map(_reach, field), default=0)
    return abs(field) if isinstance(field, int) else 0


def _rebuilt(field: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(field, tuple):
        return convert(field)
    items = [_rebuilt(item, convert) for item in field]
    return tuple(items) if type(field) is tuple else type(field)(*items)


def encode(record: Any) -> tuple[Any, bytes, DType]:
    """The record with a letter for each number, those numbers' bytes, and the dtype of the kernel's ints."""
    nests = sum(_reach(field) for field in record if isinstance(field, list))
    index = int32 if max(nests, _reach(record)) < NARROW_REACH else int64
    words = bytearray()

    def pack(field: Any) -> Any:
        if isinstance(field, list):
            return _rebuilt(tuple(_step(axis, index.bits) for axis in field), pack)
        is_float = isinstance(field, float)
        words.extend(struct.pack("d", field) if is_float else struct.pack("Q", field % (1 << 64)))
        return "f" if is_float else "i"

    return _rebuilt(record, pack), bytes(words), index


def decode(outline: Any, words: Iterator[Value], index: DType) -> Any:
    return _rebuilt(
        outline, lambda kind: next(words).bits_as(float64) if kind == "f" else next(words).to(index)
    )


def coordinates(nest: Nest, index: Value) -> list[Value]:
    """Of the `index`-th point of the nest."""
    found, bits = [], unsigned(index.dtype.size)
    for step in nest[:-1]:
        n = index.bits_as(bits)
        rest = (
            (gpu().multiply_high(n, step.multiplier.bits_as(bits)) + n) >> step.shift.bits_as(bits)
        ).bits_as(index.dtype)
        found.append(index - rest * step.size)
        index = rest
    return [*found, index]


def offset_at(nest: Nest, point: Sequence[Value], operand: int) -> Value:
    first, *others = (at * step.strides[operand] for at, step in zip(point, nest, strict=True))
    total: Value = sum(others, first)
    return total


def locate(nest: Nest, index: Value) -> list[Value]:
    """Each operand's offset at the `index`-th point of the nest."""
    point = coordinates(nest, index)
    return [offset_at(nest, point, operand) for operand in range(len(nest[0].strides))]

"""The loop nest under a strided operation: drop, flip, reorder and coalesce its axes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

Shape = tuple[int, ...]
Strides = tuple[int, ...]


class Axis(NamedTuple):
    size: int
    strides: Strides  # one for each operand


def axes_of(shape: Shape, operand_strides: Sequence[Strides]) -> list[Axis]:
    """The axes that need a loop, last first. Like every list of axes, it starts with the innermost."""
    by_axis = zip(shape, zip(*operand_strides, strict=True), strict=True)
    return [Axis(size, strides) for size, strides in by_axis if size != 1][::-1]


def kept_and_reduced(
    shape: Shape, operand_strides: Sequence[Strides], reduced_axes: Collection[int]
) -> tuple[list[Axis], list[Axis]]:
    """`axes_of`, in two lists."""
    kept: list[Axis] = []
    reduced: list[Axis] = []
    for axis, (size, strides) in enumerate(zip(shape, zip(*operand_strides, strict=True), strict=True)):
        if size != 1:
            (reduced if axis in reduced_axes else kept).insert(0, Axis(size, strides))
    return kept, reduced


def distance(axis: Axis, operand: int) -> int:
    """How far apart an operand's elements lie along the axis. A broadcast counts as the farthest."""
    return abs(axis.strides[operand]) or 1 << 63


def flip(axes: list[Axis], leader: int, offsets: Strides) -> tuple[list[Axis], Strides]:
    """Walk each axis in the direction in which the leading operand's addresses rise."""
    flipped = []
    for axis in axes:
        if axis.strides[leader] < 0:
            offsets = tuple(
                at + (axis.size - 1) * step for at, step in zip(offsets, axis.strides, strict=True)
            )
            axis = Axis(axis.size, tuple(-step for step in axis.strides))
        flipped.append(axis)
    return flipped, offsets


def reorder(axes: list[Axis], leader: int) -> list[Axis]:
    """Follow the leading operand through memory. Axes along which it is broadcast go outermost."""
    return sorted(axes, key=lambda axis: distance(axis, leader))


def coalesce(axes: Iterable[Axis]) -> list[Axis]:
    """Merge neighbours that every operand steps through as one.

    A (4, 5) float32 array has axes (5, stride 4) and (4, stride 20). Five steps of the first make one of
    the second, so they become (20, stride 4).
    """
    merged: list[Axis] = []
    for axis in axes:
        if merged and axis.strides == tuple([merged[-1].size * step for step in merged[-1].strides]):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return merged


def padded(axes: list[Axis], count: int, operands: int) -> list[Axis]:
    """At least `count` axes, for a kernel whose loops always exist."""
    return axes + [Axis(1, (0,) * operands)] * (count - len(axes))


def size_of(axes: Iterable[Axis]) -> int:
    size = 1
    for axis in axes:
        size *= axis.size
    return size


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """A block length that cuts `size` into the fewest near-equal blocks of about `most` or less."""
    return ceil_div(ceil_div(size, ceil_div(size, max(most, 1))), multiple) * multiple


def blocked(axis: Axis, block: int) -> Axis:
    """The axis that counts blocks of another."""
    return Axis(ceil_div(axis.size, block), tuple([block * step for step in axis.strides]))

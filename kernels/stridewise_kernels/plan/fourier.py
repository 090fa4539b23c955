"""The plan of a Fourier transform of each line along one axis."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, reorder, size_of

LONGEST_LINE = 8000  # two copies of a vector of lines must fit a thread's scratch
_GREATEST_RADIX = 256  # the work for each point grows with it
_LEAST_LINES, _ENOUGH_LINES = 4, 16
LONGEST_LONE_LINE = 512  # up to which a kernel with most lanes idle beats folding the line


class Fourier(NamedTuple):
    """The operands are the output and the input. There are at least two other axes.

    A real output is the transform of a Hermitian line, of which the input holds the first half.
    """

    operands: tuple[Node, Node]
    line: Axis
    read: int  # points of the input; zeros follow them
    written: int
    is_inverse: bool
    scale: float
    others: list[Axis]


def radices(length: int) -> list[int] | None:
    """The factors of the length, one for each pass, or None if one is too great."""
    found = []
    for radix in (4, 2, *range(3, _GREATEST_RADIX, 2)):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def plan_fourier(
    dtypes: tuple[DType, DType],
    shapes: tuple[Shape, Shape],
    strides: tuple[Strides, Strides],
    axis: int,
    length: int,
    is_inverse: bool,
    scale: float,
) -> Fourier | None:
    """Each pair is the output's and the input's. None where the lines are too few, too long or too prime."""
    others = axes_of((*shapes[0][:axis], 1, *shapes[0][axis + 1 :]), strides)
    others = padded(coalesce(reorder(others, 1)), 2, 2)
    others.sort(key=lambda each: -min(each.size, _ENOUGH_LINES))  # lanes take the fastest that fills them
    is_lone = length <= LONGEST_LONE_LINE and size_of(others) < _ENOUGH_LINES
    if (others[0].size < _LEAST_LINES and not is_lone) or length > LONGEST_LINE or radices(length) is None:
        return None
    read = min(shapes[1][axis], length if dtypes[0].kind == "c" else length // 2 + 1)
    operands = Node(MEMORY, dtypes[0]), Node(MEMORY, dtypes[1])
    line = Axis(length, (strides[0][axis], strides[1][axis]))
    return Fourier(operands, line, read, shapes[0][axis], is_inverse, scale, others)


def across_lines(plan: Fourier) -> str:
    return f"each lane takes a line of {plan.line.size} points, in passes of radix {radices(plan.line.size)}"

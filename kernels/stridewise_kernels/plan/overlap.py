"""Whether strided views can touch the same bytes. Strides are in bytes."""

from __future__ import annotations

from stridewise_kernels.plan.axes import Shape, Strides


def extent(shape: Shape, strides: Strides, itemsize: int) -> tuple[int, int]:
    """The half-open range of byte offsets that a view covers, relative to its first element."""
    low, high = 0, itemsize
    for size, stride in zip(shape, strides, strict=True):
        if size == 0:
            return 0, 0
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def may_overlap_itself(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """False proves that all elements are distinct: each axis steps past all that the faster ones cover."""
    covered = itemsize
    for stride, size in sorted((abs(stride), size) for size, stride in zip(shape, strides, strict=True)):
        if size > 1:
            if stride < covered:
                return 0 not in shape
            covered += (size - 1) * stride
    return False


def interleave_apart(distance: int, a: tuple[Shape, Strides, int], b: tuple[Shape, Strides, int]) -> bool:
    """True proves that two views with overlapping extents share no byte; `b` starts `distance` after `a`.

    Columns of one matrix, or its even and odd elements, repeat with a common period. It is enough that
    what each covers within one period is apart.
    """
    for period in {abs(stride) for size, stride in zip(*a[:2], strict=True) if size > 1 and stride}:
        (a_low, a_high), (b_low, b_high) = (
            extent(shape, tuple(stride if stride % period else 0 for stride in strides), itemsize)
            for shape, strides, itemsize in (a, b)
        )
        start = (distance + b_low - a_low) % period
        if a_high - a_low <= start and start + b_high - b_low <= period:
            return True
    return False

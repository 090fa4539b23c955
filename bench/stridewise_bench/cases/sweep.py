"""A few cases of each family, repeated over sizes. The cases of one series share a name."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from stridewise_bench.cases.case import Case, case, copy, matmul, reduction
from stridewise_bench.cases.operand import f32, positive


class _Series(NamedTuple):
    family: str
    at: Callable[[int], Case]
    # How many of the operand's axes grow with the argument of `at`, and the elements in the others.
    growing_axes: int
    fixed_elements: int = 1
    # A transposed copy of one row is no copy at all.
    smallest: int = 1
    largest: int | None = None


_SERIES = [
    _Series("elementwise", lambda n: case("add", "a + b", f32(n), f32(n)), 1),
    _Series("elementwise", lambda n: case("exp", "xp.exp(a)", f32(n)), 1),
    _Series("broadcast", lambda n: case("row", "a + b", f32(n, n), f32(n)), 2),
    _Series("broadcast", lambda n: case("inner axis of 3", "a + b", f32(n, 3), f32(3)), 1, 3),
    _Series("strided", lambda n: copy("transpose", "a.T", f32(n, n)), 2, smallest=2),
    _Series("strided", lambda n: copy("HWC to CHW", "a.permute(2, 0, 1)", f32(n, n, 3)), 2, 3, smallest=2),
    _Series("reduce", lambda n: reduction("sum all", "sum", positive(n)), 1),
    _Series("reduce", lambda n: reduction("sum axis 0", "sum", positive(n, n), 0), 2),
    _Series("reduce", lambda n: reduction("max axis 1", "max", f32(n, n), 1), 2),
    _Series("matmul", lambda n: matmul("square", f32, n, n, n), 2, largest=2048),
    _Series("matmul", lambda n: case("matrix-vector", "a @ b", f32(n, n), f32(n), axes="mk,k"), 2),
]


def sweep_cases(max_elements: int) -> list[Case]:
    """Every series, with the element count of its first operand doubling up to `max_elements`."""
    return [
        replace(series.at(extent), family=series.family)
        for series in _SERIES
        for extent in _extents(series, max_elements)
    ]


def _extents(series: _Series, max_elements: int) -> list[int]:
    """Powers of two alternating with odd numbers, then the largest extent that fits."""
    room = max_elements // series.fixed_elements
    largest = room if series.growing_axes == 1 else math.isqrt(room)
    largest = min(largest, series.largest or largest)
    extents = {largest}
    for doublings in range(room.bit_length()):
        extent = round(2 ** (doublings / series.growing_axes))
        extents.add(extent | 1 if doublings % 2 else extent)
    return sorted(extent for extent in extents if series.smallest <= extent <= largest)

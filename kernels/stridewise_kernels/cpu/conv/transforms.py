"""Winograd's transforms for 3 x 3 taps, on vectors of channels. Tiles are lists, row by row.

A tile of m x m results is a product of polynomials, which is evaluated at m + 2 points along each axis and
then interpolated. The points are 0, pairs ±p, and infinity. For m = 4, ±5/8 and ±3/2 lose fewer digits than
the usual ±1 and ±2, and with FMA they take no more instructions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stridewise_kernels.cpu.conv.patches import load_rows
from stridewise_kernels.cpu.native import cpu
from stridewise_kernels.dtypes import float32
from stridewise_kernels.jit import target
from stridewise_kernels.scalar.value import Value, fma

_A, _B = 0.625, 1.5
_PAIRS = {2: (1.0,), 4: (_A, _B)}
# The product of each point's distances to the others: for 0, and for each pair.
_SCALES = {
    2: (-1.0, 2.0),
    4: (_A**2 * _B**2, 2 * _A**2 * (_A**2 - _B**2), 2 * _B**2 * (_B**2 - _A**2)),
}


def points(tile: int) -> int:
    """In a transformed tile."""
    return (tile + 2) ** 2 if tile else 0


def load_all(at: Value, stride: Value, count: int) -> list[Value]:
    return load_rows(at, stride, float32, count, target.current().lanes(float32))


def any_not_finite(values: Sequence[Value]) -> Value:
    """An integer that is 0 if all lanes of all values, and their sums, are finite."""
    while len(values) > 1:
        values = [*map(Value.__add__, values[::2], values[1::2]), *values[len(values) // 2 * 2 :]]
    return cpu().lane_bits(~(abs(values[0]) < math.inf))


def _both_ways(
    along: Callable[[Sequence[Value]], list[Value]], values: Sequence[Value], side: int
) -> list[Value]:
    columns = [along(values[j::side]) for j in range(side)]
    return [value for row in zip(*columns, strict=True) for value in along(row)]


def of_weights(tile: int, taps: Sequence[Value]) -> list[Value]:
    def along(g: Sequence[Value]) -> list[Value]:
        found = [g[0] * (1 / _SCALES[tile][0])]
        for p, scale in zip(_PAIRS[tile], _SCALES[tile][1:], strict=True):
            even = fma(g[2], p * p / scale, g[0] * (1 / scale))
            found += [fma(g[1], p / scale, even), fma(g[1], -p / scale, even)]
        return [*found, g[2]]

    return _both_ways(along, taps, 3)


def of_input(tile: int, pixels: Sequence[Value]) -> list[Value]:
    def along(d: Sequence[Value]) -> list[Value]:
        if tile == 2:
            return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
        first, last = (fma(d[i], _A**2 * _B**2, fma(d[i + 2], -(_A**2 + _B**2), d[i + 4])) for i in (0, 1))
        found = []
        for p, other in ((_A, _B), (_B, _A)):
            even, odd = fma(d[2], -(other**2), d[4]), fma(d[1], -(other**2), d[3])
            found += [fma(odd, p, even), fma(odd, -p, even)]
        return [first, *found, last]

    return _both_ways(along, pixels, tile + 2)


def of_sums(tile: int, sums: Sequence[Value]) -> list[Value]:
    def along(m: Sequence[Value]) -> list[Value]:
        even, odd = m[1] + m[2], m[1] - m[2]
        if tile == 2:
            return [m[0] + even, odd + m[3]]
        far_even, far_odd = m[3] + m[4], m[3] - m[4]
        return [
            m[0] + even + far_even,
            fma(far_odd, _B, odd * _A),
            fma(far_even, _B**2, even * _A**2),
            fma(far_odd, _B**3, fma(odd, _A**3, m[5])),
        ]

    return _both_ways(along, sums, tile + 2)


def of_gradients(pixels: Sequence[Value]) -> list[Value]:
    """The transpose of `of_sums`, for m = 4."""

    def along(y: Sequence[Value]) -> list[Value]:
        found = []
        for p in _PAIRS[4]:
            even, odd = fma(y[2], p * p, y[0]), fma(y[3], p * p, y[1])
            found += [fma(odd, p, even), fma(odd, -p, even)]
        return [y[0], *found, y[3]]

    return _both_ways(along, pixels, 4)


def to_weights(sums: Sequence[Value]) -> list[Value]:
    """The transpose of `of_weights`, for m = 4."""

    def along(m: Sequence[Value]) -> list[Value]:
        at_zero, near, far = _SCALES[4]
        even, far_even = (m[1] + m[2]) * (1 / near), (m[3] + m[4]) * (1 / far)
        return [
            fma(m[0], 1 / at_zero, even + far_even),
            fma(m[1] - m[2], _A / near, (m[3] - m[4]) * (_B / far)),
            fma(even, _A**2, fma(far_even, _B**2, m[5])),
        ]

    return _both_ways(along, sums, 6)

"""Winograd's transforms for 3 x 3 taps, on vectors of channels. Tiles are lists, row by row.

A tile of m x m results is a product of polynomials, which is evaluated at m + 2 points along each axis and
then interpolated. The points are 0, pairs ±p, and infinity. For m = 4, ±5/8 and ±3/2 lose fewer digits than
the usual ±1 and ±2, and with FMA they take no more instructions.

With a stride of 2, the outer taps make F(4, 2) over the even pixels, which needs no point at infinity. The
middle tap takes the four odd pixels as they are. That is 9 products along each axis instead of 12.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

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


class Scheme(NamedTuple):
    side: int  # of a tile of results
    stride: int

    @property
    def span(self) -> int:
        """The side of a tile of x, and of its transform."""
        return (self.side - 1) * self.stride + 3

    @property
    def products(self) -> int:
        return self.span**2


def points(tile: int) -> int:
    """In a tile of transformed weights."""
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


def of_weights(scheme: Scheme, taps: Sequence[Value]) -> list[Value]:
    side, stride = scheme

    def along(g: Sequence[Value]) -> list[Value]:
        found, (odd, last) = [g[0] * (1 / _SCALES[side][0])], g[1:] if stride == 1 else g[:0:-1]
        for p, scale in zip(_PAIRS[side], _SCALES[side][1:], strict=True):
            even = fma(last, p * p / scale, g[0] * (1 / scale)) if stride == 1 else g[0] * (1 / scale)
            found += [fma(odd, p / scale, even), fma(odd, -p / scale, even)]
        return [*found, last]

    return _both_ways(along, taps, 3)


def of_input(scheme: Scheme, pixels: Sequence[Value]) -> list[Value]:
    def at_end(d: Sequence[Value]) -> Value:
        return fma(d[0], _A**2 * _B**2, fma(d[2], -(_A**2 + _B**2), d[4]))

    def along(line: Sequence[Value]) -> list[Value]:
        d = line[:: scheme.stride]
        if scheme.side == 2:
            return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
        found = [at_end(d)]
        for p, other in ((_A, _B), (_B, _A)):
            even, odd = fma(d[2], -(other**2), d[4]), fma(d[1], -(other**2), d[3])
            found += [fma(odd, p, even), fma(odd, -p, even)]
        return [*found, at_end(d[1:])] if scheme.stride == 1 else [*found, *line[1::2]]

    return _both_ways(along, pixels, scheme.span)


def of_sums(scheme: Scheme, sums: Sequence[Value]) -> list[Value]:
    def along(m: Sequence[Value]) -> list[Value]:
        even, odd = m[1] + m[2], m[1] - m[2]
        if scheme.side == 2:
            return [m[0] + even, odd + m[3]]
        far_even, far_odd = m[3] + m[4], m[3] - m[4]
        results = [
            m[0] + even + far_even,
            fma(far_odd, _B, odd * _A),
            fma(far_even, _B**2, even * _A**2),
            fma(far_odd, _B**3, fma(odd, _A**3, m[-1])),
        ]
        return results if scheme.stride == 1 else [*map(Value.__add__, results, m[5:-1]), results[3]]

    return _both_ways(along, sums, scheme.span)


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

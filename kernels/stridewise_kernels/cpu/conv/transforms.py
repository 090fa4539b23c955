"""Winograd's transforms for 3 x 3 taps, on vectors of channels. Tiles are lists, row by row.

A tile of m x m results is a product of polynomials, which is evaluated at m + 2 points along each axis and
then interpolated. The points are 0, pairs ±p, and infinity. For m = 4, ±5/8 and ±3/2 lose fewer digits than
the usual ±1 and ±2, and with FMA they take no more instructions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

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

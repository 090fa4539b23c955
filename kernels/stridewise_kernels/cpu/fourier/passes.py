"""Stockham's passes, each from one buffer of points to another. A point holds a complex value for each lane.

After passes whose radices multiply to `done`, the buffer holds `done` signals of `radix * inner` points.
The next pass splits each into `radix` signals of `inner` points, and the last leaves the spectrum in order.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.native import Integer, each, stepping
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.scalar.reducers import tree
from stridewise_kernels.scalar.value import Complex, Value, by_part, constant, fma, select

_PAIRS_AT_ONCE = 3  # of a long butterfly's results, whose sums then fill the FMA units


class Points(NamedTuple):
    dtype: DType  # of each part
    lanes: int

    @property
    def size(self) -> int:
        return 2 * self.lanes * self.dtype.size

    def zero(self) -> Complex:
        return Complex(constant(0, self.dtype, self.lanes), 0)

    def load(self, buffer: Value, index: Integer) -> Complex:
        at = buffer + index * self.size
        return Complex(*(simd.load(at + i * self.size // 2, self.dtype, self.lanes) for i in (0, 1)))

    def store(self, buffer: Value, index: Integer, x: Complex) -> None:
        for i, part in enumerate((x.re, x.im)):
            simd.store(buffer + index * self.size + i * self.size // 2, part)

    def root(self, table: Value, index: Value) -> Complex:
        """exp(-2 pi i * index / length)"""
        at = table + index * 2 * self.dtype.size
        return Complex(*(simd.load(at + i * self.dtype.size, self.dtype, 1) for i in (0, 1)))


def _add_scaled(total: Complex, x: Complex, factor: Value | float) -> Complex:
    added: Complex = by_part(lambda part, before: fma(part, factor, before), x, total)
    return added


def _mirrored_pair(even: Complex, odd: Complex) -> tuple[Complex, Complex]:
    """even + i odd, and even - i odd: the results j and -j of a butterfly."""
    return Complex(even.re - odd.im, even.im + odd.re), Complex(even.re + odd.im, even.im - odd.re)


def _butterfly(x: list[Complex]) -> list[Complex]:
    """The transform of 2, 4 or an odd number of points."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        first, third = _mirrored_pair(x[0] - x[2], x[3] - x[1])
        zeroth, second = _butterfly([x[0] + x[2], x[1] + x[3]])
        return [zeroth, first, second, third]
    half = range(1, radix // 2 + 1)
    sums, differences = [x[m] + x[-m] for m in half], [x[m] - x[-m] for m in half]
    results = [tree(operator.add, [x[0], *sums])] * radix
    for j in half:
        angle = -2 * math.pi * j / radix
        even, odd = x[0], differences[0] * math.sin(angle)
        for m in half:
            even = _add_scaled(even, sums[m - 1], math.cos(m * angle))
            odd = _add_scaled(odd, differences[m - 1], math.sin(m * angle)) if m > 1 else odd
        results[j], results[-j] = _mirrored_pair(even, odd)
    return results


def pass_runner(points: Points) -> Any:
    """`run_pass(source, destination, roots, radix, done, inner)`, which may overwrite its source."""

    def deliver(place: Any, j: Integer, y: Complex) -> None:
        _, destination, roots, turn, _, spread = place
        if isinstance(j, Value) or j:
            w = points.root(roots, j * turn)
            y = Complex(fma(y.re, w.re, -(y.im * w.im)), fma(y.re, w.im, y.im * w.re))
        points.store(destination, j * spread, y)

    def unrolled(radix: int) -> Any:
        def emit(place: Any, _: Value) -> None:
            for j, y in enumerate(_butterfly([points.load(place[0], m * place[4]) for m in range(radix)])):
                deliver(place, j, y)

        return emit

    def any_odd(place: Any, radix: Value) -> None:
        source, _, roots, _, inner, spread = place
        first, stop = points.load(source, 0), (radix >> 1) + 1

        def pair_up(m: Value, total: list[Complex]) -> list[Complex]:
            a, b = points.load(source, m * inner), points.load(source, (radix - m) * inner)
            points.store(source, m * inner, a + b)
            points.store(source, (radix - m) * inner, a - b)
            return [total[0] + (a + b)]

        def some_results(start: Value, _: Any) -> None:
            """Any that lie past the middle repeat their mirror images."""
            wanted, length = [start + i for i in range(_PAIRS_AT_ONCE)], radix * spread

            def add_terms(m: Value, state: list[Any]) -> list[Any]:
                total, difference = points.load(source, m * inner), points.load(source, (radix - m) * inner)
                following = []
                for i, j in enumerate(wanted):
                    even, odd, angle = state[3 * i : 3 * i + 3]
                    w, angle = points.root(roots, angle), angle + j * spread
                    following += [_add_scaled(even, total, w.re), _add_scaled(odd, difference, w.im)]
                    following.append(select(angle < length, angle, angle - length))
                return following

            sums = stepping(
                1, stop, 1, [x for j in wanted for x in (first, points.zero(), j * spread)], add_terms
            )
            for i, j in enumerate(wanted):
                for index, y in zip((j, radix - j), _mirrored_pair(*sums[3 * i : 3 * i + 2]), strict=True):
                    deliver(place, index, y)

        deliver(place, 0, stepping(1, stop, 1, [first], pair_up)[0])
        stepping(1, stop, _PAIRS_AT_ONCE, [], some_results)

    def over_all(emit: Any) -> Any:
        def run(
            source: Value, destination: Value, roots: Value, radix: Value, done: Value, inner: Value
        ) -> None:
            def at(signal: Value, i: Value) -> None:
                first = source + (signal * radix * inner + i) * points.size
                result = destination + (signal * inner + i) * points.size
                emit((first, result, roots, i * done, inner, done * inner), radix)

            each(0, done, lambda signal: each(0, inner, lambda i: at(signal, i)))

        return procedure(run)

    by_2, by_3, by_4, by_5 = (over_all(unrolled(radix)) for radix in range(2, 6))
    by_odd = over_all(any_odd)

    @compiled
    def run_pass(source: int, destination: int, roots: int, radix: int, done: int, inner: int) -> None:
        if radix == 4:
            by_4(source, destination, roots, radix, done, inner)
        elif radix == 2:
            by_2(source, destination, roots, radix, done, inner)
        elif radix == 3:
            by_3(source, destination, roots, radix, done, inner)
        elif radix == 5:
            by_5(source, destination, roots, radix, done, inner)
        else:
            by_odd(source, destination, roots, radix, done, inner)

    return run_pass

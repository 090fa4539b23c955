"""Derives every constant in `stridewise_kernels/scalar/coefficients.py`, and prints that file.

python tools/fit_polynomials.py > kernels/stridewise_kernels/scalar/coefficients.py
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import mpmath as mp

mp.mp.dps = 60
PRECISION = {"float32": 24, "float64": 53}
GRID_POINTS, EXCHANGES = 400, 8
Real = Any  # an mpmath number


class Fit(NamedTuple):
    """The polynomial P with `terms` coefficients that minimises max |weight(t) (P(t) - function(t))|."""

    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real
    terms: int


def remez(fit: Fit) -> tuple[list[Real], Real]:
    """The coefficients from the constant up, and the worst weighted error, by exchanges on a grid."""
    angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
    grid = [fit.low + (fit.high - mp.mpf(fit.low)) * (1 - mp.cos(angle)) / 2 for angle in angles]
    points = [(t, fit.function(t), abs(fit.weight(t))) for t in grid]
    reference = [int(GRID_POINTS * (i + 0.6) / (fit.terms + 1)) for i in range(fit.terms + 1)]
    for _ in range(EXCHANGES):
        chosen = [points[i] for i in reference]
        rows = [[t**k for k in range(fit.terms)] + [(-1) ** i / w] for i, (t, _, w) in enumerate(chosen)]
        coefficients = list(mp.lu_solve(rows, [y for _, y, _ in chosen]))[:-1]
        errors = [w * (mp.fsum(c * t**k for k, c in enumerate(coefficients)) - y) for t, y, w in points]
        reference = alternating_peaks(errors, fit.terms + 1)
    return coefficients, max(map(abs, errors))


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    runs = groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def odd(function: Callable[[Real], Real], limit: Real, terms: int) -> Fit:
    """function(x) = x + x³ P(x²) up to `limit`, by relative error."""
    return Fit(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        mp.mpf(limit) ** 2,
        terms,
    )


def fits(dtype: str) -> Iterator[tuple[str, str, Fit]]:
    def pick(for_float32: Any, for_float64: Any) -> Any:
        return for_float32 if dtype == "float32" else for_float64

    # Each reduced range has a margin, since the quotient that picks it is itself rounded.
    half_ln2, quarter_pi, log_step = 0.3467, 0.79, 0.75 / log_table_size(dtype)
    # fmt: off
    exp = Fit(
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -half_ln2, half_ln2, pick(5, 10))
    yield "EXP", "exp(r) = 1 + r + r² P(r), |r| < ln(2) / 2", exp
    if dtype == "float64":
        yield "EXP_STEP", "As EXP, for |r| < ln(2) / 32", exp._replace(
            weight=lambda r: r**2, low=-half_ln2 / 16, high=half_ln2 / 16, terms=5)
    yield "LOG", "2 atanh(s) = 2s + s³ P(s²), |s| < 1/5", Fit(
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2, 0, 0.04, pick(3, 7))
    yield "LOG_STEP", "log(1 + r) = r - r²/2 + r³ P(r), between two entries of the table", Fit(
        lambda r: (mp.log1p(r) - r + r**2 / 2) / r**3, lambda r: r**2, -log_step, log_step, pick(3, 10))
    yield "SIN", "sin(r) = r + r³ P(r²), |r| < π/4", odd(mp.sin, quarter_pi, pick(3, 6))
    yield "COS", "cos(r) = 1 + r² P(r²), |r| < π/4", Fit(
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z, 0, quarter_pi**2, pick(4, 7))
    yield "ASIN", "asin(x) = x + x³ P(x²), |x| < 1/2", odd(mp.asin, 0.5, pick(5, 12))
    yield "ATAN", "atan(x) = x + x³ P(x²), |x| < 1", odd(mp.atan, 1, pick(8, 19))
    yield "SINH", "sinh(x) = x + x³ P(x²), |x| < 1", odd(mp.sinh, 1, pick(3, 7))
    yield "TANH", "tanh(x) = x + x³ P(x²), |x| < 5/8", odd(mp.tanh, 0.625, pick(5, 11))
    yield "ERF", "erf(x) = x + x P(x²), |x| < 1", Fit(
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, 1, pick(7, 12))
    yield "ERFC", "erfc(1 + t) = exp(P(t)), until erf rounds to 1", Fit(
        lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), 0, pick(3, 5), pick(6, 18))
    if dtype == "float32":
        yield "NORMAL_TAIL", "erfc(x / √2) / 2 = exp(x P(x)) / 2, up to 6", Fit(
            lambda x: mp.log(2 * mp.ncdf(-x)) / x, lambda x: x * (1 + x) * mp.ncdf(-x), 0, 6, 8)
    # fmt: on


def log_table_size(dtype: str) -> int:
    """What two AVX-512 registers hold."""
    return 32 if dtype == "float32" else 16


def rounded(x: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +x


def pieces(x: Real, widths: Sequence[int]) -> list[Real]:
    """Numbers of so many significant bits, whose sum is nearly x."""
    found: list[Real] = []
    for bits in widths:
        found.append(rounded(x - mp.fsum(found), bits))
    return found


def head_and_tail(x: Real, dtype: str) -> list[Real]:
    """The head is so short that its products with exponents, and their sums, are exact."""
    unit = mp.mpf(2) ** (-16 if dtype == "float32" else -42)
    head = mp.floor(x / unit) * unit  # a positive tail lets an infinite exponent multiply both
    return [head, x - head]


def constants(dtype: str) -> Iterator[tuple[str, str, Sequence[Real]]]:
    bits, size = PRECISION[dtype], log_table_size(dtype)
    yield "LN2", "ln(2) as a short head and a tail", head_and_tail(mp.ln2, dtype)
    yield "LOG10_2", "log10(2) as a short head and a tail", head_and_tail(mp.log10(2), dtype)
    yield "LOG10_E", "log10(e) in two pieces", pieces(1 / mp.ln10, [bits] * 2)
    yield "HALF_PI", "π/2 in three pieces", pieces(mp.pi / 2, [bits] * 3)
    if dtype == "float64":
        short = pieces(mp.pi / 2, [33, 33, 33, bits])
        yield "SHORT_HALF_PI", "π/2 in pieces whose products with 20-bit integers are exact", short
        yield "ROOTS_OF_TWO", "2**(k / 16)", [mp.root(2, 16) ** k for k in range(16)]
    steps = sorted(range(size // 2, 3 * size // 2), key=lambda k: k % size)
    heads, tails = zip(*(head_and_tail(-mp.log(mp.mpf(k) / size), dtype) for k in steps), strict=True)
    yield "LOG_HEADS", "-log(k / n) at index k % n, for k from n/2 to 3n/2, where n is the length", heads
    yield "LOG_TAILS", "What LOG_HEADS leaves out", tails


def interval_column(function: Callable[[Real], Real], low: Real, high: Real) -> list[Real]:
    """A centre at which the function is nearly a float32, then the polynomial about that centre."""
    nearby = (rounded(low + (high - low) * (0.5 + mp.mpf(i) / 997), 24) for i in range(-50, 50))
    centre = min(nearby, key=lambda c: abs(function(c) - rounded(function(c), 24))) if low else 0
    start = function(centre)
    slope = Fit(lambda r: (function(centre + r) - start) / r, lambda r: r, low - centre, high - centre, 5)
    # At zero, the error has to shrink with the function.
    return [centre, start, *remez(slope if low else slope._replace(weight=lambda r: 1))[0]]


def piecewise(function: Callable[[Real], Real], limit: float) -> list[Sequence[Real]]:
    """The rows that `floats.piecewise` reads: eight intervals for each doubling of 1 + x."""
    edges = [mp.mpf(2) ** (i // 8) * (1 + i % 8 / 8) - 1 for i in range(33)]
    columns = [interval_column(function, low, high) for low, high in pairwise(edges) if low <= limit]
    columns += [[0] * len(columns[0])] * (32 - len(columns))
    return list(zip(*columns[8:], *columns[:8], strict=True))  # the bits of 1.0 index entry 24


def wrapped(dtype: str, numbers: Sequence[Real], indent: int) -> str:
    values = [float(rounded(x, PRECISION[dtype])) for x in numbers]
    text = " ".join(f"{float(f'{x:.9g}') if dtype == 'float32' else x!r}," for x in values)
    return textwrap.fill(text, 109, initial_indent=" " * indent, subsequent_indent=" " * indent)


def entry(dtype: str, numbers: Sequence[Real], note: str = "") -> str:
    return f"    {dtype}: ({note}\n{wrapped(dtype, numbers, 8)}\n    ),\n"


def main() -> None:
    tables: dict[tuple[str, str], str] = {}
    for dtype in PRECISION:
        for name, meaning, fit in fits(dtype):
            coefficients, error = remez(fit)
            text = entry(dtype, coefficients, f"  # fitted to 2**{float(mp.log(error, 2)):.1f}")
            tables[name, meaning] = tables.get((name, meaning), "") + text
        for name, meaning, numbers in constants(dtype):
            tables[name, meaning] = tables.get((name, meaning), "") + entry(dtype, numbers)
    print('"""Written by tools/fit_polynomials.py. Coefficients run from the constant term up."""\n')
    print("from stridewise_kernels.dtypes import float32, float64\n\n# fmt: off")
    for (name, meaning), text in tables.items():
        print(f"# {meaning}\n{name} = {{\n{text}}}")
    for name, meaning, rows in (
        ("TANH_PIECES", "tanh(x) up to 10", piecewise(mp.tanh, 10)),
        ("ERF_PIECES", "erf(x) - min(x, 1) up to 4", piecewise(lambda x: mp.erf(x) - min(x, 1), 4)),
        ("NORMAL_TAIL_PIECES", "erfc(x / √2) / 2 up to 6", piecewise(lambda x: mp.ncdf(-x), 5.9)),
    ):
        text = "".join(f"    ({wrapped('float32', row, 5).lstrip()[:-1]}),\n" for row in rows)
        print(f"# {meaning} in float32, for `floats.piecewise`\n{name} = (\n{text})")
    print("# fmt: on")


if __name__ == "__main__":
    main()

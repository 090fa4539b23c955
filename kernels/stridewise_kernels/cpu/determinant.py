"""The determinant of one large real matrix of any strides, by blocked elimination with partial pivoting.

The matrix is copied to a workspace column by column, and padded with the identity to whole panels. Each
launch takes one panel out of those to its right, a task for each, and the first task then factors its own.
An element takes its terms in order, in its own dtype, so equal rows cancel exactly on any number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.matrices import from_pivots
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, each, fixed_word, set_word, stepping, when, word
from stridewise_kernels.cpu.records import reader
from stridewise_kernels.dtypes import DType, float64, int64
from stridewise_kernels.expr import conversion
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import procedure
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.elementwise import plan_elementwise
from stridewise_kernels.plan.matrices import Determinant
from stridewise_kernels.scalar.value import Value, constant, fma, select, splat

_PANEL, _STRIP = 32, 4  # columns of a task, and of a tile in registers
_FACTORING_TIME = 30  # nanoseconds for each row of a panel
_LEAST_SHARED_TIME = 30_000  # since sharing a step moves its panels between the cores' caches


class Spec(NamedTuple):
    op: str
    dtype: DType
    lanes: int
    vectors: int  # down a tile


class Detail(NamedTuple):
    rows: int
    padded: int
    pitch: int  # bytes from one column to the next. The pivots' rows follow the last
    first: int  # column of the first task's panel


class _Matrix:
    def __init__(self, spec: Spec, detail: Any, start: Value) -> None:
        self.dtype, self.lanes, self.height = spec.dtype, spec.lanes, spec.lanes * spec.vectors
        self.rows, self.padded, self.pitch, self.start = detail.rows, detail.padded, detail.pitch, start
        self.pivots = start + detail.padded * detail.pitch

    def _place(self, i: Value, j: Value) -> Value:
        return self.start + j * self.pitch + i * self.dtype.size

    def load(self, i: Value, j: Value, lanes: int = 1) -> Any:
        return simd.load(self._place(i, j), self.dtype, lanes)

    def store(self, i: Value, j: Value, x: Any) -> None:
        simd.store(self._place(i, j), x)

    def _row_numbers(self, i: Value) -> Any:
        return simd.iota(self.dtype, self.lanes) + i.to(self.dtype)

    def pad(self, panel: Value) -> None:
        def pad_column(j: Value) -> None:
            first = select(j < self.rows, self.rows, 0)
            each(first, self.padded, lambda i: self.store(i, j, (i == j).to(self.dtype)))

        each(panel, panel + _PANEL, pad_column)

    def swap(self, k: Value, j: Value) -> None:
        other = word(self.pivots, k)
        upper, lower = self.load(k, j), self.load(other, j)
        self.store(k, j, lower)
        self.store(other, j, upper)

    def _eliminate(self, k: Value, stop: Value, columns: list[Value]) -> None:
        """Takes multiples of row k out of those between it and `stop`."""
        tops = [self.load(k, j) for j in columns]

        def subtract(i: Value) -> None:
            factors, is_below = -self.load(i, k, self.lanes), self._row_numbers(i) > k.to(self.dtype)
            for j, top in zip(columns, tops, strict=True):
                before = self.load(i, j, self.lanes)
                self.store(i, j, select(is_below, fma(factors, top, before), before))

        each(k + 1 & -self.lanes, stop, subtract, self.lanes)

    def _update_tile(self, top: Value, strip: Value, first: Value, stop: Value) -> None:
        rows = [top + i for i in range(0, self.height, self.lanes)]
        places = [(i, strip + j) for j in range(_STRIP) for i in rows]

        def subtract(k: Value, held: Any) -> list[Any]:
            factors = [-self.load(i, k, self.lanes) for i in rows]
            tops = [self.load(k, strip + j) for j in range(_STRIP)]
            terms = [(factor, x) for x in tops for factor in factors]
            return [fma(*term, total) for term, total in zip(terms, held, strict=True)]

        totals = stepping(first, stop, 1, [self.load(*at, self.lanes) for at in places], subtract)
        for at, total in zip(places, totals, strict=True):
            self.store(*at, total)

    def update(self, panel: Value, stop: Value, left: Value, right: Value) -> None:
        """Takes the panel's columns before `stop` out of those from `left` to `right`."""

        def over_strips(step: Callable[[Value], object]) -> None:
            each(left, right, step, _STRIP)

        def eliminate(k: Value) -> None:
            over_strips(lambda strip: self._eliminate(k, below, [strip + j for j in range(_STRIP)]))

        def update_tiles(top: Value) -> None:
            over_strips(lambda strip: self._update_tile(top, strip, panel, stop))

        below = panel + _PANEL
        each(panel, stop, eliminate)
        each(below, self.padded, update_tiles, self.height)

    def _pivot_row(self, k: Value) -> Value:
        """The first of the largest from the diagonal down. A NaN reaches a later pivot instead."""
        diagonal = k.to(self.dtype)

        def look(i: Value, best: Any) -> Any:
            size, row = abs(self.load(i, k, self.lanes)), self._row_numbers(i)
            return select((size > best[0]) & (row >= diagonal), (size, row), tuple(best))

        def better(a: Any, b: Any) -> Any:
            return select((b[0] > a[0]) | (b[0] == a[0]) & (b[1] < a[1]), b, a)

        start = constant(0, self.dtype, self.lanes), splat(diagonal, self.lanes)
        best = stepping(k & -self.lanes, self.padded, self.lanes, start, look)
        row: Value = simd.fold(tuple(best), better, 1)[1].to(int64)
        return row

    def factor(self, panel: Value) -> None:
        def factor_column(k: Value) -> None:
            set_word(self.pivots, k, self._pivot_row(k))
            each(panel, panel + _PANEL, lambda j: self.swap(k, j))
            pivot = self.load(k, k)

            def divide(i: Value) -> None:
                x, is_below = self.load(i, k, self.lanes), self._row_numbers(i) > k.to(self.dtype)
                self.store(i, k, select(is_below & (pivot != 0), x / pivot, x))

            each(k + 1 & -self.lanes, self.padded, divide, self.lanes)
            each(k + 1, (k | _STRIP - 1) + 1, lambda j: self._eliminate(k, self.padded, [j]))

        def factor_strip(strip: Value) -> None:
            self.update(panel, strip, strip, strip + _STRIP)
            each(strip, strip + _STRIP, factor_column)

        each(panel, panel + _PANEL, factor_strip, _STRIP)

    def sign(self) -> Any:
        def flip(k: Value, held: Any) -> list[Any]:
            return [select(word(self.pivots, k) == k, held[0], -held[0])]

        return stepping(0, self.padded, 1, [constant(1, float64)], flip)[0]


def build(spec: Spec) -> Callable[..., Any]:
    @procedure
    def run(arguments: Value, constants: Value, index: Value) -> None:
        (detail,) = reader((Detail,), 0)(constants)
        matrix, first = _Matrix(spec, detail, fixed_word(arguments, 0)), detail.first
        own, previous = first + index * _PANEL, first - _PANEL
        with when(first == 0):
            matrix.pad(own)
        with when(first > 0):
            each(own, own + _PANEL, lambda j: each(previous, first, lambda k: matrix.swap(k, j)))
            matrix.update(previous, first, own, own + _PANEL)
        with when(index == 0):
            matrix.factor(own)
        with when(first + _PANEL == detail.padded):
            results = from_pivots(
                spec.op, matrix.sign(), detail.padded, lambda k: matrix.load(k, k).to(float64)
            )
            for i, result in enumerate(results):
                simd.store(fixed_word(arguments, 1 + i), result.to(spec.dtype))

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        run(arguments, constants, index)

    return task


def prepare(plan: Determinant) -> registry.Run:
    dtype, rows, cpu = plan.dtype, plan.rows, target.current()
    lanes, padded = cpu.lanes(dtype), ceil_div(rows, _PANEL) * _PANEL
    spec = Spec(plan.op, dtype, lanes, min(cpu.registers // (2 * _STRIP), _PANEL // lanes))
    pitch = padded * dtype.size + CACHE_LINE  # an odd number of lines, to spread a row over the cache's sets
    copying = plan_elementwise(conversion(dtype, dtype), (rows, rows), [(dtype.size, pitch), plan.strides])
    copy, steps = registry.choose("elementwise", "cpu", copying).run, []
    for first in range(0, padded, _PANEL):
        left = padded - first
        updating = (first > 0) * left * (left + 2 * _PANEL) * _PANEL * threads.INSTRUCTION_TIME / lanes
        detail, time = Detail(rows, padded, pitch, first), updating + left * _FACTORING_TIME
        steps.append(threads.launcher(build, spec, detail, left // _PANEL, time, time < _LEAST_SHARED_TIME))

    def run(workspace: int, *addresses: int) -> int:
        *results, source = addresses
        copy(workspace, source)
        for step in steps:
            step(workspace, *results)
        return 0

    return with_workspace(padded * (pitch + WORD), run)

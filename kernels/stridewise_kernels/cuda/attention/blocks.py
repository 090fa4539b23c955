"""What the forward and backward passes share: a block of scores, in the registers of 16 x 16 threads.

A block of threads owns some rows, which are queries or keys, and walks the other kind in blocks of columns.
Each thread holds up to four rows by four columns. Products go through shared memory in slabs of 16 steps,
with any strides and zeros past every edge. A block sums only a chunk of each result's width, so wider heads
take more blocks, which each compute the scores.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.hardware import THREADS, WIDEST_ACCESS, gpu, load, moved, reserve_shared, store
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.cuda.records import Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, int32
from stridewise_kernels.plan.attention import Attention
from stridewise_kernels.plan.axes import Axis, blocked, size_of
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import masked
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, fma, lesser, quotient, select

SIDE = 16  # threads along each axis of a block, and steps in a slab
_COLUMNS_EACH = 4
COLUMNS = SIDE * _COLUMNS_EACH

Matrix = Sequence[Sequence[Value]]  # a thread's own rows and columns


class Spec(NamedTuple):
    dtype: DType
    mask: DType | None
    is_causal: bool
    owns_keys: bool
    rows_each: int
    sums_each: int  # a thread's columns of a chunk


class Work(NamedTuple):
    """`grid` gives each operand's offset, and then the first row and the start of the chunk."""

    queries: Nest
    keys: Nest
    features: Nest
    channels: Nest
    grid: Nest
    scale: Any


class Block:
    def __init__(self, spec: Spec, roles: Any, arguments: Sequence[Value], work: Work) -> None:
        self.spec, self.roles, self.dtype = spec, roles, spec.dtype.arithmetic
        (self.queries,), (self.keys,), (self.features,), (self.channels,) = work[:4]
        self.rows, self.columns = (self.keys, self.queries) if spec.owns_keys else (self.queries, self.keys)
        self.index, self.scale = self.keys.size.dtype, work.scale.to(self.dtype)
        *offsets, self.first_row, self.chunk = locate(work.grid, gpu().block_index().to(self.index))
        self.pointers, self.thread = roles(*map(moved, arguments, offsets)), gpu().thread_index()
        self.own_rows = self._own(self.first_row, self.thread >> 4, spec.rows_each)
        self.height = SIDE * spec.rows_each
        self._weights = reserve_shared(COLUMNS * self._pitch(self.height))
        self._slab = reserve_shared(SIDE * self._pitch(max(COLUMNS, SIDE * spec.sums_each)))

    def _pitch(self, side: int) -> int:
        return side * self.dtype.size + WIDEST_ACCESS  # padded, so that a column spreads over the banks

    def _own(self, first: Value, place: Value, count: int) -> list[Value]:
        return [first + (place * count + i).to(self.index) for i in range(count)]

    def own_columns(self, first: Value, count: int = _COLUMNS_EACH) -> list[Value]:
        return self._own(first, self.thread & SIDE - 1, count)

    def place(self, role: str, *point: tuple[Any, Value]) -> Value:
        """The address at a position on each of some axes. One past an edge is taken to be the last."""
        steps = [lesser(at, axis.size - 1) * getattr(self.roles(*axis.strides), role) for axis, at in point]
        return moved(getattr(self.pointers, role), sum(steps[1:], steps[0]))

    def statistic(self, query: Value, part: int) -> Value:
        step = self.roles(*self.features.strides).statistics
        return moved(self.place("statistics", (self.queries, query)), part * step)

    def zeros(self, columns: int) -> Matrix:
        return [[constant(0, self.dtype)] * columns] * self.spec.rows_each

    def _fill(self, slab: Value, role: str, across: Any, side: int, along: Any) -> None:
        """`across` and `along` are each an axis and a start. Neighbouring threads follow the features."""
        is_along_features = along[0] is self.features or along[0] is self.channels
        for cell in (self.thread + i for i in range(0, side * SIDE, THREADS)):
            step, x = (
                (cell & SIDE - 1, cell >> 4) if is_along_features else (quotient(cell, side), cell & side - 1)
            )
            point = [(axis, first + at.to(self.index)) for (axis, first), at in ((across, x), (along, step))]
            value = cast(load(self.place(role, *point), self.spec.dtype)[0], self.dtype)
            is_inside = (point[0][1] < across[0].size) & (point[1][1] < along[0].size)
            store(slab + step * self._pitch(side) + x * self.dtype.size, [select(is_inside, value, 0)])

    def _multiply(self, left: Value, sums: Matrix) -> Matrix:
        """Adds the product of two slabs that have just been filled."""
        rows, columns, size = len(sums), len(sums[0]), self.dtype.size
        left, right = (
            left + (self.thread >> 4) * (rows * size),
            self._slab + (self.thread & SIDE - 1) * (columns * size),
        )
        gpu().barrier()
        for step in range(SIDE):
            a = load(left + step * self._pitch(self.height), self.dtype, rows)
            b = load(right + step * self._pitch(SIDE * columns), self.dtype, columns)
            sums = [
                [fma(x, y, total) for y, total in zip(b, line, strict=True)]
                for x, line in zip(a, sums, strict=True)
            ]
        gpu().barrier()
        return sums

    def products(self, of_queries: str, of_keys: str, depth: Any, first_column: Value) -> Matrix:
        """The dot products of two operands' rows along the axis `depth`."""
        own, other = (of_keys, of_queries) if self.spec.owns_keys else (of_queries, of_keys)

        def add_slab(first: Value, sums: Matrix) -> Matrix:
            self._fill(self._weights, own, (self.rows, self.first_row), self.height, (depth, first))
            self._fill(self._slab, other, (self.columns, first_column), COLUMNS, (depth, first))
            return self._multiply(self._weights, sums)

        sums: Matrix = loop(constant(0, self.index), depth.size, SIDE, add_slab, self.zeros(_COLUMNS_EACH))[1]
        return sums

    def pairs(self, first_column: Value) -> list[list[tuple[Value, ...]]]:
        """The query and the key of each of this thread's scores."""
        order, columns = -1 if self.spec.owns_keys else 1, self.own_columns(first_column)
        return [[(row, column)[::order] for column in columns] for row in self.own_rows]

    def scores(self, first_column: Value) -> Matrix:
        """Scaled and masked. Past an edge they are -inf."""

        def score(product: Value, pair: tuple[Value, Value]) -> Value:
            (query, key), x = pair, product * self.scale
            if self.spec.mask:
                (mask,) = load(self.place("mask", (self.queries, query), (self.keys, key)), self.spec.mask)
                x = masked(x, mask, self.spec.mask)
            is_seen = (query < self.queries.size) & (key < self.keys.size)
            return select(is_seen & (key <= query) if self.spec.is_causal else is_seen, x, -math.inf)

        return by_cell(score, self.products("q", "k", self.features, first_column), self.pairs(first_column))

    def add_weighted(
        self, sums: Matrix, weights: Matrix, role: str, width: Any, first_column: Value
    ) -> Matrix:
        """`sums` plus the weights times the chunk of the operand's rows for these columns."""
        pitch, own = self._pitch(self.height), (self.thread >> 4) * (len(weights) * self.dtype.size)
        for j, column in enumerate(zip(*weights, strict=True)):
            store(self._weights + ((self.thread & SIDE - 1) * _COLUMNS_EACH + j) * pitch + own, column)

        def add_slab(first: Value, sums: Matrix) -> Matrix:
            along = self.columns, first_column + first.to(self.index)
            self._fill(self._slab, role, (width, self.chunk), SIDE * len(sums[0]), along)
            return self._multiply(self._weights + first * pitch, sums)

        left = lesser(self.columns.size - first_column, COLUMNS).to(int32)
        result: Matrix = loop(constant(0, int32), left, SIDE, add_slab, sums)[1]
        return result

    def walk(self, step: Callable[[Value, Any], Any], state: Any) -> Any:
        """`state = step(first column, state)` for each block of columns that is not wholly masked."""
        start, stop = constant(0, self.index), self.columns.size
        if self.spec.is_causal and self.spec.owns_keys:
            start = self.first_row
        elif self.spec.is_causal:
            stop = lesser(stop, self.first_row + self.height)
        return loop(start, stop, COLUMNS, step, state)[1]

    def write(self, role: str, width: Any, sums: Matrix, dtype: DType) -> None:
        columns = self.own_columns(self.chunk, len(sums[0]))
        for row, line in zip(self.own_rows, sums, strict=True):
            for column, x in zip(columns, line, strict=True):
                with when((row < self.rows.size) & (column < width.size)):
                    store(self.place(role, (self.rows, row), (width, column)), [cast(x, dtype)])


def by_cell(function: Callable[..., Value], *matrices: Any) -> Matrix:
    return [list(map(function, *lines)) for lines in zip(*matrices, strict=True)]


def launch(device: Runtime, body: Any, plan: Attention, width: int, owns_keys: bool, most_sums: int) -> Run:
    """`width` is that of the widest result, and `most_sums` limits a thread's columns of it."""
    rows, still = plan.keys if owns_keys else plan.queries, (0,) * len(plan.keys.strides)
    run = WIDEST_ACCESS // plan.dtype.arithmetic.size
    sums_each = min(2 if width <= 2 * SIDE else 4 if width <= 4 * SIDE else 8, most_sums)
    spec = Spec(plan.dtype, plan.mask, plan.is_causal, owns_keys, 1 if rows.size <= SIDE else run, sums_each)
    grid = [
        blocked(Axis(width, (*still, 0, 1)), SIDE * sums_each),
        blocked(Axis(rows.size, (*still, 1, 0)), SIDE * spec.rows_each),
        *(Axis(size, (*strides, 0, 0)) for size, strides in plan.batch),
    ]
    work = Work([plan.queries], [plan.keys], [plan.features], [plan.channels], nest_of(grid, 4), plan.scale)
    return launcher(device, body, spec, "q" * len(still), work, size_of(grid))

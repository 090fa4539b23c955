"""Factors batches of small real matrices of any strides. Each lane takes one, in float64 in scratch.

Lanes past the batch's end repeat its last matrix. The status is 1 if a matrix has no inverse or no factor.
No product is fused with its sum, so that rows in simple proportion cancel exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.native import Integer, cpu, each, least, stepping
from stridewise_kernels.dtypes import DType, float64, int64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.matrices import Matrices
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.logarithm import log
from stridewise_kernels.scalar.reducers.totals import FloatProduct
from stridewise_kernels.scalar.value import Value, constant, greater, select, splat, sqrt

_MOVING_TIME, _STEP_TIME = 0.6, 0.8  # for one lane's element, and for a vector's step of elimination


class Spec(NamedTuple):
    op: str
    dtype: DType
    lanes: int


class Detail(NamedTuple):
    rows: int
    columns: int
    sides: int
    row_strides: Strides
    column_strides: Strides


class _Table:
    """A vector of matrices in scratch, each with its right side beside it, and the way to the operands."""

    def __init__(self, spec: Spec, block: Any, detail: Any, scratch: Value) -> None:
        self.dtype, self.lanes, self.block, self.detail = spec.dtype, spec.lanes, block, detail
        self.rows, self.width, self.scratch = detail.rows, detail.columns + detail.sides, scratch

    def _place(self, i: Integer, j: Integer) -> Value:
        """An odd pitch spreads a column over the cache's sets."""
        return self.scratch + (i * (self.width | 1) + j) * (self.lanes * float64.size)

    def __getitem__(self, at: tuple[Integer, Integer]) -> Any:
        return simd.load(self._place(*at), float64, self.lanes)

    def __setitem__(self, at: tuple[Integer, Integer], x: Value) -> None:
        simd.store(self._place(*at), splat(x, self.lanes))

    def _addresses(self, operand: int, i: Integer, j: Integer) -> list[Value]:
        block, detail = self.block, self.detail
        first = block.pointers[operand] + i * detail.row_strides[operand] + j * detail.column_strides[operand]
        return [
            first + least(block.columns - 1, k) * block.column_strides[operand] for k in range(self.lanes)
        ]

    def read(self, operand: int, i: Integer, j: Integer) -> Any:
        return simd.gather(self._addresses(operand, i, j), self.dtype).to(float64)

    def write(self, operand: int, i: Integer, j: Integer, x: Value) -> None:
        for lane, address in enumerate(self._addresses(operand, i, j)):
            simd.store(address, simd.pick(x.to(self.dtype), [lane]))

    def fill(self, first: Integer, columns: Value, element: Callable[[Value, Value], Value]) -> None:
        each(
            0,
            self.rows,
            lambda i: each(0, columns, lambda j: self.__setitem__((i, first + j), element(i, j))),
        )

    def over_rows(self, start: Integer, first: Value | float, step: Callable[[Value, Any], Value]) -> Any:
        """`value = step(i, value)` for each row from `start`."""
        value = first if isinstance(first, Value) else constant(first, float64, self.lanes)
        return stepping(start, self.rows, 1, [value], lambda i, held: [step(i, held[0])])[0]

    def any_pivot(self, test: Callable[[Value], Value]) -> Value:
        counts = self.over_rows(0, 0, lambda i, count: count + test(self[i, i]).to(float64))
        failed: Value = cpu().lane_bits(counts != 0) != 0
        return failed.to(int64)


def _triangulate(t: _Table) -> Any:
    """Gaussian elimination with partial pivoting. Gives the sign of the permutation."""

    def clear_column(k: Value, sign: Value) -> Any:
        def raise_if_larger(i: Value, sign: Value) -> Any:
            is_larger = abs(t[i, k]) > abs(t[k, k])

            def swap(j: Value) -> None:
                t[k, j], t[i, j] = select(is_larger, (t[i, j], t[k, j]), (t[k, j], t[i, j]))

            each(k, t.width, swap)
            return select(is_larger, -sign, sign)

        def clear(i: Value) -> None:
            factor = select(t[k, k] == 0, t[i, k], t[i, k] / t[k, k])

            def subtract(j: Value) -> None:
                t[i, j] -= factor * t[k, j]

            each(k + 1, t.width, subtract)

        sign = t.over_rows(k + 1, sign, raise_if_larger)
        each(k + 1, t.rows, clear)
        return sign

    return t.over_rows(0, 1, clear_column)


def _solve(t: _Table) -> Value:
    def substitute(i: Value, side: Value) -> None:
        j = t.rows + side
        t[i, j] = x = t.over_rows(i + 1, t[i, j], lambda k, rest: rest - t[i, k] * t[k, j]) / t[i, i]
        t.write(0, i, side, x)

    _triangulate(t)
    each(0, t.rows, lambda done: each(0, t.detail.sides, lambda side: substitute(t.rows - 1 - done, side)))
    return t.any_pivot(lambda pivot: pivot == 0)


def _cholesky(t: _Table) -> Value:
    """Only the lower triangle counts. Its diagonal keeps the pivots, whose roots are the factor's."""

    def column(k: Value) -> None:
        root = sqrt(t[k, k])

        def update(i: Value) -> None:
            t[i, k] = factor = t[i, k] / root
            t.write(0, i, k, factor)
            t.write(0, k, i, constant(0, float64, t.lanes))

            def subtract(j: Value) -> None:
                t[i, j] -= factor * t[j, k]

            each(k + 1, i + 1, subtract)

        t.write(0, k, k, root)
        each(k + 1, t.rows, update)

    each(0, t.rows, column)
    return t.any_pivot(lambda pivot: pivot <= 0)


def from_pivots(op: str, sign: Value, rows: Value, pivot: Callable[[Value], Any]) -> list[Any]:
    """The results of "det" or "slogdet", from float64 pivots and the sign of their permutation."""
    start = [sign, constant(0, float64, sign.lanes)]
    if op == "det":
        product = FloatProduct(float64)  # whose range no order of the pivots can leave on the way
        state = stepping(0, rows, 1, start, lambda i, held: product.absorb(tuple(held), [pivot(i)], []))
        return [product.finish(tuple(state), sign) + 0]  # never -0

    def take(i: Value, held: Any) -> list[Any]:
        x = pivot(i)
        return [select(x < 0, -held[0], select(x == 0, 0, held[0])), held[1] + log(abs(x))]

    total_sign, logarithm = stepping(0, rows, 1, start, take)
    return [total_sign + 0, logarithm]


def _determinant(t: _Table, op: str) -> Value:
    for operand, result in enumerate(from_pivots(op, _triangulate(t), t.rows, lambda i: t[i, i])):
        t.write(operand, 0, 0, result)
    return constant(0, int64)


def _qr(t: _Table) -> Value:
    """Householder's reflections, with LAPACK's signs. Each vector is kept below the diagonal, less its
    leading 1, and its weight in a row past the last.
    """
    columns, steps = t.detail.columns, least(t.rows, t.detail.columns)

    def reflect(k: Value, j: Value) -> None:
        amount = t[t.rows, k] * t.over_rows(k + 1, t[k, j], lambda i, total: total + t[i, k] * t[i, j])
        t[k, j] -= amount
        each(k + 1, t.rows, lambda i: t.__setitem__((i, j), t[i, j] - amount * t[i, k]))

    def clear_column(k: Value) -> None:
        top = t[k, k]
        is_clear = t.over_rows(k + 1, 0, lambda i, total: total + abs(t[i, k])) == 0
        scale = t.over_rows(k, 0, lambda i, largest: greater(largest, abs(t[i, k])))  # squares may overflow
        squares = t.over_rows(k, 0, lambda i, total: total + (t[i, k] / scale) * (t[i, k] / scale))
        norm = scale * sqrt(squares)
        t[k, k] = pivot = select(is_clear, top, select(top.bits_as(int64) < 0, norm, -norm))
        t[t.rows, k] = select(is_clear, 0, 1 - top / pivot)
        divisor = select(is_clear, 1, top - pivot)
        each(k + 1, t.rows, lambda i: t.__setitem__((i, k), t[i, k] / divisor))
        each(k + 1, columns, lambda j: reflect(k, j))

    def expand(done: Value) -> None:
        k = steps - 1 - done
        each(columns + k, t.width, lambda j: reflect(k, j))

    each(0, steps, clear_column)
    t.fill(columns, t.detail.sides, lambda i, j: (i == j).to(float64))
    each(0, steps, expand)
    each(0, t.rows, lambda i: each(0, t.detail.sides, lambda j: t.write(0, i, j, t[i, columns + j])))
    zero = constant(0, float64, t.lanes)

    def write_row_of_r(i: Value) -> None:
        each(0, least(i, columns), lambda j: t.write(1, i, j, zero))
        each(i, columns, lambda j: t.write(1, i, j, t[i, j]))

    each(0, t.detail.sides, write_row_of_r)
    return constant(0, int64)


def build(spec: Spec) -> Callable[..., Any]:
    @staged
    def run(block: Any, detail: Any, scratch: Value) -> Value:
        t = _Table(spec, block, detail, scratch)
        t.fill(0, detail.columns, lambda i, j: t.read(2 if spec.op in ("qr", "slogdet") else 1, i, j))
        if spec.op == "qr":
            return _qr(t)
        if spec.op == "cholesky":
            return _cholesky(t)
        if spec.op in ("det", "slogdet"):
            return _determinant(t, spec.op)
        t.fill(
            t.rows, detail.sides, lambda i, j: (i == j).to(float64) if spec.op == "inv" else t.read(2, i, j)
        )
        return _solve(t)

    return block_task(3 if spec.op in ("qr", "slogdet", "solve") else 2, run, Detail)


def prepare(plan: Matrices) -> Run:
    lanes, elements = target.current().lanes(float64), plan.rows * (plan.columns + plan.sides)
    time = elements * (_MOVING_TIME + plan.rows * _STEP_TIME / lanes)
    grid = grid_for(plan.batch, (0,) * len(plan.row_strides), (1, lanes), time)
    detail = Detail(plan.rows, plan.columns, plan.sides, plan.row_strides, plan.column_strides)
    return grid_launcher(build, Spec(plan.op, plan.dtype, lanes), *grid, detail)

"""The sums of rows that share an index, without atomics: the gradient of a gather.

A thread owns one element of the result. It finds its row among the sorted indices by bisection, and adds the
values in their own order, as the CPU does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.elementwise import indices_of_thread
from stridewise_kernels.cuda.flow import loop_while, when
from stridewise_kernels.cuda.hardware import THREADS, load, moved, store
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.cuda.records import Integer, Nest, coordinates
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, int64
from stridewise_kernels.plan.axes import Axis, ceil_div
from stridewise_kernels.plan.indexed import IndexSums
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, lesser, select


class Work(NamedTuple):
    results: Nest
    picks: Nest
    size: Integer
    skipped: Integer


def sum_by_index(dtypes: tuple[DType, ...], arguments: Sequence[Value], work: Work) -> None:
    (out, values, rows, order), (picks,), (index,) = arguments, work.picks, indices_of_thread(work.size, 1)

    def entry(array: Value, i: Value) -> Value:
        found: Value = load(array + lesser(i, picks.size - 1).to(int64) * int64.size, int64)[0]
        return found

    with when(index < work.size):
        column, row = coordinates(work.results, index)
        source = moved(values, column * work.results[0].strides[1])

        def halve(low: Value, high: Value) -> Any:
            middle = low + high >> 1
            return select(entry(rows, middle) < row.to(int64), (middle + 1, high), (low, middle))

        def is_own(i: Value, _: Any) -> Value:
            return (i < picks.size) & (entry(rows, i) == row.to(int64)) & (row != work.skipped)

        def add(i: Value, total: Any) -> Any:
            (term,) = load(source + entry(order, i) * picks.strides[1].to(int64), dtypes[1])
            return i + 1, total + cast(term, dtypes[0])

        first, _ = loop_while(lambda low, high: low < high, halve, constant(0, index.dtype), picks.size)
        _, total = loop_while(is_own, add, first, constant(0, dtypes[0]))
        store(out + index.to(int64) * dtypes[0].size, [total])


def prepare(device: Runtime, plan: IndexSums) -> Run:
    size = plan.rows * plan.columns.size
    work = Work([plan.columns, Axis(plan.rows, (0, 0, 0))], [plan.picks], size, plan.skipped)
    return launcher(device, sum_by_index, plan.dtypes[:2], "qqqq", work, ceil_div(size, THREADS))

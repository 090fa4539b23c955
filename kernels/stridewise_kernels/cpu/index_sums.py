"""The sums of rows that share an index: the gradient of a gather.

A task owns a range of the result's rows. It clears them, reads all the indices, and adds the values that are
its own, so no two threads meet and every sum keeps its order. An index out of range is nobody's.
Where the plan has several parts, a task does that for one part's indices and result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, access_for, lanes_for
from stridewise_kernels.cpu.native import by_vectors, fixed_word, least
from stridewise_kernels.cpu.records import divide, reader
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import procedure, staged
from stridewise_kernels.plan.axes import Strides, ceil_div
from stridewise_kernels.plan.indexed import IndexSums
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.indices import position_in
from stridewise_kernels.scalar.value import Value, constant

_INDEX_TIME, _BYTE_TIME = 1.0, 0.03
_WORK_PER_SCAN = 8  # each task's own work should take this many times as long as reading the indices


class Spec(NamedTuple):
    result: DType
    values: Access
    indices: DType
    lanes: int
    has_one_column: bool


class Work(NamedTuple):
    rows: int
    rows_per_task: int
    tasks_per_part: int
    picks_per_part: int
    skipped: int
    picks: int
    pick_strides: Strides
    columns: int
    column_strides: Strides


def build(spec: Spec) -> Callable[..., Any]:
    dtype, size, lanes = spec.result, spec.result.size, spec.lanes
    read_work, full = reader((Work,), 3), target.current().lanes(dtype)
    row_at = staged(lambda address, rows: position_in(simd.load(address, spec.indices, 1), rows)[0])

    @procedure
    def clear(start: Value, elements: Value) -> None:
        zeros = constant(0, dtype, full)
        by_vectors(elements, full, lambda at, count: simd.store(start + at * size, zeros, count))

    @procedure
    def add_row(out: Value, values: Value, stride: Value, columns: Value) -> None:
        def add(column: Value, count: Value | None) -> None:
            term = spec.values.read(values + column * spec.values.stride(stride), stride, lanes, count)
            place = out + column * size
            simd.store(place, simd.load(place, dtype, lanes, count) + cast(term, dtype), count)

        if spec.has_one_column:
            add(constant(0, columns.dtype), None)
        else:
            by_vectors(columns, lanes, add)

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        (work,) = read_work(constants)
        out, values, indices = fixed_word(arguments, 0), fixed_word(arguments, 1), fixed_word(arguments, 2)
        part, share = divide(index, work.tasks_per_part)
        out += part * work.rows * work.columns * size
        first, first_pick = share * work.rows_per_task, part * work.picks_per_part
        last = least(first + work.rows_per_task, work.rows)
        clear(out + first * work.columns * size, (last - first) * work.columns)
        for pick in range(first_pick, least(first_pick + work.picks_per_part, work.picks)):
            row = row_at(indices + pick * work.pick_strides[2], work.rows)
            if row >= first and row < last and row != work.skipped:
                term = values + pick * work.pick_strides[1]
                add_row(out + row * work.columns * size, term, work.column_strides[1], work.columns)

    return task


def prepare(plan: IndexSums) -> Run:
    (result, source, index), picks, columns = plan.dtypes, plan.picks, plan.columns
    values = access_for(Node(MEMORY, source), columns.strides[1], shuffles=False)
    lanes = 1 if columns.size < 4 else lanes_for([values], target.current().lanes(result))
    scan = picks.size * _INDEX_TIME
    work = (plan.rows + 2 * picks.size) * columns.size * result.size * _BYTE_TIME
    wanted = max(int(work / (_WORK_PER_SCAN * scan + threads.TASK_TIME)), 1 + (work > 2 * scan))
    rows_per_task = ceil_div(plan.rows, wanted)
    tasks = ceil_div(plan.rows, rows_per_task)
    record = Work(
        plan.rows, rows_per_task, tasks, ceil_div(picks.size, plan.parts), plan.skipped, *picks, *columns
    )
    spec = Spec(result, values, index, lanes, columns.size == 1)
    return threads.launcher(build, spec, record, tasks * plan.parts, work + tasks * scan)

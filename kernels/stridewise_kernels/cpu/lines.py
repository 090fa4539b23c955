"""Launching over lines, and sweeping many lines side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import accumulate, threads
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import grid_for, grid_launcher
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.jit.loader import Builder
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, even_block, size_of
from stridewise_kernels.plan.lines import Lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.reducers import State
from stridewise_kernels.scalar.value import Value

_STATE_BYTES = 16  # for each line, in scratch
_MOST_LINES_IN_A_SWEEP = 2048
_ROWS_AT_ONCE = 4


class LineSpec(NamedTuple):
    name: str
    out: Access
    source: Access
    lanes: int


class Line(NamedTuple):
    length: int
    strides: Strides


def launch_along(build: Builder, plan: Lines, lanes: int, instructions: float) -> Run:
    """A block's rows are whole lines. `instructions` are for each vector."""
    accesses = accesses_for(plan.operands, plan.axis.strides, plan.size)
    time = nanoseconds_to_move(accesses) + instructions * threads.INSTRUCTION_TIME / lanes
    block = (
        even_block(plan.others[0].size, int(threads.TASK_TIME / (time * plan.axis.size + 10))),
        plan.axis.size,
    )
    spec = LineSpec(plan.name, accesses[0], accesses[1], lanes_for(accesses, lanes))
    return grid_launcher(build, spec, *grid_for([plan.axis, *plan.others], (0, 0), block, time))


def launch_across(build: Builder, plan: Lines, lanes: int, instructions: float) -> Run:
    """A block's columns are lines, which the kernel's `Line` describes."""
    columns, rows = plan.others[:2]
    accesses = accesses_for(plan.operands, columns.strides, plan.size)
    time = (nanoseconds_to_move(accesses) + instructions * threads.INSTRUCTION_TIME / lanes) * plan.axis.size
    share = max(size_of(plan.others) // threads.get_num_threads(), int(threads.TASK_TIME / time))
    block_columns = even_block(columns.size, min(share, _MOST_LINES_IN_A_SWEEP), 32)
    block = even_block(rows.size, int(threads.TASK_TIME / time / columns.size)), block_columns
    spec = LineSpec(plan.name, accesses[0], accesses[1], lanes_for(accesses, lanes))
    return grid_launcher(build, spec, *grid_for(plan.others, (0, 0), block, time), Line(*plan.axis))


def sweeper(
    spec: LineSpec, like: Callable[[], State], step: Callable[..., State], is_single: bool = False
) -> Any:
    """`sweep(pointers, block, line, scratch)`: `state = step(state, at, strides, count)` down the lines.

    The states stay in scratch, where the next sweep finds them; `like()` gives their types.
    `is_single` takes just one step.
    """
    lanes = spec.lanes

    def sweep_rows(rows: int) -> Any:
        @staged
        def update(
            pointers: Pointers, block: Any, line: Any, scratch: Value, column: Value, count: Any
        ) -> None:
            at, slot = (
                step_along(spec[1:3], pointers, block.column_strides, column),
                scratch + column * _STATE_BYTES,
            )
            state = accumulate.unspill(slot, like())
            for row in range(rows):
                state = step(state, advance(at, line.strides, row), block.column_strides, count)
            accumulate.spill(slot, state)

        @compiled
        def update_all(pointers: Pointers, block: Any, line: Any, scratch: int) -> None:
            whole = block.columns - block.columns % lanes
            for column in range(0, whole, lanes):
                update(pointers, block, line, scratch, column, None)
            if whole < block.columns:
                update(pointers, block, line, scratch, whole, block.columns - whole)

        return update_all

    one_row = sweep_rows(1)
    if is_single:
        return one_row
    several_rows = sweep_rows(_ROWS_AT_ONCE)

    @compiled
    def sweep(pointers: Pointers, block: Any, line: Any, scratch: int) -> None:
        grouped = line.length - line.length % _ROWS_AT_ONCE
        for position in range(0, grouped, _ROWS_AT_ONCE):
            several_rows(advance(pointers, line.strides, position), block, line, scratch)
        for position in range(grouped, line.length):
            one_row(advance(pointers, line.strides, position), block, line, scratch)

    return sweep

"""Launching over lines, and sweeping many lines side by side."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from stridewise_kernels.cpu import accumulate, threads
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move, step_along
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.native import by_vectors
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.jit.loader import Builder
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.plan.axes import Axis, Strides, even_block, size_of
from stridewise_kernels.plan.lines import Lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.reducers import State
from stridewise_kernels.scalar.value import Value

_STATE_BYTES = 16  # for each line
_MOST_LINES_IN_A_SWEEP = 2048
_ROWS_AT_ONCE = 4
_MOST_LANES = 32


class LineSpec(NamedTuple):
    """The operands are the output, the input, and the states that lines carry from piece to piece."""

    name: str
    out: Access
    source: Access
    lanes: int
    is_in_pieces: bool = False  # otherwise the launch has no argument for the states


class Line(NamedTuple):
    """Or a piece of one."""

    length: int
    strides: Strides
    is_first: bool


def line_task(spec: LineSpec, body: Any) -> Callable[..., Any]:
    return block_task(3, body, Line, counters=not spec.is_in_pieces)


def _with_states(others: list[Axis], line_bytes: int) -> tuple[list[Axis], int]:
    """The axes with strides for the states, and their bytes. A row has room for a last whole vector."""
    axes, stride = [], line_bytes
    for size, strides in others:
        axes.append(Axis(size, (*strides, stride)))
        stride *= size if axes[1:] else size + _MOST_LANES
    return axes, stride


def _in_pieces(
    build: Builder, spec: LineSpec, axis: Axis, block_time: float, grid_of: Callable[[int], Any], nbytes: int
) -> Run:
    """Cuts lines that would keep Ctrl-C waiting. `grid_of` takes the length of a piece."""
    length = even_block(axis.size, int(axis.size * threads.SLICE_TIME / block_time), _MOST_LANES)
    spec = spec._replace(is_in_pieces=length < axis.size)

    @cache
    def launcher(length: int, is_first: bool) -> Run:
        grid, time = grid_of(length)
        return grid_launcher(build, spec, grid, time, Line(length, (*axis.strides, 0), is_first))

    if not spec.is_in_pieces:
        return launcher(axis.size, True)
    pieces = {at: launcher(min(length, axis.size - at), at == 0) for at in range(0, axis.size, length)}

    def run(states: int, out: int, source: int) -> int:
        for start, piece in pieces.items():
            piece(out + start * axis.strides[0], source + start * axis.strides[1], states)
        return 0

    return with_workspace(nbytes, run)


def launch_along(build: Builder, plan: Lines, lanes: int, instructions: float) -> Run:
    """A block's rows are lines. `instructions` are for each vector."""
    accesses = accesses_for(plan.operands, plan.axis.strides, plan.size)
    time = nanoseconds_to_move(accesses) + instructions * threads.INSTRUCTION_TIME / lanes
    rows = even_block(plan.others[0].size, int(threads.TASK_TIME / (time * plan.axis.size + 10)))
    others, nbytes = _with_states(plan.others, lanes * _STATE_BYTES)

    def grid_of(length: int) -> Any:
        return grid_for([Axis(length, (*plan.axis.strides, 0)), *others], (0, 0, 0), (rows, length), time)

    spec = LineSpec(plan.name, accesses[0], accesses[1], lanes_for(accesses, lanes))
    return _in_pieces(build, spec, plan.axis, time * plan.axis.size, grid_of, nbytes)


def launch_across(build: Builder, plan: Lines, lanes: int, instructions: float) -> Run:
    """A block's columns are lines, which the kernel's `Line` describes."""
    columns, rows = plan.others[:2]
    accesses = accesses_for(plan.operands, columns.strides, plan.size)
    time = (nanoseconds_to_move(accesses) + instructions * threads.INSTRUCTION_TIME / lanes) * plan.axis.size
    share = max(size_of(plan.others) // threads.get_num_threads(), int(threads.TASK_TIME / time))
    block_columns = even_block(columns.size, min(share, _MOST_LINES_IN_A_SWEEP), _MOST_LANES)
    block = even_block(rows.size, int(threads.TASK_TIME / time / columns.size)), block_columns
    others, nbytes = _with_states(plan.others, _STATE_BYTES)

    def grid_of(length: int) -> Any:
        return grid_for(others, (0, 0, 0), block, time * length / plan.axis.size)

    spec = LineSpec(plan.name, accesses[0], accesses[1], lanes_for(accesses, lanes))
    return _in_pieces(build, spec, plan.axis, time * block_columns, grid_of, nbytes)


def sweeper(
    spec: LineSpec, like: Callable[[], State], step: Callable[..., State], is_single: bool = False
) -> Any:
    """`sweep(pointers, block, line, scratch)`: `state = step(state, at, strides, count)` down the lines.

    The states stay in scratch, where the next sweep finds them; `like()` gives their types.
    `is_single` takes just one step.
    """
    lanes = spec.lanes

    def sweep_rows(rows: int) -> Any:
        @procedure
        def update_all(pointers: Pointers, block: Any, line: Any, scratch: Value) -> None:
            def update(column: Value, count: Value | None) -> None:
                at = (*step_along(spec[1:3], pointers[:2], block.column_strides[:2], column), pointers[2])
                slot = scratch + column * _STATE_BYTES
                state = accumulate.unspill(slot, like())
                for row in range(rows):
                    state = step(state, advance(at, line.strides, row), block.column_strides, count)
                accumulate.spill(slot, state)

            by_vectors(block.columns, lanes, update)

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

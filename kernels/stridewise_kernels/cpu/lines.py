"""What scans and softmax share: launching over lines, and sweeping many lines side by side."""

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


def sweeper(spec: LineSpec, like: Callable[[], State], step: Callable[..., State]) -> Any:
    """`sweep(block, pointers, line, length, scratch)`: `state = step(state, at, strides, count)` at each row.

    The states stay in scratch, where the next sweep finds them; `like()` gives their types.
    """
    lanes = spec.lanes

    @staged
    def update(pointers: Pointers, strides: Any, scratch: Value, column: Value, count: Value | None) -> None:
        at, slot = step_along(spec[1:3], pointers, strides, column), scratch + column * _STATE_BYTES
        accumulate.spill(slot, step(accumulate.unspill(slot, like()), at, strides, count))

    @compiled
    def sweep(block: Any, pointers: Pointers, line: Any, length: int, scratch: int) -> None:
        whole = block.columns - block.columns % lanes
        for position in range(length):
            at = advance(pointers, line.strides, position)
            for column in range(0, whole, lanes):
                update(at, block.column_strides, scratch, column, None)
            if whole < block.columns:
                update(at, block.column_strides, scratch, whole, block.columns - whole)

    return sweep

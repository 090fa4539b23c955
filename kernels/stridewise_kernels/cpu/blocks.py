"""The strided iterator: cuts a loop nest into blocks of rows by columns, and deals them out to tasks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.native import least
from stridewise_kernels.cpu.records import Nest, Pointers, argument_reader, locate, reader
from stridewise_kernels.jit.loader import Builder
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Axis, Strides, blocked, ceil_div, even_block, size_of
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import constant

_ROW_TIME = 2.0  # nanoseconds to start a row and finish its last, partial vector
_EVEN_BLOCKS = 8
_COLUMN_MULTIPLE = 256  # a whole number of vectors and cache lines in every dtype


class Grid(NamedTuple):
    blocks: int
    blocks_per_task: int
    rows: int
    columns: int
    block_rows: int
    block_columns: int
    offsets: Strides
    row_strides: Strides
    column_strides: Strides
    nest: Nest  # counts blocks; two more operands follow the block's first row and column


class Block(NamedTuple):
    """What a kernel's body is given. `number` counts blocks in the order of the nest."""

    pointers: Pointers
    rows: int
    columns: int
    row_strides: Strides
    column_strides: Strides
    number: int


@staged
def block_of(grid: Any, origin: Pointers, number: Any) -> Block:
    """`origin` holds the operands' pointers at the start of the grid."""
    zero = constant(0, number.dtype)
    *pointers, row, column = locate(grid.nest, number, (*origin, zero, zero))
    rows, columns = least(grid.block_rows, grid.rows - row), least(grid.block_columns, grid.columns - column)
    return Block(tuple(pointers), rows, columns, grid.row_strides, grid.column_strides, number)


class NoDetail(NamedTuple):
    unused: int = 0


def block_task(
    operands: int, body: Any, detail_class: Any = NoDetail, counters: int = 0
) -> Callable[..., Any]:
    """A task that calls `body(block, detail, scratch)` for each of its blocks, and ORs their statuses.

    `detail` is the kernel's own record, as given to `grid_launcher`. The last `counters` operands start at
    zero instead of at an argument of the launch.
    """
    read_records, read_arguments = (
        reader((Grid, detail_class), operands),
        argument_reader(operands - counters),
    )

    def task(arguments: int, constants: int, index: int, scratch: int) -> int:
        grid, detail = read_records(constants)
        origin = read_arguments(arguments, grid.offsets)
        first, status = index * grid.blocks_per_task, 0
        for number in range(first, least(first + grid.blocks_per_task, grid.blocks)):
            status |= body(block_of(grid, origin, number), detail, scratch)
        return status

    return task


def _share(size: int, most: int, multiple: int) -> int:
    """As `even_block`, but in a number of blocks that threads can halve and halve again.

    Then a thread's part of an array is the same in a cheap op as in a dear one, and stays in its cache.
    """
    blocks = ceil_div(size, max(most, 1))
    if blocks > _EVEN_BLOCKS // 2:
        most = ceil_div(size, ceil_div(blocks, _EVEN_BLOCKS) * _EVEN_BLOCKS)
    return even_block(size, most, multiple)


def row_block(axes: list[Axis], element_time: float, row_multiple: int = 1) -> tuple[int, int]:
    """The rows and columns of a block that takes about one task's time, and keeps rows whole if it can."""
    columns, rows = axes[0].size, axes[1].size
    row_time = columns * element_time + _ROW_TIME / row_multiple
    if row_time > 2 * threads.TASK_TIME:
        return 1, _share(columns, int(threads.TASK_TIME / element_time), _COLUMN_MULTIPLE)
    return _share(rows, int(threads.TASK_TIME / row_time), row_multiple), columns


def grid_for(
    axes: list[Axis], offsets: Strides, block: tuple[int, int], element_time: float
) -> tuple[Grid, float]:
    """The grid and the time that it takes. The first two axes are the columns and the rows."""
    columns, rows, *outer = axes
    block_rows, block_columns = block
    nest = [Axis(size, (*strides, 0, 0)) for size, strides in outer]
    if block_rows < rows.size:
        nest.insert(0, blocked(Axis(rows.size, (*rows.strides, 1, 0)), block_rows))
    if block_columns < columns.size:
        nest.insert(0, blocked(Axis(columns.size, (*columns.strides, 0, 1)), block_columns))
    blocks = size_of(nest)
    time = size_of(axes) * (element_time + _ROW_TIME / max(columns.size, 8)) + blocks * 5 * _ROW_TIME
    per_task = even_block(blocks, int(blocks * threads.TASK_TIME / time))
    sizes = rows.size, columns.size, block_rows, block_columns
    return Grid(blocks, per_task, *sizes, offsets, rows.strides, columns.strides, nest), time


def grid_launcher(
    build: Builder,
    spec: Hashable,
    grid: Grid,
    time: float,
    detail: Sequence[Any] = (0,),
    in_order: bool = False,
) -> Run:
    tasks = ceil_div(grid.blocks, grid.blocks_per_task)
    return threads.launcher(build, spec, (*grid, *detail), tasks, time, in_order)

"""Elementwise expressions in which some inputs run across the output's rows.

A block reads a tile of those inputs along their own fast axis into shared memory, and then works along the
output's. Narrow elements move a word at a time where alignment allows. A tile is narrow where an axis is
short, as between NHWC and NCHW. At the edges loads are clamped and stores are guarded.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cuda.access import Packet, Walk, evaluate_each, shifted, walk_for
from stridewise_kernels.cuda.flow import either, when
from stridewise_kernels.cuda.hardware import THREADS, gpu, load, moved, reserve_shared, store
from stridewise_kernels.cuda.launch import by_alignment, formats_of, launcher
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of, power_of_two_above
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan import elementwise as layouts
from stridewise_kernels.plan.axes import Axis, blocked, ceil_div, size_of
from stridewise_kernels.plan.elementwise import Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, lesser, quotient

_SIDE = 64
_BANK_BYTES = 4
_RESIDENT = 6
_MOST_STAGED_BYTES = 32  # for each element, over all staged inputs
_LEAST_AREA = 256  # smaller matrices would leave most of a block idle, and span few cache lines anyway


class Spec(NamedTuple):
    expr: Expr
    staged: tuple[int, ...]  # the operands that go through shared memory
    down: Walk  # along the second axis, which is their fast one
    along: Walk
    columns: int
    rows: int


class Tiles(NamedTuple):
    """`grid` gives each operand's offset, and then the tile's first column and first row."""

    offsets: tuple[Integer, ...]
    columns: Nest
    rows: Nest
    grid: Nest


def _shares(length: int, lines: int, width: int) -> Iterator[tuple[Value, Value]]:
    """The place in its line, and the line, of each of this thread's packets."""
    per_line, thread = length // width, gpu().thread_index()
    for first in range(0, per_line * lines, THREADS):
        # Where the threads divide evenly, the packets lie a constant apart, which the compiler can use.
        is_even = THREADS % per_line == 0 or per_line % THREADS == 0
        packet, (later_line, later) = (
            (thread, divmod(first, per_line)) if is_even else (thread + first, (0, 0))
        )
        line = quotient(packet, per_line)
        yield (packet - line * per_line + later) * width, line + later_line


def map_tiles(spec: Spec, arguments: Sequence[Value], tiles: Tiles) -> None:
    (columns,), (rows,), accesses = tiles.columns, tiles.rows, spec.along.accesses
    index = columns.size.dtype
    *_, first_column, first_row = offsets = locate(tiles.grid, gpu().block_index().to(index))
    pointers = shifted(spec.along, shifted(spec.along, arguments, tiles.offsets), offsets)
    # With an odd count of banks from column to column, neither direction has conflicts.
    units = {i: max(accesses[i].dtype.size, _BANK_BYTES) for i in spec.staged}
    pitches = {
        i: (ceil_div(spec.rows * accesses[i].dtype.size, unit) | 1) * unit for i, unit in units.items()
    }
    buffers = {i: reserve_shared(spec.columns * pitch) for i, pitch in pitches.items()}

    def cell(i: int, column: Value, row: Value) -> Value:
        return buffers[i] + column * pitches[i] + row * accesses[i].dtype.size

    def move(is_at_edge: bool) -> tuple[()]:
        def placed(at: Value, first: Value, size: Value, width: int) -> Value:
            return lesser(first + at.to(index), size - width) if is_at_edge else first + at.to(index)

        fetched, width = [], spec.down.width
        for row, column in _shares(spec.rows, spec.columns, width):
            packet = Packet(spec.down, tiles.rows, placed(row, first_row, rows.size, width))
            line = placed(column, first_column, columns.size, 1)
            for i in spec.staged:
                values = packet.read(i, moved(pointers[i], line * columns.strides[i]))
                fetched.append((cell(i, column, row), values))
        for place, values in fetched:
            store(place, values)
        gpu().barrier()

        results, width = [], spec.along.width
        for column, row in _shares(spec.columns, spec.rows, width):
            packet = Packet(spec.along, tiles.columns, placed(column, first_column, columns.size, width))
            line = placed(row, first_row, rows.size, 1)
            at = shifted(spec.along, pointers, [line * stride for stride in rows.strides])
            inputs = [
                [load(cell(i, column + j, row), accesses[i].dtype)[0] for j in range(width)]
                if i in spec.staged
                else packet.read(i, at[i])
                for i in range(1, len(at))
            ]
            is_inside = (column.to(index) < columns_left) & (row.to(index) < rows_left)
            results.append((is_inside, packet, at[0], inputs))
        for is_inside, packet, out, inputs in results:
            with when(is_inside) if is_at_edge else nullcontext():
                packet.write(0, out, evaluate_each(spec.expr, inputs))
        return ()

    # Clamps and guards would be most of a copy's instructions, so whole tiles have code of their own.
    columns_left, rows_left = columns.size - first_column, rows.size - first_row
    either((columns_left < spec.columns) | (rows_left < spec.rows), lambda: move(True), lambda: move(False))


def _arranged(plan: Elementwise) -> tuple[Elementwise, tuple[int, ...]]:
    plan = layouts.with_second_axis(plan, layouts.crossing_axis(plan) or 1)
    columns, rows = plan.axes[:2]
    return plan, tuple(i for i in plan.in_memory[1:] if 0 < abs(rows.strides[i]) < abs(columns.strides[i]))


def applies(plan: Elementwise) -> str | None:
    if reason := layouts.transposed(plan):
        plan, staged = _arranged(plan)
        fits = 0 < sum(plan.operands[i].dtype.size for i in staged) <= _MOST_STAGED_BYTES
        return reason if fits and size_of(plan.axes[:2]) >= _LEAST_AREA else None
    return None


def _tile_for(plan: Elementwise, staged: Sequence[int]) -> tuple[int, int]:
    """Columns and rows: about 32 bytes of loads for each thread, unless that makes too much code."""
    nbytes = sum(plan.operands[i].dtype.size for i in staged)
    area = 1024 if nbytes > 8 or expressions.cost(plan.expr) > 32 else 2048 if nbytes > 2 else 4096
    columns, rows = (axis.size for axis in plan.axes[:2])
    short = min(columns, rows)
    if 2 * short > _SIDE:
        return (_SIDE, area // _SIDE) if area > 1024 else (32, 32)
    sides = short if short == 3 else power_of_two_above(short), area // power_of_two_above(short)
    return sides if columns <= rows else sides[::-1]


def _walk(plan: Elementwise, axis: int, leaders: Sequence[int], tile: tuple[int, int]) -> Walk:
    """Word-sized packets along one axis of the tile, if they suit the leading operands."""
    others = [other for i, other in enumerate(plan.axes) if i != axis]
    width = max(_BANK_BYTES // max(plan.operands[i].dtype.size for i in leaders), 1)
    walk = walk_for(plan.operands, [plan.axes[axis]], width, others)
    is_even = not (
        plan.axes[axis].size % width or tile[axis] % width or tile[0] * tile[1] % (width * THREADS)
    )
    return walk if is_even and all(walk.accesses[i].is_wide for i in leaders) else walk.narrow


def prepare(device: Runtime, plan: Elementwise) -> Run:
    plan, staged = _arranged(plan)
    (columns, rows, *batch), tile = plan.axes, _tile_for(plan, staged)
    down, along = _walk(plan, 1, staged, tile), _walk(plan, 0, [0], tile)
    still = (0,) * len(plan.operands)
    grid = [
        blocked(Axis(columns.size, (*still, 1, 0)), tile[0]),
        blocked(Axis(rows.size, (*still, 0, 1)), tile[1]),
        *(Axis(size, (*strides, 0, 0)) for size, strides in batch),
    ]
    tiles = Tiles(plan.offsets, [columns], [rows], nest_of(grid, 4))
    needs = [need for need in down.alignments(plan.offsets) if need.operand in staged]
    needs += [need for need in along.alignments(plan.offsets) if need.operand not in staged]

    def for_alignment(misaligned: frozenset[int]) -> Run:
        walks = (down.narrow, along.narrow) if misaligned else (down, along)
        spec = Spec(plan.expr, staged, *walks, *tile)
        return launcher(
            device, map_tiles, spec, formats_of(plan.operands), tiles, size_of(grid), resident=_RESIDENT
        )

    return by_alignment(needs, for_alignment)

"""Selection by a mask, over any strides: keeps the values, or the positions, where the mask is nonzero.

Placing is the reverse: it writes a dense run of values where the mask is nonzero.

Three passes: count each task's share, turn the counts into starting points, and write.
A task never writes more than it counted, even if the mask changes in between.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, accesses_for, lanes_for, nanoseconds_to_move
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.native import WORD, cpu, set_word, word
from stridewise_kernels.cpu.records import Pointers, advance, divide
from stridewise_kernels.dtypes import bool_
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis, ceil_div
from stridewise_kernels.plan.indexed import Selection
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, splat

_KEEP_TIME = 0.3


class Spec(NamedTuple):
    """The operands are the mask, what is kept, the tasks' ranges and the output."""

    mask: Access
    kept: Access
    lanes: int
    is_placing: bool = False


class Tasks(NamedTuple):
    """Each task has two words: where it writes next, and where it must end."""

    blocks: int
    blocks_per_task: int


def _bit_reader(spec: Spec) -> Any:
    @staged
    def read_bits(pointers: Pointers, strides: Any, column: Value, count: Value | None) -> Value:
        at = pointers[0] + column * spec.mask.stride(strides[0])
        chosen = splat(cast(spec.mask.read(at, strides[0], spec.lanes, count), bool_), spec.lanes)
        bits = cpu().lane_bits(chosen if count is None else chosen & simd.first_lanes(count, spec.lanes))
        return simd.opaque(bits)  # or LLVM joins the two branches below as vectors of bools, lane by lane

    lanes = spec.lanes

    @compiled
    def bits_at(pointers: Pointers, block: Any, column: int) -> int:
        if column + lanes <= block.columns:
            return read_bits(pointers, block.column_strides, column, None)
        return read_bits(pointers, block.column_strides, column, block.columns - column)

    return bits_at


_count_ones = staged(lambda bits: cpu().intrinsic("ctpop", bits))
_lowest_one = staged(lambda bits: cpu().intrinsic("cttz", bits, constant(True, bool_)))


def build_count(spec: Spec) -> Callable[..., Any]:
    bits_at, lanes = _bit_reader(spec), spec.lanes

    @compiled
    def count(block: Any, tasks: Any, scratch: int) -> int:
        task, earlier_blocks = divide(block.number, tasks.blocks_per_task)
        total = word(block.pointers[2], 2 * task + 1) if earlier_blocks else 0
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            for column in range(0, block.columns, lanes):
                total += _count_ones(bits_at(pointers, block, column))
        set_word(block.pointers[2], 2 * task + 1, total)
        return 0

    return block_task(4, count, Tasks)


def _build_starts(_: None) -> Callable[..., Any]:
    def accumulate_counts(arguments: int, constants: int, index: int, scratch: int) -> int:
        ranges, total = word(arguments, 0), 0
        for task in range(word(constants, 0)):
            set_word(ranges, 2 * task, total)
            total += word(ranges, 2 * task + 1)
            set_word(ranges, 2 * task + 1, total)
        return total

    return accumulate_counts


def build_write(spec: Spec) -> Callable[..., Any]:
    bits_at, lanes, size = _bit_reader(spec), spec.lanes, spec.kept.dtype.size

    @staged
    def keep(pointers: Pointers, strides: Any, column: Value, slot: Value) -> None:
        at = pointers[1] + column * spec.kept.stride(strides[1])
        packed = pointers[3] + slot * size
        if spec.is_placing:
            simd.store(at, simd.load(packed, spec.kept.dtype, 1))
        else:
            simd.store(packed, simd.load(at, spec.kept.dtype, 1) if spec.kept.kind == MEMORY else at)

    @compiled
    def write(block: Any, tasks: Any, scratch: int) -> int:
        task, _ = divide(block.number, tasks.blocks_per_task)
        slot, end = word(block.pointers[2], 2 * task), word(block.pointers[2], 2 * task + 1)
        for row in range(block.rows if slot < end else 0):
            pointers = advance(block.pointers, block.row_strides, row)
            for column in range(0, block.columns, lanes):
                bits = bits_at(pointers, block, column)
                if slot + _count_ones(bits) > end:
                    return 1
                while bits:
                    keep(pointers, block.column_strides, column + _lowest_one(bits), slot)
                    bits &= bits - 1
                    slot += 1
        set_word(block.pointers[2], 2 * task, slot)
        is_last = (block.number + 1) % tasks.blocks_per_task == 0 or block.number + 1 == tasks.blocks
        return is_last and slot != end

    return block_task(4, write, Tasks)


def prepare(plan: Selection, is_placing: bool = False) -> Run:
    mask, kept = accesses_for(plan.operands, plan.axes[0].strides, 0, outputs=0)
    # A loop over set bits mispredicts once a vector, so vectors are as long as a word has bits.
    lanes = lanes_for([mask], min(4 * target.current().lanes(mask.dtype), 64))
    axes = [Axis(size, (*strides, 0, 0)) for size, strides in plan.axes]
    count_time = nanoseconds_to_move([mask]) + threads.INSTRUCTION_TIME / 8
    grid, time = grid_for(axes, (0,) * 4, row_block(axes, _KEEP_TIME / 4), _KEEP_TIME)
    tasks, task_count = Tasks(grid.blocks, grid.blocks_per_task), ceil_div(grid.blocks, grid.blocks_per_task)
    count = grid_launcher(build_count, Spec(mask, mask, lanes), grid, time * count_time / _KEEP_TIME, tasks)
    find_starts = threads.launcher(_build_starts, None, (task_count,), 1, task_count)
    write = grid_launcher(build_write, Spec(mask, kept, lanes, is_placing), grid, time, tasks)

    def run(starts: int, allocate: Callable[[int], int], mask_address: int, kept_address: int) -> int:
        count(mask_address, kept_address, starts, 0)
        return write(mask_address, kept_address, starts, allocate(find_starts(starts)))

    return with_workspace(2 * WORD * task_count, run)

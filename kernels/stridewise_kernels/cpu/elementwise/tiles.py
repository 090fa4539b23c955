"""For inputs that run across the output's rows: each block of them is first transposed into scratch.

Where the crossing axis is too short for that, the blocks alone keep the input in cache from row to row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import caches, copy
from stridewise_kernels.cpu.access import accesses_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.elementwise import rows
from stridewise_kernels.cpu.entry import SCRATCH_BYTES
from stridewise_kernels.cpu.native import CACHE_LINE
from stridewise_kernels.dtypes import DType, raw
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import even_block
from stridewise_kernels.plan.elementwise import Elementwise, crossing_axis, with_second_axis
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

_MOST_TILED_INPUTS = 4


class TileSpec(NamedTuple):
    rows: rows.RowSpec
    tiled: tuple[int, ...]  # the operands that are transposed


def _with_transposed_input(body: Any, operand: int, dtype: DType, start: int) -> Any:
    transpose = copy.transposing_copier(dtype, dtype, target.current())
    itemsize, tile = dtype.size, copy.tile_size(dtype, dtype)

    def replaced(items: tuple[Value, ...], item: Value) -> tuple[Value, ...]:
        return (*items[:operand], item, *items[operand + 1 :])

    @staged
    def redirected(block: Any, buffer: Value, pitch: Value) -> Any:
        return block._replace(
            pointers=replaced(block.pointers, buffer), row_strides=replaced(block.row_strides, pitch)
        )

    @compiled
    def run_tile(block: Any, detail: Any, scratch: int) -> int:
        # An odd number of lines keeps the rows of the buffer in different cache sets.
        pitch = ((block.columns + tile - 1) * itemsize + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
        at, stride = block.pointers[operand], block.column_strides[operand]
        transpose(at, itemsize, stride, block.rows, block.columns, scratch + start, pitch)
        return body(redirected(block, scratch + start, pitch), detail, scratch)

    return run_tile


def build(spec: TileSpec) -> Callable[..., Any]:
    body, accesses = rows.block_function(spec.rows), spec.rows.accesses
    for slot, operand in enumerate(spec.tiled):
        start = slot * SCRATCH_BYTES // _MOST_TILED_INPUTS
        body = _with_transposed_input(body, operand, raw(accesses[operand].dtype), start)
    return block_task(len(accesses), body)


def _block(plan: Elementwise) -> tuple[int, int]:
    """Data in cache does best with a block that fits L1; data from memory needs longer runs."""
    itemsize = max(plan.operands[i].dtype.size for i in plan.in_memory)
    run_bytes = 256 if plan.size * itemsize <= caches.shared_bytes() // 2 else 512
    most_rows, most_columns = min(run_bytes // itemsize, 256), min(2 * run_bytes // itemsize, 512)
    columns, height = plan.axes[0].size, plan.axes[1].size
    widening = min(max(most_rows // height, 1), 16)
    block_rows = even_block(height, most_rows, copy.LARGEST_TILE)
    return block_rows, even_block(columns, most_columns * widening, CACHE_LINE)


def prepare(plan: Elementwise) -> Run:
    plan = with_second_axis(plan, crossing_axis(plan) or 1)
    accesses = list(accesses_for(plan.operands, plan.axes[0].strides, plan.size))
    tiled: list[int] = []
    for i in plan.in_memory[1:]:
        tile = copy.tile_size(raw(accesses[i].dtype), raw(accesses[i].dtype))
        fills_tiles = min(plan.axes[0].size, tile) * min(plan.axes[1].size, tile) * 4 > tile * tile
        if (
            accesses[i].is_gathered
            and plan.is_dense(i, 1)
            and fills_tiles
            and len(tiled) < _MOST_TILED_INPUTS
        ):
            tiled.append(i)
            accesses[i] = accesses[i]._replace(step=1)
    block, time = _block(plan), rows.element_time(plan, tuple(accesses)) * (2.5 if tiled else 1)
    spec = rows.spec_for(plan, tuple(accesses), block[1])
    grid = grid_for(plan.axes, plan.offsets, block, time)
    if tiled:
        return grid_launcher(build, TileSpec(spec, tuple(tiled)), *grid)
    return grid_launcher(rows.build, spec, *grid)

"""The blocked product for large matrices, of any strides and dtypes.

Sums are float32 for half types and wrap for integers. Between blocks of k they wait in C, or in scratch when
C is strided or narrower than they are. Edge tiles mask their last vector and skip their missing rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.matmul import blocking, packing
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.blocking import PACKED_ROWS
from stridewise_kernels.cpu.matmul.packing import Source
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, panel_at, sum_dtype
from stridewise_kernels.cpu.native import CACHE_LINE, least, when
from stridewise_kernels.dtypes import bfloat16, uint32
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Axis, Strides, even_block, size_of
from stridewise_kernels.plan.matmul import A, B, C, Matmul
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

# The parts of a thread's scratch.
_PACKED_A, _SUMS, _SUMS_BYTES = 768 << 10, 1280 << 10, 768 << 10


class Spec(NamedTuple):
    tile: Tile
    a: Source | None  # None where the tile reads the matrix in place
    b: Source


class Depth(NamedTuple):
    size: int
    strides: Strides
    block: int
    panel_stride: int


def _sums_in_place(tile: Tile) -> bool:
    return tile.c.step == 1 and tile.c.dtype is sum_dtype(tile.c.dtype)


def _tile_function(tile: Tile, full_width: int, is_edge: bool) -> Any:
    sums_access = Access(MEMORY, sum_dtype(tile.c.dtype), 1)

    @staged
    def run_tile(a: Any, b_at: Value, c: Any, partial: Any, steps: Any, rows: Value, columns: Value) -> None:
        depth, is_first, is_last = steps
        count = columns if is_edge else None
        for i in range(tile.rows):
            for offset in range(0, tile.columns * sums_access.dtype.size, CACHE_LINE):
                simd.prefetch(partial.at + i * partial.row_stride + offset, write=True)
        b = Panel(b_at, full_width * tile.b.dtype.size, None)
        sums = tiles.multiply(tile, a, b, depth, rows, None)
        for first in (True, False):
            for last in (True,) if _sums_in_place(tile) else (True, False):
                with when((is_first == first) & ((is_last == last) | _sums_in_place(tile))):
                    out, place = (tile.c, c) if last else (sums_access, partial)
                    tiles.store(tile, sums, out, place, rows, count, None if first else partial)

    return run_tile


def build(spec: Spec) -> Callable[..., Any]:
    tile = spec.tile
    height, width, pairing = tile.rows, tile.columns, 2 if tile.is_paired else 1
    pack_a, pack_b = packing.a_packer(spec.a, tile), packing.b_packer(spec.b, tile)
    whole_tile, edge_tile = _tile_function(tile, width, False), _edge_function(tile, tile.vectors)
    sum_size = sum_dtype(tile.c.dtype).size
    strip = PACKED_ROWS // height * height

    @staged
    def panels(block: Any, depth: Any, scratch: Value) -> tuple[Panel, ...]:
        pointers, rows, columns = block.pointers, block.row_strides, block.column_strides
        c = Panel(pointers[C], rows[C], columns[C])
        pitch = (block.columns * sum_size + CACHE_LINE - 1) & -CACHE_LINE
        partial = c if _sums_in_place(tile) else Panel(scratch + _SUMS, pitch, sum_size)
        return (
            Panel(pointers[A], rows[A], depth.strides[A]),
            Panel(pointers[B], depth.strides[B], columns[B]),
            c,
            partial,
        )

    @compiled
    def multiply_block(block: Any, depth: Any, scratch: int) -> int:
        a, b, c, partial = panels(block, depth, scratch)
        for k in range(0, depth.size, depth.block):
            length = least(depth.block, depth.size - k)
            steps = (length + pairing - 1) // pairing, k == 0, k + length == depth.size
            pack_b(panel_at(b, k, 0), length, block.columns, scratch, depth.panel_stride, scratch + _PACKED_A)
            for top in range(0, block.rows, strip):
                rows = least(strip, block.rows - top)
                packed_a = pack_a(panel_at(a, top, k), rows, length, scratch + _PACKED_A)
                for i in range(0, rows, height):
                    a_rows, b_at = panel_at(packed_a, i, 0), scratch
                    for j in range(0, block.columns, width):
                        c_tile, partial_tile = panel_at(c, top + i, j), panel_at(partial, top + i, j)
                        if j + width <= block.columns:
                            whole_tile(a_rows, b_at, c_tile, partial_tile, steps, rows - i, width)
                        else:
                            edge_tile(a_rows, b_at, c_tile, partial_tile, steps, rows - i, block.columns - j)
                        b_at += depth.panel_stride
        return 0

    return block_task(3, multiply_block, Depth)


def _edge_function(tile: Tile, vectors: int) -> Any:
    """Runs the narrowest tile that covers the columns."""
    run_tile = _tile_function(tile._replace(vectors=vectors), tile.columns, True)
    if vectors == 1:
        return run_tile
    narrower = _edge_function(tile, vectors - 1)

    @staged
    def run_edge(*arguments: Any) -> None:
        is_wide = arguments[-1] > (vectors - 1) * tile.lanes
        with when(is_wide):
            run_tile(*arguments)
        with when(~is_wide):
            narrower(*arguments)

    return run_edge


def _source(plan: Matmul, operand: int, rows: Axis, columns: Axis) -> Source:
    access = access_for(Node(MEMORY, plan.dtypes[operand]), columns.strides[operand], shuffles=False)
    if plan.is_dense(operand, columns):
        return Source(access._replace(step=1), False)
    return Source(access._replace(step=None), plan.is_dense(operand, rows))


def multiplication_time(tile: Tile) -> float:
    """Nanoseconds for each multiplication of a full tile."""
    return (
        threads.INSTRUCTION_TIME * (4 if tile.c.dtype.kind == "c" else 1) / tile.lanes / (1 + tile.is_paired)
    )


def prepare(plan: Matmul) -> Run:
    cpu, m, n, k = target.current(), plan.m, plan.n, plan.k
    dtype = sum_dtype(plan.dtypes[C])
    is_paired = cpu.has_bfloat16_dot and set(plan.dtypes) == {bfloat16}
    stored = uint32 if is_paired else dtype
    c = access_for(Node(MEMORY, plan.dtypes[C]), n.strides[C], shuffles=False)
    shape = blocking.tile_shape(cpu, dtype, m.size, n.size) if c.step == 1 else (4, 1)
    tile = Tile(*shape, cpu.lanes(dtype), stored, Access(MEMORY, stored, 1), c, is_paired)
    a = _source(plan, A, m, k)
    reads_a_in_place = a.access == Access(MEMORY, bfloat16 if is_paired else stored, 1) and not (
        is_paired and k.size % 2
    )
    spec = Spec(tile, None if reads_a_in_place else a, _source(plan, B, k, n))

    sizes = blocking.blocking(cpu)
    most_depth = min(sizes.depth * (1 + is_paired), sizes.depth * 8 // dtype.size)
    depth_block = even_block(k.size, most_depth, 16)
    panel_stride = packing.padded_depth(depth_block // (1 + is_paired)) * tile.columns * stored.size
    most_columns = min(max(sizes.packed_bytes // panel_stride, 1) * tile.columns, 2048)
    element_time = k.size * multiplication_time(tile)
    most_rows = max(int(4 * threads.SLICE_TIME / (element_time * min(most_columns, n.size))), 96)
    if not _sums_in_place(tile) and k.size > depth_block:
        most_rows = min(most_rows, _SUMS_BYTES // ((most_columns + CACHE_LINE) * dtype.size) - tile.rows)
    workers = threads.get_num_threads() if m.size * n.size * element_time > 2 * threads.TASK_TIME else 1
    block = blocking.share_out(
        m.size, n.size, (tile.rows, tile.columns), (most_rows, most_columns), size_of(plan.batch), workers
    )
    element_time *= max(tile.lanes / n.size, 1) * (1 + 12 / m.size)
    grid = grid_for([n, m, *plan.batch], (0, 0, 0), block, element_time + 0.05)
    return grid_launcher(build, spec, *grid, Depth(*k, depth_block, panel_stride))

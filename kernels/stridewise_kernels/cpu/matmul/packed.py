"""The blocked product for large matrices, of any strides and dtypes.

Sums are float32 for half types and wrap for integers. They build up in C, or in scratch when C is strided or
narrower than they are; an elementwise pass then writes them out. Edge tiles mask their last vector and skip
their missing rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, access_for, lanes_for
from stridewise_kernels.cpu.blocks import Block, block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.elementwise import rows as elementwise
from stridewise_kernels.cpu.matmul import blocking, packing
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.packing import Source
from stridewise_kernels.cpu.matmul.swapping import is_better_swapped, prepare_swapped
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, panel_at, sum_dtype
from stridewise_kernels.cpu.native import CACHE_LINE, least, when
from stridewise_kernels.dtypes import bfloat16, bool_, uint32
from stridewise_kernels.expr import MEMORY, Node, conversion
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, even_block, size_of
from stridewise_kernels.plan.matmul import A, B, C, Matmul
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

# The parts of a thread's scratch. Packed B comes first.
_PACKED_A, _SUMS, _SUMS_BYTES = 768 << 10, 1280 << 10, 768 << 10
_MOST_COLUMNS = 2048
_MOST_CHAINED = 512  # steps of k that one register adds up: its rounding error grows with their number
_MOST_ROWS_FOR_B_IN_PLACE = 32
_B_PREFETCH_BYTES, _ROWS_PREFETCHED = 256, 3


class Spec(NamedTuple):
    """A source is None where the tile reads that matrix in place, and `c` where it writes C in place."""

    tile: Tile
    a: Source | None
    b: Source | None
    c: Access | None


class Depth(NamedTuple):
    size: int
    strides: Strides
    block: int
    panel_stride: int  # from one tile's B to the next


def _tile_function(spec: Spec, vectors: int, is_edge: bool) -> Any:
    tile = spec.tile._replace(vectors=vectors)
    prefetched = _ROWS_PREFETCHED if spec.b and not spec.a and tile.rows * vectors >= 16 else 0

    @staged
    def run_tile(panels: Any, chain: Any, rows: Value, columns: Value) -> None:
        (a, b, c), (steps, is_first, turn) = panels, chain
        count = columns if is_edge else None
        for i in range(tile.rows):
            tile.c.prefetch(c.at + i * c.row_stride, tile.columns, 0)
        # The first tiles of a row of them each fetch a few rows of A for the next.
        ahead = [a.at + (tile.rows + turn * prefetched + i) * a.row_stride for i in range(prefetched)]
        sums = tiles.multiply(tile, a, b, steps, rows, None if spec.b else count, ahead)  # packing pads B
        with when(is_first):
            tiles.store(tile, sums, c, rows, count)
        with when(~is_first):
            tiles.store(tile, sums, c, rows, count, adds=True)

    return run_tile


def _edge_function(spec: Spec) -> Any:
    """Runs the narrowest tile that covers the columns."""
    lanes, widths = spec.tile.lanes, range(1, spec.tile.vectors + 1)
    functions = [_tile_function(spec, vectors, True) for vectors in widths]

    @staged
    def run_edge(*arguments: Any) -> None:
        for vectors, run_tile in zip(widths, functions, strict=True):
            with when((arguments[-1] > (vectors - 1) * lanes) & (arguments[-1] <= vectors * lanes)):
                run_tile(*arguments)

    return run_edge


def _finisher(spec: Spec) -> Any:
    """`finish(c, sums, rows, columns)` converts rows of sums into C, unless they are there already."""
    if spec.c is None:
        return staged(lambda *_: None)
    accesses = spec.c, spec.tile.c
    rows = elementwise.RowSpec(
        conversion(spec.tile.c.dtype, spec.c.dtype), accesses, lanes_for(accesses, spec.tile.lanes)
    )
    convert = elementwise.block_function(rows)

    @staged
    def as_block(c: Any, sums: Any, height: Any, width: Any) -> Block:
        pointers, row_strides, column_strides = zip(c, sums, strict=True)
        return Block(pointers, height, width, row_strides, column_strides, 0)

    return compiled(lambda c, sums, height, width: convert(as_block(c, sums, height, width), None, 0))


def build(spec: Spec) -> Callable[..., Any]:
    tile = spec.tile
    height, width, pairing = tile.rows, tile.columns, 2 if tile.is_paired else 1
    pack_a, pack_b, finish = packing.a_packer(spec.a, tile), packing.b_packer(spec.b, tile), _finisher(spec)
    whole_tile, edge_tile = _tile_function(spec, tile.vectors, False), _edge_function(spec)
    strip = blocking.PACKED_ROWS // height * height
    next_panel = staged(lambda panel, stride: panel._replace(at=panel.at + stride))

    @staged
    def panels(block: Any, depth: Any, scratch: Value) -> tuple[Panel, ...]:
        pointers, rows, columns, size = (
            block.pointers,
            block.row_strides,
            block.column_strides,
            tile.c.dtype.size,
        )
        a, b = Panel(pointers[A], rows[A], depth.strides[A]), Panel(pointers[B], depth.strides[B], columns[B])
        c, pitch = (
            Panel(pointers[C], rows[C], columns[C]),
            (block.columns * size + CACHE_LINE - 1) & -CACHE_LINE,
        )
        return a, b, c, c if spec.c is None else Panel(scratch + _SUMS, pitch, size)

    @compiled
    def multiply_block(block: Any, depth: Any, scratch: int) -> int:
        a, b, c, sums = panels(block, depth, scratch)
        columns = block.columns
        for k in range(0, depth.size, depth.block):
            length = least(depth.block, depth.size - k)
            steps = (length + pairing - 1) // pairing
            packed_b = pack_b(
                panel_at(b, k, 0), length, columns, scratch, depth.panel_stride, scratch + _PACKED_A
            )
            for top in range(0, block.rows, strip):
                rows = least(strip, block.rows - top)
                packed_a = pack_a(panel_at(a, top, k), rows, length, scratch + _PACKED_A)
                for i in range(0, rows, height):
                    a_rows, b_columns = panel_at(packed_a, i, 0), packed_b
                    for j in range(0, columns, width):
                        out = panel_at(sums, top + i, j)
                        for start in range(0, steps, _MOST_CHAINED):
                            parts = panel_at(a_rows, 0, start), panel_at(b_columns, start, 0), out
                            chain = least(steps - start, _MOST_CHAINED), k + start == 0, j // width
                            if j + width <= columns:
                                whole_tile(parts, chain, rows - i, width)
                            else:
                                edge_tile(parts, chain, rows - i, columns - j)
                        b_columns = next_panel(b_columns, depth.panel_stride)
                if k + length == depth.size:
                    finish(panel_at(c, top, 0), panel_at(sums, top, 0), rows, columns)
        return 0

    return block_task(3, multiply_block, Depth)


def _reads_b_in_place(plan: Matmul) -> bool:
    """With few rows to multiply it by, packing B would take longer than the product."""
    return (
        plan.m.size <= _MOST_ROWS_FOR_B_IN_PLACE
        and plan.is_dense(B, plan.n)
        and simd.can_mask(plan.dtypes[B])
    )


def _spec(plan: Matmul) -> Spec:
    cpu, m, n, k = target.current(), plan.m, plan.n, plan.k
    dtype, b_in_place = sum_dtype(plan.dtypes[C]), _reads_b_in_place(plan)
    is_paired = cpu.has_bfloat16_dot and set(plan.dtypes) == {bfloat16} and not b_in_place
    stored = uint32 if is_paired else dtype
    b = Access(MEMORY, plan.dtypes[B] if b_in_place else stored, 1)
    sums = Access(MEMORY, bool_ if plan.dtypes[C] is bool_ else dtype, 1)
    tile = Tile(
        *blocking.tile_shape(cpu, dtype, m.size, n.size),
        cpu.lanes(dtype),
        stored,
        b,
        sums,
        is_paired,
        _B_PREFETCH_BYTES * b_in_place,
    )
    a_in_place = plan.is_dense(A, k) and (k.size % 2 == 0 if is_paired else plan.dtypes[A] is stored)
    c = access_for(Node(MEMORY, plan.dtypes[C]), n.strides[C], shuffles=False)
    a_source, b_source = packing.source_for(plan, A, m, k), packing.source_for(plan, B, k, n)
    return Spec(
        tile, None if a_in_place else a_source, None if b_in_place else b_source, None if c == sums else c
    )


def _depth(plan: Matmul, spec: Spec) -> tuple[Depth, int]:
    """The blocking of k, and the most columns in a block."""
    tile, sizes, k = spec.tile, blocking.blocking(target.current()), plan.k
    most = min(sizes.depth, sizes.depth * 4 // tile.c.dtype.size)
    if spec.b is None:
        # Short blocks of k read B in long runs along a few rows, which prefetchers can follow.
        rows = 64 if k.size * plan.n.size * tile.b.dtype.size <= 16 << 20 else 32
        block = even_block(k.size, most if plan.n.size <= tile.columns else rows)
        return Depth(*k, block, tile.columns * tile.b.dtype.size), _MOST_COLUMNS
    # A is packed anew for each block of columns, and shallower blocks can be wider.
    block = even_block(k.size, most // 2 if spec.a else most, 16)
    panel_stride = packing.padded_depth(block // (1 + tile.is_paired)) * tile.columns * tile.b.dtype.size
    return Depth(*k, block, panel_stride), min(
        max(sizes.packed_bytes // panel_stride, 1) * tile.columns, _MOST_COLUMNS
    )


def prepare(plan: Matmul) -> Run:
    if is_better_swapped(plan):
        return prepare_swapped(prepare, plan)
    m, n, k = plan.m, plan.n, plan.k
    spec = _spec(plan)
    tile, (depth, most_columns) = spec.tile, _depth(plan, spec)
    time = k.size * tiles.multiplication_time(tile)
    most_rows = max(int(4 * threads.SLICE_TIME / (time * min(most_columns, n.size))), 96)
    if spec.c:
        row_bytes = (min(most_columns, n.size) + CACHE_LINE) * tile.c.dtype.size
        most_rows = min(most_rows, _SUMS_BYTES // row_bytes - tile.rows)
    time = time * max(tile.lanes / n.size, 1) * (1 + (8 if spec.b else 4) / m.size) + tile.c.dtype.size / 100
    workers = threads.get_num_threads() if m.size * n.size * time > 2 * threads.TASK_TIME else 1
    shape, most = (tile.rows, tile.columns), (most_rows, most_columns)
    block = blocking.share_out(m.size, n.size, shape, most, size_of(plan.batch), workers)
    return grid_launcher(build, spec, *grid_for([n, m, *plan.batch], (0, 0, 0), block, time), depth)

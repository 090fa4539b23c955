"""The blocked product for large matrices, of any strides and dtypes.

Sums are float32 for half types and wrap for integers. They build up in C, or in scratch when C is strided or
of another dtype. An elementwise pass over each row of tiles, still in cache, then applies any epilogue
and writes them out. Edge tiles mask their last vector and skip their missing rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import caches, simd, threads
from stridewise_kernels.cpu.access import Access, access_for, lanes_for
from stridewise_kernels.cpu.blocks import Block
from stridewise_kernels.cpu.elementwise import rows as elementwise
from stridewise_kernels.cpu.epilogue import Finish, finish_for
from stridewise_kernels.cpu.matmul import blocking, packing
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.packing import Source
from stridewise_kernels.cpu.matmul.swapping import is_better_swapped, product_launcher, product_task
from stridewise_kernels.cpu.matmul.tile import Panel, Stream, Tile, panel_at, sum_dtype
from stridewise_kernels.cpu.native import CACHE_LINE, least, when
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.dtypes import bfloat16, bool_, uint32
from stridewise_kernels.expr import MEMORY, conversion
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, even_block, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.epilogue import joined
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul, swapped
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

# The parts of a thread's scratch. Packed B comes first.
_PACKED_A, _SUMS, _SUMS_BYTES = 768 << 10, 1280 << 10, 768 << 10
_MOST_COLUMNS = 2048
_MOST_SLICES = 12  # of time in a task, however long k is
_MOST_CHAINED = 512  # steps of k that one register adds up: its rounding error grows with their number
_MOST_ROWS_FOR_B_IN_PLACE = 32
_MOST_CACHED_B_BYTES = 16 << 20
_B_PREFETCH_BYTES, _ROWS_PREFETCHED = 256, 3
_HEAVY_COST = 16  # such an epilogue is a long chain, best interleaved with those of other vectors


class Spec(NamedTuple):
    """A source is None where the tile reads that matrix in place."""

    tile: Tile
    a: Source | None
    b: Source | None
    finish: elementwise.RowSpec | None  # its operands are C, the sums and the epilogue's further leaves
    edges: tuple[int, ...]  # the widths, in vectors, that a row's last tile may have if it is partial
    streamed_lines: int = 0  # of B for later tiles, at each step of k

    @property
    def sums_in_c(self) -> bool:
        return self.finish is None or self.finish.accesses[0] == self.tile.c


class Depth(NamedTuple):
    size: int
    strides: Strides
    is_swapped: int
    block: int
    panel_stride: int  # from one tile's B to the next
    lead: int = 0  # from a tile's B to the part that it and the tiles below it fetch
    share: int = 0  # the bytes of that for each tile and step


def _tile_function(spec: Spec, vectors: int, is_edge: bool) -> Any:
    tile = spec.tile._replace(vectors=vectors)
    prefetched = _ROWS_PREFETCHED if spec.b and not spec.a and tile.rows * vectors >= 16 else 0

    @staged
    def run_tile(panels: Any, chain: Any, depth: Any, rows: Value, columns: Value) -> None:
        (a, b, c), (steps, is_first, turn, tier) = panels, chain
        count = columns if is_edge else None
        for i in range(tile.rows):
            tile.c.prefetch(c.at + i * c.row_stride, tile.columns, 0)
        # The first tiles of a row of them each fetch a few rows of A for the next.
        ahead = [a.at + (tile.rows + turn * prefetched + i) * a.row_stride for i in range(prefetched)]
        stream = Stream(b.at + depth.lead + tier * steps * depth.share, depth.share, spec.streamed_lines)
        is_padded = spec.b or spec.streamed_lines
        sums = tiles.multiply(tile, a, b, steps, rows, None if is_padded else count, ahead, stream)
        with when(is_first):
            tiles.store(tile, sums, c, rows, count)
        with when(~is_first):
            tiles.store(tile, sums, c, rows, count, adds=True)

    return run_tile


def _edge_function(spec: Spec) -> Any:
    """Runs the narrowest tile that covers the columns."""
    lanes, widths = spec.tile.lanes, spec.edges
    functions = [_tile_function(spec, vectors, True) for vectors in widths]

    @staged
    def run_edge(*arguments: Any) -> None:
        for vectors, run_tile in zip(widths, functions, strict=True):
            with when((arguments[-1] > (vectors - 1) * lanes) & (arguments[-1] <= vectors * lanes)):
                run_tile(*arguments)

    return run_edge


def _finisher(spec: Spec) -> Any:
    """`finish(block, sums, top, rows)` takes rows of sums to C, unless they are there and final already."""
    if spec.finish is None:
        return staged(lambda *_: None)
    run_rows = elementwise.block_function(spec.finish)

    @staged
    def as_block(block: Any, sums: Any, top: Value, rows: Any) -> Block:
        at = advance(block.pointers, block.row_strides, top)
        fields = zip((at, block.row_strides, block.column_strides), panel_at(sums, top, 0), strict=True)
        pointers, *strides = ((items[C], own, *items[LEAVES:]) for items, own in fields)
        return Block(pointers, rows, block.columns, strides[0], strides[1], 0)

    return compiled(lambda block, sums, top, rows: run_rows(as_block(block, sums, top, rows), None, 0))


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
        return a, b, c if spec.sums_in_c else Panel(scratch + _SUMS, pitch, size)

    @compiled
    def multiply_block(block: Any, depth: Any, scratch: int) -> int:
        a, b, sums = panels(block, depth, scratch)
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
                    a_rows, b_columns, tier = panel_at(packed_a, i, 0), packed_b, (top + i) // height
                    for j in range(0, columns, width):
                        out = panel_at(sums, top + i, j)
                        for start in range(0, steps, _MOST_CHAINED):
                            parts = panel_at(a_rows, 0, start), panel_at(b_columns, start, 0), out
                            chain = least(steps - start, _MOST_CHAINED), k + start == 0, j // width, tier
                            if j + width <= columns:
                                whole_tile(parts, chain, depth, rows - i, width)
                            else:
                                edge_tile(parts, chain, depth, rows - i, columns - j)
                        b_columns = next_panel(b_columns, depth.panel_stride)
                    if k + length == depth.size:
                        finish(block, sums, top + i, least(height, rows - i))
        return 0

    return product_task(LEAVES + (len(spec.finish.accesses) - 2 if spec.finish else 0), multiply_block, Depth)


def reads_b_in_place(plan: Matmul) -> bool:
    """With few rows to multiply it by, packing B would take longer than the product."""
    return (
        plan.m.size <= _MOST_ROWS_FOR_B_IN_PLACE
        and plan.is_dense(B, plan.n)
        and simd.can_mask(plan.dtypes[B])
    )


def _finishing(plan: Matmul, tile: Tile) -> elementwise.RowSpec | None:
    c = access_for(plan.operands[C], plan.n.strides[C], shuffles=False)
    if c == tile.c and not plan.epilogue:
        return None
    expr = conversion(tile.c.dtype, plan.dtypes[C])
    expr = joined(expr, plan.epilogue) if plan.epilogue else expr
    accesses = c, tile.c, *finish_for(expr, plan.n.strides[LEAVES:]).accesses
    lanes = target.current().lanes(expressions.widest(expr))
    if expressions.cost(expr) >= _HEAVY_COST:
        lanes *= min(tile.vectors, target.current().registers // 8)
    return elementwise.RowSpec(expr, accesses, lanes_for(accesses, lanes))


def spec_for(plan: Matmul, shape: tuple[int, int], b_in_place: bool) -> Spec:
    """`shape` is the tile's."""
    cpu, m, n, k, dtype = target.current(), plan.m, plan.n, plan.k, sum_dtype(plan.dtypes[C])
    is_paired = cpu.has_bfloat16_dot and set(plan.dtypes) == {bfloat16} and not b_in_place
    stored = uint32 if is_paired else dtype
    b = Access(MEMORY, plan.dtypes[B] if b_in_place else stored, 1)
    sums = Access(MEMORY, bool_ if plan.dtypes[C] is bool_ else dtype, 1)
    tile = Tile(*shape, cpu.lanes(dtype), stored, b, sums, is_paired, _B_PREFETCH_BYTES * b_in_place)
    a_in_place = plan.is_dense(A, k) and (k.size % 2 == 0 if is_paired else plan.dtypes[A] is stored)
    return Spec(
        tile,
        None if a_in_place else packing.source_for(plan, A, m, k),
        None if b_in_place else packing.source_for(plan, B, k, n),
        _finishing(plan, tile),
        tuple(range(1, tile.vectors + 1)),
    )


def _spec(plan: Matmul) -> Spec:
    rows, vectors = blocking.tile_shape(target.current(), sum_dtype(plan.dtypes[C]), plan.m.size, plan.n.size)
    if plan.k.size <= SHORT_AXIS:  # writing C is then the limit, and goes faster along fewer rows at once
        rows = min(rows, 4)
    return spec_for(plan, (rows, vectors), reads_b_in_place(plan))


def _rows_read_together(plan: Matmul) -> int:
    """Of a B that is read in place. Short blocks of k read it in long runs, which prefetchers can follow."""
    if plan.k.size * plan.n.size * plan.dtypes[B].size > _MOST_CACHED_B_BYTES:
        return 32
    # Rows that share one set of L1 evict each other's prefetches, unless they are fewer than its ways.
    return 8 if plan.m.size == 1 and plan.k.strides[B] % caches.CROWDED_STRIDE == 0 else 64


def _depth(plan: Matmul, spec: Spec) -> tuple[Depth, int]:
    """The blocking of k, and the most columns in a block."""
    tile, sizes, k = spec.tile, blocking.blocking(target.current()), plan.k
    most = min(sizes.depth, sizes.depth * 4 // tile.c.dtype.size)
    if spec.b is None:
        block = even_block(k.size, most if plan.n.size <= tile.columns else _rows_read_together(plan))
        return Depth(*k, plan.is_swapped, block, tile.columns * tile.b.dtype.size), _MOST_COLUMNS
    # A is packed anew for each block of columns, and shallower blocks can be wider.
    block = even_block(k.size, most // 2 if spec.a else most, 16)
    panel_stride = packing.padded_depth(block // (1 + tile.is_paired)) * tile.columns * tile.b.dtype.size
    return Depth(*k, plan.is_swapped, block, panel_stride), min(
        max(sizes.packed_bytes // panel_stride, 1) * tile.columns, _MOST_COLUMNS
    )


def block_for(plan: Matmul, spec: Spec, most: tuple[int, int], time: float) -> tuple[int, int]:
    """MC and NC, up to about `most`, for results that each take `time`."""
    tile, m, n, (most_rows, most_columns) = spec.tile, plan.m.size, plan.n.size, most
    if not spec.sums_in_c:
        row_bytes = (min(most_columns, n) + CACHE_LINE) * tile.c.dtype.size
        most_rows = min(most_rows, _SUMS_BYTES // row_bytes - tile.rows)
    workers = threads.get_num_threads() if m * n * time > 2 * threads.TASK_TIME else 1
    shape = tile.rows, tile.columns
    return blocking.share_out(m, n, shape, (most_rows, most_columns), size_of(plan.batch), workers)


def finishing_time(spec: Spec) -> float:
    """Nanoseconds for each result, apart from its multiplications."""
    return spec.tile.c.dtype.size / 100 + (Finish(spec.finish.expr).time if spec.finish else 0)


def _interruptible(tile: Tile, time: float, columns: int) -> tuple[int, int]:
    """The most rows and columns of a task, which Ctrl-C must wait for. Small blocks repack more often."""
    rows = max(int(4 * threads.SLICE_TIME / (time * columns)), 96)
    results = _MOST_SLICES * threads.SLICE_TIME / time
    columns = min(columns, max(int(results / rows), tile.columns))
    return min(rows, max(int(results / columns), tile.rows)), columns


def prepare(plan: Matmul) -> Run:
    plan = swapped(plan) if is_better_swapped(plan) else plan
    m, n, k = plan.m, plan.n, plan.k
    spec = _spec(plan)
    tile, (depth, most_columns) = spec.tile, _depth(plan, spec)
    time = k.size * tiles.multiplication_time(tile)
    most_rows, most_columns = _interruptible(tile, time, min(most_columns, n.size))
    time = time * max(tile.lanes / n.size, 1) * (1 + (8 if spec.b else 4) / m.size) + finishing_time(spec)
    block = block_for(plan, spec, (most_rows, most_columns), time)
    return product_launcher(build, spec, [n, m, *plan.batch], block, time, depth)

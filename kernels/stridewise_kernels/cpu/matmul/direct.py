"""Products whose B is small enough to read in place: small matrices, batches of them, and tall A.

Nothing is packed, and k is not blocked. Sums and edges are as in `packed`. An epilogue works on the sums
while they are in registers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.access import access_for, step_along
from stridewise_kernels.cpu.epilogue import Finish, finish_for
from stridewise_kernels.cpu.matmul import blocking
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.swapping import is_better_swapped, product_launcher, product_task
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, sum_dtype
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, ceil_div, even_block, padded, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul, swapped
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value

_MOST_B_BYTES, _MOST_DEPTH = 32 << 10, 1024
_LEAST_ROWS_FOR_EXACT_TILE = 256
_TILE_TIME = 3.0
_MOST_EPILOGUE_INSTRUCTIONS = 256  # a tile repeats its epilogue for each vector


class Spec(NamedTuple):
    tile: Tile
    is_ragged: bool  # whether n ends in a partial vector
    finish: Finish | None


class Detail(NamedTuple):
    """A block's columns are rows of C, and its rows are matrices of the batch."""

    depth: int
    depth_strides: Strides
    width: int
    width_strides: Strides
    is_swapped: int


def build(spec: Spec) -> Callable[..., Any]:
    tile, finish = spec.tile, spec.finish
    height, out = tile.rows, tile._replace(c=tile.c._replace(dtype=finish.dtype)) if finish else tile

    @staged
    def run_tile(matrices: Pointers, row_strides: Any, detail: Any, top: Value, rows: Value) -> None:
        at = advance(matrices, row_strides, top)
        a = Panel(at[A], row_strides[A], detail.depth_strides[A])
        b = Panel(at[B], detail.depth_strides[B], detail.width_strides[B])
        c = Panel(at[C], row_strides[C], detail.width_strides[C])
        columns = detail.width if spec.is_ragged else None

        def finished(total: Number, row: int, column: int, count: Value | None) -> Number:
            assert finish
            strides = detail.width_strides[LEAVES:]
            leaves = step_along(finish.accesses, advance(at, row_strides, row)[LEAVES:], strides, column)
            return finish.apply(total, leaves, strides, count)

        sums = tiles.multiply(tile, a, b, detail.depth, rows, columns)
        tiles.store(out, sums, c, rows, columns, finish=finished if finish else None)

    @compiled
    def multiply_block(block: Any, detail: Any, scratch: int) -> int:
        for item in range(block.rows):
            matrices = advance(block.pointers, block.row_strides, item)
            for top in range(0, block.columns, height):
                run_tile(matrices, block.column_strides, detail, top, block.columns - top)
        return 0

    return product_task(LEAVES + len(finish.accesses if finish else ()), multiply_block, Detail)


def _has_exact_tile(plan: Matmul) -> bool:
    """A vector of exactly n lanes needs no mask and takes any strides, but is compiled for that n."""
    return plan.n.size <= SHORT_AXIS and plan.m.size * size_of(plan.batch) >= _LEAST_ROWS_FOR_EXACT_TILE


def fits(plan: Matmul) -> bool:
    cpu, dtype, n = target.current(), sum_dtype(plan.dtypes[C]), plan.n.size
    if plan.k.size * n * dtype.size > _MOST_B_BYTES or plan.k.size > _MOST_DEPTH:
        return False
    is_tall = plan.m.size > 2 * blocking.MOST_TILE_ROWS
    if is_better_swapped(plan):
        return False
    if _has_exact_tile(plan) and not is_tall:
        return True
    is_plain = (
        plan.is_dense(B, plan.n) and plan.is_dense(C, plan.n) and (not is_tall or set(plan.dtypes) == {dtype})
    )
    can_mask = n % cpu.lanes(dtype) == 0 or min(d.size for d in plan.dtypes) >= cpu.least_masked_size
    is_one_tile = n <= cpu.lanes(dtype) * blocking.tile_shape(cpu, dtype, plan.m.size, n)[1]
    return is_plain and is_one_tile and (can_mask or _has_exact_tile(plan))


def small(plan: Matmul) -> str | None:
    if not plan.batch and fits(plan):
        return f"B is only {plan.k.size} x {plan.n.size}, so it is read in place"
    return None


def batched(plan: Matmul) -> str | None:
    if plan.batch and fits(plan):
        return f"{size_of(plan.batch)} products with B only {plan.k.size} x {plan.n.size} are read in place"
    return None


def batched_vectors(plan: Matmul) -> str | None:
    """As one-row products, whose vectors run along the short result rather than the short sum."""
    is_tiny = 1 < max(plan.m.size, plan.n.size) <= SHORT_AXIS and plan.k.size <= 2 * SHORT_AXIS
    if is_tiny and min(plan.m.size, plan.n.size) == 1 and size_of(plan.batch) >= _LEAST_ROWS_FOR_EXACT_TILE:
        return f"{size_of(plan.batch)} tiny matrices each meet a vector"
    return None


def prepare_batched_vectors(plan: Matmul) -> Run:
    return prepare(plan if plan.m.size == 1 else swapped(plan))


def prepare(plan: Matmul) -> Run:
    cpu, dtype, m, n, k = target.current(), sum_dtype(plan.dtypes[C]), plan.m, plan.n, plan.k
    lanes = n.size if _has_exact_tile(plan) else cpu.lanes(dtype)
    rows, vectors = blocking.tile_shape(cpu, dtype, m.size, n.size)[0], ceil_div(n.size, lanes)
    if m.size == 1 or (m.size * size_of(plan.batch) >= _LEAST_ROWS_FOR_EXACT_TILE and m.size < 8 * rows):
        rows = even_block(m.size, rows)
    finish = finish_for(plan.epilogue, n.strides[LEAVES:]) if plan.epilogue else None
    if finish:
        rows = min(rows, max(_MOST_EPILOGUE_INSTRUCTIONS // (expressions.cost(finish.expr) * vectors), 2))
    c, b = (access_for(plan.operands[i], n.strides[i], shuffles=False) for i in (C, B))
    tile = Tile(rows, vectors, lanes, plan.dtypes[A], b, c._replace(dtype=plan.dtypes[C]))
    row_time = tile.columns * (k.size * tiles.multiplication_time(tile) + (finish.time if finish else 0))
    row_time += _TILE_TIME / rows + n.size * dtype.size / 50
    axes = padded([m, *plan.batch], 2, len(m.strides))
    block_rows = even_block(m.size, max(int(threads.TASK_TIME / row_time), rows), rows)
    block = even_block(axes[1].size, int(threads.TASK_TIME / row_time / m.size)), block_rows
    spec, detail = Spec(tile, n.size % lanes > 0, finish), Detail(*k, *n, plan.is_swapped)
    return product_launcher(build, spec, axes, block, row_time, detail)

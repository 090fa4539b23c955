"""How tiled kernels share out a product: a block for each tile of C, and a piece of k if tiles are few."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cuda.access import FLAT, Walk, read_leaf, walk_for
from stridewise_kernels.cuda.flow import when
from stridewise_kernels.cuda.hardware import gpu, moved, store
from stridewise_kernels.cuda.launch import with_workspace
from stridewise_kernels.cuda.matmul.products import accumulator_for
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import int64
from stridewise_kernels.expr import Expr, conversion, evaluate, leaves
from stridewise_kernels.plan.axes import Axis, blocked, ceil_div, size_of
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul, refuse_epilogue
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Number, Value, lesser

LARGE_SIDE, SMALL_SIDE = 128, 64
_ENOUGH_BLOCKS = 128  # about one for each multiprocessor
_LEAST_DEPTH = 256  # of a piece of k
_ROWS_TOGETHER = 8  # blocks that run together cover this many rows of tiles, so that they share more in L2


class Pieces(NamedTuple):
    """Pieces of k, `depth` long, whose partial products lie `stride` apart."""

    depth: int
    stride: int


class Work(NamedTuple):
    """`grid` gives the offsets of the operands, and then the first row, first column and first k."""

    m: Nest
    n: Nest
    k: Nest
    grid: Nest
    depth: Integer


def _count_tiles(plan: Matmul, side: int) -> int:
    return ceil_div(plan.m.size, side) * ceil_div(plan.n.size, side) * size_of(plan.batch)


def side_for(plan: Matmul) -> int:
    is_large = min(plan.m.size, plan.n.size) > SMALL_SIDE and _count_tiles(plan, LARGE_SIDE) >= _ENOUGH_BLOCKS
    return LARGE_SIDE if is_large else SMALL_SIDE


def work_for(plan: Matmul, side: int, pieces: Pieces) -> Work:
    rows = ceil_div(plan.m.size, side)
    together = max(count for count in range(1, _ROWS_TOGETHER + 1) if rows % count == 0)
    still = (0,) * len(plan.m.strides)
    grid = [
        Axis(together, (*still, side, 0, 0)),
        blocked(Axis(plan.n.size, (*still, 0, 1, 0)), side),
        Axis(rows // together, (*still, side * together, 0, 0)),
        Axis(ceil_div(plan.k.size, pieces.depth), (pieces.stride, *still[1:], 0, 0, pieces.depth)),
        *(Axis(size, (*strides, 0, 0, 0)) for size, strides in plan.batch),
    ]
    return Work([plan.m], [plan.n], [plan.k], nest_of(grid, 4), pieces.depth)


def output_walk(plan: Matmul, width: int) -> Walk:
    """Wide stores along C's rows, if they hold whole packets."""
    walk = walk_for(plan.operands[:1], [plan.n], width, [plan.m, *plan.batch])
    return walk if walk.accesses[C].form == FLAT and plan.n.size % width == 0 else walk.narrow


class Tile:
    """A block's share, as its threads see it."""

    def __init__(self, arguments: Sequence[Value], work: Work, epilogue: Expr | None) -> None:
        self.epilogue = epilogue
        (self.m,), (self.n,), (self.k,) = work.m, work.n, work.k
        self.index = work.depth.dtype
        *offsets, self.row, self.column, self.k_start = locate(work.grid, gpu().block_index().to(self.index))
        self.pointers = list(map(moved, arguments, offsets))
        self.k_end = lesser(self.k_start + work.depth, self.k.size)

    def outer(self, operand: int) -> tuple[Value, Value, Value]:
        """The tile's start, and the size and stride, along the operand's axis that is not k."""
        first, axis = (self.row, self.m) if operand == A else (self.column, self.n)
        return first, axis.size, axis.strides[operand]

    def _finished(self, total: Number, row: Value, column: Value) -> Number:
        if self.epilogue is None:
            return total
        own, *others = leaves(self.epilogue)
        values = [cast(total, own.dtype)]
        for i, leaf in enumerate(others, LEAVES):
            offset = row * self.m.strides[i] + column * self.n.strides[i]
            values.append(read_leaf(leaf, self.pointers[i], offset))
        return evaluate(self.epilogue, values.__getitem__)

    def write(self, walk: Walk, row: Value, column: Value, runs: Mapping[int, Sequence[Number]]) -> None:
        """Runs of neighbours in a row of the tile, each so far after `column`, where they are inside C."""
        row, column = self.row + row.to(self.index), self.column + column.to(self.index)
        dtype = walk.accesses[C].dtype
        stride = dtype.size if walk.width > 1 else self.n.strides[C].to(int64)
        with when(row < self.m.size):
            first = moved(self.pointers[C], row * self.m.strides[C] + column * self.n.strides[C])
            for start, sums in runs.items():
                for j in range(0, len(sums), walk.width):
                    with when(start + j < self.n.size - column):
                        packet = enumerate(sums[j : j + walk.width], start + j)
                        values = [cast(self._finished(x, row, column + at), dtype) for at, x in packet]
                        store(first + (start + j) * stride, values)


def in_pieces(device: Runtime, plan: Matmul, side: int, prepare: Callable[[Matmul, Pieces], Run]) -> Run:
    """Few tiles with a long k become partial products in the accumulator's dtype, and a sum of those."""
    count = min(2 * _ENOUGH_BLOCKS // _count_tiles(plan, side), plan.k.size // _LEAST_DEPTH)
    if count < 2:
        return prepare(plan, Pieces(plan.k.size, 0))
    refuse_epilogue(plan)
    depth = ceil_div(plan.k.size, count * SMALL_SIDE) * SMALL_SIDE
    dtype, axes = accumulator_for(plan.dtypes[C]), [plan.n, plan.m, *plan.batch]
    dense = [dtype.size * size_of(axes[:i]) for i in range(len(axes) + 1)]
    n, m, *batch = (
        Axis(x.size, (step, x.strides[A], x.strides[B])) for x, step in zip(axes, dense, strict=False)
    )
    multiply = prepare(
        plan._replace(dtypes=(dtype, *plan.dtypes[1:]), m=m, n=n, batch=batch), Pieces(depth, dense[-1])
    )
    shape = (*(axis.size for axis in axes), ceil_div(plan.k.size, depth))
    strides = [(*(axis.strides[C] for axis in axes), 0), tuple(dense)]
    total = plan_reduction("sum", conversion(dtype, dtype), plan.dtypes[C], shape, strides, (len(axes),))
    add_up = registry.choose("reduce", device.name, total).run

    def run(partials: int, c: int, a: int, b: int) -> int:
        multiply(partials, a, b)
        return add_up(c, partials)

    return with_workspace(device, dense[-1] * shape[-1], run)

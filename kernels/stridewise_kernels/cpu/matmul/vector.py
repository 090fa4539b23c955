"""A matrix with contiguous rows times a contiguous vector.

Several rows go at once: they share each load of the vector, keep more of memory in flight, and fold their lanes
together. Sums stay in the result's arithmetic dtype, one for each lane, so longer rows than `_MOST_DEPTH`, and
all other layouts, go to the reduction kernels instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.access import Access, accesses_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.matmul.tile import multiply_add, sum_dtype
from stridewise_kernels.cpu.native import repeat, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import even_block, padded
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.matmul import A, B, C, Matmul, as_reduction
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Number, Value, constant, lesser

_ROWS = 8
_MOST_DEPTH = 1 << 15
_ROW_TIME = 1.0


class Spec(NamedTuple):
    out: Access
    dtypes: tuple[DType, DType, DType]
    matrix: int  # A or B; the other is the vector


class Depth(NamedTuple):
    size: int


def _fold_rows(sums: list[Number]) -> Number:
    """The sum of each vector's lanes, in order. Each round adds neighbouring lanes of two vectors at once."""
    rows = len(sums)
    while len(sums) > 1 and sums[0].lanes > 1:
        picks = [range(first, 2 * sums[0].lanes, 2) for first in (0, 1)]
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [simd.shuffle(a, b, picks[0]) + simd.shuffle(a, b, picks[1]) for a, b in pairs]
        if len(sums) * sums[0].lanes == rows:
            break
    total = simd.join(sums)
    while total.lanes > rows:
        total = simd.pick(total, range(0, total.lanes, 2)) + simd.pick(total, range(1, total.lanes, 2))
    return total


def build(spec: Spec) -> Callable[..., Any]:
    dtype, matrix, vector = sum_dtype(spec.dtypes[C]), spec.matrix, A + B - spec.matrix
    lanes = target.current().lanes(dtype)

    @staged
    def multiply_rows(at: Pointers, strides: Any, rows: Value, depth: Value) -> None:
        starts = [simd.opaque(at[matrix] + lesser(rows - 1, i) * strides[matrix]) for i in range(_ROWS)]

        def step(k: Value, sums: list[Number], count: Value | None) -> list[Number]:
            def read(start: Value, stored: DType) -> Number:
                return cast(simd.load(start + k * stored.size, stored, lanes, count), dtype)

            x = read(at[vector], spec.dtypes[vector])
            return [
                multiply_add(s, read(row, spec.dtypes[matrix]), x)
                for s, row in zip(sums, starts, strict=True)
            ]

        whole, left = depth & -lanes, depth & lanes - 1
        sums = [constant(0, dtype, lanes)] * _ROWS
        sums = repeat(whole >> lanes.bit_length() - 1, sums, lambda i, held: step(i * lanes, held, None))
        sums = repeat(lesser(left, 1), sums, lambda _, held: step(whole, held, left))
        result = cast(_fold_rows(sums), spec.out.dtype)
        with when(rows >= _ROWS):
            spec.out.write(at[C], strides[C], result, _ROWS)
        with when(rows < _ROWS):
            spec.out.write(at[C], strides[C], result, _ROWS, rows)

    @compiled
    def multiply_block(block: Any, depth: Any, scratch: int) -> int:
        for item in range(block.rows):
            matrices = advance(block.pointers, block.row_strides, item)
            for top in range(0, block.columns, _ROWS):
                at = advance(matrices, block.column_strides, top)
                multiply_rows(at, block.column_strides, block.columns - top, depth.size)
        return 0

    return block_task(3, multiply_block, Depth)


def prepare(plan: Matmul) -> Run:
    matrix, rows = (A, plan.m) if plan.n.size == 1 else (B, plan.n)
    is_dense = plan.is_dense(A, plan.k) and plan.is_dense(B, plan.k) and plan.dtypes[C].kind != "b"
    if not is_dense or rows.size < _ROWS or not SHORT_AXIS < plan.k.size <= _MOST_DEPTH:
        return registry.choose("reduce", "cpu", as_reduction(plan)).run
    (out,) = accesses_for([Node(MEMORY, plan.dtypes[C])], rows.strides, 0)
    time = plan.k.size * plan.dtypes[matrix].size / 150 + _ROW_TIME
    axes = padded([rows, *plan.batch], 2, 3)
    block_rows = even_block(rows.size, max(int(threads.TASK_TIME / time), _ROWS), _ROWS)
    block = even_block(axes[1].size, int(threads.TASK_TIME / time / rows.size)), block_rows
    grid = grid_for(axes, (0, 0, 0), block, time)
    return grid_launcher(build, Spec(out, plan.dtypes, matrix), *grid, Depth(plan.k.size))

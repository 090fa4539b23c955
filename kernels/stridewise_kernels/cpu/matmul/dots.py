"""A matrix with contiguous rows times one vector or a few, as dot products whose vectors run along k.

Several rows go at once: they share each load of a vector, keep more of memory in flight, and fold their lanes
together. Each lane sums in the result's arithmetic dtype, so longer rows than `_MOST_DEPTH` go elsewhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cpu import caches, copy, simd, threads
from stridewise_kernels.cpu.access import Access, access_for, accesses_for
from stridewise_kernels.cpu.epilogue import Finish, finish_for
from stridewise_kernels.cpu.matmul import direct, packed
from stridewise_kernels.cpu.matmul.swapping import product_launcher, product_task
from stridewise_kernels.cpu.matmul.tile import multiply_add, sum_dtype
from stridewise_kernels.cpu.native import repeat, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, Node, conversion
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Strides, ceil_div, even_block, padded
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul, as_reduction, swapped
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Number, Value, constant, lesser

_MOST_DEPTH, _MOST_TILED_DEPTH = 1 << 15, 1024
_MOST_VECTOR_BYTES = 256 << 10  # all the vectors should stay in L2
_LEAST_RESULTS, _LEAST_TILED_COLUMNS = 4, 256
_LEAST_ROWS_PER_PACKING = 256
_MOST_CACHED_BYTES = 32 << 20
_FOLD_TIME = 0.5
_PREFETCH_BYTES = 384  # along each row of the matrix


class Spec(NamedTuple):
    """A is the matrix, and B's columns are the vectors. `rows` rows meet `width` vectors at once."""

    out: Access
    matrix: DType
    vectors: Access  # along k; unless they are contiguous, each task first copies them
    rows: int
    width: int
    finish: Finish


class Detail(NamedTuple):
    depth: int
    depth_strides: Strides
    width: int
    width_strides: Strides
    is_swapped: int


def fold_rows(sums: list[Number]) -> Number:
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


def _dots_function(spec: Spec) -> Any:
    dtype = sum_dtype(spec.finish.expr[0].dtype)
    lanes, vector_dtype = (
        target.current().lanes(dtype),
        spec.vectors.dtype if spec.vectors.step == 1 else dtype,
    )

    @staged
    def multiply(
        at: Pointers, row_strides: Any, strides: Any, rows: Value, width: Value, depth: Value
    ) -> None:
        """Rows and vectors past the last repeat it."""
        starts = [simd.opaque(at[A] + lesser(rows - 1, i) * row_strides[A]) for i in range(spec.rows)]
        columns = [advance(at, strides, lesser(width - 1, j)) for j in range(spec.width)]

        def step(k: Value, sums: list[Number], count: Value | None) -> list[Number]:
            def read(start: Value, stored: DType) -> Number:
                return cast(simd.load(start + k * stored.size, stored, lanes, count), dtype)

            for start in starts if spec.width == 1 else ():
                simd.prefetch(start + k * spec.matrix.size + _PREFETCH_BYTES)
            values = [read(start, spec.matrix) for start in starts]
            pairs = [(a, b) for b in [read(column[B], vector_dtype) for column in columns] for a in values]
            return [multiply_add(total, *pair) for total, pair in zip(sums, pairs, strict=True)]

        whole, left = depth & -lanes, depth & lanes - 1
        sums = [constant(0, dtype, lanes)] * (spec.rows * spec.width)
        sums = repeat(whole >> lanes.bit_length() - 1, sums, lambda i, held: step(i * lanes, held, None))
        sums = repeat(lesser(left, 1), sums, lambda _, held: step(whole, held, left))
        results = [fold_rows(sums[j * spec.rows :][: spec.rows]) for j in range(spec.width)]
        for is_whole in (True, False):
            with when((rows >= spec.rows) == is_whole):
                count = None if is_whole else rows
                for column, result in zip(columns, results, strict=True):
                    value = spec.finish.apply(result, column[LEAVES:], row_strides[LEAVES:], count)
                    spec.out.write(column[C], row_strides[C], value, spec.rows, count)

    return multiply


def _vector_packer(spec: Spec) -> Any:
    """`pack(pointers, detail, scratch)` gives the pointers and the strides along n, with B contiguous."""
    if spec.vectors.step == 1:
        return staged(lambda pointers, detail, _: (pointers, detail.width_strides))
    dtype = sum_dtype(spec.finish.expr[0].dtype)
    copy_rows, size = copy.row_copier(spec.vectors, dtype, target.current()), dtype.size
    with_b = staged(lambda items, item: (*items[:B], item, *items[LEAVES:]))

    @compiled
    def pack(at: Pointers, detail: Any, scratch: int) -> Any:
        strides, pitch = detail.width_strides, (detail.depth + 63 & -64) * size | 64
        copy_rows(at[B], strides[B], detail.depth_strides[B], detail.width, detail.depth, scratch, pitch)
        return with_b(at, scratch), with_b(strides, pitch)

    return pack


def build(spec: Spec) -> Callable[..., Any]:
    multiply, pack, height, width = _dots_function(spec), _vector_packer(spec), spec.rows, spec.width

    @compiled
    def multiply_block(block: Any, detail: Any, scratch: int) -> int:
        for item in range(block.rows):
            matrices, strides = pack(advance(block.pointers, block.row_strides, item), detail, scratch)
            for top in range(0, block.columns, height):
                for left in range(0, detail.width, width):
                    at = advance(advance(matrices, block.column_strides, top), strides, left)
                    multiply(
                        at,
                        block.column_strides,
                        strides,
                        block.columns - top,
                        detail.width - left,
                        detail.depth,
                    )
        return 0

    return product_task(LEAVES + len(spec.finish.accesses), multiply_block, Detail)


def _suits(plan: Matmul, saves_transposing: bool = False) -> bool:
    """With B as the narrow operand. Folding each result must cost less than a tile's idle lanes.

    `saves_transposing` is for an A that a tile would have to pack across its rows, as in `x @ weight.T`.
    """
    dtype, n, k = sum_dtype(plan.dtypes[C]), plan.n.size, plan.k.size
    lanes = target.current().lanes(dtype)
    is_few = n <= SHORT_AXIS and SHORT_AXIS * n * (1 + 2 * n // lanes) < k
    is_plain = set(plan.dtypes) == {dtype} and plan.is_dense(B, plan.k)
    is_cheaper = saves_transposing and is_plain and n <= min(lanes, plan.m.size // 4) and k >= lanes * n
    return (
        plan.is_dense(A, plan.k)
        and plan.dtypes[C].kind != "b"
        and plan.m.size * n >= _LEAST_RESULTS
        and (is_few or (is_cheaper and n > SHORT_AXIS))
        and k <= _MOST_DEPTH
        and n * k * dtype.size <= _MOST_VECTOR_BYTES
    )


def applies(plan: Matmul) -> str | None:
    fills_vectors = plan.n.size >= target.current().lanes(sum_dtype(plan.dtypes[C])) * 3 // 4
    if (_suits(plan) and not fills_vectors) or _suits(swapped(plan), saves_transposing=True):
        return f"one operand is only {min(plan.m.size, plan.n.size)} vectors, so each result is a dot product"
    return None


def prepare(plan: Matmul) -> Run:
    plan = plan if _suits(plan) else swapped(plan)
    cpu, m, n, k, dtype = target.current(), plan.m, plan.n, plan.k, sum_dtype(plan.dtypes[C])
    sums = cpu.registers // (4 if dtype.kind == "c" else 2)
    width = even_block(n.size, sums // 4)
    rows = 8 if 8 * width <= sums else 4
    (out,) = accesses_for(plan.operands[:1], m.strides, 0)
    finish = finish_for(plan.epilogue or conversion(plan.dtypes[C], plan.dtypes[C]), m.strides[LEAVES:])
    vectors = access_for(Node(MEMORY, plan.dtypes[B]), k.strides[B], shuffles=n.size > 1)
    multiplying = n.size * (ceil_div(k.size, cpu.lanes(dtype)) * threads.INSTRUCTION_TIME + _FOLD_TIME)
    time = k.size * plan.dtypes[A].size / 250 + multiplying
    axes = padded([m, *plan.batch], 2, len(m.strides))
    least_rows = rows if vectors.step == 1 else min(_LEAST_ROWS_PER_PACKING, max(m.size // 2, 2 * rows))
    block_rows = even_block(m.size, max(int(threads.TASK_TIME / time), least_rows), rows)
    block = even_block(axes[1].size, int(threads.TASK_TIME / time / m.size)), block_rows
    spec = Spec(out, plan.dtypes[A], vectors, rows, width, finish)
    return product_launcher(build, spec, axes, block, time, Detail(*k, *n, plan.is_swapped))


def _is_wide(row: Matmul) -> bool:
    """Rows that share one set of L1 evict each other's prefetches, which matters if they come from memory."""
    stride, k = abs(row.k.strides[B]), row.k.size
    is_crowded = stride % caches.CROWDED_STRIDE == 0 and k * stride > _MOST_CACHED_BYTES
    return (
        row.n.size >= _LEAST_TILED_COLUMNS
        and k <= _MOST_DEPTH
        and packed.reads_b_in_place(row)
        and not is_crowded
    )


def prepare_matrix_vector(plan: Matmul) -> Run:
    """A wide matrix with dense rows takes a tile of one row, as does any small product with an epilogue.

    The rest are sums of elementwise products, which the reduction kernels do in one pass.
    """
    if _suits(plan) or _suits(swapped(plan)):
        return prepare(plan)
    row = plan if plan.m.size == 1 else swapped(plan)
    if _is_wide(row) or (plan.epilogue and plan.k.size <= _MOST_TILED_DEPTH and not plan.batch):
        return direct.prepare(row) if direct.fits(row) else packed.prepare(row)
    return registry.choose("reduce", "cpu", as_reduction(plan)).run

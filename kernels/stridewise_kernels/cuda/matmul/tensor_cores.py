"""Products of float16, bfloat16 or, on request, TF32 on the tensor cores. Sums are float32.

Four warps make a square tile of C, each a quarter of it. Slabs of 128 bytes of k arrive by cp.async in a ring
of three stages, go to registers by ldmatrix, and are multiplied by mma. Copies fill with zeros past any edge.

cp.async needs one axis of each operand dense, and every line of it aligned to 16 bytes. An operand with any
other layout, or another dtype, is first copied into one that has; that is small work beside the product.
TF32 operands are always copied, and rounded on the way: mma would truncate them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cuda.access import Walk
from stridewise_kernels.cuda.flow import loop
from stridewise_kernels.cuda.hardware import WARP, WIDEST_ACCESS, gpu, moved, reserve_shared
from stridewise_kernels.cuda.launch import Alignment, by_alignment, formats_of, launcher, with_workspace
from stridewise_kernels.cuda.matmul import options, tiles
from stridewise_kernels.cuda.matmul.tiles import Pieces, Tile
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, bool_, float32, int32, int64, uint32
from stridewise_kernels.expr import Builder, Expr, conversion
from stridewise_kernels.plan.axes import Axis, ceil_div, size_of
from stridewise_kernels.plan.elementwise import plan_elementwise
from stridewise_kernels.plan.matmul import A, B, C, Matmul
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, constant, greater, lesser, quotient, select

_THREADS = 4 * WARP
_STAGES = 3
_SLAB_BYTES = 128  # of k
_STEPS = 4  # mma takes 32 bytes of k
_CHUNK = WIDEST_ACCESS


class Spec(NamedTuple):
    dtype: DType
    is_along_k: tuple[bool, bool]
    out: Walk
    side: int
    epilogue: Expr | None


class _Ring:
    """One operand's stages. A slab keeps the operand's own orientation, as lines of 16-byte chunks.

    Chunk c of line r lies at c ^ (r % 8), so that the eight lines of a matrix fall in different banks.
    """

    def __init__(self, spec: Spec, tile: Tile, operand: int) -> None:
        self.spec, self.tile, self.operand = spec, tile, operand
        self.is_along_k, self.nbytes = spec.is_along_k[operand - A], spec.side * _SLAB_BYTES
        self.line_bytes = _SLAB_BYTES if self.is_along_k else spec.side * spec.dtype.size
        self.start = reserve_shared(_STAGES * self.nbytes)

    def _cell(self, stage: Value, line: Value, chunk: Value) -> Value:
        return self.start + stage * self.nbytes + line * self.line_bytes + (chunk ^ line & 7) * _CHUNK

    def fill(self, stage: Value, k: Value) -> None:
        tile, thread, per_line = self.tile, gpu().thread_index(), self.line_bytes // _CHUNK
        axes = [(k, tile.k_end, tile.k.strides[self.operand]), tile.outer(self.operand)]
        (first, end, _), (first_line, last_line, stride) = axes if self.is_along_k else axes[::-1]
        size, together = self.spec.dtype.size, _THREADS // per_line
        chunk, line = thread & per_line - 1, quotient(thread, per_line)
        at, own_line = first + (chunk * (_CHUNK // size)).to(tile.index), first_line + line.to(tile.index)
        nbytes = greater(lesser((end - at) * size, _CHUNK), 0).to(int32)
        address = moved(tile.pointers[self.operand], own_line * stride + at * size)
        cell = self._cell(stage, line, chunk)
        for later in range(0, self.nbytes // self.line_bytes, together):
            wanted = select(later < last_line - own_line, nbytes, 0)
            gpu().copy_async(cell + later * self.line_bytes, address, wanted)
            address = moved(address, together * stride)

    def fragments(self, stage: Value, step: int, first: Value) -> list[Value]:
        """Half a tile's side from `first` on, in the order of mma's registers: four for each 16 of it."""
        lane = gpu().thread_index() & WARP - 1
        low, high = lane >> 3 & 1, lane >> 4
        outer_half, k_half = (low, high) if self.operand == A else (high, low)
        words = []
        for later in range(0, self.spec.side // 2, 16):
            if self.is_along_k:
                line, chunk, skipped = first + 8 * outer_half, 2 * step + k_half, later
            else:
                line, chunk, skipped = 8 * k_half, (first + later >> 3) + outer_half, 16 * step
            row = self._cell(stage, line + (lane & 7), chunk) + skipped * self.line_bytes
            words += gpu().load_matrices(row, not self.is_along_k)
        return words


def multiply_on_tensor_cores(spec: Spec, arguments: Sequence[Value], work: tiles.Work) -> None:
    tile, thread, half = Tile(arguments, work, spec.epilogue), gpu().thread_index(), spec.side // 2
    rings, depth = [_Ring(spec, tile, operand) for operand in (A, B)], _SLAB_BYTES // spec.dtype.size
    row, column = (thread >> 6) * half, (thread >> 5 & 1) * half

    def multiply(k: Value, state: Any) -> Any:
        stage, sums = state
        gpu().wait_for_copies(_STAGES - 2)
        gpu().barrier()  # all copies into this stage have landed, and all warps are done with the one before
        for step in range(_STEPS):  # the assembler moves each step's loads up among the products before it
            if step < len(rings):  # spread out, the copies' addresses need fewer registers at once
                rings[step].fill(select(stage == 0, _STAGES - 1, stage - 1), k + (_STAGES - 1) * depth)
            a, b = (ring.fragments(stage, step, at) for ring, at in zip(rings, (row, column), strict=True))
            sums = [
                [
                    gpu().multiply_matrices(spec.dtype, a[4 * i : 4 * i + 4], b[2 * j : 2 * j + 2], total)
                    for j, total in enumerate(line)
                ]
                for i, line in enumerate(sums)
            ]
        gpu().commit_copies()
        return select(stage == _STAGES - 1, 0, stage + 1), sums

    for stage in range(_STAGES - 1):
        for ring in rings:
            ring.fill(constant(stage, int32), tile.k_start + stage * depth)
        gpu().commit_copies()
    zeros = [[[constant(0, float32)] * 4] * (half // 8)] * (half // 16)
    _, (_, sums) = loop(tile.k_start, tile.k_end, depth, multiply, (constant(0, int32), zeros))
    gpu().wait_for_copies(0)
    row, column = row + (thread >> 2 & 7), column + (thread & 3) * 2
    for i, line in enumerate(sums):
        for lower in range(2):
            pairs = {8 * j: total[2 * lower : 2 * lower + 2] for j, total in enumerate(line)}
            tile.write(spec.out, row + (16 * i + 8 * lower), column, pairs)


def _outer(plan: Matmul, operand: int) -> Axis:
    return plan.m if operand == A else plan.n


def _is_along_k(plan: Matmul, operand: int, dtype: DType) -> bool:
    """ldmatrix can transpose 16-bit values only."""
    return dtype is float32 or abs(plan.k.strides[operand]) <= abs(_outer(plan, operand).strides[operand])


def _lines(plan: Matmul, operand: int) -> list[Axis]:
    """The operand's axes, starting with the one that must be dense."""
    axes = [plan.k, _outer(plan, operand)]
    return [*(axes if _is_along_k(plan, operand, plan.dtypes[C]) else axes[::-1]), *plan.batch]


def _is_usable(plan: Matmul, operand: int) -> bool:
    (dense, *others), dtype = _lines(plan, operand), plan.dtypes[C]
    is_aligned = not any(axis.strides[operand] % _CHUNK for axis in others)
    return plan.dtypes[operand] is dtype is not float32 and plan.is_dense(operand, dense) and is_aligned


def _rounding_to_tf32() -> tuple[Expr, tuple[int, ...]]:
    """An expression that adds half of TF32's last place to the bits of a finite float32, and its scalars."""
    builder = Builder()
    bits = builder.memory(uint32)
    no_sign, infinity, half = (builder.cast(builder.scalar(int64), uint32) for _ in range(3))
    is_finite = builder.apply("less", bool_, builder.apply("bitwise_and", uint32, bits, no_sign), infinity)
    builder.apply("where", uint32, is_finite, builder.apply("add", uint32, bits, half), bits)
    return builder.finish(), (0x7FFF_FFFF, 0x7F80_0000, 0x1000)


def _prepare_copied(device: Runtime, plan: Matmul, operand: int, others: frozenset[int]) -> Run:
    dtype, axes = plan.dtypes[C], _lines(plan, operand)
    shape = tuple(size if i < 2 or strides[operand] else 1 for i, (size, strides) in enumerate(axes))
    strides, nbytes = [], dtype.size
    for i, size in enumerate(shape):
        strides.append(nbytes if i < 2 or size > 1 else 0)
        nbytes = ceil_div(nbytes * size, _CHUNK) * _CHUNK
    layouts = [tuple(strides), tuple(axis.strides[operand] for axis in axes)]
    expr, numbers = _rounding_to_tf32() if dtype is float32 else (conversion(plan.dtypes[operand], dtype), ())
    copy = plan_elementwise(expr, shape, layouts + [(0,) * len(shape)] * len(numbers))
    first, second, *batch = (
        Axis(size, (*steps[:operand], stride, *steps[operand + 1 :]))
        for (size, steps), stride in zip(axes, strides, strict=True)
    )
    k, outer = (first, second) if _is_along_k(plan, operand, dtype) else (second, first)
    copied = plan._replace(k=k, batch=batch)
    if operand == A:
        copied = copied._replace(dtypes=(dtype, dtype, plan.dtypes[B]), m=outer)
    else:
        copied = copied._replace(dtypes=(dtype, plan.dtypes[A], dtype), n=outer)
    move, multiply = registry.choose("elementwise", device.name, copy).run, _prepare(device, copied, others)

    def run(workspace: int, *addresses: int) -> int:
        move(workspace, addresses[operand], *numbers)
        return multiply(*addresses[:operand], workspace, *addresses[operand + 1 :])

    return with_workspace(device, nbytes, run)


def _prepare(device: Runtime, plan: Matmul, to_copy: frozenset[int]) -> Run:
    if to_copy:
        return _prepare_copied(device, plan, min(to_copy), to_copy - {min(to_copy)})
    dtype, side = plan.dtypes[C], tiles.side_for(plan)
    orientations = _is_along_k(plan, A, dtype), _is_along_k(plan, B, dtype)

    def prepare_pieces(plan: Matmul, pieces: Pieces) -> Run:
        out, work = tiles.output_walk(plan, 2), tiles.work_for(plan, side, pieces)

        def for_alignment(misaligned: frozenset[int]) -> Run:
            spec = Spec(dtype, orientations, out.narrow if misaligned else out, side, plan.epilogue)
            return launcher(
                device,
                multiply_on_tensor_cores,
                spec,
                formats_of(plan.operands),
                work,
                size_of(work.grid),
                _THREADS,
                2,
            )

        return by_alignment(out.alignments(), for_alignment)

    return tiles.in_pieces(device, plan, side, prepare_pieces)


def applies(plan: Matmul) -> str | None:
    dtype = plan.dtypes[C]
    if not (dtype.is_half or (set(plan.dtypes) == {float32} and options.current.tf32)):
        return None
    reason = f"{dtype} products run on the tensor cores" if dtype.is_half else "TF32 was asked for"
    return (
        reason
        if _is_usable(plan, A) and _is_usable(plan, B)
        else f"{reason}, after a copy into aligned lines"
    )


def prepare(device: Runtime, plan: Matmul) -> Run:
    unusable = frozenset(operand for operand in (A, B) if not _is_usable(plan, operand))
    needs = [Alignment(operand, 0, _CHUNK) for operand in (A, B) if operand not in unusable]
    return by_alignment(needs, lambda misaligned: _prepare(device, plan, unusable | misaligned))

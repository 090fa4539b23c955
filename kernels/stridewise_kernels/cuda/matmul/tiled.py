"""Large products on the ordinary cores, with any dtypes and strides. Sums are float32 or wider.

A block of 16 x 16 threads makes a square tile of C, each thread 8 x 8 or 4 x 4 of it in registers. Slabs of A
and B go through two shared buffers: while one is multiplied, the next is on its way from global memory,
which takes one barrier a slab. Past the edges of m and n, loads are clamped; past that of k, they give zero.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.access import FLAT, Walk, walk_for
from stridewise_kernels.cuda.flow import either, loop
from stridewise_kernels.cuda.hardware import (
    THREADS,
    WIDEST_ACCESS,
    alignment_of,
    gpu,
    load,
    moved,
    reserve_shared,
    store,
)
from stridewise_kernels.cuda.launch import Alignment, by_alignment, formats_of, launcher
from stridewise_kernels.cuda.matmul import products, tiles
from stridewise_kernels.cuda.matmul.tiles import LARGE_SIDE, SMALL_SIDE, Pieces, Tile
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, int32
from stridewise_kernels.expr import MEMORY, Expr, Node
from stridewise_kernels.plan.axes import size_of
from stridewise_kernels.plan.matmul import A, B, C, Matmul
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, constant, lesser, quotient

_THREADS_A_SIDE = 16

Runs = dict[int, Sequence[Number]]


class Feed(NamedTuple):
    """How an operand is read from global memory."""

    dtype: DType
    is_along_k: bool
    width: int


class Spec(NamedTuple):
    result: DType  # the product's, which partial products don't have
    feeds: tuple[Feed, Feed]
    out: Walk
    side: int
    epilogue: Expr | None


def _run_of(dtype: DType) -> int:
    """Elements in one access to shared memory."""
    return WIDEST_ACCESS // dtype.size


class Slabs(ABC):
    """One operand's way through shared memory, where it lies with k as the slow axis."""

    def __init__(self, feed: Feed, result: DType, side: int) -> None:
        self.feed, self.result, self.side = feed, result, side
        self.dtype = products.accumulator_for(result)
        self.depth = 8 if side == LARGE_SIDE or self.dtype.size > 8 else 16
        # The padding spreads over all banks the stores of an operand that arrives along k.
        self.pitch = side * self.dtype.size + WIDEST_ACCESS
        self.nbytes = self.depth * self.pitch
        self.start = reserve_shared(2 * self.nbytes)
        per_line = (self.depth if feed.is_along_k else side) // feed.width
        self.places: list[tuple[Value, Value]] = []  # of this thread's packets: along k, and across it
        for packet in (gpu().thread_index() + i for i in range(0, side * self.depth // feed.width, THREADS)):
            within, line = (packet & per_line - 1) * feed.width, quotient(packet, per_line)
            self.places.append((within, line) if feed.is_along_k else (line, within))

    @abstractmethod
    def fetch(self, first: Value) -> list[Sequence[Number]]:
        """The packet at each place of the slab that starts at that k."""

    def put(self, buffer: Value, fetched: Sequence[Sequence[Number]]) -> None:
        for (k, x), packet in zip(self.places, fetched, strict=True):
            cell = self.start + k * self.pitch + x * self.dtype.size
            values = [products.as_factor(each, self.result) for each in packet]
            for j, part in enumerate([[each] for each in values] if self.feed.is_along_k else [values]):
                store(cell + buffer * self.nbytes + j * self.pitch, part)

    def read(self, buffer: Value, k: int, firsts: Sequence[Value]) -> list[Number]:
        line = self.start + buffer * self.nbytes + k * self.pitch
        return [
            x for at in firsts for x in load(line + at * self.dtype.size, self.dtype, _run_of(self.dtype))
        ]


class _StridedSlabs(Slabs):
    def __init__(self, spec: Spec, tile: Tile, operand: int) -> None:
        super().__init__(spec.feeds[operand - A], spec.result, spec.side)
        self.tile, self.k_stride, self.pointer = tile, tile.k.strides[operand], tile.pointers[operand]
        (_, is_along_k, width), (first, size, stride) = self.feed, tile.outer(operand)
        self.shares = []
        for k, x in self.places:
            offset = lesser(first + x.to(tile.index), size - (1 if is_along_k else width)) * stride
            self.shares.append((k.to(tile.index), offset + k.to(tile.index) * self.k_stride))

    def fetch(self, first: Value) -> list[Sequence[Number]]:
        (dtype, _, width), slab = self.feed, moved(self.pointer, first * self.k_stride)

        def packet(k: Value, offset: Value) -> Any:
            zeros = [constant(0, dtype)] * width
            return either(
                k < self.tile.k_end - first, lambda: load(moved(slab, offset), dtype, width), lambda: zeros
            )

        return [packet(k, offset) for k, offset in self.shares]


def sum_slabs(a: Slabs, b: Slabs, k_start: Value, k_end: Value) -> list[tuple[Value, Value, Runs]]:
    """For each of this thread's rows of the tile: that row, a column, and sums so far after the column."""
    operands, thread, depth, run = (a, b), gpu().thread_index(), a.depth, _run_of(a.dtype)
    # A warp is 4 x 8 threads, and a thread's runs are spread out, so that no read of shared memory conflicts.
    rows, columns = (
        [place * run + at for at in range(0, a.side, _THREADS_A_SIDE * run)]
        for place in (thread >> 3 & 3 | thread >> 6 << 2, thread & 7 | (thread >> 5 & 1) << 3)
    )

    def step(first: Value, state: Any) -> Any:
        buffer, sums = state
        following = [slabs.fetch(first + depth) for slabs in operands]
        for k in range(depth):
            left, right = a.read(buffer, k, rows), b.read(buffer, k, columns)
            sums = [
                [products.multiply_add(x, y, total, a.result) for y, total in zip(right, line, strict=True)]
                for x, line in zip(left, sums, strict=True)
            ]
        for slabs, fetched in zip(operands, following, strict=True):
            slabs.put(buffer ^ 1, fetched)
        gpu().barrier()
        return buffer ^ 1, sums

    buffer, count = constant(0, int32), a.side // _THREADS_A_SIDE
    for slabs, fetched in [(slabs, slabs.fetch(k_start)) for slabs in operands]:
        slabs.put(buffer, fetched)
    gpu().barrier()
    _, (_, sums) = loop(k_start, k_end, depth, step, (buffer, [[constant(0, a.dtype)] * count] * count))
    return [
        (
            rows[i // run] + i % run,
            columns[0],
            {_THREADS_A_SIDE * j: line[j : j + run] for j in range(0, count, run)},
        )
        for i, line in enumerate(sums)
    ]


def multiply_tiles(spec: Spec, arguments: Sequence[Value], work: tiles.Work) -> None:
    tile = Tile(arguments, work, spec.epilogue)
    a, b = (_StridedSlabs(spec, tile, operand) for operand in (A, B))
    for row, column, runs in sum_slabs(a, b, tile.k_start, tile.k_end):
        tile.write(spec.out, row, column, runs)


def _feed(plan: Matmul, operand: int, most: int) -> Feed:
    dtype, outer = plan.dtypes[operand], plan.m if operand == A else plan.n
    is_along_k = 0 < abs(plan.k.strides[operand]) <= abs(outer.strides[operand])
    fast, slow = (plan.k, outer) if is_along_k else (outer, plan.k)
    walk = walk_for([Node(MEMORY, each) for each in plan.dtypes], [fast], most, [slow, *plan.batch])
    return Feed(
        dtype, is_along_k, most if walk.accesses[operand].form == FLAT and fast.size % most == 0 else 1
    )


def applies(plan: Matmul) -> str:
    return f"{plan.m.size} x {plan.k.size} by {plan.k.size} x {plan.n.size} is worth tiling in shared memory"


def prepare(device: Runtime, plan: Matmul) -> Run:
    result = plan.dtypes[C]
    dtype = products.accumulator_for(result)
    side = tiles.side_for(plan) if dtype.size == 4 else SMALL_SIDE  # wider sums would not fit the registers

    def prepare_pieces(plan: Matmul, pieces: Pieces) -> Run:
        feeds, out = [_feed(plan, i, _run_of(dtype)) for i in (A, B)], tiles.output_walk(plan, _run_of(dtype))
        work = tiles.work_for(plan, side, pieces)
        needs = [
            Alignment(i, 0, alignment_of(x.dtype, x.width)) for i, x in enumerate(feeds, A) if x.width > 1
        ]

        def for_alignment(misaligned: frozenset[int]) -> Run:
            a, b = (x._replace(width=1) if i in misaligned else x for i, x in enumerate(feeds, A))
            spec = Spec(result, (a, b), out.narrow if C in misaligned else out, side, plan.epilogue)
            return launcher(
                device, multiply_tiles, spec, formats_of(plan.operands), work, size_of(work.grid), resident=2
            )

        return by_alignment(needs + out.alignments(), for_alignment)

    return tiles.in_pieces(device, plan, side, prepare_pieces)

"""Matmul's register tile, for rows of A that lie anywhere and a k that comes in runs, one for each tap.

Sums go to scratch in whole vectors, and B is read in whole vectors. A chain is the runs that a register adds
up before its sum goes to memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.conv.tables import Table, call_with
from stridewise_kernels.cpu.matmul import blocking
from stridewise_kernels.cpu.matmul.tile import Tile, add_products
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, fixed_word, repeat, set_word, when, word
from stridewise_kernels.cpu.records import divide
from stridewise_kernels.dtypes import DType, bfloat16, int64, uint32
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.jit import loader, target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div, even_block
from stridewise_kernels.plan.conv import Conv
from stridewise_kernels.scalar.value import Number, Value, constant, fma

MOST_CHAINED = 512  # steps of k in a chain: rounding error grows with their number
_CHAIN_WORDS, _RUN_WORDS = 2, 3


class Run(NamedTuple):
    """Where some steps of k start in each row of A and in B, and how many they are."""

    a: int
    b: int
    steps: int


class Spec(NamedTuple):
    """With `is_lanewise`, A has a vector for each of B's, as in a depthwise convolution."""

    tile: Tile
    is_lanewise: bool
    streams_b: bool


def lanes_of(dtype: DType) -> int:
    return target.current().lanes(dtype.arithmetic)


def pairing(conv: Conv) -> int:
    """The channels in a step of the direct sum: two where one instruction multiplies pairs of bfloat16.

    The third of three colours is paired with zeros.
    """
    has_pairs = conv.channels % 2 == 0 or conv.channels == 3
    return 2 if has_pairs and conv.dtype is bfloat16 and target.current().has_bfloat16_dot else 1


def direct_steps(conv: Conv) -> int:
    """Of k, in the whole of the direct sum."""
    return ceil_div(conv.channels, pairing(conv)) * math.prod(conv.taps)


def panel_width(dtype: DType) -> int:
    """NR."""
    return blocking.blocking(target.current()).tile_vectors * lanes_of(dtype)


def chain_table(runs: Sequence[Run], b_step: int) -> Table:
    """The number of chains, and for each its number of runs, its bytes of B, and those runs."""
    chains: list[list[Run]] = [[]]
    length, most = 0, even_block(sum(run.steps for run in runs), MOST_CHAINED)
    for run in runs:
        if length >= most or (length and length + run.steps > MOST_CHAINED):
            chains.append([])
            length = 0
        chains[-1].append(run)
        length += run.steps
    table = [len(chains)]
    for chain in chains:
        table += [len(chain), sum(run.steps for run in chain) * b_step, *[x for run in chain for x in run]]
    return table


@compiled
def start_chain(table: int, runs: int, nbytes: int) -> None:
    """A table of one chain, for tasks that list their own runs with `set_run`."""
    set_word(table, 0, 1)
    set_word(table, 1, runs)
    set_word(table, 2, nbytes)


@staged
def set_run(table: Value, index: Value, *run: Value) -> None:
    for i, value in enumerate(run):
        set_word(table, 1 + _CHAIN_WORDS + index * _RUN_WORDS + i, value)


def cut(run: Run, a_step: int, b_step: int) -> list[Run]:
    """A run in pieces that each fit a chain."""
    most = even_block(run.steps, MOST_CHAINED)
    return [
        Run(run.a + k * a_step, run.b + k * b_step, min(most, run.steps - k))
        for k in range(0, run.steps, most)
    ]


def _emit_tile(spec: Spec, height: int, a: Any, b: Any, chain: Value, c: Any) -> None:
    (a_at, rows, a_step), (b_at, b_step, ahead, pace), (c_at, pitch, adds) = a, b, c
    tile, dtype = spec.tile, spec.tile.c.dtype
    vectors = [j * tile.lanes * dtype.size for j in range(tile.vectors)]
    a_rows = [simd.opaque(a_at + word(rows, i)) for i in range(height)]
    fetches = ceil_div(tile.vectors, 2) * spec.streams_b

    def step(_: Value, state: list[Number]) -> list[Number]:
        offset, b_row, next_line, *sums = state
        b_values = [simd.load(b_row + at, tile.b.dtype, tile.lanes) for at in vectors]
        for line in range(fetches):
            simd.prefetch(next_line + line * tile.lanes * dtype.size, level=2)
        places = [row + offset for row in a_rows]
        if spec.is_lanewise:
            a_values = [simd.load(place + at, dtype, tile.lanes) for place in places for at in vectors]
            sums = list(map(fma, a_values, b_values * height, sums))
        else:
            sums = add_products(tile, sums, places, b_values)
        return [offset + a_step, b_row + b_step, next_line + pace, *sums]

    def add_run(index: Value, state: list[Number]) -> list[Number]:
        run = chain + (_CHAIN_WORDS + index * _RUN_WORDS) * WORD
        return repeat(word(run, 2), [word(run, 0), b_at + word(run, 1), *state], step)[2:]

    zeros = [constant(0, dtype, tile.lanes)] * (height * tile.vectors)
    _, *sums = repeat(word(chain, 0), [ahead, *zeros], add_run)
    for is_added in (False, True):
        with when(adds == int(is_added)):
            for i in range(height):
                row = simd.opaque(c_at + i * pitch)
                for at, total in zip(vectors, sums[i * tile.vectors :], strict=False):
                    simd.store(
                        row + at, total + simd.load(row + at, dtype, tile.lanes) if is_added else total
                    )


def build(spec: Spec) -> Callable[..., Any]:
    most, vector_bytes = spec.tile.rows, spec.tile.lanes * spec.tile.c.dtype.size
    fastest_pace = ceil_div(spec.tile.vectors, 2) * vector_bytes

    @staged
    def run_tile(height: Value, *arguments: Any) -> None:
        for each in range(1, most + 1):
            with when(height == each):
                _emit_tile(spec, each, *arguments)

    @staged
    def claim(at: Value) -> None:
        for line in range(0, spec.tile.vectors * vector_bytes, CACHE_LINE):
            simd.prefetch(at + line, write=True)

    def multiply_rows(
        a: int, rows: int, count: int, a_step: int,
        b: int, b_step: int, chains: int,
        c: int, pitch: int, adds: int,
        results: int, result_rows: int,
    ) -> None:  # fmt: skip
        tiles = (count + most - 1) // most
        height, taller = divide(count, tiles)
        # Packed weights lie in the order of their use, and the tiles share the fetching of the next chain's.
        pace, chain = divide(b_step + tiles - 1, tiles)[0], chains + WORD
        pace = pace if pace < fastest_pace else fastest_pace
        for _ in range(word(chains, 0)):
            nbytes, row = word(chain, 1), 0
            ahead, share = b + word(chain, _CHAIN_WORDS + 1) + nbytes, divide(nbytes, b_step)[0] * pace
            for tile in range(tiles):
                own = height + 1 if tile < taller else height
                if results and not adds:
                    for i in range(row, row + own):
                        claim(results + word(result_rows, i))
                b_side, c_side = (b, b_step, ahead + tile * share, pace), (c + row * pitch, pitch, adds)
                run_tile(own, (a, rows + row * WORD, a_step), b_side, chain, c_side)
                row += own
            chain += (_CHAIN_WORDS + word(chain, 0) * _RUN_WORDS) * WORD
            adds = 1

    return multiply_rows


def routines(
    a_dtype: DType,
    columns: Sequence[int],
    is_lanewise: bool = False,
    streams_b: bool = False,
    is_paired: bool = False,
) -> Table:
    """The lanes of a vector, and then the routine for each width that a panel of so many `columns` has."""
    sizes, dtype, lanes = blocking.blocking(target.current()), a_dtype.arithmetic, lanes_of(a_dtype)
    table, most = [lanes, *[0] * sizes.tile_vectors], sizes.tile_vectors
    needed = [ceil_div(count, lanes) for count in columns]
    for vectors in {(count - 1) % most + 1 for count in needed} | {min(max(needed), most)}:
        rows = min(sizes.tile_rows * most // vectors, blocking.MOST_TILE_ROWS)
        a, b = (uint32, uint32) if is_paired else (a_dtype, dtype)
        tile = Tile(rows, vectors, lanes, a, Access(MEMORY, b, 1), Access(MEMORY, dtype, 1), is_paired)
        table[vectors] = loader.address_of(build, Spec(tile, is_lanewise, streams_b))
    return table


@staged
def multiply(table: Value, columns: Value, a: Any, b: Any, c: Any, results: Any = None) -> None:
    """Calls one of the `routines`.

    A is (address, table of its rows' offsets, rows, step), B is (address, step, chains), and C is (address,
    pitch, 1 if it already holds sums and else 0). `results` is (address or 0, table of the rows' offsets) of
    the memory that the sums are bound for. Claiming it meanwhile hides the wait for another core's cache.
    """
    lanes = fixed_word(table, 0)
    routine = fixed_word(table, divide(columns + lanes - 1, lanes)[0])
    call_with(routine, a, b, c, results or (constant(0, int64),) * 2)

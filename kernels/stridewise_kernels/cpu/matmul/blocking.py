"""The numbers of matmul, apart from its loops.

A task owns MC rows by NC columns of C. For each KC steps of k it packs that part of B, which then stays in
the L2 cache while tiles of MR rows of A, from L1, pass over it. KC alone decides how sums are grouped, and it
depends only on the shape, so the thread count changes no bit.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from stridewise_kernels import registry, tunings
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit.target import Target, host
from stridewise_kernels.plan.axes import ceil_div, even_block


class Blocking(NamedTuple):
    tile_rows: int  # MR
    tile_vectors: int  # NR, in vectors
    depth: int  # KC, for sums of up to 4 bytes; wider ones take as many bytes
    packed_bytes: int  # KC x NC of B


_BLOCKING = {
    "avx512": Blocking(6, 4, 1024, 512 << 10),
    "avx2": Blocking(6, 2, 512, 256 << 10),
    "neon": Blocking(5, 4, 256, 256 << 10),
    "baseline": Blocking(4, 2, 256, 128 << 10),
}
PACKED_ROWS = 48  # of A at a time: a multiple of the transposing tile, and near one of every MR
MOST_TILE_ROWS = 8  # each row of A takes an integer register
_PACKING_ROWS = 12  # packing B takes as long as multiplying this many rows by it
_STREAMING_COLUMNS = 16  # fetching A takes as long as multiplying it by this many columns


# With any of these, the packed blocks of every dtype fit a thread's scratch.
ALLOWED = {
    "tile_rows": range(3, MOST_TILE_ROWS + 1),
    "tile_vectors": range(2, 5, 2),
    "depth": range(64, 1025, 32),
    "packed_bytes": range(16 << 10, (768 << 10) + 1),
}
_on_trial: list[Blocking] = []


def validated(fields: dict[str, Any]) -> Blocking:
    if fields.keys() != ALLOWED.keys():
        raise ValueError(f"matmul's parameters are {', '.join(ALLOWED)}")
    for name, allowed in ALLOWED.items():
        if type(fields[name]) is not int or fields[name] not in allowed:
            raise ValueError(f"{name} must be an int in {allowed}, not {fields[name]!r}")
    return Blocking(**fields)


@cache
def kept() -> Blocking | None:
    """The winner of a search on this machine."""
    try:
        return validated(tunings.load("matmul", "cpu"))
    except ValueError:
        return None


@contextmanager
def trying(candidate: Blocking) -> Iterator[None]:
    _on_trial.append(validated(candidate._asdict()))
    registry.notify()
    try:
        yield
    finally:
        _on_trial.pop()
        registry.notify()


def blocking(cpu: Target) -> Blocking:
    return _on_trial[-1] if _on_trial else (cpu is host() and kept()) or _BLOCKING[cpu.name]


def tile_shape(cpu: Target, dtype: DType, m: int, n: int) -> tuple[int, int]:
    """MR, and NR in vectors. A narrow C gets a taller tile, and a short C one that fits it."""
    rows, vectors = blocking(cpu)[:2]
    if dtype.kind == "c":
        rows, vectors = rows - (cpu.registers < 32) * 2, vectors // 2
    elif 2 * ceil_div(n, cpu.lanes(dtype)) <= vectors:
        rows, vectors = MOST_TILE_ROWS, vectors // 2
    return (1 if m == 1 else min(rows, 4) if m <= 8 and rows < 8 else rows), vectors


def fitting_rows(m: int, most: int) -> int:
    """A tile's height, within two of `most`, that covers m rows soonest. Taller tiles load less."""
    if m <= most:
        return m
    return min(range(max(most - 2, 1), most + 1), key=lambda rows: ceil_div(m, rows) * (rows + 0.25))


def share_out(
    m: int, n: int, tile: tuple[int, int], most: tuple[int, int], batch: int, threads: int
) -> tuple[int, int]:
    """MC and NC, up to about `most`, such that the last thread finishes soonest."""

    def finish_time(block: tuple[int, int]) -> int:
        rows, columns = block
        blocks = batch * ceil_div(m, rows) * ceil_div(n, columns)
        one_block = (min(rows, m) + _PACKING_ROWS) * (min(columns, n) + _STREAMING_COLUMNS)
        # Blocks at the edges are smaller and threads drift apart, so count part of a block as idle time.
        return ceil_div(blocks, threads) * one_block + (threads > 1) * one_block // 8

    row_blocks, column_blocks = ceil_div(m, most[0]), ceil_div(n, most[1])
    cuts = sorted({0, 1, threads - 1, 2 * threads - 1}) if threads > 1 else [0]
    heights = {even_block(m, ceil_div(m, row_blocks + more), tile[0]) for more in cuts}
    widths = {even_block(n, ceil_div(n, column_blocks + more), tile[1]) for more in cuts}
    return min(((rows, columns) for rows in sorted(heights) for columns in sorted(widths)), key=finish_time)

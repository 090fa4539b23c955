"""What the forward and backward passes share: a block of queries, and its scores for a block of keys.

Each lane is a query. So Q is transposed once, a block of scores is K @ Qᵀ, the softmax needs no sum across
lanes, and matmul's tile reads K and V as they lie. Matrices in scratch have one row of vectors for each key,
feature or channel, and room for a last tile that overshoots. Lanes past the last query hold anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import caches, simd
from stridewise_kernels.cpu.attention.operands import most_rows, scale_of, tile_of
from stridewise_kernels.cpu.matmul import blocking, packing
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.packing import Source
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, panel_at
from stridewise_kernels.cpu.native import CACHE_LINE, repeat, when
from stridewise_kernels.dtypes import DType, signed
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.attention import Attention
from stridewise_kernels.plan.axes import Axis, ceil_div, even_block
from stridewise_kernels.scalar.attention import masked
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, fma, greater, lesser, quotient, select

_MOST_KEYS = 96  # their scores stay in L1
SLOT = 200 << 10  # bytes of scratch that hold any one matrix
QUERIES, KEYS, VALUES, SCORES, MASK, SUMS, SPARE = range(0, 7 * SLOT, SLOT)


class Spec(NamedTuple):
    """A source is None where the matrix is read in place. Such a mask is the same for every query."""

    dtype: DType
    tile: Tile  # for a row of results for each key
    turned_rows: int  # the height of the tile that gives a row for each feature or channel
    q: Source
    k: Source | None
    v: Source | None
    mask_dtype: DType | None
    mask: Source | None
    is_causal: bool

    @property
    def pitch(self) -> int:
        return self.tile.columns * self.tile.a_dtype.size


def read_row(tile: Tile, at: Value, count: Value | None = None) -> list[Value]:
    starts = range(0, tile.columns, tile.lanes)
    dtype = tile.a_dtype
    return [
        simd.load(at + j * dtype.size, dtype, tile.lanes, None if count is None else count - j)
        for j in starts
    ]


def write_row(tile: Tile, at: Value, values: Sequence[Value], count: Value | None = None) -> None:
    for j, value in zip(range(0, tile.columns, tile.lanes), values, strict=True):
        simd.store(at + j * tile.a_dtype.size, value, None if count is None else count - j)


def filled(tile: Tile, number: float) -> list[Value]:
    return [constant(number, tile.a_dtype, tile.lanes)] * tile.vectors


def for_each(count: Value, step: int, body: Callable[[Value], None]) -> None:
    """A loop in staged code over `range(0, count, step)`."""

    def take_step(i: Value, _: object) -> list[Value]:
        body(i * step)
        return []

    repeat(quotient(count + (step - 1), step), [], take_step)


def clear(spec: Spec, at: Value, rows: Value) -> None:
    for_each(rows, 1, lambda row: write_row(spec.tile, at + row * spec.pitch, filled(spec.tile, 0)))


def multiply(
    spec: Spec, height: int, a: Any, shape: tuple[Value, Value], b: Value, out: Value, kept: Any = None
) -> None:
    """`out = a @ b`, plus `out` times the row `kept` if there is one. `shape` is that of `a`."""
    tile, (rows, depth) = spec.tile._replace(rows=height), shape

    def run_tile(top: Value) -> None:
        sums = tiles.multiply(tile, panel_at(a, top, 0), Panel(b, spec.pitch, 0), depth, rows - top, None)
        factors = kept and kept()
        for i in range(height):
            at, row = out + (top + i) * spec.pitch, sums[i * tile.vectors :][: tile.vectors]
            write_row(tile, at, list(map(fma, read_row(tile, at), factors, row)) if factors else row)

    for_each(rows, height, run_tile)


def write_turned(
    spec: Spec, at: Value, factors: Value, out: Any, shape: tuple[Value, Value], dtype: DType
) -> None:
    """Writes a matrix in scratch, times a row of factors, as `shape` queries by features."""
    (queries, width), lanes, held = shape, spec.tile.lanes, spec.tile.a_dtype

    def write_square(query: Value, column: Value) -> None:
        first, factor = (
            at + column * spec.pitch + query * held.size,
            simd.load(factors + query * held.size, held, lanes),
        )
        square = [simd.load(first + i * spec.pitch, held, lanes) * factor for i in range(lanes)]
        rows = [cast(row, dtype) for row in simd.transpose(square)]
        # Rows past the last query go to its place first, and are then overwritten.
        places = [
            out.at + lesser(query + i, queries - 1) * out.row_stride + column * dtype.size
            for i in range(lanes)
        ]
        for is_whole in (True, False):
            with when((column + lanes <= width) == is_whole):
                for place, row in zip(places[::-1], rows[::-1], strict=True):
                    simd.store(place, row, None if is_whole else width - column)

    for_each(queries, lanes, lambda query: for_each(width, lanes, lambda column: write_square(query, column)))


def turner(spec: Spec, source: Source | None) -> Any:
    """`turn(matrix, queries, width, out)` copies a matrix with a row for each query into scratch."""
    if source is None:
        return staged(lambda *_: None)
    copy, pitch = packing.copier(source, spec.tile.a_dtype), spec.pitch
    return compiled(lambda x, queries, width, out: copy(x[0], x[2], x[1], width, queries, out, pitch))


def row_packer(source: Source | None, dtype: DType) -> Any:
    """`pack(matrix, rows, width, buffer)` gives it with dense rows of `dtype`; without a source, as it is."""
    if source is None:
        return staged(lambda matrix, *_: matrix)
    copy, size, as_panel = packing.copier(source, dtype), dtype.size, staged(Panel)

    @compiled
    def pack(matrix: Any, rows: int, width: int, buffer: int) -> Any:
        pitch = (width * size + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
        copy(matrix.at, matrix.row_stride, matrix.column_stride, rows, width, buffer, pitch)
        return as_panel(buffer, pitch, size)

    return pack


def query_loader(spec: Spec) -> Any:
    """`load(q, queries, detail, scratch)` puts scale * Qᵀ in scratch."""
    turn, tile = turner(spec, spec.q), spec.tile

    @staged
    def scale(detail: Any, at: Value) -> None:
        def scale_row(row: Value) -> None:
            place = at + row * spec.pitch
            write_row(tile, place, [x * factor for x in read_row(tile, place)])

        factor = scale_of(detail, tile.a_dtype)
        for_each(detail.features, 1, scale_row)

    @compiled
    def load(q: Any, queries: int, detail: Any, scratch: int) -> None:
        turn(q, queries, detail.features, scratch + QUERIES)
        scale(detail, scratch + QUERIES)

    return load


class Meeting(NamedTuple):
    """A block of keys, as a block of queries sees it."""

    k: Any
    v: Any
    mask: Any
    keys: Any
    lead: Any  # the first key's position, less the first query's


def scorer(spec: Spec) -> Any:
    """`score(panels, first query, queries, first key, keys, detail, scratch)` gives a `Meeting`.

    The panels start at that query. The scores are left in scratch, without their mask.
    """
    pack_k, pack_v = (row_packer(source, spec.tile.a_dtype) for source in (spec.k, spec.v))
    turn_mask, meeting = turner(spec, spec.mask), staged(Meeting)
    mask_at = staged(lambda mask, key: mask and panel_at(mask, 0, key))

    @staged
    def multiply_keys(k: Any, keys: Value, features: Value, scratch: Value) -> None:
        multiply(spec, spec.tile.rows, k, (keys, features), scratch + QUERIES, scratch + SCORES)

    @compiled
    def score(panels: Any, query: int, queries: int, key: int, keys: int, detail: Any, scratch: int) -> Any:
        k = pack_k(panel_at(panels.k, key, 0), keys, detail.features, scratch + KEYS)
        v = pack_v(panel_at(panels.v, key, 0), keys, detail.channels, scratch + VALUES)
        mask = mask_at(panels.mask, key)
        turn_mask(mask, queries, keys, scratch + MASK)
        multiply_keys(k, keys, detail.features, scratch)
        return meeting(k, v, mask, keys, key - query)

    return score


def masked_row(spec: Spec, meeting: Any, key: Value, scratch: Value) -> list[Value]:
    tile = spec.tile
    row = read_row(tile, scratch + SCORES + key * spec.pitch)
    if spec.mask_dtype:
        if spec.mask:
            masks = read_row(tile, scratch + MASK + key * spec.pitch)
        else:
            masks = [simd.load(panel_at(meeting.mask, 0, key).at, spec.mask_dtype, 1)] * tile.vectors
        row = [masked(x, mask, spec.mask_dtype) for x, mask in zip(row, masks, strict=True)]
    if spec.is_causal:
        index = signed(tile.a_dtype.size)
        lanes, first_seeing = simd.iota(index, tile.lanes), greater(meeting.lead + key, 0).to(index)
        row = [select(lanes + j * tile.lanes < first_seeing, -math.inf, x) for j, x in enumerate(row)]
    return row


def source_of(plan: Attention, role: str, rows: Axis, columns: Axis) -> Source:
    dtype = plan.mask if role == "mask" and plan.mask else plan.dtype
    return packing.source_with(dtype, plan.is_dense(role, rows), plan.is_dense(role, columns))


def _vectors_for(queries: int, lanes: int) -> int:
    """Wide tiles load less, but may leave more lanes idle in the last block."""
    widths = range(blocking.blocking(target.current()).tile_vectors, 0, -1)
    return min(widths, key=lambda v: ceil_div(queries, v * lanes) * (v + (0.6 if v == 1 else 0.25)))


def spec_for(plan: Attention, turned_size: int) -> Spec:
    """`turned_size` counts the rows of the sums that build up over all keys."""
    dtype = plan.dtype.arithmetic
    vectors = _vectors_for(plan.queries.size, target.current().lanes(dtype))
    rows = most_rows(vectors)
    is_mask_shared = not plan.mask or plan.queries.size == 1 or not plan.stride("mask", plan.queries)
    is_v_crowded = plan.stride("v", plan.keys) % caches.CROWDED_STRIDE == 0 and vectors > 1
    return Spec(
        plan.dtype,
        tile_of(rows, vectors, dtype),
        blocking.fitting_rows(turned_size, rows),
        source_of(plan, "q", plan.features, plan.queries),
        source_of(plan, "k", plan.keys, plan.features) if plan.dtype.is_half else None,
        source_of(plan, "v", plan.keys, plan.channels) if plan.dtype.is_half or is_v_crowded else None,
        plan.mask,
        None if is_mask_shared else source_of(plan, "mask", plan.keys, plan.queries),
        plan.is_causal,
    )


def key_block_for(plan: Attention, spec: Spec) -> int:
    rows = spec.tile.rows
    return even_block(plan.keys.size, _MOST_KEYS // rows * rows, rows)


def query_time(plan: Attention, spec: Spec, products: float) -> float:
    """Nanoseconds for each query, where `products` is the number of multiplications for each key."""
    queries, keys, width = plan.queries.size, plan.keys.size, spec.tile.columns
    seen = min(keys, (queries + width) / 2) if plan.is_causal else keys
    moved = 8 * (plan.features.size + plan.channels.size)
    return (seen * (products + 20) + moved) * tiles.multiplication_time(spec.tile) * max(width / queries, 1)

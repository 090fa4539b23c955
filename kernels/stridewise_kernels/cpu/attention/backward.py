"""The gradients of attention, from scores that are computed again a block at a time.

With P the probabilities and G the result's gradient, the scores' gradient is D = P * (G @ Vᵀ - delta). Then
dV = Pᵀ @ G, dK = scale * Dᵀ @ Q and dQ = scale * D @ K. A task takes a share of a head's blocks of queries,
one after another, and alone adds to that share's dK and dV. A long head takes several launches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.attention import operands, scores
from stridewise_kernels.cpu.attention.operands import Detail, turned
from stridewise_kernels.cpu.attention.scores import SCORES, SLOT, SPARE, SUMS, for_each, read_row, write_row
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.matmul import blocking
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.packing import Source
from stridewise_kernels.cpu.matmul.tile import Panel, Tile, panel_at
from stridewise_kernels.cpu.native import least
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.attention import Attention, Backward
from stridewise_kernels.plan.axes import Axis, even_block
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import probability
from stridewise_kernels.scalar.value import Value, constant

_TURNED_GRADIENT, _GRADIENT_ROWS, _QUERY_ROWS, _SLOPES = range(SPARE, SPARE + 4 * SLOT, SLOT)


class Adder(NamedTuple):
    """How a block of dK or of dV grows: by a matrix in scratch, times rows of Q or of G."""

    tile: Tile
    is_ragged: bool  # whether a row ends in a partial vector
    rows: Source


class Spec(NamedTuple):
    scores: scores.Spec
    gradient: Source  # as it is turned
    dk: Adder
    dv: Adder


def _add(adder: Adder, a: Panel, b: Any, out: Any, keys: Value, queries: Value, width: Value) -> None:
    tile = adder.tile

    def run_tile(top: Value, left: Value) -> None:
        sums = tiles.multiply(tile, panel_at(a, top, 0), panel_at(b, 0, left), queries, keys - top, None)
        count = width - left if adder.is_ragged else None
        tiles.store(tile, sums, panel_at(out, top, left), keys - top, count, adds=True)

    for_each(width, tile.columns, lambda left: for_each(keys, tile.rows, lambda top: run_tile(top, left)))


def _absorber(spec: Spec) -> Any:
    shared, tile, pitch = spec.scores, spec.scores.tile, spec.scores.pitch

    @staged
    def absorb(
        meeting: Any, panels: Any, rows: Any, key: Value, queries: Value, detail: Any, scratch: Value
    ) -> None:
        keys, weights, slopes = meeting.keys, scratch + SCORES, scratch + _SLOPES

        def differentiate(row: Value) -> None:
            found = list(map(probability, scores.masked_row(shared, meeting, row, scratch), *statistics))
            terms = zip(found, read_row(tile, slopes + row * pitch), deltas, strict=True)
            write_row(tile, slopes + row * pitch, [p * ((x - delta) * scale) for p, x, delta in terms])
            write_row(tile, weights + row * pitch, found)

        scores.multiply(
            shared, tile.rows, meeting.v, (keys, detail.channels), scratch + _TURNED_GRADIENT, slopes
        )
        statistics = [read_row(tile, panel_at(panels.statistics, 0, part).at, queries) for part in (0, 1)]
        deltas, scale = read_row(tile, panels.delta.at, queries), operands.scale_of(detail, tile.a_dtype)
        for_each(keys, 1, differentiate)
        for adder, a, b, out, width in (
            (spec.dv, weights, rows[1], panels.dv, detail.channels),
            (spec.dk, slopes, rows[0], panels.dk, detail.features),
        ):
            _add(adder, Panel(a, pitch, tile.a_dtype.size), b, panel_at(out, key, 0), keys, queries, width)
        shape, whole = (detail.features, keys), lambda: scores.filled(tile, 1)
        scores.multiply(shared, shared.turned_rows, turned(meeting.k), shape, slopes, scratch + SUMS, whole)

    return absorb


def build(spec: Spec) -> Callable[..., Any]:
    shared, tile, dtype = spec.scores, spec.scores.tile, spec.scores.tile.a_dtype
    width, is_causal = tile.columns, shared.is_causal
    read_panels, load_queries = operands.panel_reader(Backward), scores.query_loader(shared)
    pack_q, pack_gradient = (scores.row_packer(adder.rows, dtype) for adder in (spec.dk, spec.dv))
    turn_gradient, score, absorb = (
        scores.turner(shared, spec.gradient),
        scores.scorer(shared),
        _absorber(spec),
    )
    clear_sums = staged(lambda features, scratch: scores.clear(shared, scratch + SUMS, features))

    @staged
    def clear(matrix: Any, rows: Value, columns: Value) -> None:
        def clear_vector(row: Value, column: Value) -> None:
            at = matrix.at + row * matrix.row_stride + column * dtype.size
            simd.store(at, constant(0, dtype, tile.lanes), columns - column)

        for_each(rows, 1, lambda row: for_each(columns, tile.lanes, lambda column: clear_vector(row, column)))

    @staged
    def finish(dq: Any, queries: Value, features: Value, scratch: Value) -> None:
        write_row(tile, scratch + SCORES, scores.filled(tile, 1))
        scores.write_turned(shared, scratch + SUMS, scratch + SCORES, dq, (queries, features), dtype)

    @compiled
    def differentiate_head(block: Any, detail: Any, scratch: int) -> int:
        features, channels, end = detail.features, detail.channels, detail.first_query + block.columns
        if detail.first_query == 0:
            head = read_panels(block.pointers, detail)
            clear(head.dk, detail.keys, features)
            clear(head.dv, detail.keys, channels)
        first = detail.first_query + block.number % detail.shares * width
        for query in range(first, end, detail.shares * width):
            panels = read_panels(advance(block.pointers, detail.query_strides, query), detail)
            queries = least(width, end - query)
            seen = least(detail.keys, query + queries) if is_causal else detail.keys
            load_queries(panels.q, queries, detail, scratch)
            turn_gradient(panels.gradient, queries, channels, scratch + _TURNED_GRADIENT)
            rows = (
                pack_q(panels.q, queries, features, scratch + _QUERY_ROWS),
                pack_gradient(panels.gradient, queries, channels, scratch + _GRADIENT_ROWS),
            )
            clear_sums(features, scratch)
            for key in range(0, seen, detail.key_block):
                meeting = score(
                    panels, query, queries, key, least(detail.key_block, seen - key), detail, scratch
                )
                absorb(meeting, panels, rows, key, queries, detail, scratch)
            finish(panels.dq, queries, features, scratch)
        return 0

    return block_task(operands.count_operands(Backward, shared.mask_dtype), differentiate_head, Detail)


def _adder(plan: Attention, role: str, columns: Axis) -> Adder:
    dtype, most = plan.dtype.arithmetic, blocking.blocking(target.current()).tile_vectors + 1
    vectors = operands.dividing_vectors(columns.size, dtype, most)
    tile = operands.tile_of(operands.most_rows(vectors), vectors, dtype)
    return Adder(tile, columns.size % tile.lanes > 0, scores.source_of(plan, role, plan.queries, columns))


def prepare(plan: Attention) -> Run:
    shared, queries = scores.spec_for(plan, plan.features.size), plan.queries
    gradient = scores.source_of(plan, "gradient", plan.channels, queries)
    spec = Spec(shared, gradient, _adder(plan, "q", plan.features), _adder(plan, "gradient", plan.channels))
    time = scores.query_time(plan, shared, 3 * plan.features.size + 2 * plan.channels.size)
    detail = operands.detail_for(plan, scores.key_block_for(plan, shared))
    time, turn = time / plan.shares.size, shared.tile.columns * plan.shares.size
    step = even_block(queries.size, int(4 * threads.SLICE_TIME / time), turn)

    def launcher(first: int) -> Run:
        some = Axis(min(step, queries.size - first), queries.strides)
        grid = grid_for([some, plan.shares, *plan.batch], (0,) * len(queries.strides), (1, some.size), time)
        return grid_launcher(build, spec, *grid, detail._replace(first_query=first))

    runs = list(map(launcher, range(0, queries.size, step)))
    return runs[0] if len(runs) == 1 else lambda *arguments: sum(run(*arguments) for run in runs)

"""Attention of a few queries, as when a model decodes, over keys and values whose rows are dense.

There are too few queries to fill a vector, so each goes alone: its scores are dot products along the
features, the softmax runs along the keys, and the sum of values along the channels. Memory is the limit.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.attention import operands
from stridewise_kernels.cpu.attention.operands import Detail
from stridewise_kernels.cpu.attention.scores import QUERIES, SCORES, SUMS, for_each, read_row, write_row
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.dots import fold_rows
from stridewise_kernels.cpu.matmul.tile import Panel, Stream, Tile, panel_at
from stridewise_kernels.cpu.native import CACHE_LINE, least, repeat
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.expr import MEMORY, Node
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.attention import Attention, Forward
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import masked, normaliser, origin, weight
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, fma, greater, lesser, quotient, select

_KEY_BLOCK, _KEYS_TOGETHER, _KEYS_AHEAD = 256, 8, 16
_BYTE_TIME, _QUERY_TIME = 0.012, 50.0


class Spec(NamedTuple):
    tile: Tile  # of one row, whose B is V
    has_ragged_features: bool
    has_ragged_channels: bool
    mask: Access | None
    is_causal: bool


def _score(spec: Spec, k: Any, keys: Value, features: Value, scratch: Value) -> None:
    dtype, stored, lanes = spec.tile.a_dtype, spec.tile.b.dtype, spec.tile.lanes

    def score_some(first: Value) -> None:
        rows = [simd.opaque(k.at + lesser(first + i, keys - 1) * k.row_stride) for i in range(_KEYS_TOGETHER)]

        def step(i: Value, sums: list[Value]) -> list[Value]:
            at = i * lanes
            query = simd.load(scratch + QUERIES + at * dtype.size, dtype, lanes)
            count = features - at if spec.has_ragged_features else None
            for row in rows:
                simd.prefetch(row + at * stored.size + _KEYS_AHEAD * k.row_stride)
            parts = [cast(simd.load(row + at * stored.size, stored, lanes, count), dtype) for row in rows]
            return [fma(part, query, total) for part, total in zip(parts, sums, strict=True)]

        sums = repeat(quotient(features + (lanes - 1), lanes), [constant(0, dtype, lanes)] * len(rows), step)
        simd.store(scratch + SCORES + first * dtype.size, fold_rows(sums))

    for_each(keys, _KEYS_TOGETHER, score_some)


def _weigh(spec: Spec, mask: Any, keys: Value, before: Value, scratch: Value) -> tuple[Value, Value]:
    """Turns the scores into weights, and gives the greatest score so far and the total of these weights."""
    dtype, lanes = spec.tile.a_dtype, spec.tile.lanes
    vectors, scores = quotient(keys + (lanes - 1), lanes), scratch + SCORES

    def find_peak(i: Value, held: list[Value]) -> list[Value]:
        at, count = scores + i * lanes * dtype.size, keys - i * lanes
        x = simd.load(at, dtype, lanes)
        if spec.mask:
            values = spec.mask.read(panel_at(mask, 0, i * lanes).at, mask.column_stride, lanes, count)
            x = masked(x, values, spec.mask.dtype)
        x = select(simd.first_lanes(count, lanes), x, -math.inf)
        simd.store(at, x)
        return [greater(x, held[0])]

    def add_up(i: Value, held: list[Value]) -> list[Value]:
        at = scores + i * lanes * dtype.size
        x = weight(simd.load(at, dtype, lanes) - origin(peak))
        simd.store(at, x)
        return [held[0] + x]

    def folded(step: Any, first: float, merge: Any) -> Value:
        state = tuple(repeat(vectors, [constant(first, dtype, lanes)], step))
        result: Value = simd.fold(state, lambda low, high: (merge(*low, *high),), 1)[0]
        return result

    peak = greater(folded(find_peak, -math.inf, greater), before)
    return peak, folded(add_up, 0, operator.add)


def build(spec: Spec) -> Callable[..., Any]:
    tile, is_causal, read_panels = spec.tile, spec.is_causal, operands.panel_reader(Forward)
    dtype, stored, lanes = tile.a_dtype, tile.b.dtype, tile.lanes
    lines = ceil_div(tile.columns * stored.size, CACHE_LINE)

    @staged
    def start(q: Any, detail: Any, scratch: Value) -> tuple[Value, Value]:
        def load_query(at: Value) -> None:
            part = cast(simd.load(q.at + at * stored.size, stored, lanes, detail.features - at), dtype)
            simd.store(scratch + QUERIES + at * dtype.size, part * operands.scale_of(detail, dtype))

        for_each(detail.features, lanes, load_query)
        zeros = constant(0, dtype, lanes)
        for_each(detail.channels, lanes, lambda at: simd.store(scratch + SUMS + at * dtype.size, zeros))
        return constant(-math.inf, dtype), constant(0, dtype)

    @staged
    def absorb(state: Any, panels: Any, key: Value, keys: Value, detail: Any, scratch: Value) -> Any:
        def add_values(left: Value) -> None:
            v, at = panel_at(panels.v, key, left), scratch + SUMS + left * dtype.size
            count = detail.channels - left if spec.has_ragged_channels else None
            weights, one = Panel(scratch + SCORES, 0, dtype.size), constant(1, keys.dtype)
            ahead = Stream(v.at + _KEYS_AHEAD * v.row_stride, v.row_stride, lines)
            sums = tiles.multiply(tile, weights, v, keys, one, count, stream=ahead)
            write_row(
                tile, at, [fma(old, factor, new) for old, new in zip(read_row(tile, at), sums, strict=True)]
            )

        _score(spec, panel_at(panels.k, key, 0), keys, detail.features, scratch)
        peak, total = _weigh(spec, panels.mask and panel_at(panels.mask, 0, key), keys, state[0], scratch)
        factor = weight(state[0] - origin(peak))
        for_each(detail.channels, tile.columns, add_values)
        return peak, fma(state[1], factor, total)

    @staged
    def finish(state: Any, panels: Any, channels: Value, scratch: Value) -> None:
        def write(at: Value) -> None:
            part = simd.load(scratch + SUMS + at * dtype.size, dtype, lanes) * factor
            simd.store(panels.out.at + at * stored.size, cast(part, stored), channels - at)

        factor = normaliser(state[1])
        for part, value in enumerate((origin(state[0]), factor)):
            simd.store(panel_at(panels.statistics, 0, part).at, value)
        for_each(channels, lanes, write)

    @compiled
    def attend(block: Any, detail: Any, scratch: int) -> int:
        for query in range(block.columns):
            panels = read_panels(advance(block.pointers, block.column_strides, query), detail)
            seen = least(detail.keys, query + 1) if is_causal else detail.keys
            state = start(panels.q, detail, scratch)
            for key in range(0, seen, detail.key_block):
                state = absorb(state, panels, key, least(detail.key_block, seen - key), detail, scratch)
            finish(state, panels, detail.channels, scratch)
        return 0

    return block_task(operands.count_operands(Forward, spec.mask and spec.mask.dtype), attend, Detail)


def applies(plan: Attention) -> str | None:
    rows = [("q", plan.features), ("k", plan.features), ("v", plan.channels)]
    most = max(target.current().lanes(plan.dtype.arithmetic) // 4, 1)
    if plan.queries.size <= most and all(plan.is_dense(*row) for row in rows):
        return f"{plan.queries.size} queries would not fill a vector, so each goes through the keys alone"
    return None


def prepare(plan: Attention) -> Run:
    dtype, features, channels = plan.dtype.arithmetic, plan.features.size, plan.channels.size
    tile = operands.tile_of(1, operands.dividing_vectors(channels, dtype, 8), dtype)
    tile = tile._replace(b=Access(MEMORY, plan.dtype, 1))
    mask = (
        access_for(Node(MEMORY, plan.mask), plan.stride("mask", plan.keys), shuffles=False)
        if plan.mask
        else None
    )
    spec = Spec(tile, features % tile.lanes > 0, channels % tile.lanes > 0, mask, plan.is_causal)
    time = plan.keys.size * (features + channels) * dtype.size * _BYTE_TIME + _QUERY_TIME
    grid = grid_for([plan.queries, *plan.batch], (0,) * len(plan.keys.strides), (1, plan.queries.size), time)
    return grid_launcher(build, spec, *grid, operands.detail_for(plan, _KEY_BLOCK))

"""Attention of many queries, with any strides and mask. Half types are computed in float32.

A task takes a block of queries through the keys. It keeps each query's greatest score, the total of its
weights, and its weighted sum of values, and scales the last two down whenever the first rises. Keys that no
query of a causal block can see are skipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu.attention import operands, scores
from stridewise_kernels.cpu.attention.operands import Detail, turned
from stridewise_kernels.cpu.attention.scores import SCORES, SPARE, SUMS, Spec, read_row, write_row
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.matmul.tile import panel_at
from stridewise_kernels.cpu.native import least, repeat
from stridewise_kernels.cpu.records import divide
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.attention import Attention, Forward
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import normaliser, origin, weight
from stridewise_kernels.scalar.value import Value, fma, greater

_PEAKS, _TOTALS, _FACTORS = range(SPARE, SPARE + 3 * 512, 512)


def _absorber(spec: Spec) -> Any:
    tile = spec.tile

    @staged
    def absorb(meeting: Any, channels: Value, scratch: Value) -> None:
        def find_peaks(key: Value, peaks: list[Value]) -> list[Value]:
            row = scores.masked_row(spec, meeting, key, scratch)
            if spec.mask_dtype or spec.is_causal:
                write_row(tile, scratch + SCORES + key * spec.pitch, row)
            return list(map(greater, row, peaks))

        def weigh(key: Value, totals: list[Value]) -> list[Value]:
            at = scratch + SCORES + key * spec.pitch
            weights = [weight(x - zero) for x, zero in zip(read_row(tile, at), origins, strict=True)]
            write_row(tile, at, weights)
            return [total + x for total, x in zip(totals, weights, strict=True)]

        before = read_row(tile, scratch + _PEAKS)
        peaks = repeat(meeting.keys, before, find_peaks)
        origins = list(map(origin, peaks))
        totals = repeat(meeting.keys, scores.filled(tile, 0), weigh)
        factors = [weight(old - zero) for old, zero in zip(before, origins, strict=True)]
        totals = list(map(fma, read_row(tile, scratch + _TOTALS), factors, totals))
        for place, row in ((_PEAKS, peaks), (_TOTALS, totals), (_FACTORS, factors)):
            write_row(tile, scratch + place, row)
        shape, kept = (channels, meeting.keys), lambda: read_row(tile, scratch + _FACTORS)
        scores.multiply(
            spec, spec.turned_rows, turned(meeting.v), shape, scratch + SCORES, scratch + SUMS, kept
        )

    return absorb


def build(spec: Spec) -> Callable[..., Any]:
    tile, width, is_causal = spec.tile, spec.tile.columns, spec.is_causal
    read_panels, load_queries = operands.panel_reader(Forward), scores.query_loader(spec)
    score, absorb = scores.scorer(spec), _absorber(spec)

    @staged
    def start(channels: Value, scratch: Value) -> None:
        write_row(tile, scratch + _PEAKS, scores.filled(tile, -math.inf))
        write_row(tile, scratch + _TOTALS, scores.filled(tile, 0))
        scores.clear(spec, scratch + SUMS, channels)

    @staged
    def finish(panels: Any, queries: Value, channels: Value, scratch: Value) -> None:
        normalisers = list(map(normaliser, read_row(tile, scratch + _TOTALS)))
        write_row(tile, panels.statistics.at, list(map(origin, read_row(tile, scratch + _PEAKS))), queries)
        write_row(tile, panel_at(panels.statistics, 0, 1).at, normalisers, queries)
        write_row(tile, scratch + _FACTORS, normalisers)
        scores.write_turned(
            spec, scratch + SUMS, scratch + _FACTORS, panels.out, (queries, channels), spec.dtype
        )

    @compiled
    def attend(block: Any, detail: Any, scratch: int) -> int:
        panels, queries = read_panels(block.pointers, detail), block.columns
        query = divide(block.number, (detail.queries + width - 1) // width)[1] * width
        seen = least(detail.keys, query + queries) if is_causal else detail.keys
        load_queries(panels.q, queries, detail, scratch)
        start(detail.channels, scratch)
        for key in range(0, seen, detail.key_block):
            keys = least(detail.key_block, seen - key)
            absorb(score(panels, query, queries, key, keys, detail, scratch), detail.channels, scratch)
        finish(panels, queries, detail.channels, scratch)
        return 0

    return block_task(operands.count_operands(Forward, spec.mask_dtype), attend, Detail)


def prepare(plan: Attention) -> Run:
    spec = scores.spec_for(plan, plan.channels.size)
    time = scores.query_time(plan, spec, plan.features.size + plan.channels.size)
    grid = grid_for([plan.queries, *plan.batch], (0,) * len(plan.keys.strides), (1, spec.tile.columns), time)
    return grid_launcher(build, spec, *grid, operands.detail_for(plan, scores.key_block_for(plan, spec)))

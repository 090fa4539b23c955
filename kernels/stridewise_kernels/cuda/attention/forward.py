"""Attention with any strides and mask, on the ordinary cores. Half types are computed in float32.

A block takes its queries through the keys. It keeps each query's greatest score, the total of its weights,
and its weighted sum of values, and scales the last two down whenever the first rises.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.cuda.attention import blocks
from stridewise_kernels.cuda.attention.blocks import SIDE, Block, Spec, Work
from stridewise_kernels.cuda.flow import when
from stridewise_kernels.cuda.hardware import gpu, shuffle, store
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.plan.attention import Attention, Forward
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import normaliser, origin, weight
from stridewise_kernels.scalar.reducers import tree
from stridewise_kernels.scalar.value import Value, constant, fma, greater


def _across_row(merge: Callable[[Value, Value], Value], values: Sequence[Value]) -> Sequence[Value]:
    """Each value merged with those of the other threads of its row, which are half a warp."""
    for bit in range(SIDE.bit_length() - 1):
        values = list(map(merge, values, shuffle(values, gpu().thread_index() ^ 1 << bit)))
    return values


def attend(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    block = Block(spec, Forward, arguments, work)

    def absorb(key: Value, state: Any) -> Any:
        (before, totals, sums), scores = state, block.scores(key)
        peaks = _across_row(
            greater, [tree(greater, [*line, old]) for line, old in zip(scores, before, strict=True)]
        )
        # A NaN, which `greater` may keep in some threads and lose in others, reaches the total anyway.
        zeros = list(map(origin, peaks))
        weights = [[weight(x - zero) for x in line] for line, zero in zip(scores, zeros, strict=True)]
        factors = [weight(old - zero) for old, zero in zip(before, zeros, strict=True)]
        totals = list(map(fma, totals, factors, [tree(operator.add, line) for line in weights]))
        return peaks, totals, block.add_weighted(_scaled(sums, factors), weights, "v", block.channels, key)

    start = [[constant(x, block.dtype)] * spec.rows_each for x in (-math.inf, 0)]
    peaks, totals, sums = block.walk(absorb, (*start, block.zeros(spec.sums_each)))
    normalisers = list(map(normaliser, _across_row(operator.add, totals)))
    block.write("out", block.channels, _scaled(sums, normalisers), spec.dtype)
    for query, peak, factor in zip(block.own_rows, peaks, normalisers, strict=True):
        with when((query < block.queries.size) & (block.own_columns(block.chunk)[0] == 0)):
            store(block.statistic(query, 0), [origin(peak)])
            store(block.statistic(query, 1), [factor])


def _scaled(sums: blocks.Matrix, factors: Sequence[Value]) -> blocks.Matrix:
    return [[x * factor for x in line] for line, factor in zip(sums, factors, strict=True)]


def prepare(device: Runtime, plan: Attention) -> Run:
    return blocks.launch(device, attend, plan, plan.channels.size, owns_keys=False, most_sums=8)

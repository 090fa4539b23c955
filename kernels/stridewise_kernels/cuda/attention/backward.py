"""The gradients of attention, from scores that are computed again a block at a time.

With P the probabilities and G the result's gradient, the scores' gradient is D = P * (G @ Vᵀ - delta). In one
launch blocks own queries and sum dQ = scale * D @ K. In another they own keys, and sum dK = scale * Dᵀ @ Q
and dV = Pᵀ @ G. So no result has two writers, and no atomic is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise_kernels.cuda.attention import blocks
from stridewise_kernels.cuda.attention.blocks import Block, Spec, Work, by_cell
from stridewise_kernels.cuda.hardware import load
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.plan.attention import Attention, Backward
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.attention import probability
from stridewise_kernels.scalar.value import Value


def differentiate_attention(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    block = Block(spec, Backward, arguments, work)
    features, channels, dtype = block.features, block.channels, block.dtype
    # Each result, its width, and the operand whose rows it sums.
    results = (
        [("dk", features, "q"), ("dv", channels, "gradient")] if spec.owns_keys else [("dq", features, "k")]
    )

    def weigh(score: Value, pair: tuple[Value, Value]) -> Value:
        return probability(score, *[load(block.statistic(pair[0], part), dtype)[0] for part in (0, 1)])

    def slope(p: Value, product: Value, pair: tuple[Value, Value]) -> Value:
        (delta,) = load(block.place("delta", (block.queries, pair[0])), dtype)
        return p * ((product - delta) * block.scale)

    def absorb(column: Value, state: Any) -> Any:
        weights = by_cell(weigh, block.scores(column), block.pairs(column))
        slopes = by_cell(
            slope, weights, block.products("gradient", "v", channels, column), block.pairs(column)
        )
        terms = zip(state, (slopes, weights), results, strict=False)
        return [block.add_weighted(sums, x, role, width, column) for sums, x, (_, width, role) in terms]

    totals = block.walk(absorb, [block.zeros(spec.sums_each)] * len(results))
    for sums, (role, width, _) in zip(totals, results, strict=True):
        block.write(role, width, sums, dtype)


def prepare(device: Runtime, plan: Attention) -> Run:
    features, channels = plan.features.size, plan.channels.size
    for_queries = blocks.launch(device, differentiate_attention, plan, features, False, most_sums=8)
    for_keys = blocks.launch(
        device, differentiate_attention, plan, max(features, channels), True, most_sums=4
    )
    return lambda *arguments: for_queries(*arguments) | for_keys(*arguments)

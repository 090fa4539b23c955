"""Products of small matrices, however many, with any dtypes and strides.

A thread makes a packet of neighbouring results, reading straight from global memory: a matrix is a few cache
lines that neighbouring threads share. Sums are float32 or wider. There are no tiles, and so no edges.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda.access import Packet, Walk, evaluate_each, full_width, walk_for
from stridewise_kernels.cuda.elementwise import indices_of_thread
from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.hardware import THREADS, moved
from stridewise_kernels.cuda.launch import ENOUGH_THREADS, by_alignment, formats_of, launcher
from stridewise_kernels.cuda.matmul import products
from stridewise_kernels.cuda.records import Integer, Nest, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.expr import Expr, conversion
from stridewise_kernels.plan.axes import ceil_div, size_of
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant

_MOST_SIDE, _MOST_AREA, _MOST_DEPTH = 16, 24 * 24, 128
_MOST_WIDTH, _UNROLL = 4, 4


class Spec(NamedTuple):
    walk: Walk
    epilogue: Expr


class Work(NamedTuple):
    results: Nest
    k: Nest
    packets: Integer


def multiply_directly(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    walk, result = spec.walk, spec.epilogue[0].dtype
    (k,), (index,) = work.k, indices_of_thread(work.packets, 1)
    with when(index < work.packets):
        packet = Packet(walk, work.results, index * walk.width)

        def add(first: Value, sums: Any, terms: int) -> Any:
            factors = [
                [packet.read(i, moved(arguments[i], (first + term) * k.strides[i])) for i in (A, B)]
                for term in range(terms)
            ]
            for pair in factors:
                a, b = ([products.as_factor(x, result) for x in values] for values in pair)
                sums = [products.multiply_add(*each, result) for each in zip(a, b, sums, strict=True)]
            return sums

        sums = [constant(0, products.accumulator_for(result))] * walk.width
        start = constant(0, index.dtype)
        done, sums = loop(start, k.size - (_UNROLL - 1), _UNROLL, lambda at, s: add(at, s, _UNROLL), sums)
        _, sums = loop(done, k.size, 1, lambda at, s: add(at, s, 1), sums)
        leaves = [packet.read(i, arguments[i]) for i in range(LEAVES, len(arguments))]
        packet.write(
            C, arguments[C], evaluate_each(spec.epilogue, [[cast(x, result) for x in sums], *leaves])
        )


def small(plan: Matmul) -> str | None:
    if plan.n.size <= _MOST_SIDE and plan.k.size <= _MOST_DEPTH and not plan.batch:
        return (
            f"rows of {plan.n.size} results would leave most of a tile idle, so each thread reads for itself"
        )
    return None


def batched(plan: Matmul) -> str | None:
    area = plan.m.size * plan.n.size
    threads = size_of(plan.batch) * area // math.gcd(plan.n.size, _MOST_WIDTH)
    # A thread walks all of k, so a long k needs enough results to fill the GPU.
    is_busy = plan.k.size <= _MOST_DEPTH or threads >= ENOUGH_THREADS
    if plan.batch and is_busy and (plan.n.size <= _MOST_SIDE or area <= _MOST_AREA):
        return f"{size_of(plan.batch)} products of {plan.m.size} x {plan.n.size} are too small to tile"
    return None


def prepare(device: Runtime, plan: Matmul) -> Run:
    operands, axes = plan.operands, [plan.n, plan.m, *plan.batch]
    epilogue = plan.epilogue or conversion(plan.dtypes[C], plan.dtypes[C])
    wide = walk_for(operands, axes, math.gcd(plan.n.size, full_width(operands), _MOST_WIDTH), [plan.k])

    def for_alignment(misaligned: frozenset[int]) -> Run:
        work = Work(nest_of(axes, 2), [plan.k], size_of(axes) // wide.width)
        walk, blocks = wide.without_alignment(misaligned), ceil_div(work.packets, THREADS)
        return launcher(device, multiply_directly, Spec(walk, epilogue), formats_of(operands), work, blocks)

    return by_alignment(wide.alignments(), for_alignment)

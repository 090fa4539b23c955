"""Computes an elementwise result where it is read, through any view, instead of storing it."""

from __future__ import annotations

import math
from bisect import bisect_right
from typing import Any

from stridewise.compiler import loops
from stridewise.compiler.graph import POSITIONS, Buffer, Graph, Loop, Node, Ref, fills_buffer
from stridewise.compiler.passes.folding import constant_nodes
from stridewise.compiler.spaces import Tiling, split_at
from stridewise_kernels import expr as expressions

# In instructions for each vector: a store and a load of memory that is not in cache, and work that hides
# behind any other load.
_ROUND_TRIP_COST, _TRIVIAL_COST = 24, 3
_LAUNCH_COST = 16_000  # in instructions times elements


def _inlined(producer: Node, consumer: Node) -> Node | None:
    source, tiling = producer.outputs[0].buffer, Tiling(producer.outputs[0], producer.inputs)
    for which, ref in enumerate(consumer.refs):
        if ref.buffer is source:
            consumer = split_at(consumer, which, tiling.boundaries)
    views = {x: tiling.seen_through(x) for x in consumer.refs if x.buffer is source}
    if None in views.values():
        return None
    merger, made, own = loops.Merger(), producer.work, consumer.work
    assert isinstance(made, Loop) and isinstance(own, Loop)

    def supply(_: int, operand: Any) -> int | None:
        inputs = views.get(operand) if type(operand) is Ref else None
        return None if inputs is None else merger.add(made.expr, inputs)[-1]

    places = merger.add(own.expr, consumer.inputs, supply)
    stores = zip(consumer.outputs, [places[i] for i in own.stored], strict=True)
    node = merger.finish(producer.ops + consumer.ops, stores, own.axes)
    clobbers = any(
        x != out and x.may_touch(out) for out in node.outputs for x in node.inputs if type(x) is Ref
    )
    return node if loops.fits_a_kernel(node) and not clobbers else None


def _is_worth_it(producer: Node, consumers: list[Node], is_foldable: bool, most_loads: float) -> bool:
    """Weighs the work that would be repeated against a launch and a trip through memory."""
    loop: Any = producer.work
    out, cost = producer.outputs[0], expressions.cost(loop.expr)
    if is_foldable:  # then it costs nothing but its memory
        return producer.reads <= {POSITIONS} and cost <= 4 * _TRIVIAL_COST
    reads = sum(math.prod(x.shape) for node in consumers for x in set(node.refs) if x.buffer is out.buffer)
    if reads <= out.count:
        return True
    extra_loads = sum(x.count * x.element.size for x in set(producer.refs[:-1]) if x.buffer is not POSITIONS)
    if len(consumers) > 1 and extra_loads > out.count * out.element.size * most_loads + _LAUNCH_COST:
        return False
    return (reads - out.count) * (cost - _TRIVIAL_COST) <= out.count * _ROUND_TRIP_COST + _LAUNCH_COST


def inline(
    graph: Graph, most_consumers: int, only: set[Buffer] | None = None, most_loads: float = 1.25
) -> None:
    """From the last node back, so that branches which meet again have become one reader by then.

    `most_loads` bounds the bytes that a producer with several readers may read, for each that it would store.
    """
    nodes: list[Any] = list(graph.nodes)
    foldable = constant_nodes(graph)
    constants = {place for place, node in enumerate(nodes) if node in foldable}
    readers: dict[Buffer, set[int]] = {}
    writers: dict[Buffer, list[int]] = {}
    for place, node in enumerate(nodes):
        for buffer in node.reads:
            readers.setdefault(buffer, set()).add(place)
        for buffer in node.writes:
            writers.setdefault(buffer, []).append(place)

    def is_written_between(buffer: Buffer, first: int, last: int) -> bool:
        places = writers.get(buffer, [])
        return bisect_right(places, first) < bisect_right(places, last - 1)

    kept = graph.kept
    for place in range(len(nodes) - 1, -1, -1):
        producer = nodes[place]
        if not loops.is_elementwise(producer) or not fills_buffer(out := producer.outputs[0]):
            continue
        if only is not None and out.buffer not in only:
            continue
        places = sorted(readers.get(out.buffer, ()))
        consumers = [nodes[i] for i in places]
        if out.buffer in kept or len(writers[out.buffer]) > 1 or not 0 < len(places) <= most_consumers:
            continue
        if place in places or not all(isinstance(node.work, Loop) for node in consumers):
            continue
        if any(is_written_between(buffer, place, places[-1]) for buffer in producer.reads):
            continue
        is_foldable = place in constants and not constants.issuperset(places)
        if not _is_worth_it(producer, consumers, is_foldable, most_loads):
            continue
        merged = [_inlined(producer, consumer) for consumer in consumers]
        if all(merged):
            nodes[place] = None
            for i, node in zip(places, merged, strict=True):
                nodes[i] = node
            for buffer in producer.reads:
                readers[buffer].discard(place)
                readers[buffer].update(places)
    graph.nodes = [node for node in nodes if node]


def inline_producers(graph: Graph) -> None:
    inline(graph, most_consumers=1)


def inline_into_crossing_reductions(graph: Graph) -> None:
    """Reductions over different axes can't be joined. Joining one to the producer would keep its store."""

    def cross(readers: list[Any]) -> bool:
        are_reductions = all(isinstance(node.work, Loop) and node.work.axes for node in readers)
        return are_reductions and len({(node.outputs[0].shape, node.work.axes) for node in readers}) > 1

    if crossed := {buffer for buffer, readers in graph.readers().items() if cross(readers)}:
        inline(graph, most_consumers=8, only=crossed, most_loads=3)


def inline_shared_producers(graph: Graph) -> None:
    """What joining could not share is computed again by each reader, if that is cheaper than storing it."""
    inline(graph, most_consumers=8)

"""Joins loops that walk the same memory: several stores, several reductions, and reduce then broadcast."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from stridewise.compiler import loops
from stridewise.compiler.graph import POSITIONS, Buffer, Graph, Loop, Node, Ref
from stridewise.compiler.passes.folding import constant_nodes
from stridewise.compiler.spaces import aligned, reduced

_MOST_DISTANCE, _MOST_TRIES = 256, 12  # in nodes, which keep the pass linear in a long program
_MOST_UNTILED = 1 << 14  # elements that stay in cache in whatever order they are walked


def _meetings(a: Node, b: Node) -> Iterator[tuple[int, int]]:
    """Pairs of refs to the same memory, largest first. What both only read must span one of them."""
    pairs = [
        (-x.count, i, j)
        for i, x in enumerate(a.refs)
        for j, y in enumerate(b.refs)
        if x.buffer is y.buffer and x.buffer is not POSITIONS and (x.offset, x.count) == (y.offset, y.count)
        if x.buffer in a.writes or (all(x.strides) and all(y.strides))
    ]
    return (pair[1:] for pair in sorted(pairs))


def _fastest_axis(ref: Ref) -> int:
    return min(range(len(ref.shape)), key=lambda axis: abs(ref.strides[axis]))


def _crosses(node: Node) -> bool:
    """Whether operands disagree on the fastest axis, which only an elementwise kernel tiles for."""
    if math.prod(node.outputs[0].shape) <= _MOST_UNTILED:
        return False
    return len({_fastest_axis(x) for x in node.refs if all(x.strides) and x.buffer is not POSITIONS}) > 1


def _joined(a: Node, b: Node) -> Node | None:
    """They have the same axes. Where one writes what the other touches, it must be element for element."""
    for writer, other in ((a, b), (b, a)):
        if any(x != out and x.may_touch(out) for out in writer.outputs for x in other.refs):
            return None
    merger = loops.Merger()
    stores: dict[Any, int] = {}
    for node in (a, b):
        loop: Any = node.work
        places = merger.add(loop.expr, node.inputs, lambda _, x: stores.get(x) if type(x) is Ref else None)
        stores.update(zip(node.outputs, [places[i] for i in loop.stored], strict=True))
    node = merger.finish(a.ops + b.ops, stores.items(), reduced(a) | reduced(b))
    return node if loops.fits_a_kernel(node) and not _crosses(node) else None


def _join(a: Node, b: Node) -> Node | None:
    for in_a, in_b in _meetings(a, b):
        if (pair := aligned(a, in_a, b, in_b)) and (node := _joined(*pair)):
            return node
    return None


def _partners(done: list[Node], node: Node) -> Iterator[int]:
    """The places of loops that share memory with the node, and from which no path leads to it via another."""
    reads, writes = set[Buffer](), set[Buffer]()  # of the nodes passed so far that must precede it
    for place in range(len(done) - 1, max(len(done) - _MOST_DISTANCE, 0) - 1, -1):
        x = done[place]
        is_blocked = not (
            x.writes.isdisjoint(reads) and x.writes.isdisjoint(writes) and x.reads.isdisjoint(writes)
        )
        is_related = not (x.reads.isdisjoint(node.reads) and x.writes.isdisjoint(node.reads))
        if is_related and not is_blocked and isinstance(x.work, Loop):
            yield place
        if is_blocked or x.must_precede(node):
            reads |= x.reads
            writes |= x.writes


def _around(first: Node, between: list[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes that may go before the first, and those that must follow it."""
    before, after = list[Node](), [first]
    for node in between:
        (after if any(x.must_precede(node) for x in after) else before).append(node)
    return before, after[1:]


def join_loops(graph: Graph) -> None:
    constants, done = constant_nodes(graph), list[Node]()

    def settle(node: Node) -> None:
        """Joins the node to earlier ones, nearest first, for as long as that works."""
        tail: list[Node] = []
        while True:
            for place in islice(_partners(done, node), _MOST_TRIES):
                if done[place] not in constants and (joined := _join(done[place], node)):
                    done[place:], tail[:0] = _around(done[place], done[place + 1 :])
                    node = joined
                    break
            else:
                return done.extend([node, *tail])

    for node in graph.nodes:
        if isinstance(node.work, Loop) and node not in constants:
            settle(node)
        else:
            done.append(node)
    graph.nodes = done

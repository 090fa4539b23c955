"""Joins loops that walk the same memory: several stores, several reductions, and reduce then broadcast."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from stridewise.compiler import loops
from stridewise.compiler.graph import POSITIONS, Graph, Loop, Node, Ref
from stridewise.compiler.passes.folding import constant_nodes
from stridewise.compiler.spaces import aligned, reduced

_MOST_DISTANCE = 256  # in nodes, which keeps the pass linear in a long program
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


def _around(first: Node, between: list[Node], last: Node) -> tuple[list[Node], list[Node]] | None:
    """The nodes that go before the two and after them, unless one has to stay between."""
    before, after = list[Node](), [first]
    for node in between:
        (after if any(x.must_precede(node) for x in after) else before).append(node)
    return None if any(x.must_precede(last) for x in after[1:]) else (before, after[1:])


def join_loops(graph: Graph) -> None:
    constants, done = constant_nodes(graph), list[Node]()

    def settle(node: Node, tail: list[Node]) -> None:
        """Joins the node to earlier ones, nearest first, for as long as that works."""
        place = len(done)
        while (place := place - 1) >= max(len(done) - _MOST_DISTANCE, 0):
            earlier = done[place]
            if not isinstance(earlier.work, Loop) or earlier in constants:
                continue
            if (earlier.reads | earlier.writes).isdisjoint(node.reads):
                continue
            if (joined := _join(earlier, node)) and (sides := _around(earlier, done[place + 1 :], node)):
                done[place:], tail[:0] = sides
                node, place = joined, len(done)
        done.extend([node, *tail])

    for node in graph.nodes:
        if isinstance(node.work, Loop) and node not in constants:
            settle(node, [])
        else:
            done.append(node)
    graph.nodes = done

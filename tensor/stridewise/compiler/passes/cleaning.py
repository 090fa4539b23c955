"""Drops work that nothing needs, and work that was done before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from stridewise.compiler.graph import Buffer, Graph, Kind, Loop, Node, Ref, operand_key
from stridewise.compiler.loops import pruned


def needed_for(nodes: list[Node], live: set[Buffer], keeps_effects: bool) -> list[Node]:
    """The nodes, and in loops the stores, that the live buffers depend on."""
    live, needed = set(live), []

    def matters(buffer: Buffer) -> bool:
        return buffer in live or (keeps_effects and buffer.is_external)

    for node in reversed(nodes):
        if not any(map(matters, node.writes)):
            continue
        if isinstance(loop := node.work, Loop) and not loop.kernel and not all(map(matters, node.writes)):
            stores = [pair for pair in zip(node.outputs, loop.stored, strict=True) if matters(pair[0].buffer)]
            node = pruned(node.ops, loop.expr, node.inputs, stores, loop.axes)
        live |= node.reads
        needed.append(node)
    return needed[::-1]


def drop_dead(graph: Graph) -> None:
    graph.nodes = needed_for(graph.nodes, graph.kept, keeps_effects=True)


def drop_repeats(graph: Graph) -> None:
    writers, kept, nodes = graph.writers(), graph.kept, []
    writes_so_far: Counter[Buffer] = Counter()
    earlier: dict[Hashable, Node] = {}
    twins: dict[Buffer, Buffer] = {}
    for node in graph.nodes:
        if not node.reads.isdisjoint(twins):
            node = node.with_refs(lambda ref: ref._replace(buffer=twins.get(ref.buffer, ref.buffer)))
        if all(
            x.kind is Kind.TEMPORARY and len(writers[x]) == 1 and x not in node.reads for x in node.writes
        ):
            inputs = [(x, writes_so_far[x.buffer]) if type(x) is Ref else operand_key(x) for x in node.inputs]
            made = [(x.buffer.device, x.buffer.layout.nbytes) for x in node.outputs]
            first = earlier.setdefault((node.key, *made, *inputs), node)
            if first is not node and kept.isdisjoint(node.writes):  # results don't share memory
                twins.update((a.buffer, b.buffer) for a, b in zip(node.outputs, first.outputs, strict=True))
                continue
        writes_so_far.update(node.writes)
        nodes.append(node)
    graph.nodes = nodes

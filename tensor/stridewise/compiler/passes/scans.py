"""A scan can't be fused, but it can share one buffer with the elementwise work before and after it."""

from __future__ import annotations

from stridewise.compiler import loops
from stridewise.compiler.graph import Buffer, Graph, Kind, Launch, Node, Opaque, Ref, fills_buffer


def _is_scan(node: Node) -> bool:
    return isinstance(node.work, Launch) and node.work.may_overwrite


def scan_in_place(graph: Graph) -> None:
    if not any(map(_is_scan, graph.nodes)):
        return
    writers, kept = graph.writers(), graph.kept
    last_users = {ref.buffer: node for node in graph.nodes for ref in node.refs}

    def may_become(source: Ref, node: Node) -> bool:
        """Whether it dies in the node, whose new result lies in memory just as it does."""
        out, old = node.outputs[0], source.buffer
        is_new = fills_buffer(out) and writers[out.buffer][0] is node and out.buffer not in node.reads
        dies = old.kind is Kind.TEMPORARY and old not in kept and last_users[old] is node
        return (
            is_new
            and dies
            and old.layout is out.buffer.layout
            and all(x[1:] == out[1:] for x in node.refs if x.buffer is old)
            and not any(isinstance(x.work, Opaque) for x in writers[old])
            and (_is_scan(node) or any(map(_is_scan, writers[old])))
        )

    heirs: dict[Buffer, Buffer] = {}
    for node in reversed(graph.nodes):
        if _is_scan(node) or loops.is_elementwise(node):
            *sources, out = node.refs
            if source := next((x for x in sources if may_become(x, node)), None):
                heirs[source.buffer] = heirs.get(out.buffer, out.buffer)
    graph.nodes = [
        node.with_refs(lambda ref: ref._replace(buffer=heirs.get(ref.buffer, ref.buffer)))
        for node in graph.nodes
    ]

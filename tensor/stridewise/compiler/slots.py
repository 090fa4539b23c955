"""Where a run finds each of a graph's buffers.

A run fills a list of slots, in this order:

    tensors of their own | arenas | arguments | what opaque nodes allocate | a zero

Every argument of a launch is one slot's address or value, plus a fixed number. Captured tensors, constants
and plain numbers use the last slot, so for them that number is all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise import runners
from stridewise.compiler.arena import plan_arena, plan_handover
from stridewise.compiler.graph import Buffer, Graph, Kind, Node, Opaque, Ref, Symbol
from stridewise.layout import Layout, dense
from stridewise_kernels.cpu.sequence import NOTHING, Argument
from stridewise_kernels.dtypes import uint8


def _allocated_by(node: Node) -> list[Buffer]:
    return [x.buffer for x in node.outputs if x.buffer not in node.reads]


def _sorted_temporaries(
    graph: Graph, made_by_ops: set[Buffer]
) -> tuple[list[Buffer], dict[str, set[Buffer]]]:
    """Results, and what a copy between devices may go on using, get memory of their own. The rest share."""
    moved = [x for node in graph.nodes if node.ops == ("transfer",) for x in node.refs]
    alone = dict.fromkeys(
        x.buffer
        for x in graph.results + moved
        if x.buffer.kind is Kind.TEMPORARY and x.buffer not in made_by_ops
    )
    shared = dict[str, set[Buffer]]()
    for buffer in {x.buffer for node in graph.nodes for x in node.refs} - made_by_ops - alone.keys():
        if buffer.kind is Kind.TEMPORARY:
            shared.setdefault(buffer.device, set()).add(buffer)
    return list(alone), shared


class Slots:
    def __init__(self, graph: Graph) -> None:
        made_by_ops = [
            x for node in graph.nodes if isinstance(node.work, Opaque) for x in _allocated_by(node)
        ]
        alone, shared = _sorted_temporaries(graph, set(made_by_ops))
        self._places: dict[Buffer | Symbol, tuple[int, int]] = {x: (i, 0) for i, x in enumerate(alone)}
        self.layouts: list[Layout] = [buffer.layout for buffer in alone]  # of all that a run allocates
        self.own_count, self.arena_bytes = len(alone), 0
        self.freed_after: dict[Node, list[int]] = {}
        self.allocated_after: dict[Node, list[int]] = {}  # and not when the run starts
        arenas = list(shared.items())
        if len(arenas) == 1 and (handover := plan_handover(graph.nodes, arenas[0][1], alone)):
            (number, early, late), (device, buffers) = handover, arenas[0]
            arenas = [(device, early), (device, buffers - early)]
            self.freed_after[graph.nodes[number]] = [len(alone)]
            self.allocated_after[graph.nodes[number]] = [i for i, x in enumerate(alone) if x in late]
        for device, buffers in arenas:
            offsets, nbytes = plan_arena(graph.nodes, buffers)
            self._places.update({x: (len(self.layouts), offsets.get(x, 0)) for x in buffers})
            self.layouts.append(dense((nbytes,), uint8, device))
            self.arena_bytes += nbytes
        for slot, x in enumerate([*graph.arguments, *made_by_ops], len(self.layouts)):
            self._places[x] = slot, 0
        self.blanks = [0] * (len(made_by_ops) + 1)  # what follows the arguments when a run starts
        last_uses = {x.buffer: node for node in graph.nodes for x in node.refs}
        for buffer in set(made_by_ops) - graph.kept:
            self.freed_after.setdefault(last_uses[buffer], []).append(self._places[buffer][0])

    def filled_by(self, opaque: Node) -> list[int]:
        return [self._places[buffer][0] for buffer in _allocated_by(opaque)]

    def argument(self, operand: Any) -> Argument:
        if type(operand) is Symbol:
            return self._places[operand][0], -0.0  # which changes no float, not even 0.0
        if type(operand) is not Ref:
            return NOTHING, operand
        slot, start = self._places.get(operand.buffer, (NOTHING, 0))
        return slot, start + operand.offset

    def viewer(self, operand: Any) -> Callable[[list[Any]], Any]:
        """Makes an opaque node's operand, or a result, from the tensors and floats in the slots."""
        slot, offset = self.argument(operand)
        if type(operand) is Ref and slot == NOTHING:
            operand = runners.assemble(operand.layout, operand.buffer.storage, int(offset))
        if slot == NOTHING:
            return lambda _: operand
        is_in_arena = self.own_count <= slot < len(self.layouts)
        if type(operand) is Symbol or not (
            is_in_arena or offset or operand.layout is not operand.buffer.layout
        ):
            return lambda holders: holders[slot]
        view = runners.viewer(operand.buffer.layout, operand.layout, int(offset))
        return lambda holders: view(holders[slot])

"""Works out, once, all that depends on no argument and no captured tensor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from stridewise.compiler.graph import Buffer, Graph, Kind, Node, Ref, Symbol, operand_key, view_of
from stridewise.compiler.passes.cleaning import needed_for
from stridewise.compiler.replay import Program

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def constant_buffers(graph: Graph) -> set[Buffer]:
    """Given constants, and temporaries that constant nodes finish before any other node reads them."""
    buffers = {x.buffer for node in graph.nodes for x in node.refs if not x.buffer.is_external}
    buffers -= {buffer for buffer in graph.kept if buffer.kind is Kind.TEMPORARY}
    while True:
        count, read = len(buffers), set[Buffer]()
        for node in graph.nodes:
            if not _is_constant(node, buffers) or not read.isdisjoint(node.writes):
                buffers -= node.writes
                read |= node.reads
        if len(buffers) == count:
            return buffers


def _is_constant(node: Node, buffers: set[Buffer]) -> bool:
    return node.reads <= buffers and node.writes <= buffers and Symbol not in map(type, node.inputs)


def constant_nodes(graph: Graph) -> set[Node]:
    buffers = constant_buffers(graph)
    return {node for node in graph.nodes if _is_constant(node, buffers)}


class _Recipe:
    """How a constant is made. Programs that need the same one, such as packed weights, share its value."""

    def __init__(self, steps: Hashable) -> None:
        self.steps = steps
        self.value: Tensor | None = None


_recipes: WeakValueDictionary[Hashable, _Recipe] = WeakValueDictionary()


def _recipes_of(nodes: list[Node]) -> dict[Buffer, _Recipe]:
    made: dict[Buffer, _Recipe] = {}

    def source(x: Any) -> Hashable:
        return (made.get(x.buffer, x.buffer.storage), x[1:]) if type(x) is Ref else operand_key(x)

    for node in nodes:
        key, inputs = node.key, tuple(map(source, node.inputs))
        for i, out in enumerate(node.outputs):
            steps = key, inputs, i, made.get(out.buffer), out.buffer.layout
            made[out.buffer] = _recipes.setdefault(steps, _Recipe(steps))
    return made


def evaluated(nodes: list[Node], buffer: Buffer) -> Tensor:
    """The whole of a buffer that depends on constants alone."""
    graph = Graph([], needed_for(nodes, {buffer}, keeps_effects=False), [view_of(buffer, buffer.layout)])
    value: Tensor = Program(graph).run()[0]
    return value


def shared_value(nodes: list[Node], buffer: Buffer) -> _Recipe:
    """Holds the buffer's `value`, which programs that need the same constant will find while it lives."""
    recipe = _recipes_of(nodes)[buffer]
    if recipe.value is None:
        recipe.value = evaluated(nodes, buffer)
    return recipe


def fold_constants(graph: Graph) -> None:
    found = constant_nodes(graph)
    constant = [node for node in graph.nodes if node in found]
    recipes, folded = _recipes_of(constant), dict[Buffer, Buffer]()

    def convert(ref: Ref) -> Ref:
        recipe = recipes.get(ref.buffer)
        if recipe is None:
            return ref
        if recipe.value is None:  # one at a time, so that what leads to it is freed before the next
            recipe.value = evaluated(constant, ref.buffer)
        if ref.buffer not in folded:
            folded[ref.buffer] = Buffer(Kind.CONSTANT, ref.buffer.device, None, recipe.value._storage, recipe)
        return ref._replace(buffer=folded[ref.buffer], offset=recipe.value._address + ref.offset)

    graph.nodes = [node.with_refs(convert) if found else node for node in graph.nodes if node not in found]

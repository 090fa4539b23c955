"""`sw.autograd.grad` and `sw.autograd.backward`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from stridewise.base import TensorBase
from stridewise.tape import engine
from stridewise.tape.aliases import node_of
from stridewise.tape.graph import Leaf, Node
from stridewise.tensor import Tensor


def as_tuple(items: Any) -> tuple[Any, ...]:
    return (items,) if isinstance(items, TensorBase) else tuple(items)


def _leading_to(wanted: Collection[Node | Leaf], roots: Iterable[Node | Leaf]) -> set[Node]:
    """The nodes with a path to a wanted one. The others are not run, so they may lack a rule or be freed."""
    seen: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            stack += node.edges
    useful: set[Node] = set()
    for node in sorted(seen, key=lambda node: -node.order):
        if any(edge in wanted or edge in useful for edge in node.edges):
            useful.add(node)
    return useful


def _seeds(op: str, outputs: Any, gradients: Any) -> list[tuple[Node | Leaf, Tensor]]:
    outputs = as_tuple(outputs)
    weights = (None,) * len(outputs) if gradients is None else as_tuple(gradients)
    if len(weights) != len(outputs):
        raise ValueError(f"{op}: there are {len(outputs)} outputs, but {len(weights)} gradients for them")
    return [engine.seed(y, weight, op) for y, weight in zip(outputs, weights, strict=True)]


def backward(
    tensors: Any, grad_tensors: Any = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """`Tensor.backward` of several tensors, in one pass."""
    engine.refuse_higher_orders(create_graph, "backward")
    engine.propagate(_seeds("backward", tensors, grad_tensors), engine.accumulate, bool(retain_graph))


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs' sum for each input, which need not be a leaf. No `.grad` changes.

    With `allow_unused`, an input that the outputs don't depend on gets None.
    """
    engine.refuse_higher_orders(create_graph, "grad")
    inputs = as_tuple(inputs)
    for i, x in enumerate(inputs):
        if not getattr(x, "requires_grad", False):
            raise RuntimeError(
                f"grad: input {i} requires no gradient; call .requires_grad_() before using it"
            )
    seeds, nodes = _seeds("grad", outputs, grad_outputs), list(map(node_of, inputs))
    found: dict[Node | Leaf, Tensor | None] = dict.fromkeys(nodes)

    def deliver(node: Node | Leaf, g: Tensor, is_own: bool) -> None:
        if node in found:
            earlier = found[node]
            is_whole = is_own and not g._layout.overlaps_itself
            found[node] = earlier + g if earlier is not None else g if is_whole else g.clone()

    useful = _leading_to(found, [root for root, _ in seeds])
    engine.propagate(seeds, deliver, bool(retain_graph), found, useful)
    for i, node in enumerate(nodes):
        if found[node] is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs don't depend on input {i}; pass allow_unused=True for None"
            )
    return tuple(found[node] for node in nodes)

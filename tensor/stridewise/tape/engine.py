"""The backward pass: a loop over a heap of nodes, newest first, so no chain is too long for it."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Container, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from stridewise import dispatch
from stridewise.layout import Layout, TrackedLayout
from stridewise.ops import creation, host
from stridewise.tape.aliases import node_of
from stridewise.tape.graph import Leaf, Node, Patch
from stridewise.tape.leaves import record_of, without_gradient
from stridewise.tape.modes import state
from stridewise.tape.watching import watched

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# Gets a gradient that has reached a leaf or a wanted node, and whether nothing else can see its memory.
Deliver = Callable[[Any, "Tensor", bool], None]


def _fitted(g: Tensor, layout: Layout) -> Tensor:
    """Undoes an operand's broadcasting and promotion."""
    shape, own = layout.shape, g._layout.shape
    if own != shape:
        extra = len(own) - len(shape)
        axes = tuple([i for i, size in enumerate(own) if i < extra or size != shape[i - extra]])
        g = g.sum(axes, keepdims=len(axes) > extra, dtype=layout.dtype)
        g = g if g._layout.shape == shape else g.reshape(shape)
    return g if g._layout.element is layout.element else g.astype(layout.dtype)


def _where(node: Node) -> str:
    if node.line is None:
        return " To see the forward line, run both passes under sw.autograd.detect_anomaly()."
    file, number = node.line
    return f'\n  Called from "{file}", line {number}\n    {linecache.getline(file, number).strip()}'


def _check_saved(node: Node) -> None:
    if node.saved is None:
        raise RuntimeError(
            f"backward: the tensors that {node.pullback.name} saved were freed by an earlier backward pass; "
            f"give that one retain_graph=True, or compute the result again.{_where(node)}"
        )
    for storage, writes in node.versions:
        if storage.writes != writes:
            raise RuntimeError(
                f"backward: a tensor that {node.pullback.name} saved was later changed in place; change a "
                f".clone() of it, or write `x = x + y` for `x += y`.{_where(node)}"
            )


def _check_numbers(node: Node, gradients: Sequence[Any]) -> None:
    gradients = [g.values if type(g) is Patch else g for g in gradients]
    if any(g is not None and g._layout is not None and g.isnan().any() for g in gradients):
        raise FloatingPointError(f"backward: the gradient of {node.pullback.name} has a NaN.{_where(node)}")


def seed(output: Tensor, gradient: Any, op: str) -> tuple[Node | Leaf, Tensor]:
    layout = output._layout
    if type(layout) is not TrackedLayout:
        raise RuntimeError(
            f"{op}: the tensor requires no gradient: none of its inputs does, or it was made under no_grad()"
        )
    if gradient is None:
        if layout.size != 1:
            raise ValueError(
                f"{op}: shape {layout.shape} is not one number; reduce it, or pass a gradient of that shape"
            )
        return node_of(output), creation.ones(layout.shape, layout.dtype, device=layout.device)
    given = without_gradient(host.asarray(gradient, layout.dtype, device=layout.device))
    if given.shape != layout.shape:
        raise ValueError(f"{op}: the gradient has shape {given.shape}, but the tensor has {layout.shape}")
    return node_of(output), given


def _walk(
    seeds: Sequence[tuple[Node | Leaf, Tensor]],
    deliver: Deliver,
    retain_graph: bool,
    wanted: Container[Any],
    useful: Container[Any] | None,
) -> None:
    heap: list[tuple[int, Node]] = []
    pending: dict[Any, tuple[Any, bool]] = {}
    finds_anomalies = state.finds_anomalies

    def send(edge: Any, g: Any, is_own: bool) -> None:
        if type(edge) is Leaf and edge.watch is None:
            deliver(edge, g, is_own)
        elif (earlier := pending.get(edge)) is None:
            pending[edge] = g, is_own
            if type(edge) is not Leaf:
                heappush(heap, (edge.order, edge))
        elif earlier[1] and earlier[0]._layout is g._layout and g._layout and g._layout.is_contiguous:
            earlier[0].add_(g)
        else:
            pending[edge] = earlier[0] + g, True

    def send_patch(edge: Any, patch: Patch, layout: Layout) -> None:
        earlier, is_own = pending.get(edge, (None, False))
        if is_own and not earlier._layout.overlaps_itself:
            patch.place(earlier).add_(patch.values)
        else:
            whole = creation.zeros(layout.shape, layout.dtype, device=layout.device)
            patch.place(whole).copy_(patch.values)
            send(edge, whole, True)

    def step(node: Node) -> None:
        """A function, so that its tensors are freed before the next node allocates."""
        incoming, is_own = pending.pop(node)
        if (watch := node.watch) is not None:
            incoming, is_own = watched(watch, incoming), False
            if watch.kept is not None:
                deliver(watch.kept, incoming, False)
        if node in wanted:
            deliver(node, incoming, is_own := False)
        if useful is not None and node not in useful:
            return
        if node.versions:
            _check_saved(node)
        _, run, layouts = node.pullback
        gradients = run(incoming, node.saved)
        if node.versions and not retain_graph:
            node.saved, node.versions = None, _FREED
        if finds_anomalies:
            _check_numbers(node, gradients)
        shared = incoming._storage  # None for `Parts`, whose rules may return anything
        is_own = is_own and len(layouts) == 1
        for edge, g, layout in zip(node.edges, gradients, layouts, strict=True):
            if type(g) is Patch:
                send_patch(edge, g, layout)
            elif g is not None:
                if g._layout is not layout:
                    g = _fitted(g, layout)
                storage = g._storage  # a part of a broadcast has read-only storage of its own
                is_alone = shared is not None and storage is not None and (is_own or storage is not shared)
                send(edge, g, is_alone and storage.is_writeable)

    for root, gradient in seeds:
        send(root, gradient, False)
    while heap:
        step(heappop(heap)[1])
    for leaf, (g, _) in pending.items():  # those with hooks, which see the sum of all their uses
        deliver(leaf, watched(leaf.watch, g) if leaf.watch else g, False)


_FREED: Any = (None,)  # in place of the versions, so that the check still runs


def is_freed(node: Node) -> bool:
    return node.versions is _FREED


def propagate(
    seeds: Sequence[tuple[Node | Leaf, Tensor]],
    deliver: Deliver,
    retain_graph: bool,
    wanted: Container[Any] = (),
    useful: Container[Any] | None = None,
) -> None:
    """Delivers to leaves and to the `wanted` nodes. If `useful` is given, only those nodes are run."""
    was_enabled, state.is_enabled = state.is_enabled, False
    try:
        if dispatch.current_cast() is None:
            return _walk(seeds, deliver, retain_graph, wanted, useful)
        with dispatch.casting(None):
            return _walk(seeds, deliver, retain_graph, wanted, useful)
    finally:
        state.is_enabled = was_enabled


def accumulate(leaf: Leaf, g: Tensor, is_own: bool) -> None:
    tensor = leaf.tensor()
    if tensor is None or type(tensor._layout) is not TrackedLayout or record_of(tensor) is not leaf:
        return
    observer = state.observer if tensor._node is leaf else None
    with leaf.lock:
        if observer is not None:
            observer(tensor, False)
        if leaf.gradient is not None:
            leaf.gradient.add_(g)
            return
        # A gradient lies in memory as its leaf does, which keeps the optimiser's loops contiguous.
        own, layout = tensor._layout, g._layout
        is_alike = layout.is_contiguous if own.is_contiguous else layout is own.plain and _is_dense(layout)
        is_alike = is_alike and layout.element is own.element and layout.device == own.device
        if not (is_own and is_alike and (g._base is None or g._base._layout.size == layout.size)):
            g = creation.empty_like(tensor).copy_(g)
        if observer is not None:
            observer(tensor, True)
        leaf.gradient = g


def _is_dense(layout: Layout) -> bool:
    return layout.extent == (0, layout.nbytes) and not layout.overlaps_itself


def refuse_higher_orders(create_graph: bool, op: str) -> None:
    if create_graph:
        raise NotImplementedError(f"{op}: create_graph is not implemented; only first derivatives are")


def backward(
    x: Tensor, /, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Add the gradient of this tensor to the `.grad` of each leaf that it depends on.

    `gradient` weighs the elements, and is needed if there are several. What the graph saved is freed on the
    way, unless `retain_graph` is set.
    """
    refuse_higher_orders(create_graph, "backward")
    propagate([seed(x, gradient, "backward")], accumulate, bool(retain_graph))

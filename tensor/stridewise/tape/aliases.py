"""Keeping the histories of a base and its views in step when one of them is written to.

The base carries the history. A view that is older than the last write gets a new one, which says only where
in the base's memory it lies. Gradients follow the same geometry, in a buffer with the base's strides.
"""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.forms import Plain
from stridewise.layout import Layout, TrackedLayout, strided
from stridewise.ops import creation
from stridewise.tape.graph import CUT, Leaf, Node, Pullback, track, version_of

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _restride_rule(layout: Layout, x: Layout, _: Any) -> Plan:
    out = strided(layout.shape, layout.strides, x.element, x.device)
    return Plan(out, lambda: Bound(runners.viewer(x, out, step=1)), Plain.VIEW)


_restride = Primitive("restride", _restride_rule)  # a view that starts a run-time number of bytes further on


def _buffer_like(base: Layout) -> Tensor:
    low, high = base.extent
    flat = creation.empty((high - low) // base.element.size, base.dtype, device=base.device)
    return _restride(base, flat, -low)


def _shares_memory(view: Tensor, base: Tensor) -> bool:
    """Not if the base's `data` has since been replaced."""
    return version_of(view)[0] is version_of(base)[0]


def _place(view: Tensor, base: Tensor) -> tuple[Layout, Layout, int]:
    if not _shares_memory(view, base):
        raise RuntimeError("this view was made before its base's data was replaced; make the view again")
    return view._layout.plain, base._layout.plain, view._address - base._address


def relink(view: Tensor) -> Node:
    """Gives a view the history of the part of its base that it shows."""
    base: Any = view._base
    own, whole, offset = _place(view, base)

    def run(g: Tensor, _: Any) -> list[Tensor]:
        repeated = tuple(i for i, stride in enumerate(own.strides) if not stride and own.shape[i] > 1)
        g = g.sum(repeated, keepdims=True) if repeated else g
        part = strided(g.shape, own.strides, own.element, own.device)
        if part.overlaps_itself or own.element is not whole.element:
            raise NotImplementedError(
                "backward: the base of an overlapping or reinterpreted view was changed in place after the "
                "view was made; make the view after the change"
            )
        buffer = _buffer_like(whole).fill_(0)
        _restride(part, buffer, offset).copy_(g)
        return [buffer]

    node = Node(Pullback("a view", run, [whole]), [base._node])
    node.origin = base._node
    track(view, node)
    return node


def node_of(x: Tensor) -> Node | Leaf:
    node: Node | Leaf = x._node
    return node if node.origin is None or node.origin is x._base._node else relink(x)  # type: ignore[union-attr]


def _adopt_views(base: Tensor, known: Tensor) -> None:
    """Views made before their base had a history have plain layouts, so the tape would never see them.

    Listing views as they are made would slow every plain tensor. Instead the heap is searched, in the rare
    case that something else holds the storage.
    """
    if sys.getrefcount(base._storage) > 2 + (known is not base):  # one is the argument
        for holder in gc.get_referrers(base):
            if isinstance(holder, TensorBase) and holder._base is base and holder._layout.element.kind == "f":
                view: Any = holder
                if _shares_memory(view, base):
                    relink(view)


def base_for_writing(destination: Tensor, op: str) -> Tensor:
    base = destination if destination._base is None else destination._base
    leaf = getattr(base, "_node", None)
    if type(leaf) is Leaf and (leaf.is_parameter or type(base._layout) is TrackedLayout):
        raise RuntimeError(
            f"{op}: a parameter, a leaf that requires a gradient, or a view of one, can't take a recorded "
            "change in place; do it under sw.no_grad(), or change a .clone()"
        )
    own = getattr(destination, "_node", None)
    if type(own) is Node and own.pullback is CUT:
        raise RuntimeError(
            f"{op}: the view was made under no_grad(), so gradients can't follow a write through it; "
            "make the view and the write both inside the block, or both outside"
        )
    if base._layout.element is not destination._layout.element:
        raise NotImplementedError(
            f"{op}: gradients can't follow a write through a {destination._layout.element} view of "
            f"{base._layout.element} memory; build the result without writing in place"
        )
    return base


def rewrite(destination: Tensor, base: Tensor, node: Node) -> None:
    """Makes `node` the history of the elements that `destination` shows."""
    was_tracked = type(base._layout) is TrackedLayout
    if destination is not base:
        own, whole, offset = _place(destination, base)

        def run(g: Tensor, _: Any) -> list[Tensor]:
            is_alike = not was_tracked and g._layout is whole
            buffer = g if is_alike else _buffer_like(whole).copy_(g)
            part = _restride(own, buffer, offset)
            if not was_tracked:
                return [part]
            written = part.clone()
            part.fill_(0)
            return [written, buffer]

        edges = [node, base._node] if was_tracked else [node]
        node = Node(Pullback(node.pullback.name, run, [own, whole][: len(edges)]), edges)
    track(base, node)
    if destination is not base:
        relink(destination)
    if not was_tracked:
        _adopt_views(base, destination)

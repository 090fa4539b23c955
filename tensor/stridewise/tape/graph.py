"""The recorded graph. Edges point from results to operands and never to a tensor, so it has no cycles."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from stridewise.layout import Layout
from stridewise.memory import Storage
from stridewise.tape.modes import state

if TYPE_CHECKING:
    from types import FrameType

    from stridewise.tensor import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_countdown = itertools.count(0, -1).__next__


class Pullback(NamedTuple):
    """`run(gradient, saved)` gives a gradient, or None, for each edge. `layouts` are those of the operands.

    A gradient may still need summing over broadcast axes, and casting. Each is new or a view of `gradient`.
    """

    name: str
    run: Callable[[Any, Any], Sequence[Any]]
    layouts: Sequence[Any]


class Watch(NamedTuple):
    """What is to see a tensor's gradient. It is replaced, never changed, so a trace can guard on it."""

    hooks: tuple[Callable[..., Any], ...] = ()
    kept: Leaf | None = None  # holds the `.grad` of a result


class Leaf:
    """The record of a tensor that was asked for a gradient. It alone holds `.grad`."""

    __slots__ = ("gradient", "is_parameter", "is_replaced", "lock", "tensor", "watch")
    origin = None

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.lock = ref(tensor), threading.RLock()
        self.gradient: Tensor | None = None
        self.watch: Watch | None = None
        self.is_parameter = False
        self.is_replaced = False  # in its module, so that an optimiser that still holds it trains nothing


class Node:
    """One recorded op. Later nodes have lower `order`, so a heap gives them in an order fit for backward.

    `versions` pairs the storage of each saved tensor with its count of writes. `origin` is set for a view:
    it is the node that the base had then, and if the base has another now, it has since been written to.
    """

    __slots__ = ("edges", "line", "order", "origin", "pullback", "saved", "versions", "watch")

    def __init__(
        self,
        pullback: Pullback,
        edges: Sequence[Node | Leaf],
        saved: Any = (),
        versions: Sequence[tuple[Storage, int]] = (),
    ) -> None:
        self.pullback, self.edges, self.saved, self.versions = pullback, edges, saved, versions
        self.order = _countdown()
        self.origin: Node | Leaf | None = None
        self.watch: Watch | None = None
        self.line = _users_line() if state.finds_anomalies else None


class Parts:
    """The gradients of some of an op's several results, by position. The engine adds it like a tensor."""

    __slots__ = ("gradients",)
    _layout = _storage = None

    def __init__(self, gradients: dict[int, Tensor]) -> None:
        self.gradients = gradients

    def __add__(self, other: Parts) -> Parts:
        return Parts(self.gradients | other.gradients)  # each result's own node has summed its uses


class Patch(NamedTuple):
    """A gradient that is zero but for `values` in the view that `place` takes of it.

    It is added straight into a sum that is under way, so a loop over n slices costs n and not n² of them.
    """

    place: Callable[[Tensor], Tensor]
    values: Tensor


# Of a view of a result that was made under `no_grad`. It passes nothing on, and refuses writes.
CUT = Pullback("a view made under no_grad", lambda *_: (None,), (None,))


def part_of(node: Node, position: int) -> Node:
    """The node of one of several results."""
    return Node(Pullback(node.pullback.name, lambda g, _: (Parts({position: g}),), (None,)), (node,))


def version_of(x: Tensor) -> tuple[Storage, int]:
    storage = x._storage
    while not storage.is_writeable and isinstance(
        storage.owner, Storage
    ):  # others may write to what it wraps
        storage = storage.owner
    return storage, storage.writes


def track(x: Tensor, node: Node | Leaf) -> None:
    old = getattr(x, "_node", None)
    if old is not None and old.watch and old.watch.kept:  # `retain_grad` is of the tensor's latest values
        node.watch, old.watch = Watch(kept=old.watch.kept), old.watch._replace(kept=None)
    x._node = node
    x._layout = x._layout.tracked


def is_differentiable(layout: Layout) -> bool:
    return layout.element.kind in "fc"


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def _users_line() -> tuple[str, int]:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno

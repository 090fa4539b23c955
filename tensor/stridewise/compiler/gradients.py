"""`.grad` in a trace: what the function finds there is an argument, and what it leaves is a result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise.compiler.graph import Buffer
from stridewise.compiler.tracing import Tracer
from stridewise.dispatch import NO_DATA
from stridewise.tape.aliases import node_of
from stridewise.tape.engine import is_freed
from stridewise.tape.graph import Leaf, Node, Pullback, Watch, track
from stridewise.tape.leaves import is_leaf, leaf_of, requires_grad
from stridewise.tensor import Tensor


class Gradients:
    """`observe` takes part in the trace, and the other methods in each replay."""

    def __init__(self) -> None:
        self._before: dict[Leaf, Tensor | None] = {}
        self._read: list[tuple[Leaf, Any]] = []  # with the layout that was found, if any
        self._written: dict[Leaf, bool] = {}  # and whether it is left with a gradient
        self._watches: dict[Leaf, Watch | None] = {}  # the hooks that were traced
        self._required: list[tuple[Tensor, bool]] = []  # whether each leaf required a gradient at first
        self.buffers: list[Buffer] = []

    def __bool__(self) -> bool:
        return bool(self._read or self._written)

    @property
    def leaves(self) -> list[Leaf]:
        return list(self._written)

    def observe(self, tracer: Tracer, x: Tensor, is_write: bool) -> None:
        if x._address >= NO_DATA and requires_grad(x):  # it may stand in for an argument
            x = x if (owner := x._node.tensor()) is None else owner
        if x._address >= NO_DATA:
            return
        leaf, tracer.captured[id(x)] = leaf_of(x), x
        if is_write:
            self._written[leaf] = True
        if leaf not in self._before:
            self._before[leaf] = found = leaf.gradient
            self._watches[leaf] = leaf.watch
            self._required.append((x, requires_grad(x)))
            if not is_write:
                self._read.append((leaf, None if found is None else found._layout))
                if found is not None:
                    buffer, leaf.gradient = tracer.argument(found._layout)
                    self.buffers.append(buffer)

    def take_back(self) -> list[Tensor]:
        """Undoes the trace, and gives the gradients that it left."""
        left = [leaf.gradient for leaf in self._written]
        self._written = {leaf: leaf.gradient is not None for leaf in self._written}
        for leaf, found in self._before.items():
            leaf.gradient = found
        self._before.clear()
        return [x for x in left if x is not None]

    def has_frozen_or_thawed(self) -> bool:
        return any(requires_grad(x) != before for x, before in self._required)

    def found(self) -> list[Tensor] | None:
        """None if they are not as the trace found them."""
        for leaf, watch in self._watches.items():
            if leaf.watch is not watch:
                return None
        found = []
        for leaf, layout in self._read:
            if (x := leaf.gradient) is not None:
                found.append(x)
            if layout is not (None if x is None else x._layout):
                return None
        return found

    def drop(self) -> None:
        """Frees the gradients that a run will replace, before it allocates theirs."""
        for leaf in self._written:
            leaf.gradient = None

    def leave(self, results: Sequence[Tensor]) -> None:
        given = iter(results)
        for leaf, has_gradient in self._written.items():
            leaf.gradient = next(given) if has_gradient else None


def lend_history(x: Tensor, stand_in: Tensor) -> None:
    """Gradients of the stand-in then reach x."""
    if is_leaf(x):
        track(stand_in, leaf_of(x))
    else:
        track(stand_in, Node(Pullback("an argument", lambda g, _: (g,), (x._layout.plain,)), (node_of(x),)))


def awaits_backward(x: Tensor) -> bool:
    """Whether it has a history that `backward` could still run through."""
    if not requires_grad(x) or x._address < NO_DATA:
        return False
    seen, pending = set(), [x._node]
    while pending:
        if (node := pending.pop()) not in seen and type(node) is not Leaf:
            if is_freed(node):
                return False
            seen.add(node)
            pending += node.edges
    return True

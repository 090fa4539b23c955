"""`.grad` in a trace: what the function finds there is an argument, and what it leaves is a result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise.compiler.graph import Buffer
from stridewise.compiler.tracing import Tracer
from stridewise.dispatch import NO_DATA
from stridewise.tape.engine import is_freed
from stridewise.tape.graph import Leaf, Watch
from stridewise.tape.leaves import leaf_of, requires_grad
from stridewise.tensor import Tensor


class Gradients:
    """`observe` takes part in the trace, and the other methods in each replay."""

    def __init__(self) -> None:
        self._before: dict[Leaf, Tensor | None] = {}
        self._read: list[tuple[Leaf, Any]] = []  # with the layout that was found, if any
        self._written: dict[Leaf, bool] = {}  # and whether it is left with a gradient
        self._watches: dict[Leaf, Watch | None] = {}  # the hooks that were traced
        self.buffers: list[Buffer] = []

    def __bool__(self) -> bool:
        return bool(self._read or self._written)

    @property
    def leaves(self) -> list[Leaf]:
        return list(self._written)

    def observe(self, tracer: Tracer, x: Tensor, is_write: bool) -> None:
        if x._address >= NO_DATA:
            return
        leaf = leaf_of(x)
        if is_write:
            self._written[leaf] = True
        if leaf not in self._before:
            self._before[leaf] = found = leaf.gradient
            self._watches[leaf] = leaf.watch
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

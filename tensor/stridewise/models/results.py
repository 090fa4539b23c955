"""A model's results belong to its caller, who may write to them."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from stridewise.compiler import trees
from stridewise.tensor import Tensor


def mapped(function: Callable[[Any], Any], kinds: Container[type], tree: Any) -> Any:
    leaves: list[Any] = []
    template = trees.flatten(tree, kinds, leaves, [])
    return trees.rebuild(template, map(function, leaves))


def owned(result: Any, inputs: Sequence[Any]) -> Any:
    """Copies each tensor that can't be written, as a weight can't, or lies in an input or an earlier one.

    The file needn't have asked for a view: our `flip` gives one, and exporters drop `clone`.
    """
    given: list[Tensor] = []
    trees.flatten(tuple(inputs), (Tensor,), given, [])
    taken = {x._storage for x in given}

    def own(x: Tensor) -> Tensor:
        if x._storage in taken or not x._storage.is_writeable or x._layout.overlaps_itself:
            return x.clone()
        taken.add(x._storage)
        return x

    return mapped(own, (Tensor,), result)

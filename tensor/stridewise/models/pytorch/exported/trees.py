"""How a graph's flat inputs and outputs nest in tuples, lists and dicts."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.models.limits import check_depth
from stridewise.models.pytorch.building import named_tuple

_SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.deque": list, "torch.Size": tuple}
_SEQUENCES["torch.fx.immutable_collections.immutable_list"] = list


@dataclass(frozen=True)
class Tree:
    """A leaf has no kind. Only dicts have keys."""

    kind: Any = None
    children: Sequence[Tree] = ()
    keys: Sequence[Any] | None = None

    @property
    def leaves(self) -> int:
        return 1 if self.kind is None else sum(child.leaves for child in self.children)

    def built(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child.built(leaves) for child in self.children]
        return getattr(self.kind, "_make", self.kind)(
            items if self.keys is None else zip(self.keys, items, strict=True)
        )

    def flattened(self, value: Any, path: str) -> list[tuple[str, Any]]:
        """Each leaf, and what to call it."""
        if self.kind is None:
            return [(path, value)]
        if self.keys is not None:
            if not isinstance(value, Mapping) or set(value) != set(self.keys):
                raise TypeError(f"input {path!r} must be a dict with the keys {self.keys}")
        elif not isinstance(value, list | tuple) or len(value) != len(self.children):
            raise TypeError(f"input {path!r} must be a list or tuple of {len(self.children)} items")
        pairs = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [leaf for key, child in pairs for leaf in child.flattened(value[key], f"{path}[{key!r}]")]


def _tree(spec: Any, named_tuples: Any, depth: int) -> Tree:
    check_depth(depth, "containers")
    kind, context = spec["type"], spec["context"]
    if kind is None:
        return Tree()
    children = [_tree(child, named_tuples, depth + 1) for child in spec["children_spec"]]
    if kind == "collections.namedtuple" and context in named_tuples:
        return Tree(named_tuple(context, named_tuples[context]["field_names"]), children)
    if kind in _SEQUENCES or kind == "collections.namedtuple":
        return Tree(_SEQUENCES.get(kind, tuple), children)
    # Any other class, such as an output of `transformers` or a dataclass, is a dict of its fields.
    keys = json.loads(context) if isinstance(context, str) else context
    if isinstance(keys, dict):
        keys = keys.get("dict_context")
    elif isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    if not (
        isinstance(keys, list) and len(keys) == len(children) and all(isinstance(k, str | int) for k in keys)
    ):
        raise NotImplementedError(
            f"the model takes or returns a {kind}; export it with tuples, lists or dicts"
        )
    return Tree(dict, children, keys)


def read_tree(text: str, named_tuples: Any) -> Tree:
    _version, spec = json.loads(text)
    return _tree(spec, named_tuples, 0)

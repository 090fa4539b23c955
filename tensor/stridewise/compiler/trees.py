"""Nested tuples, lists and dicts, taken apart into a hashable template and its leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from stridewise.base import TensorBase

Template = Hashable
LEAF = None


class Fixed:
    """A part that is no leaf. It equals another of the same type and value, or else only itself."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        is_float = isinstance(value, float | complex | np.generic)  # 0.0 equals -0.0, and NaN nothing
        try:
            self._key = type(value), repr(value) if is_float or type(value) is slice else value
            hash(self._key)
        except TypeError:
            self._key = type(value), id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and self._key == other._key


def _is_record(value: Any) -> bool:
    """A dataclass that holds nothing but its fields."""
    names = dataclasses.is_dataclass(value) and {field.name for field in dataclasses.fields(value)}
    return not isinstance(value, type | dict) and getattr(value, "__dict__", {"": None}).keys() == names


def flatten(value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any], fixed: list[Any]) -> Template:
    """Appends to `leaves`, and to `fixed` all else that is no container."""
    kind = type(value)
    if is_leaf(value):
        leaves.append(value)
        return LEAF
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        keys, items = None, value
    elif kind in (dict, OrderedDict) or _is_record(value):
        entries = value if isinstance(value, dict) else vars(value)
        keys, items = tuple([key if type(key) is str else Fixed(key) for key in entries]), entries.values()
        fixed += [kind] * (entries is not value)
    else:
        fixed.append(value)
        return Fixed(value)
    return kind, keys, tuple([flatten(item, is_leaf, leaves, fixed) for item in items])


def rebuild(template: Any, leaves: Iterator[Any]) -> Any:
    if template is LEAF:
        return next(leaves)
    if type(template) is Fixed:
        return template.value
    kind, keys, parts = template
    items = [next(leaves) if part is LEAF else rebuild(part, leaves) for part in parts]
    if keys is None:
        return getattr(kind, "_make", kind)(items)
    entries = zip([key.value if type(key) is Fixed else key for key in keys], items, strict=True)
    if issubclass(kind, dict):
        return kind(entries)
    record = object.__new__(kind)
    vars(record).update(entries)
    return record


def identities(value: Any) -> Hashable:
    """Changes if any container in the tree is given other items."""
    leaves: list[Any] = []
    template = flatten(value, lambda x: isinstance(x, TensorBase | float), leaves, [])
    return template, tuple(map(id, leaves))

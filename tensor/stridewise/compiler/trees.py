"""Nested tuples, lists and dicts, taken apart into a hashable template and its leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

Template = Any  # hashable
LEAF = None
_SIMPLE = {type(None), bool, int, str}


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


def flatten(value: Any, kinds: Container[type], leaves: list[Any], fixed: list[Any]) -> Template:
    """Appends to `leaves` what is of those kinds, and to `fixed` any other objects that may have state."""
    kind = type(value)
    if kind in kinds:
        leaves.append(value)
        return LEAF
    if kind in _SIMPLE:
        return kind, value
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(value, "_make")):
        keys, items = None, value
    elif kind is dict or kind is OrderedDict:
        keys, items = tuple([key if type(key) is str else Fixed(key) for key in value]), value.values()
    elif _is_record(value):
        keys, items = tuple(vars(value)), vars(value).values()
        fixed.append(kind)
    else:
        fixed.append(value)
        return Fixed(value)
    parts = []
    for item in items:  # spelled out, since this runs at every call
        if type(item) in kinds:
            leaves.append(item)
            parts.append(LEAF)
        else:
            parts.append(flatten(item, kinds, leaves, fixed))
    return kind, keys, tuple(parts)


def rebuild(template: Any, leaves: Iterator[Any]) -> Any:
    if template is LEAF:
        return next(leaves)
    if type(template) is Fixed:
        return template.value
    if len(template) == 2:
        return template[1]
    kind, keys, parts = template
    items = [next(leaves) if part is LEAF else rebuild(part, leaves) for part in parts]
    if keys is None:
        return kind(items) if kind is tuple or kind is list else kind._make(items)
    entries = zip([key.value if type(key) is Fixed else key for key in keys], items, strict=True)
    if issubclass(kind, dict):
        return kind(entries)
    record = object.__new__(kind)
    vars(record).update(entries)
    return record


def identities(value: Any, kinds: Container[type]) -> Template:
    """Changes if any container in the tree is given other items."""
    leaves: list[Any] = []
    return flatten(value, kinds, leaves, []), tuple(map(id, leaves))

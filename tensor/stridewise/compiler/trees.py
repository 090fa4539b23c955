"""Nested tuples, lists and dicts, taken apart into a hashable template and its leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.compiler.errors import is_library

Template = Any  # hashable
LEAF = None
_SIMPLE = {type(None), bool, int, str}
_TOLD_BY_REPR = {float, complex, slice}  # 0.0 equals -0.0, and NaN equals nothing


class Fixed:
    """A part that is no leaf. It equals another of the same type and value, or else only itself.

    A user's own `__eq__` is not asked, since it may overlook what the function reads.
    """

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key: Any = type(value), id(value)
        if isinstance(value, np.generic):
            self._key = value.dtype, value.tobytes()
        elif type(value) in _TOLD_BY_REPR:
            self._key = type(value), repr(value)
        elif is_library(type(value).__module__):
            with suppress(TypeError):
                self._key = type(value), hash(value), value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and self._key == other._key


def _fields_of(value: Any) -> dict[str, Any] | None:
    """For a dataclass that holds nothing else."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type | dict):
        return None
    names = [field.name for field in dataclasses.fields(value)]
    if not all(hasattr(value, name) for name in names) or getattr(value, "__dict__", {}).keys() - names:
        return None
    return {name: getattr(value, name) for name in names}


def _key(key: Any, fixed: list[Any]) -> Fixed:
    fixed.append(key)
    return Fixed(key)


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
        if kind is not tuple and kind is not list:
            fixed.append(kind)
    elif kind is dict or kind is OrderedDict:
        keys, items = tuple([key if type(key) is str else _key(key, fixed) for key in value]), value.values()
    elif (fields := _fields_of(value)) is not None:
        keys, items = tuple(fields), fields.values()
        fixed.append(kind)
    else:
        fixed.append(value)
        return Fixed(value)
    parts: list[Template] = []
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
    for name, item in entries:
        object.__setattr__(record, name, item)  # it may be frozen
    return record


def identities(value: Any, kinds: Container[type]) -> Template:
    """Changes if any container in the tree is given other items."""
    leaves: list[Any] = []
    return flatten(value, kinds, leaves, []), tuple(map(id, leaves))

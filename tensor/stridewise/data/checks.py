"""Checks that the package's classes share."""

from __future__ import annotations

import operator
from typing import Any


def at_least(least: int, value: Any, name: str, op: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{op}: {name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{op}: {name} must be at least {least}, but is {value}")
    return operator.index(value)


def keeps(instance: Any, cls: type, method: str) -> bool:
    """Whether the method is still `cls`'s own. A short cut must not skip a subclass's."""
    return isinstance(instance, cls) and getattr(type(instance), method) is getattr(cls, method)

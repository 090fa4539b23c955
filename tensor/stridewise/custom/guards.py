"""Remembers what compiled code took from outside, so that each call can tell whether it still holds."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from operator import is_
from types import FunctionType, MethodType
from typing import Any, cast

import numpy as np

MISSING: Any = object()


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _snapshot(container: Any) -> tuple[Any, ...]:
    if isinstance(container, np.ndarray):
        return container.shape, container.dtype, container.tobytes()
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _is_same(a: Any, b: Any) -> bool:
    """Stricter than ==, to which 1 and 1.0 are the same, and 0.0 and -0.0."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(_is_same, a, b)))
    if isinstance(a, float | complex | np.generic):
        return repr(a) == repr(b)
    return isinstance(a, int | str | bytes | np.dtype | MethodType) and bool(a == b)


class Guards:
    """Each method reads something that can change, and records the reading."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, None] = {}  # a key for each reading
        self._readings: list[tuple[Callable[[], Any], Any]] = []

    def hold(self) -> bool:
        for read, then in self._readings:
            now = read()
            if now is not then and not _is_same(now, then):
                return False
        return True

    def changed(self) -> str:
        """Names something that is no longer as it was read, if anything is not."""
        for key, (read, then) in zip(self._seen, self._readings, strict=True):
            if not _is_same(read(), then):
                return str(cast(Any, key)[1])
        return ""

    def _read(self, key: Hashable, read: Callable[[], Any]) -> Any:
        value = read()
        if key not in self._seen:  # `read` keeps alive the object whose id is in the key
            self._seen[key] = None
            self._readings.append((read, value))
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        return self._read((id(owner), name), partial(getattr, owner, name, MISSING))

    def global_(self, function: FunctionType, name: str) -> Any:
        names = function.__globals__
        value = self._read((id(names), name, "global"), partial(names.get, name, MISSING))
        return cast(Any, function).__builtins__.get(name, MISSING) if value is MISSING else value

    def closed_over(self, function: FunctionType, name: str) -> Any:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        return self._read((id(cell), name), partial(cell_contents, cell))

    def contents(self, container: Any) -> Any:
        """Gives the container back."""
        if isinstance(container, list | dict | set | deque | np.ndarray):
            self._read(
                (id(container), f"the items of a {type(container).__name__}"), partial(_snapshot, container)
            )
        return container

    def definition(self, function: FunctionType) -> None:
        """IPython's autoreload changes a function in place."""
        self.attribute(function, "__code__")
        if function.__defaults__:
            self.attribute(function, "__defaults__")
        if function.__kwdefaults__:
            self.contents(self.attribute(function, "__kwdefaults__"))

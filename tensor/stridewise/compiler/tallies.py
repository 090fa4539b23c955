"""Counters and lists that a function adds to but never reads. A replay adds what the trace did."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

_REPEATABLE_ITEMS = (type(None), bool, int, str)  # not a float, which is likely to be a time


def is_tally(value: Any) -> bool:
    """Whether adding to it is exact, runs no code of the user's, and writes no tensor."""
    return type(value) in (int, list)


class Variable(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]

    def holder(self) -> Any:
        """What a trace relies on: the type of a counter, and the identity of a list."""
        return value if type(value := self.read()) is list else type(value)

    def count(self) -> int:  # type: ignore[override]
        return len(value) if type(value := self.read()) is list else value

    def add(self, amount: int) -> None:
        self.write(self.read() + amount)


class Tallies:
    def __init__(self) -> None:
        self._before: dict[Hashable, tuple[Variable, int]] = {}
        self.additions: list[Callable[[], object]] = []

    def watch(self, key: Hashable, variable: Variable) -> None:
        """Before the trace. A list may have several names."""
        value = variable.read()
        self._before.setdefault(id(value) if type(value) is list else key, (variable, variable.count()))

    def find_additions(self) -> str:
        """After a trace that changed no variable's holder. Names a list whose new items can't be repeated."""
        for variable, before in self._before.values():
            if variable.count() == before:
                continue
            if type(value := variable.read()) is int:
                self.additions.append(partial(variable.add, value - before))
            elif all(type(item) in _REPEATABLE_ITEMS for item in value[before:]):
                self.additions.append(partial(value.extend, value[before:]))
            else:
                return variable.name
        return ""

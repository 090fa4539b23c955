"""What variables hold besides numbers, and how the values of two paths become one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from stridewise.custom.errors import NeedsConstant
from stridewise.custom.graph import Symbol, describe, is_number


@dataclass(frozen=True)
class Unusable:
    """Only reading such a variable is an error."""

    reason: str


UNASSIGNED = Unusable("may be read before it is assigned; give it a value first")


@dataclass(frozen=True)
class Range:
    """A `range`, or an iterator over one. `left` counts its items, which needs no test for overflow."""

    start: Any
    left: Any
    step: Any
    bounds: tuple[int, int]  # of the items

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(x, Symbol) for x in (self.start, self.left, self.step))


@dataclass(frozen=True)
class Items:
    """An iterator over a sequence whose length is known. Its loop is unrolled."""

    left: tuple[Any, ...]


class ListDisplay(tuple[Any, ...]):
    """A list that the function builds. It can't change, since its other names would not see that."""

    @classmethod
    def _make(cls, items: Iterable[Any]) -> ListDisplay:
        return cls(items)


class Special:
    """An object that compiles its own uses, such as a GPU kernel's array. It is given the interpreter."""

    def call(self, interpreter: Any, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"can't call {describe(self)}")

    def get(self, interpreter: Any, index: Any) -> Any:
        raise TypeError(f"can't index {describe(self)}")

    def set(self, interpreter: Any, index: Any, value: Any) -> None:
        raise TypeError(f"can't assign to {describe(self)}")


def has_symbols(x: Any) -> bool:
    return isinstance(x, Symbol | Range | Special) or (isinstance(x, tuple) and any(map(has_symbols, x)))


def is_identical(a: Any, b: Any) -> bool:
    if isinstance(a, Symbol) and isinstance(b, Symbol):
        return a.node == b.node and a.type == b.type
    return a is b or (type(a) is type(b) and is_number(a) and repr(a) == repr(b))


def pairwise(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply a function to each pair of numbers in two values of one structure."""
    if is_number(a) and is_number(b):
        return function(a, b)
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        return getattr(type(a), "_make", tuple)(pairwise(function, x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, Range) and isinstance(b, Range):
        start, left, step = pairwise(function, (a.start, a.left, a.step), (b.start, b.left, b.step))
        bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
        return replace(a, start=start, left=left, step=step, bounds=bounds)
    if a is b or isinstance(a, Unusable):
        return a
    if isinstance(b, Unusable):
        return b
    return Unusable(f"is {describe(a)} on one path and {describe(b)} on another")


def constant_index(index: Any) -> Any:
    if any(isinstance(x, Symbol) for x in (index if isinstance(index, tuple) else (index,))):
        raise NeedsConstant("an index must be a constant, or the counter of a loop with constant bounds")
    return index

"""Views and conversions that compiled code repeats, once Python has shown it the answer for a like call.

They run no kernel, so their whole cost is Python's. The compiled code knows none of their rules: it reduces
a call to a key, and either finds the result's layout under that key or hands the call to Python.
"""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable
from typing import Any

from stridewise import dispatch
from stridewise.dispatch import hooked

CALLS_BEFORE_COMPILING = 1000
BUCKETS = 1024
_MOST_LESSONS = 2 * BUCKETS

# What a call taught: the result's layout, words, and an object. None if Python must take each such call.
Lesson = tuple[Any, list[int], Any] | None


def _view_lesson(view: Any, x: Any, _: Any) -> Lesson:
    if view is None or view is x or view._storage is not x._storage:
        return None
    if view._layout is not view._layout.plain:  # another thread has just asked for x's gradient
        return None
    if x._layout.overlaps_itself and not view._layout.overlaps_itself:  # it needs read-only storage
        return None
    return view._layout, [view._address - x._address, view._layout.size], None


def _wrapping_lesson(tensor: Any, source: Any) -> Lesson:
    return (tensor._layout, [], type(tensor._storage)) if tensor._storage.owner is source else None


def _export_lesson(exported: Any, x: Any) -> Lesson:
    layout = x._layout
    return layout, [not layout.overlaps_itself, layout.ndim, *layout.shape, *layout.strides], exported.dtype


_LESSONS: dict[str, Callable[..., Lesson]] = {
    "index": _view_lesson,  # (x, key), for integers, slices, None and the ellipsis
    "view": _view_lesson,  # (x, parameters), for None, an integer or a tuple of integers
    "wrap": _wrapping_lesson,  # (array)
    "export": _export_lesson,  # (x)
}


class Shortcut:
    """`call` does what `function` does, whose result must depend on no more than its kind's key.

    Calls under a hook, and those with tensors that require gradients, always go to `function`.
    """

    __slots__ = ("_calls", "_function", "_kind", "_lessons", "_table", "call")

    def __init__(self, kind: str, function: Callable[..., Any]) -> None:
        self._kind, self._function = kind, function
        self._calls = self._lessons = 0
        self._table: list[Any] = []
        self.call: Callable[..., Any] = self._count
        _shortcuts.append(self)

    def _count(self, *arguments: Any) -> Any:
        self._calls += 1
        # A process that has run no kernel is not made to load a compiler for its views.
        if self._calls > CALLS_BEFORE_COMPILING and not hooked and "stridewise.fastcall" in sys.modules:
            self.compile()
        return self._function(*arguments)

    def compile(self) -> None:
        from stridewise.shortcuts import code

        self._table[:] = [None] * BUCKETS
        given = dispatch.tensor_class, hooked, self._table, self._function, self._learn
        self.call = code.function_for(self._kind, *given)

    def _learn(self, key: bytes, bucket: int, *arguments: Any) -> Any:
        first = arguments[0]
        named = first.dtype if self._kind == "wrap" else first._layout  # the key holds its address
        result = self._function(*arguments)
        layout, words, extra = _LESSONS[self._kind](result, *arguments) or (None, [], None)
        self._lessons += 1
        if self._lessons > _MOST_LESSONS:
            self._table[:], self._lessons = [None] * BUCKETS, 0
        self._table[bucket] = key, self._table[bucket], layout, array("q", words).tobytes(), extra, named
        return result


_shortcuts: list[Shortcut] = []


def compile_all() -> None:
    for shortcut in _shortcuts:
        shortcut.compile()

"""Small calls that compiled code repeats, once Python has shown it the answer for a like call.

Their cost is nearly all Python's. The compiled code knows none of their rules: it reduces a call to a key,
and either finds a lesson under that key or hands the call to Python.

| Kind | Arguments | A lesson holds |
|---|---|---|
| index | a tensor and a basic index | the view's layout, or the element's |
| assign | the same, and a value | the view's layout, and the runner that writes to it |
| view | a tensor, and perhaps an integer or a tuple of them | the view's layout and offset |
| run | tensors and numbers | a runner, and the order in which it takes them |
| read | a tensor | how to read its bytes, and the class to give |
| fact | a tensor that has never been on the tape | the result itself |
| wrap | an array | the tensor's layout and class of storage |
| export | a tensor | the array's shape, strides and dtype |
"""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.dispatch import hooked
from stridewise.shortcuts.lessons import FROM_RESULTS, NOT_YET, Lesson

CALLS_BEFORE_COMPILING = 1000
BUCKETS = 1024
_MOST_LESSONS = 2 * BUCKETS

_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))


def _named_by_key(x: Any) -> Any:
    """The object whose address a key may hold for an argument, and which a lesson must so keep alive."""
    return x._layout if isinstance(x, TensorBase) else x.dtype if type(x) is np.ndarray else type(x)


class Shortcut:
    """`call` does what `function` does, which must depend on no more than its kind's key.

    Calls under a hook always go to `function`. For the kinds that repeat a runner, `teach(*arguments)` gives
    the lesson. In the body of a class, a shortcut becomes a method that needs no Python frame.
    """

    __slots__ = ("_calls", "_function", "_kind", "_lessons", "_members", "_table", "_teach", "call")

    def __init__(
        self, kind: str, function: Callable[..., Any], teach: Callable[..., Lesson] | None = None
    ) -> None:
        self._kind, self._function, self._teach = kind, function, teach
        self._calls = self._lessons = 0
        self._table: list[Any] = []
        self._members: dict[tuple[type, str], Any] = {}
        self.call: Callable[..., Any] = self._count
        _shortcuts.append(self)

    def __set_name__(self, owner: type, name: str) -> None:
        def method(*arguments: Any) -> Any:
            return self.call(*arguments)

        method.__wrapped__ = self._function  # type: ignore[attr-defined]  # for `inspect.signature`
        self._install(owner, name, method)

    def _member(self, function: Callable[..., Any]) -> Any:
        return _as_method(function)

    def _install(self, owner: type, name: str, function: Callable[..., Any]) -> None:
        self._members[owner, name] = member = self._member(function)
        setattr(owner, name, member)

    def _count(self, *arguments: Any) -> Any:
        self._calls += 1
        is_due = self._calls > CALLS_BEFORE_COMPILING or self._kind in _compiled_kinds
        # A process that has run no kernel is not made to load a compiler for its views.
        if is_due and not hooked and "stridewise.fastcall" in sys.modules:
            self.compile()
            return self.call(*arguments)  # an iterator may go on calling this method
        return self._function(*arguments)

    def compile(self) -> None:
        if self.call != self._count:
            return
        from stridewise.shortcuts import doors

        self._table[:] = [None] * BUCKETS
        self.call = doors.function_for(self._kind, self._table, self._function, self._learn)
        _compiled_kinds.add(self._kind)
        for (owner, name), member in self._members.items():
            if vars(owner)[name] is member:  # unless the program has patched it
                self._install(owner, name, self.call)

    def forget(self) -> None:
        if self._lessons:
            self._table[:], self._lessons = [None] * BUCKETS, 0

    def _learn(self, key: bytes, bucket: int, *arguments: Any) -> Any:
        named = list(map(_named_by_key, arguments))
        lesson = self._teach(*arguments) if self._teach else None
        result = self._function(*arguments)
        if not self._teach:
            lesson = FROM_RESULTS[self._kind](result, *arguments)
        if lesson is NOT_YET:
            return result
        words = memoryview(key).cast("q")
        keyed = arguments[::2] if self._kind in ("index", "assign") else arguments  # all but the index
        # A layout changes when its tensor comes to require a gradient, which any thread may bring about.
        if all(id(x._layout) in words for x in keyed if type(x) is dispatch.tensor_class):
            subject, numbers, extra = lesson or (None, [], None)
            if self._lessons >= _MOST_LESSONS:
                self.forget()
            self._lessons += 1
            self._table[bucket] = (
                key,
                self._table[bucket],
                subject,
                array("q", numbers).tobytes(),
                extra,
                named,
            )
        return result


class _Attribute(Shortcut):
    __slots__ = ("_doc", "_setter")

    def __init__(self, kind: str, function: Callable[..., Any], doc: str | None, setter: Any) -> None:
        super().__init__(kind, function)
        self._doc, self._setter = doc, setter

    def _member(self, function: Callable[..., Any]) -> Any:
        return property(function, self._setter, doc=self._doc)


def attribute(kind: str, function: Callable[..., Any], doc: str | None, setter: Any = None) -> Any:
    """A shortcut that becomes a property in the body of a class."""
    return _Attribute(kind, function, doc, setter)


_shortcuts: list[Shortcut] = []
_compiled_kinds: set[str] = set()


def compile_all() -> None:
    for shortcut in _shortcuts:
        shortcut.compile()


def _forget_runners() -> None:
    for shortcut in _shortcuts:
        if shortcut._teach:
            shortcut.forget()


dispatch.on_forgetting.append(_forget_runners)

"""Users' own Numba functions, which freeze the values that they read from outside when they compile."""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from stridewise.custom.errors import CompileError
from stridewise.custom.guards import Guards


def is_jitted(function: Any) -> bool:
    return type(function).__module__.startswith("numba") and hasattr(function, "recompile")


def _names(code: CodeType) -> Iterator[list[str]]:
    """Each outside name that the code loads, with the attributes that it then takes."""
    path: list[str] = []
    for instruction in dis.get_instructions(code):
        if path and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            if path:
                yield path
            path = [instruction.argval] if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _follow(guards: Guards, function: FunctionType, path: list[str]) -> Any:
    value = (guards.closed_over if path[0] in function.__code__.co_freevars else guards.global_)(
        function, path[0]
    )
    for name in path[1:]:
        value = guards.attribute(value, name) if isinstance(value, ModuleType) else value
    return value


def _parts(value: Any) -> list[Any]:
    return [part for item in value for part in _parts(item)] if isinstance(value, tuple) else [value]


class Watch:
    """Recompiles the Numba functions that a kernel is or calls, when anything that they froze has changed."""

    def __init__(self, kernel: Any) -> None:
        self.kernel, self.guards = kernel, Guards()
        self.jitted: list[Any] | None = None  # each after those that it calls

    def survey(self) -> tuple[Guards, list[Any]]:
        guards, found = Guards(), list[Any]()
        self._visit(self.kernel, guards, found, set(), False)
        return guards, found

    def refresh(self) -> None:
        if self.jitted is None or not self.guards.hold():
            guards, found = self.survey()
            for function in found:
                function.recompile()
            self.guards, self.jitted = guards, found

    def _visit(self, item: Any, guards: Guards, found: list[Any], seen: set[int], is_frozen: bool) -> None:
        item = item.func if isinstance(item, partial) else item
        function = item.py_func if is_jitted(item) else item
        if not isinstance(function, FunctionType) or id(item) in seen:
            return
        seen.add(id(item))
        is_frozen = is_frozen or is_jitted(item)
        for path in _names(function.__code__):
            value = _follow(Guards(), function, path)
            is_followed = is_jitted(value) or getattr(value, "__globals__", None) is function.__globals__
            if is_frozen or is_followed:
                _follow(guards, function, path)
            for part in _parts(value) if is_frozen else ():
                guards.contents(part)
            if is_followed:
                self._visit(value, guards, found, seen, is_frozen)
        if is_jitted(item):
            found.append(item)

    def __call__(self, *arguments: Any) -> Any:
        briefly(self.refresh)
        return briefly(partial(self.kernel, *arguments))


def briefly(call: Callable[[], Any]) -> Any:
    """Shortens Numba's pages about a function that it can't compile to the reason and the line."""
    try:
        return call()
    except Exception as error:
        if not type(error).__module__.startswith("numba"):
            raise
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        lines = [
            line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")
        ]
        reason = " ".join(lines[:2]).removesuffix(":") if lines[0].endswith(":") else lines[0]
        place = re.search(r'File "(.+)", line (\d+)', text)
        marked = re.search(r"\n(.*)\n\s*\^", text)
        where = f"\n  {place[0]}" if place else ""
        raise CompileError(
            f"Numba: {reason}{where}" + (f"\n    {marked[1].strip()}" if marked else "")
        ) from None

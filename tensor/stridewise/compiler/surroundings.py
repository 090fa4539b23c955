"""Guards on the Python state that a function can reach: globals, closures, attributes and containers."""

from __future__ import annotations

import io
import pickle
import random
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.compiler.errors import is_library
from stridewise.compiler.names import names_in
from stridewise.custom.guards import MISSING, Guards

_PLAIN = (type(None), int, float, complex, str, bytes, np.generic)
_CONTAINERS = (tuple, list, set, frozenset, deque)
# Where each kind of callable keeps what it calls.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_READ_ANY_ATTRIBUTE = {"getattr", "vars", "asdict", "__dict__"}
_OUR_STATEFUL = ("stridewise.nn", "stridewise.optim")


def _is_tally(value: Any) -> bool:
    counts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return not any(isinstance(x, TensorBase) for x in counts)


def _is_foreign_generator(value: Any) -> bool:
    return isinstance(value, random.Random | np.random.Generator | np.random.RandomState)


def _random_state(source: Any) -> Any:
    if isinstance(source, random.SystemRandom):
        return object()
    if hasattr(source, "getstate"):
        return source.getstate()
    return pickle.dumps(source.get_state() if hasattr(source, "get_state") else source.bit_generator.state)


class Surroundings(Guards):
    """Found by following the names in the function's code, and in all the code that those lead to.

    The walk stops at tensors, and at the code of Python's, NumPy's and our own libraries.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        super().__init__()
        self._visited: dict[int, Any] = {}
        self._owners: list[Any] = []  # modules, classes and instances, whose attributes are read by name
        self._names = {"forward"}
        self._tallied: set[str] = set()
        self._reads_any = self._has_iterator = False
        self._generators: list[Any] = [random, np.random] if roots else []
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for owner in self._owners:
                self._read_attributes(owner)
        self._drawn = list(map(_random_state, self._generators))
        self._visited.clear()

    def are_unchanged(self) -> bool:
        """Also by what can't be guarded at each call: a draw from another library's generator, or `next`."""
        has_drawn = self._drawn != list(map(_random_state, self._generators))
        return self.hold() and not has_drawn and not self._has_iterator

    def _follow(self, *values: Any) -> None:
        for value in values:
            if not isinstance(value, (*_PLAIN, TensorBase)) and id(value) not in self._visited:
                self._visited[id(value)] = value
                self._pending.append(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _PARTS:
            self._follow(*[getattr(value, name) for name in _PARTS[kind]])
        elif kind is FunctionType and not is_library(value.__globals__.get("__name__", "")):
            self._visit_function(value)
        elif hasattr(kind, "_compile_state"):
            self._follow(self._read((id(value), "state"), value._compile_state))
        elif isinstance(value, ModuleType | type):
            if not is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                self._owners.append(value)
                self._follow(*getattr(value, "__bases__", ()))
        elif isinstance(value, np.ndarray):
            self.contents(value)
        elif _is_foreign_generator(value):
            self._generators.append(value)
        else:
            self._visit_instance(value)

    def _visit_instance(self, value: Any) -> None:
        if isinstance(value, (dict, *_CONTAINERS)):
            self.contents(value)
            self._follow(*(value.values() if isinstance(value, dict) else value))
        self._has_iterator |= isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        attributes, module = getattr(value, "__dict__", {}), type(value).__module__
        self._follow(type(value), attributes.get("__wrapped__"), attributes.get("py_func"))
        if str(module).startswith(_OUR_STATEFUL) or module in ("types", "argparse") or not is_library(module):
            self._owners.append(value)

    def _visit_function(self, function: FunctionType) -> None:
        names = names_in(function.__code__)
        self.definition(function)
        self._follow(*function.__defaults__ or (), *(function.__kwdefaults__ or {}).values())
        self._reads_any |= not _READ_ANY_ATTRIBUTE.isdisjoint(names.globals | names.attributes)
        self._tallied = (self._tallied - (names.attributes - names.tallied)) | (names.tallied - self._names)
        self._names |= names.attributes
        unguarded = Guards()
        for read, found in (
            (Guards.global_, names.globals),
            (Guards.closed_over, function.__code__.co_freevars),
        ):
            for name in found:
                if name not in names.tallied or not _is_tally(read(unguarded, function, name)):
                    self._follow(read(self, function, name))

    def _read_attributes(self, owner: Any) -> None:
        """Straight from the dicts and slots, so that no property runs."""
        attributes, is_class = getattr(owner, "__dict__", {}), isinstance(owner, type)
        is_instance = not is_class and not isinstance(owner, ModuleType)
        ours = _names_in_our_classes(type(owner))
        for name, value in list(attributes.items()):
            is_special = (
                is_class and name.startswith("__") and name != "__init__" and type(value) is FunctionType
            )
            is_part = bool(ours) and (name in ours or not isinstance(value, (*_PLAIN, list, np.ndarray)))
            is_named = name in self._names and not (name in self._tallied and _is_tally(value))
            if is_special or is_part or is_named or (is_instance and self._reads_any):
                self._follow(self._read((id(owner), name), partial(attributes.get, name, MISSING)))
        if is_instance:
            self._read((id(owner), "count"), attributes.__len__)
            for name in self._names:
                if isinstance(getattr(type(owner), name, None), MemberDescriptorType):
                    self._follow(self.attribute(owner, name))


def _names_in_our_classes(kind: type) -> set[str]:
    """What the methods of layers and optimisers read from themselves."""
    methods = [
        x
        for base in kind.__mro__
        if str(base.__module__).startswith(_OUR_STATEFUL)
        for x in vars(base).values()
    ]
    return {name for x in methods if type(x) is FunctionType for name in names_in(x.__code__).attributes}

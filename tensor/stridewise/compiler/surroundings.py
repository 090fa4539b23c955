"""Guards on the Python state that a function can reach: globals, closures, attributes and containers."""

from __future__ import annotations

import dataclasses
import io
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from operator import attrgetter, methodcaller, setitem
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.compiler import draws, holders
from stridewise.compiler.errors import is_library
from stridewise.compiler.names import CONSTRUCTORS, Names, names_in
from stridewise.compiler.tallies import Tallies, Variable, is_tally
from stridewise.custom.guards import MISSING, Guards, cell_contents
from stridewise.tape.leaves import is_parameter

_PLAIN = (type(None), int, float, complex, str, bytes, np.generic)
_MAKE_ANY_CLASS = {"type", "__class__", "replace"}
_COMPARISONS = {"__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"}
_STEER_NOTHING = {"__repr__", "__del__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"}


class Surroundings(Guards):
    """Found by following the names in the function's code, and in all the code that those lead to.

    Which object an attribute is read from is not known, so each name is tried on every object that is
    reached. The walk stops at tensors, and at the code of Python's, NumPy's and our own libraries.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        super().__init__()
        self.tallies = Tallies()
        self._reached: dict[int, Any] = {}
        self._pending: list[Any] = []
        self._owners: list[Any] = []  # all whose attributes are read by name
        self._attributes, self._methods, self._tallied = set[str](), {"forward"}, set[str]()
        self._reads_any_attribute = self._makes_any_class = False
        self._named_classes: set[int] = set()  # as against those that are only an instance's type
        self._instance_counts: Counter[int] = Counter()
        self._follow(*roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for owner in self._owners:
                self._read_attributes(owner)
        reached, names = list(self._reached.values()), self._attributes | self._methods
        self._has_iterator = any(isinstance(x, Iterator) and not isinstance(x, io.IOBase) for x in reached)
        self._may_draw = any(draws.may_draw_unseen(x, names) for x in reached)
        generators = [random, np.random, *filter(draws.is_generator, reached)] if roots else []
        self._drawn = [] if self._may_draw else [(x, draws.state_of(x)) for x in generators]

    def __contains__(self, value: object) -> bool:
        return id(value) in self._reached

    def why_not_repeatable(self) -> str:
        """After the trace. Besides the guards, it looks at what can't be checked at each call."""
        if self._may_draw or any(draws.state_of(x) != state for x, state in self._drawn):
            return "it draws from Python's or NumPy's random generators; use sw.random"
        if self._has_iterator:
            return "it can reach an iterator; call next() outside it"
        if name := self.changed():
            return f"it changes {name}; keep that in a tensor and update it in place"
        name = self.tallies.find_additions()
        return f"it appends to {name}; return the item, and append it outside" if name else ""

    def _follow(self, *values: Any, is_named: bool = True) -> None:
        for value in values:
            if is_named and isinstance(value, type):
                self._named_classes.update(map(id, value.__mro__))
            if not isinstance(value, (*_PLAIN, TensorBase)) and id(value) not in self._reached:
                self._reached[id(value)] = value
                self._pending.append(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in holders.PARTS:
            self._follow(*[getattr(value, name) for name in holders.PARTS[kind]])
        elif kind is FunctionType and not is_library(value.__globals__.get("__name__", "")):
            self._visit_function(value)
        elif read := holders.state_reader(value):
            self._follow(self._read((id(value), f"a {kind.__name__}"), read))
            self._follow(kind, is_named=False)
        elif isinstance(value, ModuleType):
            if not is_library(value.__name__):
                self._owners.append(value)
        elif isinstance(value, type):
            if not is_library(value.__module__):
                self._owners.append(value)
                self._follow(*value.__bases__, kind, is_named=False)
        elif isinstance(value, np.ndarray):
            self.contents(value)
            self._follow(*value.flat if value.dtype == object else ())
        else:
            self._visit_instance(value)

    def _visit_instance(self, value: Any) -> None:
        kind, attributes = type(value), getattr(value, "__dict__", {})
        if isinstance(value, holders.CONTAINERS):
            self._follow(*self.contents(value), *(value.values() if isinstance(value, dict) else ()))
        self._reads_any_attribute |= kind in (attrgetter, methodcaller)
        self._instance_counts.update(map(id, kind.__mro__))
        self._follow(kind, is_named=False)
        self._follow(*map(attributes.get, holders.WRAPPED))
        if not is_library(kind.__module__) or holders.is_plain_holder(value):
            self._owners.append(value)

    def _visit_function(self, function: FunctionType) -> None:
        names = names_in(function.__code__)
        self.definition(function)
        self._follow(*function.__defaults__ or (), *(function.__kwdefaults__ or {}).values())
        if vars(function):
            self._owners.append(function)
        self._attributes |= names.attributes
        self._methods |= names.methods
        self._tallied |= names.tallied_attributes
        self._reads_any_attribute |= names.reads_any_attribute
        self._makes_any_class |= not _MAKE_ANY_CLASS.isdisjoint({*names.globals, *names.attributes})
        self._read_variables(function, names)
        for name in names.imports:
            with suppress(ImportError):  # the function raises it, if it gets that far
                self._visit_import(resolve_name(name, function.__globals__.get("__package__")))

    def _read_variables(self, function: FunctionType, names: Names) -> None:
        globals_, tallied = function.__globals__, names.tallied_variables
        for name in {*names.globals, *(names.attributes if "globals" in names.globals else ())}:
            if name in tallied and is_tally(globals_.get(name)):
                self._tally(
                    globals_, Variable(name, partial(globals_.get, name), partial(setitem, globals_, name))
                )
            else:
                self._follow(self.global_(function, name))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in tallied and is_tally(cell_contents(cell)):
                write = partial(setattr, cell, "cell_contents")
                self._tally(cell, Variable(name, partial(cell_contents, cell), write))
            else:
                self._follow(self.closed_over(function, name))

    def _tally(self, owner: Any, variable: Variable) -> None:
        key = id(vars(owner) if isinstance(owner, ModuleType) else owner), variable.name
        self._read((*key, "tally"), variable.holder)
        self.tallies.watch(key, variable)

    def _tally_attribute(self, owner: Any, name: str) -> None:
        self._tally(
            owner, Variable(name, partial(getattr, owner, name, MISSING), partial(setattr, owner, name))
        )

    def _visit_import(self, name: str) -> None:
        """A module that the trace itself loads counts as a change, so the next trace guards its contents."""
        while name:
            self._follow(self._read(("module", name), partial(sys.modules.get, name)))
            name = name.rpartition(".")[0]

    def _read_attributes(self, owner: Any) -> None:
        """Straight from the dicts and slots, so that no property runs."""
        attributes, kind = getattr(owner, "__dict__", {}), type(owner)
        is_class, is_module = isinstance(owner, type), isinstance(owner, ModuleType)
        is_implied = self._is_special_method if is_class else _is_part
        for name, value in list(attributes.items()):
            if self._may_be_read(owner, name, value) or is_implied(owner, name, value):
                self._follow(self._read((id(owner), name), partial(attributes.get, name, MISSING)))
            elif name in self._tallied:
                self._tally_attribute(owner, name)
        # A new attribute may hide another. A notebook gains names all the time.
        if not (is_module and owner.__name__ == "__main__"):
            self._read((id(owner), "the number of attributes"), attributes.__len__)
        if not (is_class or is_module or kind is FunctionType):
            for name in _slots(kind):
                if self._may_be_read(owner, name, getattr(owner, name, MISSING)):
                    self._follow(self.attribute(owner, name))
                elif name in self._tallied:
                    self._tally_attribute(owner, name)

    def _may_be_read(self, owner: Any, name: str, value: Any) -> bool:
        kind: type = type(owner)
        inherited_attributes, inherited_methods = holders.names_read_by_bases(kind)
        if name in self._attributes or name in inherited_attributes:
            return True
        if name in self._tallied and not is_tally(value):
            return True
        if (name in self._methods or name in inherited_methods) and _may_be_called(value):
            return True
        is_namespace = isinstance(owner, type | ModuleType | FunctionType)  # which hold much else
        return self._reads_any_attribute and (not is_namespace or _is_setting(name, value))

    def _is_special_method(self, owner: type, name: str, value: Any) -> bool:
        """Python calls these without their names being spelled."""
        if (
            not name.startswith("__")
            or name in _STEER_NOTHING
            or type(value) not in (FunctionType, staticmethod)
        ):
            return False
        may_be_made = self._makes_any_class or id(owner) in self._named_classes
        if name in _COMPARISONS and dataclasses.is_dataclass(owner):  # they read every field
            return may_be_made or self._instance_counts[id(owner)] > 1
        return may_be_made or name not in CONSTRUCTORS


def _may_be_called(value: Any) -> bool:
    return value is None or callable(value) or hasattr(type(value), "__get__")


def _is_setting(name: str, value: Any) -> bool:
    return not name.startswith("_") and isinstance(value, (*_PLAIN, TensorBase))


def _is_part(owner: Any, name: str, value: Any) -> bool:
    """A layer finds its parameters, buffers and children among all of its attributes."""
    if not hasattr(type(owner), "named_parameters"):
        return False
    is_child = hasattr(type(value), "named_parameters") or "__wrapped__" in getattr(value, "__dict__", ())
    return value is None or is_child or is_parameter(value) or name in vars(owner).get("_buffers", ())


def _slots(kind: type) -> list[str]:
    members = [
        item for base in kind.__mro__ if not is_library(base.__module__) for item in vars(base).items()
    ]
    return [name for name, member in members if type(member) is MemberDescriptorType]

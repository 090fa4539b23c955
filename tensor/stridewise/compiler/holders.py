"""Where Python's objects and our own keep their state, since the search for guards reads no library code."""

from __future__ import annotations

import inspect
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial, partialmethod, singledispatchmethod
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType
from typing import Any

from stridewise.compiler.names import names_in, spelled_out
from stridewise.custom.guards import MISSING

CONTAINERS = (dict, tuple, list, set, frozenset, deque)

# Where each kind of callable keeps what it calls.
PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    singledispatchmethod: ("dispatcher",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
WRAPPED = ("__wrapped__", "py_func", "pyfunc", "registry")  # the same for decorators

_STATES: dict[type, Callable[[Any], Any]] = {
    MappingProxyType: lambda x: (*x, *x.values()),
    threading.local: lambda x: (*vars(x), *vars(x).values()),
    ContextVar: lambda x: x.get(MISSING),
    weakref.ref: lambda x: x(),
    bytearray: bytes,
    array: bytes,
}
# Libraries whose classes keep their users' state in attributes.
_STATEFUL_MODULES = ("stridewise.nn", "stridewise.optim", "collections", "configparser")


def state_reader(value: Any) -> Callable[[], Any] | None:
    """For an object whose state is in no attribute, or that says what its state is."""
    if hasattr(type(value), "_compile_state"):
        return value._compile_state
    return next(
        (partial(read, value) for kind, read in _STATES.items() if issubclass(type(value), kind)), None
    )


def _stateful_bases(kind: type) -> tuple[type, ...]:
    return tuple([base for base in kind.__mro__ if str(base.__module__).startswith(_STATEFUL_MODULES)])


def is_plain_holder(value: Any) -> bool:
    """Whether a library's object keeps state for its user in ordinary attributes."""
    kind = type(value)
    return hasattr(value, "__dict__") and (
        kind.__module__ in ("types", "argparse") or bool(_stateful_bases(kind))
    )


@lru_cache(maxsize=256)
def names_read_by_bases(kind: type) -> tuple[set[str], set[str]]:
    """The attributes that the inherited methods of a layer, an optimiser or the like read, and call."""
    members = [x for base in _stateful_bases(kind) for x in vars(base).values()]
    members = [x.fget if type(x) is property else x for x in members]
    found = [names_in(inspect.unwrap(x).__code__) for x in members if type(x) is FunctionType]
    values = {name for names in found for name in (*names.attributes, *names.tallied_attributes)}
    values.update(spelled_out(tuple(members)))  # a class may list the options that it passes on
    return values, {name for names in found for name in names.methods}

"""Loads the compiled code of each kind of shortcut, and binds it to a shortcut's own table."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from stridewise import dispatch, fastcall
from stridewise.base import TensorBase
from stridewise.layout import Layout
from stridewise.shortcuts import arrays, calls, numpy_abi, views
from stridewise.shortcuts.table import CONSTANTS, Slots
from stridewise_kernels.cpu import entry, objects
from stridewise_kernels.jit import loader

_BUILDERS = {
    "index": views.build_index,
    "assign": views.build_assign,
    "view": views.build_view,
    "run": calls.build_run,
    "read": calls.build_read,
    "fact": calls.build_fact,
    "wrap": arrays.build_wrap,
    "export": arrays.build_export,
}
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("[!.]*.py")))))


@cache
def _door(kind: str) -> Callable[[object], Callable[..., Any]]:
    fields = {name: objects.slot_of(Layout, name) for name in ("shape", "strides", "element", "device")}
    fields |= {name: objects.slot_of(TensorBase, f"_{name}") for name in ("is_scalar", "node")}
    slots = Slots(tensor=fastcall.slots(), sources=_SOURCES.hexdigest(), **fields)
    return entry.binder(loader.address_of(_BUILDERS[kind], slots))


def function_for(
    kind: str, table: list[Any], function: Callable[..., Any], learn: Callable[..., Any]
) -> Callable[..., Any]:
    """Just `function` without the GIL, which guards the table, or for the arrays of a NumPy we don't know."""
    if not objects.HAS_GIL or (kind in ("wrap", "export") and not numpy_abi.functions()):
        return function
    given = dispatch.tensor_class, dispatch.hooked, table, function, learn
    return _door(kind)(objects.state(numpy_abi.functions(), *given, *CONSTANTS))

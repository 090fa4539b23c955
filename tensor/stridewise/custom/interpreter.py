"""Runs a function on symbols, for all lanes at once, in the manner of ISPC.

Whatever is known at compile time stays an ordinary Python object, and is computed with as such.
"""

from __future__ import annotations

import inspect
import operator
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.custom import library
from stridewise.custom.arithmetic import Mask, apply
from stridewise.custom.errors import CompileError
from stridewise.custom.frame import Frame
from stridewise.custom.graph import Graph, Symbol, describe, is_number
from stridewise.custom.guards import MISSING, Guards
from stridewise.custom.values import Range, Special
from stridewise.dtypes import dtype_of

_MOST_DEPTH = 40
_WATCHABLE = (type(None), str, bytes, tuple, frozenset, range, Enum, np.dtype, list, dict, set, np.ndarray)


def python_function(function: Any) -> Any:
    """The function inside an `njit` function or an `sw.elementwise` op, else the argument."""
    # Not whatever has a `py_func`: `functools.wraps` copies that to a wrapper, which may do anything.
    maker = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return getattr(function, "py_func", function) if maker.startswith(("numba.", "stridewise.")) else function


def _has_symbols(x: Any) -> bool:
    return isinstance(x, Symbol | Range | Special) or (isinstance(x, tuple) and any(map(_has_symbols, x)))


class Interpreter:
    def __init__(self, guards: Guards) -> None:
        self.graph, self.guards = Graph(), guards
        self.mask: Mask = True
        self.depth = 0

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, Special):
            return function.call(self, *arguments, **keywords)
        if not callable(function) or not getattr(function, "__hash__", None):
            raise CompileError(f"can't call {describe(function)}")
        translate = library.STRUCTURAL.get(function) or library.conversion_for(function)
        if translate or function in library.NUMERIC:
            if function not in (operator.is_, operator.is_not):
                arguments = tuple(map(self.outside, arguments))
            if (
                not translate
                and function not in library.OURS
                and not _has_symbols((*arguments, *keywords.values()))
            ):
                return _folded(function, arguments, keywords)
            translate = translate or library.NUMERIC[function]
            try:
                inspect.signature(translate).bind(self.graph, *arguments, **keywords)
            except TypeError:
                raise CompileError(
                    f"{function.__name__}() doesn't take these arguments in a kernel"
                ) from None
            return translate(self.graph, *arguments, **keywords)
        if isinstance(function, partial):
            return self.call(function.func, *function.args, *arguments, **function.keywords | keywords)
        if isinstance(function, MethodType):
            return self.call(function.__func__, function.__self__, *arguments, **keywords)
        if not getattr(function, "_can_compile", True):
            raise CompileError(
                f"{function.__name__} has fixed signatures, which would be lost; use its .py_func"
            )
        if python_function(function) is not function:
            return self.call(python_function(function), *arguments, **keywords)
        if not isinstance(function, FunctionType) or function.__module__ == "random":
            name = getattr(function, "__name__", None) or type(function).__name__
            raise CompileError(f"{name}() can't run in a kernel")
        return self._inline(function, arguments, keywords)

    def _inline(self, function: FunctionType, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self.depth >= _MOST_DEPTH:
            raise CompileError("the depth of a recursion must be a small constant; use a loop")
        self.guards.definition(function)
        bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
        bound.apply_defaults()
        mask, self.depth = self.mask, self.depth + 1
        try:
            return Frame(self, function, bound.arguments).result(mask)
        except CompileError as error:
            # A library's insides would tell the user nothing: point at the call instead.
            if self.depth > 1 and "site-packages" in function.__code__.co_filename:
                raise CompileError(f"{function.__name__}() can't run in a kernel") from error
            raise
        finally:
            self.mask, self.depth = mask, self.depth - 1

    def outside(self, x: Any) -> Any:
        """An object whose contents are about to be compiled in."""
        if isinstance(x, TensorBase):
            raise CompileError("a tensor can't be a constant of a kernel; pass it as an argument")
        has_contents = any(
            hasattr(type(x), method) for method in ("__len__", "__getitem__", "__bool__", "__add__")
        )
        if has_contents and not (is_number(x) or isinstance(x, _WATCHABLE)):
            raise CompileError(
                f"a change to this {type(x).__name__} would go unseen; use a tuple, list, dict or array"
            )
        return self.guards.contents(x)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Symbol):
            if name in ("real", "imag"):
                return apply(self.graph, name, owner)
            if name == "conjugate":
                return partial(np.conj, owner)
            if name == "dtype" and owner.type.element:
                return dtype_of(owner.type.element)
            value = MISSING
        elif isinstance(owner, Special | np.dtype):
            value = getattr(owner, name, MISSING)
        else:
            value = self.guards.attribute(owner, name)
        if value is MISSING:
            what = owner.__name__ if isinstance(owner, ModuleType) else describe(owner)
            raise CompileError(f"{what} has no attribute {name!r} in a kernel")
        return value


def _folded(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        result = function(*arguments, **keywords)
    # np.sqrt(2) is as much a literal as 2.0 is.
    is_literal = not any(isinstance(x, np.generic | np.ndarray) for x in arguments)
    return result.item() if is_literal and getattr(result, "ndim", None) == 0 else result

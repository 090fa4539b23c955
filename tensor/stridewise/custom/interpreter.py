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
from stridewise.custom.errors import ONE_ELEMENT, CompileError
from stridewise.custom.frame import Frame
from stridewise.custom.graph import Graph, Symbol, describe, is_number
from stridewise.custom.guards import MISSING, Guards
from stridewise.custom.values import ListDisplay, Special, has_symbols
from stridewise.dtypes import dtype_of
from stridewise.ops.elementwise import FUNCTIONS

_MOST_DEPTH = 40
_EQUALITIES = (operator.eq, operator.ne, operator.contains)
_WATCHABLE = (type(None), str, bytes, tuple, frozenset, range, Enum, np.dtype, list, dict, set, np.ndarray)


def python_function(function: Any) -> Any:
    """The function inside an `njit` function or an `sw.elementwise` op, else the argument."""
    # Not whatever has a `py_func`: `functools.wraps` copies that to a wrapper, which may do anything.
    maker = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return getattr(function, "py_func", function) if maker.startswith(("numba.", "stridewise.")) else function


class Interpreter:
    def __init__(self, guards: Guards) -> None:
        self.graph, self.guards = Graph(), guards
        self.mask: Mask = True
        self.depth = 0

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, Special):
            return function.call(self, *arguments, **keywords)
        if not callable(function) or not getattr(function, "__hash__", None):
            fix = f"; convert with np.{function}(x)" if isinstance(function, np.dtype) else ""
            raise CompileError(f"can't call {describe(function)}{fix}")
        translate = library.STRUCTURAL.get(function) or library.conversion_for(function)
        if translate or function in library.NUMERIC:
            if function not in (operator.is_, operator.is_not):
                arguments = tuple(map(self.outside, arguments))
            if (
                not translate
                and function not in library.OURS
                and not has_symbols((*arguments, *keywords.values()))
            ):
                if function not in (bool, operator.not_, operator.is_, operator.is_not):
                    self._watch_deeply(function, (*arguments, *keywords.values()), set())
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
            self.guards.contents(function.keywords)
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
            raise _cannot_run(function)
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
            if self.depth > 1 and _is_from_a_library(function):
                raise _cannot_run(function) from error
            raise
        finally:
            self.mask, self.depth = mask, self.depth - 1

    def _watch_deeply(self, function: Any, x: Any, seen: set[int]) -> None:
        """A call that is made at compile time may read all that its arguments hold."""
        if id(x) in seen:
            return
        seen.add(id(x))
        if isinstance(self.guards.contents(x), tuple | list | set | frozenset | dict):
            reads_values = isinstance(x, dict) and function is not operator.contains
            for item in (*x, *x.values()) if isinstance(x, dict) and reads_values else x:
                self._watch_deeply(function, item, seen)
        elif not (is_number(x) or isinstance(x, _WATCHABLE) or inspect.isroutine(x)):
            goes_by_identity: bool = inspect.getattr_static(type(x), "__eq__") is vars(object)["__eq__"]
            if not (function in _EQUALITIES and (goes_by_identity or isinstance(x, type))):
                raise _unseen(x)

    def outside(self, x: Any) -> Any:
        """An object whose contents are about to be compiled in."""
        if isinstance(x, TensorBase):
            raise CompileError("a tensor can't be a constant of a kernel; pass it as an argument")
        has_contents = any(
            hasattr(type(x), method) for method in ("__len__", "__getitem__", "__bool__", "__add__")
        )
        if has_contents and not (is_number(x) or isinstance(x, _WATCHABLE)):
            raise _unseen(x)
        return self.guards.contents(x)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Symbol):
            if name in ("real", "imag"):
                return apply(self.graph, name, owner)
            if name == "conjugate":
                return partial(np.conj, owner)
            if name == "dtype" and owner.type.element:
                return dtype_of(owner.type.element)
            fix = _fix_for_method(name)
            raise CompileError(f"a number has no attribute {name!r} in a kernel: {ONE_ELEMENT}. {fix}")
        if isinstance(owner, Special | np.dtype):
            value = getattr(owner, name, MISSING)
        else:
            value = self.guards.attribute(owner, name)
        if value is MISSING:
            what = owner.__name__ if isinstance(owner, ModuleType) else describe(owner)
            raise CompileError(f"{what} has no attribute {name!r} in a kernel")
        return value


def _is_from_a_library(function: FunctionType) -> bool:
    is_ours = function.__globals__.get("__name__", "").startswith("stridewise.")
    return is_ours or "site-packages" in function.__code__.co_filename


def _cannot_run(function: Any) -> CompileError:
    name = getattr(function, "__name__", None) or type(function).__name__
    return CompileError(
        f"{name}() can't run in a kernel, which takes your own functions and the elementwise ones of math, "
        "NumPy and sw. Write it out with those, or compute it first and pass the result as an argument"
    )


def _fix_for_method(name: str) -> str:
    if name in FUNCTIONS:
        return f"Write sw.{name}(x)"
    if name in ("astype", "to"):
        return "Convert with np.float32(x) and its kin"
    return "Work on the whole tensor first, and pass the result as an argument"


def _unseen(x: Any) -> CompileError:
    return CompileError(
        f"a change to this {type(x).__name__} would go unseen; use a tuple, list, dict or array"
    )


def _with_lists(x: Any) -> Any:
    """As Python has it, to which a list never equals a tuple."""
    if type(x) not in (tuple, ListDisplay):
        return x
    return (tuple if type(x) is tuple else list)(map(_with_lists, x))


def _folded(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        result = function(*_with_lists(arguments), **keywords)
    # np.sqrt(2) is as much a literal as 2.0 is.
    is_literal = not any(isinstance(x, np.generic | np.ndarray) for x in arguments)
    return result.item() if is_literal and getattr(result, "ndim", None) == 0 else result

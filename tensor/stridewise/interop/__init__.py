"""Files, NumPy's dispatch protocols and adapters for other libraries.

These are the doors. What lies behind each is imported at its first use.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
# Libraries that have to be told of a new array class, by the module that keeps their list.
_ADAPTERS = {"einops._backends": "einops_backend", "dask.array.chunk_types": "dask_chunks"}


@cache
def _module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def array_ufunc(x: Any, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    return _module("ufuncs").array_ufunc(ufunc, method, inputs, kwargs)


def array_function(x: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return _module("functions").array_function(x, function, types, args, kwargs)


@cache
def numpy_name(path: str) -> Any:
    """What stands for NumPy's `dot` or `linalg.norm`, for example, in our namespace."""
    return _module("namespace").find(path)


def numpy_attribute(module: str, name: str) -> Any:
    """The `__getattr__` of one of our modules that NumPy has too."""
    if name.startswith("_") or name not in getattr(np, module, np).__all__:
        raise AttributeError(f"module {f'stridewise.{module}'.rstrip('.')!r} has no attribute {name!r}")
    return numpy_name(f"{module}.{name}".lstrip("."))


@cache
def lenient(ours: Function, name: str) -> Function:
    """Our function, which hands a call that doesn't fit its signature, as with `ddof=`, to NumPy's."""

    @wraps(ours)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return ours(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # it was raised inside
                raise
        return _module("namespace").call(attrgetter(name)(np), *args, **kwargs)

    return function  # type: ignore[return-value]


def _ufunc_method(name: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return _module("namespace").call(getattr(getattr(np, name), method), *args, **kwargs)


def add_ufunc_methods(functions: dict[str, Any]) -> None:
    """Gives our elementwise functions the methods of NumPy's, such as `add.at`."""
    for name, function in functions.items():
        for method in UFUNC_METHODS if isinstance(getattr(np, name, None), np.ufunc) else ():
            setattr(function, method, partial(_ufunc_method, name, method))


def _adapt(client: str) -> None:
    try:
        _module(_ADAPTERS[client])
    except (ImportError, AttributeError) as error:  # a change in the client must not break its import
        warnings.warn(f"Stridewise could not register its tensors with {client}: {error}", stacklevel=2)


class _AdaptingLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _adapt(module.__name__)


class _ClientFinder:
    """Neither library has an entry point for this, and importing them ourselves would slow every program."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in _ADAPTERS:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if spec := finder.find_spec(name, path, target):
                    spec.loader = _AdaptingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


def meet_clients() -> None:
    """Register tensors with each client now, or else when the program imports it."""
    sys.meta_path.insert(0, _ClientFinder())
    for client in _ADAPTERS.keys() & sys.modules.keys():
        _adapt(client)

"""Files, NumPy's dispatch protocols and adapters for other libraries.

These are the doors. What lies behind each is imported at its first use.
"""

from __future__ import annotations

import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

# Libraries that have to be told of a new array class, by the module that keeps their list.
_ADAPTERS = {"einops._backends": "einops_backend", "dask.array.chunk_types": "dask_chunks"}


@cache
def _module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def array_ufunc(x: Any, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    return _module("ufuncs").array_ufunc(ufunc, method, inputs, kwargs)


def array_function(x: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return _module("functions").array_function(x, function, types, args, kwargs)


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

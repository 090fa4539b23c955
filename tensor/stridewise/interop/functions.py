"""`__array_function__`: a table from NumPy's functions to translations that take NumPy's arguments.

A translation that meets an argument it doesn't name raises TypeError, and so the call falls back.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.interop import arranging, composing, counting, formulas, products, reducing
from stridewise.interop.fallback import Untranslatable, answer, leaves, mapped, on_arrays, refuse_if_few
from stridewise.ops import host

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_COMPUTING = reducing.TRANSLATIONS | products.TRANSLATIONS | composing.TRANSLATIONS | formulas.TRANSLATIONS
TRANSLATIONS = _COMPUTING | arranging.TRANSLATIONS | counting.TRANSLATIONS
_FEW = counting.FEW | formulas.FEW

_OMITTED = np._NoValue  # NumPy's default, which wrappers pass on
_READ_NO_VALUES = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj}
# With the name of the first parameter, which they write to.
_WRITERS = {np.copyto: "dst", np.put: "a", np.putmask: "a", np.place: "arr", np.fill_diagonal: "a"}
_WRITERS |= {np.put_along_axis: "arr"}


def _stand_in(x: Any) -> Any:
    if not isinstance(x, TensorBase):
        return x
    return np.broadcast_to(np.empty((), x._layout.dtype), x._layout.shape)


def _translated(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (translation := TRANSLATIONS.get(function)) is None:
        raise Untranslatable("we have no kernel for it")
    if limit := _FEW.get(function):
        given = leaves((args, *kwargs.values()))
        operands: list[Any] = [x for x in given if isinstance(x, TensorBase | np.ndarray)]
        refuse_if_few(all(x.size < limit for x in operands), *operands)
    if function in _COMPUTING:
        reducing.refuse_trapping()
    for x in args:
        if x is _OMITTED:
            raise Untranslatable("an argument is left out by position")
    for x in kwargs.values():
        if x is _OMITTED:
            return translation(*args, **{key: y for key, y in kwargs.items() if y is not _OMITTED})
    return translation(*args, **kwargs)


@lru_cache(maxsize=1024)
def _name_and_code(function: Any) -> tuple[str, Any]:
    """The code is without its dispatcher, which would come back here for a tensor that we didn't find."""
    return f"{function.__module__}.{function.__name__}", getattr(function, "_implementation", function)


def _plainly_falls_back(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether NumPy is sure to get the call, and nothing need be counted, refused or reported first."""
    limit = _FEW.get(function, 0) if function in TRANSLATIONS else math.inf
    if not limit or dispatch.hooked or function in _WRITERS:
        return False
    for x in args:
        if type(x) is dispatch.tensor_class:
            layout = x._layout
            if layout.size >= limit or layout.device != CPU or layout is not layout.plain:
                return False
        elif type(x) not in (int, float, str):
            return False
    return True


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _READ_NO_VALUES:
        return function(*map(_stand_in, args), **{key: _stand_in(value) for key, value in kwargs.items()})
    name, theirs = _name_and_code(function)
    if not kwargs and _plainly_falls_back(function, args):
        return on_arrays(theirs, args, kwargs)
    written = [kwargs["out"]] if "out" in kwargs else []
    if function in _WRITERS:
        written.append(args[:1] or kwargs.get(_WRITERS[function]))
    return answer(name, lambda: _translated(function, args, kwargs), theirs, args, kwargs, written)


def array_function(
    x: Tensor, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    for cls in types:
        if cls is not type(x) and not issubclass(cls, np.ndarray):
            return NotImplemented
    if function is np.empty_like and np.dtype(kwargs.get("dtype")).names:
        # Dask asks in this way whether its `argmax` may keep records, or must keep a chunk for each field.
        raise TypeError("numpy.empty_like: a tensor can't hold records; use np.empty(x.shape, dtype)")

    result = call(function, args, kwargs)
    if x._layout.device == CPU or any(item is x for item in leaves((args, *kwargs.values()))):
        return result
    # x was given as `like=`, which asks for its device.
    return mapped(lambda y: host.asarray(y, device=x.device) if isinstance(y, TensorBase) else y, result)

"""NumPy's names that we lack, as `sw.dot` or `sw.linalg.norm`, so that its programs need only a new import.

Each is one of our functions under another name, or else goes the way of NumPy's function on tensors. Unlike
that, it gives tensors whatever it is given, and float32 unless an argument is wider.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, wraps
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.interop import UFUNC_METHODS, functions, lenient, ufuncs
from stridewise.interop.fallback import leaves, mapped, on_arrays
from stridewise.ops import host, joining, lines, matmul, reductions, shapes, sorting
from stridewise.ops.elementwise import FUNCTIONS

_NARROWED = {np.dtype(np.float64): np.dtype(np.float32), np.dtype(np.complex128): np.dtype(np.complex64)}
_READERS = {np.frombuffer, np.fromfile, np.fromstring, np.genfromtxt, np.loadtxt}  # data keeps its digits
_WIDE_NAMES = {"d", "f8", "double", "float", "float64", "D", "c16", "cdouble", "complex", "complex128"}
_WITHOUT_DTYPE = {bool, int, float, complex, range, slice, type(None), FunctionType, BuiltinFunctionType}
_INDEXERS = {"mgrid", "ogrid", "r_", "c_"}


def _is_wide(argument: Any) -> bool:
    """Whether it is, or has, a dtype that float32 can't stand for. An object of another library may."""
    if type(argument) in _WITHOUT_DTYPE:
        return False
    if isinstance(argument, str):
        return argument.lstrip("<>=") in _WIDE_NAMES
    try:
        dtype = np.dtype(argument if isinstance(argument, type | np.dtype) else argument.dtype)
    except (AttributeError, TypeError, ValueError):
        return True
    return dtype in _NARROWED or (dtype.kind in "iu" and dtype.itemsize > 2)


def _narrowed(x: Any) -> Any:
    is_double = isinstance(x, TensorBase) and x._layout.dtype in _NARROWED
    return shapes.astype(x, _NARROWED[x.dtype]) if is_double else x


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's function, ufunc or ufunc's method, with tensors for results."""
    given = list(leaves((args, *kwargs.values())))
    ufunc = getattr(function, "__self__", function)
    if function not in functions.TRANSLATIONS and not any(isinstance(x, TensorBase) for x in given):
        result = on_arrays(function, args, kwargs)
    elif isinstance(ufunc, np.ufunc):
        result = function(*args, **kwargs)
    else:
        result = functions.call(function, args, kwargs)
    return result if function in _READERS or any(map(_is_wide, given)) else mapped(_narrowed, result)


def _wrapped(function: Any) -> Any:
    @wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    for method in UFUNC_METHODS if isinstance(function, np.ufunc) else ():
        setattr(wrapper, method, partial(call, getattr(function, method)))
    return wrapper


class _Indexer:
    """Such as `mgrid`, whose arguments come in brackets."""

    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __getitem__(self, key: Any) -> Any:
        return call(self._index, key)

    def _index(self, key: Any) -> Any:
        return self._theirs[key]


def _are_tensors(items: Any) -> bool:
    return type(items) in (list, tuple) and bool(items) and all(isinstance(x, TensorBase) for x in items)


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    """Tensors in a list are stacked, which keeps their device and their gradients."""
    if copy is not False and _are_tensors(object):
        return host.asarray(joining.stack(object), dtype)
    try:
        return host.asarray(object, dtype, copy=copy)
    except TypeError:  # such as strings, which stay NumPy's
        return call(np.array, object, dtype, copy=copy)


def _contiguous(a: Any, dtype: Any = None) -> Any:
    x = host.asarray(a, dtype)
    return shapes.contiguous(x) if x.ndim else shapes.reshape(x, 1)


def _dot(a: Any, b: Any) -> Any:
    x, y = dispatch.as_tensor(a), host.as_tensor_beside(b, [a])
    return matmul.matmul(x, y) if x.ndim and 0 < y.ndim <= 2 else call(np.dot, a, b)


# These skip the translation's checks, which matters in a loop over small tensors.
_OURS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "asanyarray": host.asarray,
    "ascontiguousarray": _contiguous,
    "dot": _dot,
    "concatenate": joining.concat,
    "argpartition": sorting.argpartition,
    "cumsum": lines.cumsum,
    "cumprod": lines.cumprod,
    "amax": reductions.max,
    "amin": reductions.min,
}


@cache
def find(path: str) -> Any:
    """What stands for `np.<path>`. Classes, constants and modules are NumPy's own."""
    theirs = attrgetter(path)(np)
    if path == "ndarray":
        return dispatch.tensor_class
    if path in _OURS:
        return lenient(_OURS[path], path)
    if path in _INDEXERS:
        return _Indexer(theirs)
    name = ufuncs.NAMES.get(theirs, "") if isinstance(theirs, np.ufunc) else ""
    if name in FUNCTIONS and getattr(np, name) is theirs:  # such as `power`, which is `pow`
        return FUNCTIONS[name]
    return _wrapped(theirs) if callable(theirs) and not isinstance(theirs, type) else theirs

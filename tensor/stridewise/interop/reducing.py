"""NumPy's reductions and scans, with its signatures and result dtypes, on our kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.dtypes import can_cast, element_of, float64
from stridewise.interop.fallback import as_tensor, delivered, refuse_unless
from stridewise.ops import lines, reductions

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Translation = Callable[..., Any]

_UNSET: Any = object()


# NumPy keeps its error settings in this, as an immutable object. Reading them takes longer than a small op.
_SETTINGS = getattr(import_module("numpy._core.umath"), "_extobj_contextvar", None)


@lru_cache(maxsize=8)
def _traps(_: object) -> bool:
    return not {*np.geterr().values()} <= {"ignore", "warn"}


def is_trapping() -> bool:
    return _traps(object() if _SETTINGS is None else _SETTINGS.get())


def refuse_trapping() -> None:
    """Our kernels report no floating-point errors, which is only acceptable in place of a warning."""
    refuse_unless(not is_trapping(), "np.errstate traps floating-point errors")


def _source(a: Any, dtype: Any = None, initial: Any = _UNSET, where: Any = True) -> Tensor:
    refuse_unless(initial is _UNSET, "our kernel takes no initial=")
    refuse_unless(where is True, "our kernel takes no where=")
    x = as_tensor(a)
    if dtype is not None:  # NumPy's casts from floats to integers don't saturate
        element = element_of(dtype)
        is_alike = can_cast(x._layout.element, element, "same_kind") and element.kind != "b"
        refuse_unless(is_alike, f"it casts {x.dtype} to {element}")
    return x


def _total(reduce: Translation) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = _UNSET,
        where: Any = True,
    ) -> Any:
        return delivered(reduce(_source(a, dtype, initial, where), axis, dtype=dtype, keepdims=keepdims), out)

    return translation


def _plain(reduce: Translation) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = _UNSET,
        where: Any = True,
    ) -> Any:
        return delivered(reduce(_source(a, None, initial, where), axis, keepdims=keepdims), out)

    return translation


def _position(reduce: Translation) -> Translation:
    def translation(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        refuse_unless(not isinstance(axis, tuple), "NumPy takes one axis")
        return delivered(reduce(as_tensor(a), axis, keepdims=keepdims), out)

    return translation


def _averaged_as(x: Tensor, dtype: Any) -> Any:
    if dtype is None:
        return float64 if x._layout.element.kind in "biu" else None
    refuse_unless(element_of(dtype).kind in "fc", "it averages in integers")
    return dtype


def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    x = _source(a, dtype, where=where)
    return delivered(reductions.mean(x, axis, dtype=_averaged_as(x, dtype), keepdims=keepdims), out)


def _spread(reduce: Translation) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = _UNSET,
    ) -> Any:
        refuse_unless(mean is None, "our kernel takes no mean=")
        refuse_unless(correction is _UNSET or ddof == 0, "ddof and correction are both given")
        x, ddof = _source(a, dtype, where=where), ddof if correction is _UNSET else correction
        refuse_unless(dtype is None or element_of(dtype).kind != "c", "NumPy's result is then complex")
        result = reduce(x, axis, correction=ddof, dtype=_averaged_as(x, dtype), keepdims=keepdims)
        refuse_unless(not ddof or x.size > ddof * math.prod(result.shape), "no degree of freedom is left")
        return delivered(result, out)

    return translation


def _scan(scan: Translation) -> Translation:
    def translation(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, **initial: bool) -> Any:
        return delivered(scan(_source(a, dtype), axis, dtype=dtype, **initial), out)

    return translation


TRANSLATIONS: dict[Any, Translation] = {
    np.sum: _total(reductions.sum),
    np.prod: _total(reductions.prod),
    np.mean: _mean,
    np.var: _spread(reductions.var),
    np.std: _spread(reductions.std),
    np.max: _plain(reductions.max),
    np.amax: _plain(reductions.max),
    np.min: _plain(reductions.min),
    np.amin: _plain(reductions.min),
    np.any: _plain(reductions.any_),
    np.all: _plain(reductions.all_),
    np.count_nonzero: _plain(reductions.count_nonzero),
    np.argmax: _position(reductions.argmax),
    np.argmin: _position(reductions.argmin),
    np.cumsum: _scan(lines.cumsum),
    np.cumprod: _scan(lines.cumprod),
    np.cumulative_sum: _scan(lines.cumulative_sum),
    np.cumulative_prod: _scan(lines.cumulative_prod),
}
_REDUCERS: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}
_REDUCERS |= {np.logical_or: np.any, np.logical_and: np.all}
_SCANS: dict[np.ufunc, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def ufunc_reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, **keywords: Any) -> Any:
    refuse_unless(ufunc in _REDUCERS, "we have no kernel for it")
    return TRANSLATIONS[_REDUCERS[ufunc]](
        array, axis, **keywords, **({} if dtype is None else {"dtype": dtype})
    )


def ufunc_accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, **keywords: Any) -> Any:
    refuse_unless(ufunc in _SCANS and axis is not None and np.ndim(array), "we have no kernel for it")
    return TRANSLATIONS[_SCANS[ufunc]](array, axis, **keywords)

"""The dtypes, which are NumPy's own objects, and how they promote."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stridewise_kernels.dtypes import BY_NAME
from stridewise_kernels.dtypes import DType as Element

DType = np.dtype[Any]

bool_, int8, int16, int32, int64 = map(np.dtype, ("bool", "int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
complex64, complex128 = map(np.dtype, ("complex64", "complex128"))

_DTYPES: dict[Element, DType] = {e: np.dtype(name) for name, e in BY_NAME.items() if name != "bfloat16"}
_ELEMENTS: dict[Any, Element] = {dtype: element for element, dtype in _DTYPES.items()}
_DEFAULTS = {"b": bool_, "i": int64, "f": float32, "c": complex64}
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def dtype_of(element: Element) -> DType:
    if element not in _DTYPES:
        import ml_dtypes

        _DTYPES[element] = np.dtype(ml_dtypes.bfloat16)
    return _DTYPES[element]


def element_of(dtype: Any, op: str = "dtype") -> Element:
    """The kernels' description of anything that NumPy takes as a dtype. Use its `kind`, not NumPy's."""
    try:
        return _ELEMENTS[dtype]
    except (KeyError, TypeError):
        pass
    try:
        name = dtype if isinstance(dtype, str) and dtype in BY_NAME else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in BY_NAME or dtype is None:
        raise TypeError(f"{op}: the dtype {name} is not supported; use one of {', '.join(BY_NAME)}")
    _ELEMENTS[dtype] = BY_NAME[name]
    return BY_NAME[name]


def default_for(kind: str) -> Element:
    """What a Python scalar of this kind becomes when nothing else decides."""
    return _ELEMENTS[_DEFAULTS[kind]]


def as_float(element: Element) -> Element:
    """The dtype of a result that has to be a float."""
    return element if element.kind in "fc" else BY_NAME["float32" if element.size <= 2 else "float64"]


def promote(elements: Sequence[Element], scalar_kinds: str = "") -> Element:
    """`np.result_type`, but a Python float makes narrow integers float32. Scalars bring only a kind."""
    return _promote(scalar_kinds, *(elements if len(elements) < 4 else set(elements)))


@lru_cache(maxsize=1024)
def _promote(scalar_kinds: str, *elements: Element) -> Element:
    weak = max(scalar_kinds, key=_RANKS.__getitem__, default="b")
    if not elements:
        return default_for(weak)
    result = elements[0] if len(set(elements)) == 1 else _promote_distinct(set(elements))
    if _RANKS[weak] <= _RANKS[result.kind]:
        return result
    if weak == "c":
        return BY_NAME["complex128" if as_float(result).size == 8 else "complex64"]
    return as_float(result) if weak == "f" else default_for(weak)


def _promote_distinct(elements: set[Element]) -> Element:
    """NumPy can't promote bfloat16, so it stands in as float16; the two together need float32."""
    halves = [element for element in elements if element.is_half]
    result = _ELEMENTS[np.result_type(*(float16 if e.is_half else _DTYPES[e] for e in elements))]
    if result.is_half:
        return halves[0] if len(halves) == 1 else BY_NAME["float32"]
    return result


def can_cast(source: Element, result: Element, casting: str) -> bool:
    if casting == "safe":
        return promote([source, result]) is result
    if casting == "same_kind":
        return "buifc".index(source.kind) <= "buifc".index(result.kind)
    if casting not in ("no", "equiv", "unsafe"):
        raise ValueError(f"casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}")
    return casting == "unsafe" or source is result

"""Questions about dtypes."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from stridewise import dispatch, dtypes
from stridewise.base import TensorBase
from stridewise.dtypes import DType, Element, dtype_of, element_of
from stridewise.scalars import scalar_type
from stridewise_kernels.dtypes import BY_NAME, bfloat16

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_BY_CLASS = {type(dtype_of(element)): element for element in BY_NAME.values() if element is not bfloat16}


def _element(x: Any, op: str) -> Element:
    if type(x) in _BY_CLASS:
        return _BY_CLASS[type(x)]
    return (
        x._layout.element
        if isinstance(x, TensorBase)
        else element_of(x if isinstance(x, type) else getattr(x, "dtype", x), op)
    )


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that adding these tensors, dtypes and Python scalars would give."""
    if len(arrays_and_dtypes) == 2:
        x, y = arrays_and_dtypes
        if type(x) is type(y) is dispatch.tensor_class and x._layout.element is y._layout.element:
            return x._layout.dtype
    elif not arrays_and_dtypes:
        raise ValueError("result_type: give at least one tensor, dtype or scalar")
    elements, kinds = [], ""
    for x in arrays_and_dtypes:
        if isinstance(x, TensorBase):
            elements.append(x._layout.element)
        elif (scalar := scalar_type(x)) and scalar.element is None:
            kinds += scalar.kind
        else:
            elements.append(_element(x, "result_type"))
    return dtype_of(dtypes.promote(elements, kinds))


_is_safe = cache(partial(dtypes.can_cast, casting="safe"))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion turns the first dtype into the second."""
    return _is_safe(_element(from_, "can_cast"), element_of(to, "can_cast"))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is a given one or of a named kind, such as "integral", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: the kind must be a dtype or one of {list(_KINDS)}, not {kind!r}")
    element = element_of(dtype, "isdtype")
    return element.kind in _KINDS[kind] if isinstance(kind, str) else element is element_of(kind, "isdtype")


class FloatInfo(NamedTuple):
    """Python's numbers, as the standard asks; NumPy's would promote the tensors that they meet."""

    bits: int
    dtype: DType
    eps: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float


def finfo(dtype: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's. A complex one has those of its parts."""
    return _float_limits(_element(dtype, "finfo"))


@cache
def _float_limits(given: Element) -> FloatInfo:
    element = given.real
    if element.kind != "f":
        raise ValueError(f"finfo: {element} is not a float dtype; use iinfo for integers")
    library: Any = np
    if element is bfloat16:
        import ml_dtypes

        library = ml_dtypes
    limits = library.finfo(dtype_of(element))
    return FloatInfo(
        element.bits, dtype_of(element), *[float(getattr(limits, x)) for x in FloatInfo._fields[2:]]
    )


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype, or of a tensor's."""
    return _integer_limits(_element(dtype, "iinfo"))


@cache
def _integer_limits(element: Element) -> Any:
    return np.iinfo(dtype_of(element))

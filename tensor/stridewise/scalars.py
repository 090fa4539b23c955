"""Python and NumPy scalars as operands. Plans know their types; their values arrive at run time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from stridewise.dtypes import Element, element_of
from stridewise_kernels import dtypes as elements

_CARRIERS = {"f": elements.float64, "c": elements.complex128, "u": elements.uint64}


class ScalarType:
    """`element` is None for Python's scalars, which take the dtype of the tensors that they meet.

    An integer lies within `bounds`, so a plan can tell whether it fits a dtype.
    """

    __slots__ = ("bounds", "carrier", "element", "kind")

    def __init__(
        self, kind: str, carrier: Element, element: Element | None, bounds: tuple[int, int] = (0, 0)
    ):
        self.kind, self.carrier, self.element, self.bounds = kind, carrier, element, bounds

    def fits(self, element: Element) -> bool:
        if self.kind != "i" or not element.is_integer:
            return True
        return element.bounds[0] <= self.bounds[0] and self.bounds[1] <= element.bounds[1]

    @property
    def to_words(self) -> Callable[[Any], tuple[float, ...]]:
        """Turns a value into the arguments of a launch."""
        if self.kind == "c":
            return lambda value: (float(value.real), float(value.imag))
        convert = float if self.carrier.kind == "f" else int
        return lambda value: (convert(value),)

    def __repr__(self) -> str:
        return str(self.element or {"b": "bool", "i": "int", "f": "float", "c": "complex"}[self.kind])


@cache
def _integer_type(bits: int, is_negative: bool) -> ScalarType:
    carrier = (
        elements.int64
        if bits < 64
        else elements.uint64
        if bits == 64 and not is_negative
        else elements.float64
    )
    return ScalarType("i", carrier, None, (-(1 << bits), -1) if is_negative else (0, (1 << bits) - 1))


INTEGER_WIDTHS = 7, 8, 15, 16, 31, 32, 63, 64, 65  # the bits at which an integer stops fitting some dtype
_WIDTHS = [min(width for width in INTEGER_WIDTHS if width >= bits) for bits in range(66)]
_NATURALS, _NEGATIVES = (
    [_integer_type(width, is_negative) for width in _WIDTHS] for is_negative in (False, True)
)

SMALL_INTEGER = _NATURALS[7]
FLOAT = ScalarType("f", elements.float64, None)
_TYPES: dict[type, ScalarType] = {
    float: FLOAT,
    bool: ScalarType("b", elements.int64, None),
    complex: ScalarType("c", elements.complex128, None),
}


def scalar_type(value: Any) -> ScalarType | None:
    """None if the value is no number."""
    found = _TYPES.get(type(value))
    if found is not None:
        return found
    if isinstance(value, int):
        types, bits = (_NATURALS, value.bit_length()) if value >= 0 else (_NEGATIVES, (~value).bit_length())
        return types[bits if bits < 65 else 65]
    if isinstance(value, np.generic):
        try:
            element = element_of(value.dtype)
        except TypeError:
            return None
        carrier = _CARRIERS.get(element.kind, elements.int64)
        return _TYPES.setdefault(type(value), ScalarType(element.kind, carrier, element))
    return FLOAT if isinstance(value, float) else _TYPES[complex] if isinstance(value, complex) else None

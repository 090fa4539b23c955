"""A row of `--all`: one use of a public name, which is then tried in each size, dtype and layout."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

SAME = "same"
NUMBERS = ("float32", "float64", "int32")
FLOATS = ("float32", "float64", "float16")
WIDE_FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64", "uint8")
ONE_DTYPE = ("float32",)
CLASSES = 1000  # no index is as large

# Each kind of operand's tiny and large shape.
SHAPES = {
    "M": ((6, 7), (1000, 1100)),  # a matrix
    "b": ((6, 7), (1000, 1100)),  # a mask
    "I": ((6, 7), (1000, 1100)),  # indices
    "i": ((5,), (700,)),
    "V": ((42,), (1_100_000,)),
    "R": ((7,), (1100,)),  # a row
    "S": ((6, 6), (300, 300)),
    "P": ((6, 6), (300, 300)),  # symmetric and positive definite
    "T": ((6, 3), (300_000, 3)),
    "L": ((2, 4, 8), (16, 32, 2000)),  # batches of signals, images and volumes
    "N": ((2, 4, 6, 6), (8, 32, 60, 70)),
    "D": ((2, 4, 4, 4, 4), (2, 32, 20, 24, 30)),
    "C": ((4,), (32,)),  # for each of their channels
    "l": ((4, 4, 3), (32, 32, 3)),  # their filters
    "n": ((4, 4, 3, 3), (32, 32, 3, 3)),
    "d": ((4, 4, 3, 3, 3), (32, 32, 3, 3, 3)),
}


class Row(NamedTuple):
    name: str
    source: str
    operands: str  # a kind for each of a, b and c
    numpy: str | None
    torch: str | None
    dtypes: tuple[str, ...] = NUMBERS
    reference: str | None = None  # if not NumPy's spelling
    answer: Callable[..., Any] | None = None  # if there is no NumPy source for it
    span: tuple[float, float] | None = None  # of the values
    is_checked: bool = True  # False for random, arbitrary or ambiguous results, which the tests check
    grows: bool = True  # False if its time doesn't depend on the size
    unit: int = 1  # redrawn extents are multiples of it
    tolerances: Mapping[str, float] = MappingProxyType({})


def row(
    name: str,
    source: str,
    operands: str = "M",
    numpy: str | None = SAME,
    torch: str | None = SAME,
    **rest: Any,
) -> Row:
    numpy, torch = (source if x == SAME else x for x in (numpy, torch))
    return Row(name, source, operands, numpy, torch, **rest)

"""From einsum's notation to one letter for each axis, and the size of each letter."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from stridewise_kernels.plan.axes import Shape

_LETTERS = ascii_uppercase + ascii_lowercase
_FURTHER_LETTERS = 0x4E00  # the start of an unbroken run of 20,000 letters
_MOST_LETTERS = 20000
_BROADCAST_LABELS = 0x2460  # circled numbers, which no user can have taken since they are no letters


class Equation(NamedTuple):
    inputs: list[str]
    output: str
    sizes: dict[str, int]


def letters(numbers: Sequence[Any]) -> str:
    """Letters that sort as the numbers do. `...` stands for itself."""

    def letter(number: int) -> str:
        if not 0 <= number < _MOST_LETTERS:
            raise ValueError(f"einsum: an axis's number must be from 0 to {_MOST_LETTERS - 1}, not {number}")
        return _LETTERS[number] if number < len(_LETTERS) else chr(_FURTHER_LETTERS + number)

    return "".join("..." if item is ... else letter(operator.index(item)) for item in numbers)


def from_lists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of the form `x, [0, 1], y, [1, 2], [0, 2]`."""
    operands, lists = arguments[:-1:2], arguments[1::2]
    output = arguments[-1:] if len(arguments) % 2 else ()
    if not lists or not all(isinstance(item, list | tuple | range) for item in (*lists, *output)):
        raise TypeError(
            "einsum: give subscripts and then operands, as in einsum('ij,j', a, b), "
            "or a list of numbers after each operand, as in einsum(a, [0, 1], b, [1])"
        )
    return "->".join([",".join(map(letters, lists)), *map(letters, output)]), operands


def _named(term: str, subscripts: str) -> str:
    named = term.replace("...", "", 1)
    if named and not named.isalpha():
        raise ValueError(f"einsum: {term!r} in {subscripts!r} may hold only letters and one '...'")
    return named


def _broadcast_labels(count: int) -> str:
    """Numbered from the last, as broadcasting pairs them."""
    return "".join(chr(_BROADCAST_LABELS + i) for i in reversed(range(count)))


def _sizes(inputs: Sequence[str], shapes: Sequence[Shape], subscripts: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own: dict[str, int] = {}
        for label, size in zip(labels, shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ValueError(
                    f"einsum: {label!r} in {subscripts!r} takes a diagonal of shape {shape}, "
                    f"but its sizes {own[label]} and {size} differ; slice them to one size"
                )
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ValueError(
                    f"einsum: {label if label.isalpha() else '...'!r} in {subscripts!r} has sizes "
                    f"{sizes[label]} and {size} in shapes {' and '.join(map(str, shapes))}; "
                    "they must be equal or 1"
                )
    return sizes


def parse(subscripts: str, shapes: Sequence[Shape]) -> Equation:
    left, arrow, output = "".join(subscripts.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise ValueError(
            f"einsum: {subscripts!r} describes {len(terms)} operands, but there are {len(shapes)}; "
            "give one term for each, with commas between"
        )
    inputs, most_spare, counts = [], 0, Counter[str]()
    for term, shape in zip(terms, shapes, strict=True):
        counts.update(named := _named(term, subscripts))
        spare = len(shape) - len(named)
        if spare < 0 or (spare and "..." not in term):
            raise ValueError(
                f"einsum: {term!r} in {subscripts!r} names {len(named)} axes, but its operand has shape "
                f"{shape}; name each axis, or let '...' stand for the rest"
            )
        inputs.append(term.replace("...", _broadcast_labels(spare)))
        most_spare = max(most_spare, spare)
    if not arrow:
        output = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    named = _named(output, subscripts)
    if len(set(named)) < len(named) or not set(named) <= set(counts):
        raise ValueError(f"einsum: the output of {subscripts!r} may name only the inputs' letters, once each")
    if most_spare and "..." not in output:
        raise ValueError(f"einsum: the inputs of {subscripts!r} have axes under '...'; add it to the output")
    output = output.replace("...", _broadcast_labels(most_spare))
    return Equation(inputs, output, _sizes(inputs, shapes, subscripts))

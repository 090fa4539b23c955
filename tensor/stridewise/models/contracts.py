"""What a model demands of an input."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.dtypes import dtype_of, element_of
from stridewise.tensor import Tensor

Size = int | str | tuple[int | None, int | None] | None


def _as_size(size: Any) -> Size:
    if size is None or isinstance(size, str):
        return size
    try:
        if not isinstance(size, tuple | list):
            if operator.index(size) >= 0:
                return operator.index(size)
        else:
            low, high = (None if end is None else operator.index(end) for end in size)
            if high is None or (low or 0) <= high:
                return low, high
    except (TypeError, ValueError):
        pass
    raise ValueError(f"Contract: a size is a whole number, (least, most), a name or None, not {size!r}")


def _allows(size: Size, actual: int) -> bool:
    if isinstance(size, tuple):
        return (size[0] or 0) <= actual and (size[1] is None or actual <= size[1])
    return not isinstance(size, int) or size == actual


def _span(ends: tuple[Any, Any]) -> str:
    return "..".join("" if end is None else str(end) for end in ends)


@dataclass(frozen=True)
class Contract:
    """The dtype, shape and range of values that one input of a model must have. None allows any.

    Each size in `shape` is a number, an inclusive range `(least, most)`, or a name or None for any size.
    `values` is an inclusive range too, which NaN is outside of. Either end of a range may be None.
    """

    dtype: Any = None
    shape: Sequence[Size] | None = None
    values: tuple[float | None, float | None] | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", dtype_of(element_of(self.dtype, "Contract")))
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(map(_as_size, self.shape)))
        if self.values is not None:
            ends = tuple(self.values)
            if len(ends) != 2 or not (None in ends or ends[0] <= ends[1]):  # type: ignore[operator]
                raise ValueError(f"Contract: values is (least, most), not {self.values!r}")
            object.__setattr__(self, "values", ends)

    def over(self, other: Contract) -> Contract:
        """This contract, with what it leaves open taken from the other."""
        pairs = (self.dtype, other.dtype), (self.shape, other.shape), (self.values, other.values)
        return Contract(*(theirs if mine is None else mine for mine, theirs in pairs))  # type: ignore[arg-type]

    def example_shape(self) -> tuple[int, ...]:
        """A shape that it allows, near a batch of 1 and 64 along other axes."""
        sizes = []
        for axis, size in enumerate(self.shape or ()):
            low, high = (
                size if isinstance(size, tuple) else (size, size) if isinstance(size, int) else (0, None)
            )
            wish = max(64 if axis else 1, low or 0)
            sizes.append(wish if high is None else min(wish, high))
        return tuple(sizes)

    def check_layout(self, name: str, x: Tensor) -> None:
        if self.shape is not None and not self._fits(x.shape):
            raise ValueError(
                f"input {name!r} must have shape {self._sizes()}, not {list(x.shape)}{self._hint(x.shape)}"
            )
        if self.dtype is not None and x.dtype != self.dtype:
            raise TypeError(
                f"input {name!r} must be {self.dtype}, not {x.dtype}; convert it with .astype('{self.dtype}')"
            )

    def check_values(self, name: str, x: Tensor) -> None:
        if self.values is None or not x.size:
            return
        (low, high), least, most = self.values, x.min().item(), x.max().item()
        if least != least:
            raise ValueError(f"input {name!r} must have values in {_span(self.values)}, but holds NaN")
        if (low is not None and least < low) or (high is not None and most > high):
            raise ValueError(
                f"input {name!r} must have values in {_span(self.values)}, not {_span((least, most))}"
            )

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape or ()) and all(map(_allows, self.shape or (), shape))

    def _hint(self, shape: tuple[int, ...]) -> str:
        if len(shape) + 1 == len(self.shape or ()):
            return "; if the batch axis is missing, add it with x[None]"
        if len(shape) == 4 and self._fits((shape[0], shape[3], *shape[1:3])):
            return "; the channels must come first: use x.transpose(0, 3, 1, 2)"
        if self._fits((*(s for s in (self.shape or ())[:1] if isinstance(s, int)), *shape[1:])):
            return "; the batch size is fixed: export the model with a dynamic batch axis"
        return ""

    def _sizes(self) -> str:
        sizes = (_span(s) if isinstance(s, tuple) else "?" if s is None else str(s) for s in self.shape or ())
        return f"[{', '.join(sizes)}]"

    def __str__(self) -> str:
        text = (
            f"{'tensor' if self.dtype is None else self.dtype}{'' if self.shape is None else self._sizes()}"
        )
        return text if self.values is None else f"{text} in {_span(self.values)}"

"""Sorting, searching sorted values, and the set functions. NumPy or CuPy does the work."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stridewise.dispatch import as_tensor
from stridewise.dtypes import promote
from stridewise.layout import MOST_AXES, Layout, as_axis
from stridewise.ops import creation, gathering, reductions, shapes
from stridewise.ops.borrowed import Work, borrowed, cast
from stridewise.ops.elementwise import FUNCTIONS
from stridewise.scalars import scalar_type
from stridewise_kernels.dtypes import bool_, int64, uint64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


_FEW = 128  # elements, for which choosing the best method takes longer than the worst method does


def _check_order(x: Layout, op: str) -> None:
    if x.element.kind == "c":
        raise TypeError(f"{op}: {x.element} has no order; take its abs() or .real")


def _widened(x: Tensor) -> Tensor:
    return cast(x, x._layout.element.arithmetic)


def _ties_differ(array: np.ndarray[Any, Any]) -> bool:
    """Only zeros of both signs can show whether sorted values kept their order."""
    return array.dtype.kind == "f" and bool((np.signbit(array) & (array == 0)).any())


def _sort_rule(op: str, parameters: tuple[int, bool, bool], x: Layout) -> Work:
    _check_order(x, op)
    axis, descending, stable = as_axis(parameters[0], x.ndim, op), *parameters[1:]

    def compute(xp: Any, array: Any) -> Any:
        # NumPy's unstable sort is vectorised, so it is used wherever nobody could tell.
        is_stable = stable and (op == "argsort" or xp is not np or x.size <= _FEW or _ties_differ(array))
        ascending = partial(getattr(xp, op), axis=axis, kind="stable" if is_stable else None)
        if not descending:
            return ascending(array)
        found = xp.flip(ascending(xp.flip(array, axis)), axis)  # flipped twice, so ties keep their order
        return found if op == "sort" else x.shape[axis] - 1 - found

    return Work(compute, [(x.shape, x.element if op == "sort" else int64)])


_sort, _argsort = (borrowed(op)(partial(_sort_rule, op)) for op in ("sort", "argsort"))


def _lines(x: Any, axis: int | None) -> tuple[Tensor, int]:
    return (shapes.reshape(x, -1), 0) if axis is None else (as_tensor(x), operator.index(axis))


def sort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy that is sorted along an axis, or flattened for None. NaN counts as the greatest value."""
    x, axis = _lines(x, axis)
    parameters = axis, bool(descending), bool(stable)
    return cast(_sort.unary(parameters, _widened(x)), x._layout.element)


def argsort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort each line along an axis. If `stable`, ties keep their order."""
    x, axis = _lines(x, axis)
    return _argsort.unary((axis, bool(descending), bool(stable)), _widened(x))


def _alike(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    element = promote([x._layout.element, y._layout.element]).arithmetic
    return cast(x, element), cast(y, element)


@borrowed("searchsorted")
def _searchsorted(side: str, line: Layout, values: Layout) -> Work:
    _check_order(line, "searchsorted")
    return Work(lambda xp, a, b: a.searchsorted(b, side), [(values.shape, int64)])


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each value of `x2` would go in the ascending `x1`, or in `x1[sorter]`, to keep its order."""
    line, values = creation.as_tensors(x1, x2)
    if line.ndim != 1:
        raise ValueError(f"searchsorted: x1 must have one axis, not shape {line.shape}; flatten it")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        sorter = gathering.as_index(sorter, line.device)
        if sorter.shape != line.shape:
            raise ValueError(
                f"searchsorted: sorter has shape {sorter.shape}, but x1 has {line.shape}; pass argsort(x1)"
            )
        line = gathering.take(line, sorter)
    return _searchsorted(side, *_alike(line, values))


@borrowed("isin")
def _isin(invert: bool, x: Layout, _: Layout) -> Work:
    return Work(lambda xp, a, b: xp.isin(a, b, invert=invert), [(x.shape, bool_)])


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert` none."""
    if scalar_type(x1) or scalar_type(x2):
        found = FUNCTIONS["equal"](x1, x2)
        found = reductions.any_(found) if scalar_type(x1) else found
        return ~found if invert else found
    x, known = creation.as_tensors(x1, x2)
    elements = x._layout.element, known._layout.element
    # No dtype holds both uint64 and a signed integer, and float64 would round them.
    if elements[0] is uint64 and elements[1].kind == "i":
        known = cast(known[known >= 0], uint64)
    elif elements[0].kind == "i" and elements[1] is uint64:
        known = cast(known[known < 2**63], int64)
    x, known = _alike(x, known)
    if x._layout.size > _FEW or known._layout.size > _FEW or len(x._layout.shape) == MOST_AXES:
        return _isin(bool(invert), x, known)
    found = reductions.any_(x[..., None] == known.reshape(-1), -1)
    return ~found if invert else found


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@borrowed("unique")
def _unique(extras: tuple[str, ...], x: Layout) -> Work:
    wanted = {f"return_{extra}": True for extra in extras}
    results = [(x.shape, x.element), *[(x.shape, int64)] * len(extras)]
    return Work(lambda xp, array: xp.unique(array, equal_nan=False, **wanted), results)


def _distinct(x: Any, *extras: str) -> list[Tensor]:
    x = as_tensor(x)
    found = _unique(extras, _widened(x).reshape(-1))
    values, *rest = found if extras else [found]
    rest = [y.reshape(x.shape) if e == "inverse" else y for e, y in zip(extras, rest, strict=True)]
    return [cast(values, x._layout.element), *rest]


def unique_values(x: Any, /) -> Tensor:
    """The distinct values in ascending order. Each NaN is distinct."""
    return _distinct(x)[0]


def unique_counts(x: Any, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    return UniqueCounts(*_distinct(x, "counts"))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """`unique_values`, and the indices into them that rebuild x."""
    return UniqueInverse(*_distinct(x, "inverse"))


def unique_all(x: Any, /) -> UniqueAll:
    """`unique_values`, where each first occurs in the flattened x, the inverse indices and the counts."""
    return UniqueAll(*_distinct(x, "index", "inverse", "counts"))

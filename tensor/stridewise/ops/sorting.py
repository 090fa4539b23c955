"""Sorting, partitioning and searching. NumPy or CuPy does most of the work."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.device import CPU
from stridewise.dispatch import Plan, Primitive, as_tensor
from stridewise.dtypes import Element, dtype_of, promote
from stridewise.layout import MOST_AXES, Layout, as_axis, dense, integers
from stridewise.ops import creation, gathering, mapping, ranking, reductions, shapes
from stridewise.ops.borrowed import Work, borrowed, borrowed_plan, cast
from stridewise.ops.elementwise import FUNCTIONS
from stridewise.ops.launching import launched
from stridewise.ops.sharing import by_pieces
from stridewise.scalars import scalar_type
from stridewise_kernels import registry
from stridewise_kernels.dtypes import bool_, int64, uint64
from stridewise_kernels.plan.ordered import ABSENT, MOST_EXTREMES, PRESENT, Extremes, plan_lookup

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Array = np.ndarray[Any, Any]

_LEAST_LOOKUPS = 1 << 12  # below this NumPy has finished before a kernel has loaded
_MOST_BISECTED_INTEGERS = 1 << 8  # NumPy looks more than these up in a table
_FEW = 128  # elements, for which choosing the best method takes longer than the worst method does


def _check_order(x: Layout, op: str) -> None:
    if x.element.kind == "c":
        raise TypeError(f"{op}: {x.element} has no order; take its abs() or .real")


def _as_lines(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """Flattened for no axis, and in the dtype to compare in."""
    x, axis = (shapes.reshape(x, -1), 0) if axis is None else (as_tensor(x), operator.index(axis))
    layout = x._layout
    if layout.element.size == 2:
        x = cast(x, layout.element.arithmetic)
    if layout.size > _FEW**2 and axis in (-1, layout.ndim - 1):
        x = x.contiguous()  # NumPy would copy each strided line in and out, far more slowly
    return x, axis


def _ties_differ(array: Array) -> bool:
    """Only zeros of both signs can show whether sorted values kept their order."""
    return array.dtype.kind == "f" and bool((np.signbit(array) & (array == 0)).any())


def _by_lines(fill: Callable[[Array, Array], object], x: Layout, element: Element, axis: int) -> Any:
    """An `on_host` whose result has x's shape."""
    dtype, others = dtype_of(element), [i for i in range(x.ndim) if i != axis]

    def on_host(array: Array) -> list[Array]:
        out = np.empty(x.shape, dtype)
        by_pieces(fill, (array, out), others)
        return [out]

    return on_host


def _sort_rule(op: str, parameters: tuple[int, bool, bool], x: Layout) -> Work:
    _check_order(x, op)
    axis, descending, stable = as_axis(parameters[0], x.ndim, op), *parameters[1:]
    element, last = x.element if op == "sort" else int64, x.shape[axis] - 1
    backwards = (*[slice(None)] * axis, slice(None, None, -1))  # in and out again, so ties keep their order

    def compute(xp: Any, array: Any) -> Any:
        ascending = partial(getattr(xp, op), axis=axis, kind="stable" if stable else None)
        if not descending:
            return ascending(array)
        found = ascending(array[backwards])[backwards]
        return found if op == "sort" else last - found

    def fill_values(array: Array, out: Array) -> None:
        # NumPy's unstable sort is vectorised, so it is used wherever nobody could tell.
        kind: Any = "stable" if stable and (x.size <= _FEW or _ties_differ(array)) else None
        if descending:
            out[backwards] = np.sort(array[backwards], axis, kind)
        else:
            out[...] = array
            out.sort(axis, kind)

    def fill_order(array: Array, out: Array) -> None:
        array = array[backwards] if descending else array
        order = ranking.stable_order(array, axis) if stable else array.argsort(axis)
        out[...] = last - order[backwards] if descending else order

    on_host = _by_lines(fill_values if op == "sort" else fill_order, x, element, axis)
    return Work(compute, [(x.shape, element)], on_host=on_host)


_sort, _argsort = (borrowed(op)(partial(_sort_rule, op)) for op in ("sort", "argsort"))


def sort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy that is sorted along an axis, or flattened for None. NaN counts as the greatest value."""
    x = as_tensor(x)
    lines, axis = _as_lines(x, axis)
    return cast(_sort.unary((axis, bool(descending), bool(stable)), lines), x._layout.element)


def argsort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort each line along an axis. If `stable`, ties keep their order."""
    x, axis = _as_lines(x, axis)
    return _argsort.unary((axis, bool(descending), bool(stable)), x)


def _argpartition_rule(parameters: tuple[tuple[int, ...], int], x: Layout) -> Plan:
    axis = as_axis(parameters[1], x.ndim, "argpartition")
    length, out = x.shape[axis], dense(x.shape, int64, x.device)
    if x.size and not all(-length <= k < length for k in parameters[0]):
        raise ValueError(f"argpartition: kth {parameters[0]} is outside axis {axis} of shape {x.shape}")
    places = [k + length * (k < 0) for k in parameters[0]]
    from_start, from_end = max(places, default=0) + 1, length - min(places, default=0)
    wanted = min(from_start, from_end)
    is_large = x.size >= _LEAST_LOOKUPS and length >= max(MOST_EXTREMES, 8 * wanted)
    is_in_rows = x.device == CPU and x.is_contiguous and axis == x.ndim - 1
    if (
        is_large
        and is_in_rows
        and wanted <= MOST_EXTREMES
        and x.element.kind in "iuf"
        and x.element.size >= 4
    ):
        problem = Extremes(x.element, x.size // length, length, wanted, from_end < from_start)
        return launched(out, [x], partial(registry.choose, "extremes", CPU, problem))
    kth = np.array(places, np.intp)

    def fill(array: Array, positions: Array) -> None:
        positions[...] = array.argpartition(kth, axis)

    def at_once(array: Array) -> list[Array]:
        return [np.asarray(array.argpartition(kth, axis), order="C")]

    on_host = at_once if x.size <= _FEW else _by_lines(fill, x, int64, axis)
    work = Work(lambda xp, array: xp.argpartition(array, places, axis), [(x.shape, int64)], on_host=on_host)
    return borrowed_plan("argpartition", work, [x])


_argpartition = Primitive("argpartition", _argpartition_rule)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """Positions that put each line's `kth` elements where a sort would, between lesser and greater."""
    x, axis = _as_lines(a, axis)
    return _argpartition.unary((integers(kth, "argpartition"), axis), x)


def _alike(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x._layout.element.arithmetic is x._layout.element is y._layout.element:
        return x, y
    element = promote([x._layout.element, y._layout.element]).arithmetic
    return cast(x, element), cast(y, element)


def _suits_bisection(line: Layout, values: Layout) -> bool:
    is_large = line.size > 0 and values.size >= _LEAST_LOOKUPS
    return is_large and line.device == values.device == CPU and line.element.kind in "iuf"


def _lookup_plan(op: str, element: Element, question: str, values: Layout, line: Layout) -> Plan:
    out = mapping.like_inputs(values.shape, element, [values], op)
    strides = [out.strides, values.strides]
    problem = plan_lookup(question, element, line.element, out.shape, strides, line.size, line.strides[0])
    return launched(out, [values, line], partial(registry.choose, "lookup", CPU, problem))


def _searchsorted_rule(side: str, values: Layout, line: Layout) -> Plan:
    _check_order(line, "searchsorted")
    if _suits_bisection(line, values):
        return _lookup_plan("searchsorted", int64, side, values, line)
    work = Work(
        lambda xp, a, b: xp.searchsorted(b, a, side=side),
        [(values.shape, int64)],
        on_host=lambda a, b: [np.asarray(b.searchsorted(a, side), order="C")],
    )
    return borrowed_plan("searchsorted", work, [values, line])


_searchsorted = Primitive("searchsorted", _searchsorted_rule)
_is_in_line = Primitive("isin", partial(_lookup_plan, "isin", bool_))


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each value of `x2` would go in the ascending `x1`, or in `x1[sorter]`, to keep its order."""
    line, values = creation.as_tensors(x1, x2)
    if len(line._layout.shape) != 1:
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
    return _searchsorted(side, *_alike(values, line))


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
    is_tabled = known._layout.element.is_integer and known.size > _MOST_BISECTED_INTEGERS
    if _suits_bisection(known._layout, x._layout) and not is_tabled:
        return _is_in_line(ABSENT if invert else PRESENT, x, sort(shapes.reshape(known, -1), stable=False))
    if x._layout.size > _FEW or known._layout.size > _FEW or len(x._layout.shape) == MOST_AXES:
        return _isin(bool(invert), x, known)
    found = reductions.any_(x[..., None] == known.reshape(-1), -1)
    return ~found if invert else found

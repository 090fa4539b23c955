"""`x[key]` and `x[key] = value`, by NumPy's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.dispatch import as_tensor
from stridewise.layout import as_axis, integers
from stridewise.ops import gathering, host, mapping, masks, scattering, shapes, snapshots, transfers
from stridewise.ops.elementwise import as_operand
from stridewise.ops.keys import advanced, basic_view, has_ellipsis, is_mask
from stridewise.scalars import scalar_type
from stridewise.shortcuts import Shortcut, lessons

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_ARRAYS = TensorBase, list, np.ndarray


def _picked(x: Tensor, key: Any) -> Tensor:
    view, picks, indices = advanced(x, key)
    if picks is None:
        return _viewed(view, key)
    picked: Tensor = gathering.gather(picks, view, *indices)
    for index in indices:
        if index._layout.shape:
            return picked
    return _as_row(picked, view, picks, indices) if picked._layout.shape else snapshots.sealed(picked)


def _as_row(picked: Tensor, x: Tensor, picks: gathering.Picks, indices: Sequence[Tensor]) -> Tensor:
    """NumPy and PyTorch take indices with no axes as integers, and give a view, so `row += 1` must reach x.

    It can't be a view here, since a trace doesn't know the indices' values.
    """
    kept = [index.clone() if index._storage.is_writeable else index for index in indices]

    def update(change: Callable[[Tensor], Tensor]) -> Tensor:
        row = change(gathering.gather(picks, x, *kept))
        scattering.scatter(picks).call(x, row, *kept)
        return _as_row(row, x, picks, kept)

    storage: Any = snapshots.sealed(picked)._storage
    storage.update = update
    return picked


def _viewed(view: Tensor, key: Any) -> Tensor:
    return view if view._layout.shape or has_ellipsis(key) else snapshots.of_element(view)


def _getitem(x: Tensor, key: Any) -> Tensor:
    if isinstance(key, _ARRAYS):
        key = gathering.as_index(key, x._layout.device)
        if key._layout.shape == x._layout.shape and is_mask(key):
            return masks.select(None, key, x)
    elif (view := basic_view(x, key)) is not None:
        return _viewed(view, key)
    return _picked(x, key)


getitem = Shortcut("index", _getitem)


def as_source(x: Tensor, value: Any, ndim: int) -> Any:
    """A value to assign, without the leading axes of size 1 that NumPy lets it have."""
    if (
        type(value) is float
        or type(value) is int
        or (type(value) is type(x) and len(value._layout.shape) <= ndim)
    ):
        return value
    if isinstance(value, list | tuple):  # straight to x's dtype, so that no digit is lost on the way
        value = host.asarray(value, x._layout.dtype, device=x._layout.device)
    value = as_operand(value)
    if isinstance(value, TensorBase):
        shape = value._layout.shape
        if len(shape) > ndim and set(shape[: len(shape) - ndim]) == {1}:
            return shapes.reshape(value, shape[len(shape) - ndim :])
    return value


def _assign_to_view(view: Tensor, value: Any) -> None:
    value = as_source(view, value, view._layout.ndim)
    is_same = type(value) is type(view) and value._layout is view._layout and value._address == view._address
    if not (is_same and view._storage.is_writeable):  # `x[key] += y` ends by assigning the view to itself
        mapping.assign(None, view, value)


def _assign_to_picked(x: Tensor, key: Any, value: Any) -> None:
    view, picks, indices = advanced(x, key)
    if picks is None:
        _assign_to_view(view, value)
        return
    if type(value) is not float and type(value) is not int:
        most = max([index._layout.ndim for index in indices])
        value = as_source(x, value, view._layout.ndim - len(indices) + most)
    scattering.scatter(picks).call(view, value, *indices)


def _assign_under_mask(x: Tensor, mask: Tensor, value: Any) -> None:
    if type(value) is not type(x) and scalar_type(value):
        masks.masked_fill_(x, mask, value)
    elif type(value) is type(x) and masks.can_place(x._layout, value._layout):
        masks.place(None, x, mask, value)
    elif x._layout.ndim > 1 and x._layout.is_contiguous and mask._layout.is_contiguous:
        _assign_to_picked(shapes.reshape(x, -1), shapes.reshape(mask, -1), value)  # needs no unravelling
    else:
        _assign_to_picked(x, mask, value)


def _setitem(x: Tensor, key: Any, value: Any) -> None:
    if x._layout.overlaps_itself:
        raise runners.overlapping_destination("assign", x._layout)
    if isinstance(key, _ARRAYS):
        key = gathering.as_index(key, x._layout.device)
        if key._layout.shape == x._layout.shape and is_mask(key):
            return _assign_under_mask(x, key, value)
    elif (view := basic_view(x, key)) is not None:
        return _assign_to_view(view, value)
    return _assign_to_picked(x, key, value)


def _assignment_lesson(x: Tensor, key: Any, value: Any) -> lessons.Lesson:
    """Only for the keys that the shortcut can read, whose tensors stand for integers."""
    items = key if type(key) is tuple else (key,)
    view: Any = basic_view(x, tuple([int(item) if type(item) is type(x) else item for item in items]))
    if x._layout.overlaps_itself or (type(value) is type(x) and value._layout.ndim > view._layout.ndim):
        return None
    return lessons.assigning(mapping.assign, view, value)


setitem = Shortcut("assign", _setitem, _assignment_lesson)


def _overwrite(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    source = as_source(x, source, x._layout.ndim)
    if type(source) is type(x) and source._layout.device != x._layout.device:
        return transfers.copy_across(x, source, bool(non_blocking))
    return mapping.assign(None, x, source)


def _overwriting_lesson(x: Tensor, source: Any) -> lessons.Lesson:
    if type(source) is type(x) and (
        source._layout.device != x._layout.device or source._layout.ndim > x._layout.ndim
    ):
        return None
    return lessons.running(mapping.assign, None, (x, source), (0, 1))


overwrite = Shortcut("run", _overwrite, _overwriting_lesson)


def copy_(x: Tensor, /, source: Any, non_blocking: bool = False) -> Tensor:
    """Overwrite the elements with `source`, which is broadcast and cast to fit, and may be on any device.

    With `non_blocking`, a copy to or from pinned memory may still be under way when this returns.
    """
    return _overwrite(x, source, True) if non_blocking else overwrite.call(x, source)


def narrow(x: Tensor, /, axis: int, start: int, length: int) -> Tensor:
    """A view of `length` elements along an axis, from `start`."""
    axis = as_axis(operator.index(axis), len(x._layout.shape), "narrow")
    start, length = operator.index(start), operator.index(length)
    size = x._layout.shape[axis]
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexError(
            f"narrow: {length} elements from {start} don't fit axis {axis} of shape {x._layout.shape}"
        )
    return getitem.call(x, (slice(None),) * axis + (slice(first, first + length),))


def rows_of(x: Tensor, count: int) -> Iterator[Tensor]:
    return map(getitem.call, repeat(x), range(count))


def unbind(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along an axis, even of each element."""
    axis = as_axis(operator.index(axis), len(shape := x._layout.shape), "unstack")
    if not axis and len(shape) > 1:
        return tuple(rows_of(x, shape[0]))
    before, after = (slice(None),) * axis, (...,) * (len(shape) == 1)
    return tuple([getitem.call(x, (*before, i, *after)) for i in range(shape[axis])])


@lru_cache(maxsize=256)
def _cuts(shape: tuple[int, ...], lengths: int | tuple[int, ...], axis: int) -> list[tuple[slice, ...]]:
    size = shape[axis := as_axis(axis, len(shape), "split")]
    if isinstance(lengths, tuple):
        parts = lengths
    elif lengths > 0:
        parts = tuple(min(lengths, size - start) for start in range(0, max(size, 1), lengths))
    else:
        parts = (lengths,)
    if sum(parts) != size or min(parts, default=0) < 0:
        raise ValueError(f"split: lengths of {lengths} don't make up axis {axis} of shape {shape}")
    return [(*[slice(None)] * axis, slice(*ends)) for ends in pairwise(accumulate(parts, initial=0))]


def split(x: Tensor, /, lengths: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Views along an axis, of the listed lengths or all of one length. Then the last may be shorter."""
    lengths = integers(lengths, "split") if isinstance(lengths, (list, tuple)) else operator.index(lengths)
    return tuple(map(getitem.call, repeat(x), _cuts(x._layout.shape, lengths, operator.index(axis))))


def chunk(x: Tensor, /, count: int, axis: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `count` views."""
    if operator.index(count) < 1:
        raise ValueError(f"chunk: the count must be at least 1, not {count}")
    size = x._layout.shape[as_axis(operator.index(axis), x._layout.ndim, "chunk")]
    return split(x, -(-size // count) or [0] * count, axis)


def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along an axis. Single elements are copies, as `x[i]` is."""
    x = as_tensor(x)
    if len(shape := x._layout.shape) != 1:
        return unbind(x, axis)
    return tuple(rows_of(x, shape[as_axis(operator.index(axis), 1, "unstack")]))

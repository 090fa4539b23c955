"""What a key selects, by NumPy's rules: a view, and what its index tensors pick from that."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import Device
from stridewise.dispatch import Bound, Plan, Primitive, Signature, hooked
from stridewise.forms import Plain
from stridewise.layout import Layout, strided
from stridewise.ops import gathering, masks, shapes
from stridewise.ops.gathering import Picks

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# A pattern has an item for each leading axis, or new axis: None adds an axis, _DROP picks one element of it,
# and (span, step) slices it. Where each starts is no part of the plan, so sliding windows share one.
_DROP = "drop"
_BASIC = {int, slice, type(None), type(...)}


def _slice_rule(pattern: tuple[Any, ...], x: Layout, _: Signature) -> Plan:
    """The last operand is the tuple of starts."""
    axes = iter(zip(x.shape, x.strides, strict=True))
    kept, start_strides = [], []
    for item in pattern:
        if item is None:
            kept.append((1, x.element.size))
            continue
        start_strides.append(stride := next(axes)[1])
        if item != _DROP:
            length = len(range(0, *item))
            kept.append((length, stride * item[1] if length > 1 else stride))
    kept += axes
    layout = strided(
        tuple([size for size, _ in kept]), tuple([step for _, step in kept]), x.element, x.device
    )

    def bind() -> Bound:
        view_at, steps = runners.viewer(x, layout, step=1), start_strides if layout.size else ()
        return Bound(lambda tensor, at: view_at(tensor, sum(map(operator.mul, at, steps))))

    return Plan(layout, bind, Plain.VIEW)


_slice = Primitive("slice", _slice_rule)
_slice_runners = _slice.runners


def _sliced(x: Tensor, pattern: tuple[Any, ...], starts: Sequence[int]) -> Tensor:
    run = None if hooked else _slice_runners.get((pattern, x._layout, tuple))
    return _slice(pattern, x, tuple(starts)) if run is None else run(x, starts)


def basic_view(x: Tensor, key: Any) -> Tensor | None:
    """A short cut for `_parse`; None unless the key has only integers, slices, None and the ellipsis."""
    pattern: tuple[Any, ...] = ()
    shape, axis, starts = x._layout.shape, 0, []
    for item in key if type(key) is tuple else (key,):
        if item is None:
            pattern += (None,)
            continue
        if item is ...:
            is_basic = item is key or all(type(each) in _BASIC for each in key)
            return _parse(x, key)[0] if is_basic else None
        if axis == len(shape):
            return None
        if type(item) is slice:
            start, stop, step = item.indices(shape[axis])
            pattern += ((stop - start, step),)
        elif type(item) is int and -shape[axis] <= item < shape[axis]:
            start = item % shape[axis]
            pattern += (_DROP,)
        else:
            return None
        starts.append(start)
        axis += 1
    return _sliced(x, pattern, starts)


def _position(index: int, axis: int, size: int) -> int:
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index + size if index < 0 else index


def _as_item(item: Any, device: Device) -> Any:
    """An int, a slice, None, an ellipsis or a tensor."""
    if isinstance(item, (bool, np.bool_, TensorBase, np.ndarray, list, tuple, range)):
        return gathering.as_index(item, device)
    if hasattr(item, "__index__"):
        return operator.index(item)
    raise IndexError(
        f"an index must be an integer, a slice, None, ... or an array of integers or bools, not {item!r}"
    )


def is_mask(item: Any) -> bool:
    return isinstance(item, TensorBase) and item._layout.element.kind == "b"


def _parse(x: Tensor, key: Any) -> tuple[Tensor, Picks | None, list[Tensor]]:
    """The view that the integers and slices give, and what the index tensors pick from that."""
    items = [
        item
        if type(item) in (slice, int) or item is None or item is ...
        else _as_item(item, x._layout.device)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    shape, spare, ellipses = x._layout.shape, len(x._layout.shape), 0
    for item in items:
        if item is ...:
            ellipses += 1
        elif item is not None:
            spare -= 1 if type(item) in (slice, int) or not is_mask(item) else item._layout.ndim
    if spare < 0 or ellipses > 1:
        problem = "more than one ellipsis" if ellipses > 1 else f"{len(shape) - spare} indices"
        raise IndexError(f"too many indices: the key has {problem}, and the shape is {shape}")

    pattern: list[Any] = []
    starts: list[int] = []
    picked: dict[int, Tensor] = {}  # by axis of the view
    names = []  # for each of those, its axis of x
    pickers = []  # for each integer or tensor in the key: its place there, and the view's axes before it
    dropped = 0
    for place, item in enumerate(items):
        axis = len(starts)
        if type(item) is slice:
            start, stop, step = item.indices(shape[axis])
            pattern.append((stop - start, step))
            starts.append(start)
        elif item is None:
            pattern.append(None)
        elif item is ...:
            pattern += [(size, 1) for size in shape[axis : axis + spare]]
            starts += [0] * spare
        else:
            pickers.append((place, len(pattern) - dropped))
            if type(item) is int:
                pattern.append(_DROP)
                starts.append(_position(item, axis, shape[axis]))
                dropped += 1
                continue
            for index, size in _coordinates(item, shape, axis):
                picked[len(pattern) - dropped] = index
                names.append(len(starts))
                pattern.append(None if size is None else (size, 1))
                starts += [] if size is None else [0]
    view = _sliced(x, tuple(pattern), starts)
    if not picked:
        return view, None, []
    are_adjacent = pickers[-1][0] - pickers[0][0] == len(pickers) - 1
    picks = Picks(tuple(picked), pickers[0][1] if are_adjacent else 0, tuple(names))
    return view, picks, list(picked.values())


def _coordinates(item: Tensor, shape: tuple[int, ...], axis: int) -> list[tuple[Tensor, int | None]]:
    """Integer indices for an item, each with the size of its axis; None where it stands for a new axis."""
    if not is_mask(item):
        return [(item, shape[axis])]
    covered = shape[axis : axis + item._layout.ndim]
    if covered != item._layout.shape:
        raise IndexError(
            f"a mask of shape {item._layout.shape} doesn't match the sizes {covered} from axis {axis}"
        )
    if not covered:
        return [(masks.nonzero(shapes.reshape(item, 1))[0], None)]
    return list(zip(masks.nonzero(item), covered, strict=True))


def advanced(x: Tensor, key: Any) -> tuple[Tensor, Picks | None, Sequence[Tensor]]:
    """A short cut for `_parse`, for a mask of rows, or whole axes followed by integer tensors or lists."""
    if type(key) is type(x) and x._layout.shape:
        if key._layout.element.is_integer:
            return x, gathering.FIRST_AXIS, (key,)
        if key._layout.shape == x._layout.shape[:1] and is_mask(key):
            return x, gathering.FIRST_AXIS, (masks.select(None, key),)
    items, whole = list(key) if type(key) is tuple else [key], 0
    for place, item in enumerate(items):
        if type(item) is list:
            items[place] = item = gathering.as_index(item, x._layout.device)
        if type(item) is slice and place == whole and item.start is item.stop is item.step is None:
            whole += 1
        elif type(item) is not type(x) or not item._layout.element.is_integer:
            return _parse(x, tuple(items))
    if not whole < len(items) <= len(x._layout.shape):
        return _parse(x, tuple(items))
    return x, gathering.picks_from(whole, len(items)), items[whole:]


def has_ellipsis(key: Any) -> bool:
    return key is ... or (isinstance(key, tuple) and any(item is ... for item in key))

"""What Python tells the compiled code about a call, for each kind of shortcut."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from stridewise import dispatch
from stridewise.base import is_scalar
from stridewise.device import CPU
from stridewise.dispatch import Primitive

# The result's layout or a runner, words, and an object. None if Python must take each such call.
Lesson = tuple[Any, list[int], Any] | None
NOT_YET: Lesson = (None, [], None)  # the call has no plan so far
_MOST_PIECES = 128  # beyond which NumPy gathers elements more quickly


def is_known_by_key(x: Any) -> bool:
    """Whether it needs no converting, and a key tells its signature. For a subclass of `int` it can't."""
    return type(x) in (dispatch.tensor_class, float, int, bool, complex) or (
        isinstance(x, np.generic) and x.dtype.kind in "biufc"
    )


def running(
    primitive: Primitive,
    parameters: Hashable,
    arguments: Sequence[Any],
    order: Sequence[int],
    gives_scalar: bool = False,
) -> Lesson:
    """For a call that is just the primitive, whose operands are the arguments at the places in `order`."""
    if not all(map(is_known_by_key, arguments)):
        return None
    run = primitive.planned(parameters, tuple([arguments[i] for i in order]))
    return NOT_YET if run is None else (run, [gives_scalar, len(order), *order], None)


def assigning(primitive: Primitive, view: Any, value: Any) -> Lesson:
    """For an assignment that is just the primitive, on a view and the value."""
    if not is_known_by_key(value):
        return None
    run = primitive.bind((None, view._layout, dispatch.signature(value))).run
    return view._layout, [0, view._layout.size], run


def _view(view: Any, x: Any, *_: Any) -> Lesson:
    if view is x or view._storage is not x._storage:
        return None
    if x._layout.overlaps_itself and not view._layout.overlaps_itself:  # it needs read-only storage
        return None
    return view._layout, [view._address - x._address, view._layout.size, 0], None


def _index(result: Any, x: Any, _: Any) -> Lesson:
    layout = result._layout
    if is_scalar(result) and not layout.shape and layout.device == CPU:
        return layout, [0, 1, layout.nbytes], None
    return _view(result, x)


def _bytes(layout: Any) -> Lesson:
    """Pieces of one size, and where each starts."""
    if layout.is_contiguous:
        return layout, [0, layout.nbytes, 1, 0], bytes
    if layout.size > _MOST_PIECES:
        return None
    starts = [sum(map(operator.mul, index, layout.strides)) for index in np.ndindex(layout.shape)]
    return layout, [0, layout.element.size, layout.size, *starts], bytes


def _read(value: Any, x: Any) -> Lesson:
    """A number's bytes are copied into a buffer that Python knows how to read."""
    layout = x._layout
    if type(value) is bytes:
        return _bytes(layout) if layout.device == CPU else None
    if layout.device != CPU or layout.element.is_half or layout.element.kind == "c":
        return None
    buffer = np.zeros(1, layout.dtype)
    return buffer.data, [buffer.ctypes.data, layout.nbytes], type(value)


def _wrap(tensor: Any, source: Any) -> Lesson:
    return (tensor._layout, [], type(tensor._storage)) if tensor._storage.owner is source else None


def _export(exported: Any, x: Any) -> Lesson:
    layout = x._layout
    return layout, [not layout.overlaps_itself, layout.ndim, *layout.shape, *layout.strides], exported.dtype


# Each takes the result, and then the arguments.
FROM_RESULTS: dict[str, Callable[..., Lesson]] = {
    "index": _index,
    "view": _view,
    "read": _read,
    "fact": lambda fact, x: None if hasattr(x, "_node") else (x._layout, [], fact),
    "wrap": _wrap,
    "export": _export,
}

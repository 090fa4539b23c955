"""Views that rearrange, repeat or reinterpret axes. None of them copies."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import Element, element_of
from stridewise.forms import Plain
from stridewise.layout import (
    Layout,
    as_axes,
    as_axis,
    as_shape,
    check_broadcasts,
    common_shape,
    integers,
    strided,
)
from stridewise_kernels.plan.axes import Shape, Strides

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def view_plan(
    x: Layout, shape: Shape, strides: Strides, offset: int = 0, element: Element | None = None
) -> Plan:
    layout = strided(shape, strides, element or x.element, x.device)
    return Plan(layout, lambda: Bound(runners.viewer(x, layout, offset if layout.size else 0)), Plain.VIEW)


def _view(name: str) -> Callable[[Callable[..., Plan]], Callable[[Any, Any], Tensor]]:
    """Makes a rule the primitive that `(parameters, x)` calls."""
    return lambda rule: Primitive(name, rule).unary


def _picked(x: Layout, axes: Any) -> Plan:
    return view_plan(x, tuple([x.shape[i] for i in axes]), tuple([x.strides[i] for i in axes]))


@_view("permute_dims")
def permuted(axes: tuple[int, ...] | None, x: Layout) -> Plan:
    if axes is None:
        return _picked(x, range(x.ndim)[::-1])
    if len(axes) != x.ndim:
        raise ValueError(f"permute_dims: {axes} must name each of the {x.ndim} axes of shape {x.shape} once")
    return _picked(x, as_axes(axes, x.ndim, "permute_dims"))


def permute_dims(x: Any, /, axes: tuple[int, ...]) -> Tensor:
    """A view whose i-th axis is x's `axes[i]`."""
    return permuted(integers(axes, "permute_dims"), x)


@_view("swapaxes")
def swapped(axes: tuple[int, ...], x: Layout) -> Plan:
    order, (a, b) = list(range(x.ndim)), (as_axis(axis, x.ndim, "transpose") for axis in axes)
    order[a], order[b] = b, a
    return _picked(x, order)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    return swapped((operator.index(axis1), operator.index(axis2)), x)


def matrix_transpose(x: Any, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return swapped((-2, -1), x)


@lru_cache(maxsize=256)
def _moved_order(source: tuple[int, ...], destination: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    sources, places = as_axes(source, ndim, "moveaxis"), as_axes(destination, ndim, "moveaxis")
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: {source} and {destination} must name as many axes as each other")
    order = [axis for axis in range(ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return tuple(order)


def moveaxis(x: Any, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Tensor:
    """A view with some axes moved to new places, and the others in their old order."""
    x = as_tensor(x)
    return permuted(
        _moved_order(integers(source, "moveaxis"), integers(destination, "moveaxis"), x._layout.ndim), x
    )


@_view("squeeze")
def _squeezed(axes: tuple[int, ...] | None, x: Layout) -> Plan:
    dropped = (
        [i for i, size in enumerate(x.shape) if size == 1]
        if axes is None
        else as_axes(axes, x.ndim, "squeeze")
    )
    if any(x.shape[i] != 1 for i in dropped):
        raise ValueError(
            f"squeeze: axes {axes} of shape {x.shape} don't all have size 1; index to pick an element"
        )
    return _picked(x, [i for i in range(x.ndim) if i not in dropped])


def squeeze(x: Any, /, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """A view without the given axes of size 1, or without all of them."""
    return _squeezed(None if axis is None else integers(axis, "squeeze"), x)


@_view("expand_dims")
def _expanded(axes: tuple[int, ...], x: Layout) -> Plan:
    shape, strides = list(x.shape), list(x.strides)
    for axis in sorted(as_axes(axes, x.ndim + len(axes), "expand_dims")):
        strides.insert(
            axis, shape[axis] * strides[axis] if axis < len(shape) and shape[axis] > 1 else x.element.size
        )
        shape.insert(axis, 1)
    return view_plan(x, tuple(shape), tuple(strides))


def expand_dims(x: Any, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """A view with new axes of size 1 at the given places."""
    return _expanded(integers(axis, "expand_dims"), x)


@_view("broadcast_to")
def _broadcast(shape: Shape, x: Layout) -> Plan:
    check_broadcasts(x.shape, shape, "broadcast_to")
    return view_plan(x, shape, x.strides_for(shape))


def broadcast_to(x: Any, /, shape: Shape) -> Tensor:
    """A view that repeats x's axes of size 1, and adds leading ones. Where it repeats, it is read-only."""
    return _broadcast(as_shape(shape, "broadcast_to"), x)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all the given ones broadcast to."""
    return common_shape([as_shape(shape, "broadcast_shapes") for shape in shapes], "broadcast_shapes")


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Views of all the tensors with their common shape."""
    tensors = list(map(as_tensor, arrays))
    return tuple(
        map(
            partial(_broadcast, common_shape([x._layout.shape for x in tensors], "broadcast_arrays")), tensors
        )
    )


@_view("flip")
def _flipped(axes: tuple[int, ...] | None, x: Layout) -> Plan:
    flipped = range(x.ndim) if axes is None else as_axes(axes, x.ndim, "flip")
    strides = tuple([-stride if i in flipped else stride for i, stride in enumerate(x.strides)])
    return view_plan(x, x.shape, strides, sum((x.shape[i] - 1) * x.strides[i] for i in flipped))


def flip(x: Any, /, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """A view with the given axes, or all, reversed."""
    return _flipped(None if axis is None else integers(axis, "flip"), x)


@_view("unfold")
def _unfolded(parameters: tuple[int, int, int], x: Layout) -> Plan:
    axis, size, step = as_axis(parameters[0], x.ndim, "unfold"), *parameters[1:]
    if not 0 <= size <= x.shape[axis] or step < 1:
        raise ValueError(
            f"unfold: axis {axis} of shape {x.shape} has no windows of size {size} and step {step}; "
            f"the size must be 0 to {x.shape[axis]} and the step positive"
        )
    shape, strides = [*x.shape, size], [*x.strides, x.strides[axis]]
    shape[axis] = (x.shape[axis] - size) // step + 1
    strides[axis] *= step if shape[axis] > 1 else 1
    return view_plan(x, tuple(shape), tuple(strides))


def unfold(x: Any, /, axis: int, size: int, step: int) -> Tensor:
    """A view of the windows along an axis, each along a new last axis. Overlapping ones are read-only."""
    return _unfolded(integers((axis, size, step), "unfold"), x)


@_view("diagonal")
def _diagonal(parameters: tuple[int, int, int], x: Layout) -> Plan:
    offset, (a, b) = parameters[0], as_axes(parameters[1:], x.ndim, "diagonal")
    row, column = max(-offset, 0), max(offset, 0)
    others = [i for i in range(x.ndim) if i not in (a, b)]
    shape = (*(x.shape[i] for i in others), max(min(x.shape[a] - row, x.shape[b] - column), 0))
    strides = (*(x.strides[i] for i in others), x.strides[a] + x.strides[b])
    return view_plan(x, shape, strides, row * x.strides[a] + column * x.strides[b])


def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view without the two axes, whose new last axis runs along their diagonal."""
    return _diagonal(integers((offset, axis1, axis2), "diagonal"), x)


@_view("complex_part")
def complex_part(is_imaginary: bool, x: Layout) -> Plan:
    return view_plan(x, x.shape, x.strides, is_imaginary * x.element.real.size, x.element.real)


@_view("view_dtype")
def _reinterpreted(element: Element, x: Layout) -> Plan:
    if element.size == x.element.size:
        return view_plan(x, x.shape, x.strides, 0, element)
    row_bytes = x.shape[-1] * x.element.size if x.ndim else 1
    is_dense = x.ndim and (x.shape[-1] <= 1 or x.strides[-1] == x.element.size)
    if not is_dense or any(length % element.size for length in (row_bytes, *x.strides[:-1])):
        raise ValueError(
            f"view: {x} can't be read as {element}: that needs a contiguous last axis of a multiple of "
            f"{element.size} bytes. Call .contiguous() first, or .astype() to convert the values"
        )
    return view_plan(
        x, (*x.shape[:-1], row_bytes // element.size), (*x.strides[:-1], element.size), 0, element
    )


def view_as_dtype(x: Tensor, dtype: Any) -> Tensor:
    view: Tensor = _reinterpreted(element := element_of(dtype, "view"), x)
    if x._layout.device != CPU and x._address % element.size:
        raise ValueError(
            f"view: a GPU can't read {element} that is not aligned to its size; call .clone() first"
        )
    return view

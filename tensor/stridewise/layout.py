"""All that plans need to know of a tensor: its shape, strides, dtype and device, but not its address."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from numpy.exceptions import AxisError

from stridewise.device import Device
from stridewise.dtypes import Element, dtype_of
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, broadcast_strides, dense_strides
from stridewise_kernels.plan.overlap import extent, may_overlap_itself

MOST_AXES = 64
MOST_BYTES = 2**63 - 1
_MOST_LAYOUTS = 8192


class Layout:
    """Immutable, and hashed by identity. Get one from `strided` or `dense`. Strides are in bytes.

    A tensor that requires a gradient has the layout's `tracked` twin, whose `plain` leads back. So it finds
    other runners in the plan caches, and plain tensors pay nothing for the tape.
    """

    __slots__ = (
        "_twin", "device", "dtype", "element", "is_contiguous", "lead", "nbytes", "ndim", "shape", "size",
        "strides",
    )  # fmt: skip
    _twin: Layout

    def __init__(self, shape: Shape, strides: Strides, element: Element, device: Device) -> None:
        self.shape, self.strides, self.element, self.device = shape, strides, element, device
        self.dtype = dtype_of(element)
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * element.size
        expected, self.is_contiguous = element.size, True
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            if size != 1 and stride != expected:
                self.is_contiguous = not self.size
                break
            expected *= size
        # How many elements lie in memory before the first, as they do along a flipped axis.
        self.lead = 0 if self.is_contiguous or min(strides) >= 0 else -self.extent[0] // element.size

    @property
    def plain(self) -> Layout:
        return self

    @property
    def tracked(self) -> Layout:
        try:
            return self._twin
        except AttributeError:
            twin = TrackedLayout(self.shape, self.strides, self.element, self.device)
            twin.plain, twin._twin, self._twin = self, twin, twin
            return twin

    @property
    def extent(self) -> tuple[int, int]:
        return (0, self.nbytes) if self.is_contiguous else _extent(self)

    @property
    def overlaps_itself(self) -> bool:
        """Whether elements may share memory, as in a broadcast. Such a view is read-only."""
        return not self.is_contiguous and _may_overlap(self)

    def strides_for(self, shape: Shape) -> Strides:
        """The strides when broadcast to `shape`."""
        return broadcast_strides(self.shape, self.strides, shape)

    def __repr__(self) -> str:
        return f"{self.element}{list(self.shape)}"


class TrackedLayout(Layout):
    __slots__ = ("plain",)
    plain: Layout


@lru_cache(maxsize=1024)
def _extent(x: Layout) -> tuple[int, int]:
    return extent(x.shape, x.strides, x.element.size)


@lru_cache(maxsize=1024)
def _may_overlap(x: Layout) -> bool:
    return may_overlap_itself(x.shape, x.strides, x.element.size)


@lru_cache(maxsize=1024)
def element_strides(x: Layout) -> Strides:
    return tuple([stride // x.element.size for stride in x.strides])


_dense_strides = lru_cache(maxsize=1024)(dense_strides)
_layouts: dict[tuple[Shape, Strides, Element, Device], Layout] = {}


def strided(shape: Shape, strides: Strides, element: Element, device: Device) -> Layout:
    """Equal layouts are usually one object. When they are not, only a plan is made twice."""
    key = shape, strides, element, device
    layout = _layouts.get(key)
    if layout is None:
        if len(shape) > MOST_AXES:
            raise ValueError(f"a tensor can have at most {MOST_AXES} axes, not {len(shape)}")
        if math.prod(filter(None, shape)) * element.size > MOST_BYTES:
            raise ValueError(f"shape {shape} is too big: as {element} it would overflow 2**63 bytes")
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        layout = _layouts[key] = Layout(*key)
    return layout


def dense(shape: Shape, element: Element, device: Device, order: Sequence[int] | None = None) -> Layout:
    return strided(
        shape, _dense_strides(shape, element.size, None if order is None else tuple(order)), element, device
    )


def integers(items: Any, op: str) -> tuple[int, ...]:
    """One integer or several, as a tuple of Python's own."""
    if type(items) is int:
        return (items,)
    if type(items) is tuple:
        for item in items:
            if type(item) is not int:
                break
        else:
            return items
    try:
        if isinstance(items, Iterable) and getattr(items, "ndim", None) != 0:
            return tuple(map(operator.index, items))
        return (operator.index(items),)
    except TypeError:
        raise TypeError(f"{op}: expected an integer or a sequence of integers, not {items!r}") from None


def as_shape(sizes: Any, op: str) -> Shape:
    shape = integers(sizes, op)
    for size in shape:
        if size < 0:
            raise ValueError(f"{op}: shape {shape} has a negative size")
    return shape


def as_axis(axis: int, ndim: int, op: str) -> int:
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim, op)
    return axis % ndim


def as_axes(axes: Sequence[int], ndim: int, op: str) -> tuple[int, ...]:
    result = tuple([as_axis(axis, ndim, op) for axis in axes])
    if len(set(result)) < len(result):
        raise ValueError(f"{op}: an axis is repeated in {tuple(axes)}; name each at most once")
    return result


def common_shape(shapes: Sequence[Shape], op: str) -> Shape:
    shape = broadcast_shapes(*shapes)
    if shape is None:
        raise ValueError(
            f"{op}: shapes {' and '.join(map(str, shapes))} don't broadcast; counting from the last axis, "
            "sizes must be equal or 1 (add an axis with x[:, None], or reshape)"
        )
    return shape


def check_broadcasts(shape: Shape, target: Shape, op: str) -> None:
    if shape != target and broadcast_shapes(shape, target) != target:
        raise ValueError(
            f"{op}: shape {shape} doesn't broadcast to {target}; counting from the last axis, "
            "each size must equal the target's or be 1"
        )


def common_device(layouts: Iterable[Layout], op: str, default: Device) -> Device:
    devices = {layout.device for layout in layouts}
    if len(devices) > 1:
        raise ValueError(
            f"{op}: the operands are on {' and '.join(sorted(devices))}; move them to one with .to()"
        )
    return devices.pop() if devices else default

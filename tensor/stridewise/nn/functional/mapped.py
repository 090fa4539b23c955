"""The plans that pooling, resizing and padding share: each of the last axes goes through a map of taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from stridewise import dispatch
from stridewise.dispatch import Plan, Primitive
from stridewise.dtypes import Element
from stridewise.layout import Layout, common_device, dense, integers
from stridewise.ops.launching import launched, launched_together
from stridewise_kernels import registry
from stridewise_kernels.dtypes import complex128, int64
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.plan.resample import SPATIAL_AXES, plan_resampling
from stridewise_kernels.plan.taps import AxisMap, Taps, check_count
from stridewise_kernels.registry import Kernel
from stridewise_kernels.scalar.blends import COPY, PEAK, ROUTE, SUM

Maps = tuple[AxisMap, ...]

_MOST_INDEXED_POSITIONS = 2**31 - 2
_MOST_PLANNED_TAPS = 1 << 23  # in all cached plans, each of which holds its tables
_planned_taps = 0


def remembered(function: Callable[..., Maps]) -> Callable[..., Maps]:
    """Checking a call's options takes longer than many a kernel, so keep the maps that they gave."""
    cached = lru_cache(maxsize=512, typed=True)(function)

    def call(*options: Any) -> Maps:
        try:
            return cached(*options)
        except TypeError:  # a list or a tensor can't be a key
            return function(*options)

    return call


def per_axis(value: Any, count: int, op: str, name: str) -> tuple[int, ...]:
    """One integer for all axes, or one for each."""
    values = integers(value, op)
    if len(values) not in (1, count):
        raise ValueError(f"{op}: {name} must be one integer or {count} of them, not {value!r}")
    return values * (count // len(values))


def in_order_of(x: Layout, sizes: Shape, element: Element) -> Layout:
    """With new sizes for the last axes: channels-last if `x` is, else in C's order."""
    channels = x.ndim - len(sizes) - 1
    steps = [abs(stride) for size, stride in zip(x.shape, x.strides, strict=True) if size > 1 and stride]
    is_last = channels >= 0 and not x.is_contiguous and abs(x.strides[channels]) == min(steps, default=-1)
    order = [*range(channels), *range(channels + 1, x.ndim), channels] if is_last else None
    return dense((*x.shape[: channels + 1], *sizes), element, x.device, order)


def kernel_for(
    family: str, kind: str, operands: Sequence[Layout], taps_for: Callable[[], list[Taps]]
) -> Callable[[], Kernel]:
    def choose() -> Kernel:
        global _planned_taps
        out, taps = operands[0], taps_for()
        count = sum(len(each.results) for each in taps) + math.prod(len(each.results) for each in taps[:-1])
        if _planned_taps > _MOST_PLANNED_TAPS and count < _planned_taps:
            _planned_taps = 0
            dispatch.forget_plans()
        _planned_taps += count
        leading, strides = out.shape[: -len(taps)], [layout.strides for layout in operands]
        index = {PEAK: operands[1].element, ROUTE: operands[-1].element}.get(kind, int64)
        plan = plan_resampling(kind, out.element, index, leading, taps, strides)
        return registry.choose(family, out.device, plan)

    return choose


def forward_plan(op: str, family: str, kind: str, maps: Maps, x: Layout, index: Element = int64) -> Plan:
    if not 1 <= len(maps) <= min(x.ndim, SPATIAL_AXES):
        raise ValueError(f"{op}: can work on 1 to 3 last axes, but not on {len(maps)} of shape {x.shape}")
    if x.element is complex128 or (x.element.kind == "c" and kind != COPY):
        raise TypeError(f"{op}: {x.element} is not supported; work on its .real and .imag")
    sizes = x.shape[-len(maps) :]
    lengths = tuple(each.length_for(size) for each, size in zip(maps, sizes, strict=True))
    if min(sizes + lengths) < 1:
        raise ValueError(
            f"{op}: sizes {sizes} of shape {x.shape} would become {lengths}; all must be positive"
        )
    check_count(max(lengths))
    if kind == PEAK and math.prod(sizes) > _MOST_INDEXED_POSITIONS:
        raise ValueError(f"{op}: a plane of {sizes} has too many positions to index; the limit is 2**31 - 2")
    outs = tuple(in_order_of(x, lengths, element) for element in (x.element, index)[: 1 + (kind == PEAK)])
    choose = kernel_for(
        family, kind, [*outs, x], lambda: [each.taps(size) for each, size in zip(maps, sizes, strict=True)]
    )
    return launched_together(outs, [x], choose) if kind == PEAK else launched(outs[0], [x], choose)


def backward_plan(op: str, family: str, kind: str, maps: Maps, shape: Shape, *sources: Layout) -> Plan:
    """From the gradient of `forward_plan`'s result, and any indices, to that of its source of `shape`."""
    sizes = shape[-len(maps) :]
    expected = (
        *shape[: -len(maps)],
        *(each.length_for(size) for each, size in zip(maps, sizes, strict=True)),
    )
    if any(source.shape != expected for source in sources) or sources[0].element.kind != "f":
        raise ValueError(f"{op}: expected a float gradient of shape {expected}, not {sources}")
    common_device(sources, op, "")
    out = in_order_of(sources[-1], sizes, sources[0].element)

    def transposed() -> list[Taps]:
        return [each.taps(size).transposed() for each, size in zip(maps, sizes, strict=True)]

    return launched(out, sources, kernel_for(family, kind, [out, *sources], transposed))


def linear_gradient(op: str, family: str) -> Primitive:
    """The gradient of a weighted sum or a copy. Its parameters are the maps and the source's shape."""
    return Primitive(op, lambda parameters, gradient: backward_plan(op, family, SUM, *parameters, gradient))

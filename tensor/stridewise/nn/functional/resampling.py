"""Resizing. A result is channels-last if its input is."""

from __future__ import annotations

import math
from typing import Any

from stridewise.dispatch import Plan, Primitive, as_tensor
from stridewise.layout import Layout
from stridewise.nn.functional.mapped import (
    Maps,
    forward_plan,
    linear_gradient,
    per_axis,
    remembered,
)
from stridewise.nn.functional.pooling import avg_pool
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import float64
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.plan.taps import Adaptive, Border, Scaling
from stridewise_kernels.scalar.blends import COPY, SUM

__all__ = ["interpolate"]

_FILTERS = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}
_NEAREST_COORDINATES = {"nearest": "asymmetric", "nearest-exact": "tf_half_pixel_for_nn"}


def _resample_rule(maps: Maps, x: Layout) -> Plan:
    is_copy = all(isinstance(each, Border) or getattr(each, "mode", "") == "nearest" for each in maps)
    if not is_copy and x.element.kind == "b":
        raise TypeError("interpolate: bool can only be resized by 'nearest'; cast with .astype()")
    op = "pad" if all(isinstance(each, Border) for each in maps) else "interpolate"
    return forward_plan(op, "resample", COPY if is_copy else SUM, maps, x)


# The parameter is a `Scaling` or a `Border` for each of the last one to three axes: `resample(maps, x)`.
resample = Primitive("resample", _resample_rule)
_spread = linear_gradient("resample_gradient", "resample")


def resample_gradient(maps: Maps, gradient: Tensor, shape: Shape) -> Tensor:
    """The gradient of the input, of `shape`, of `resample(maps, input)`."""
    return _spread((maps, shape), gradient)


def _lengths_and_scales(
    sizes: Shape, size: Any, scale_factor: Any, recompute: bool | None
) -> tuple[Any, Any]:
    rank = len(sizes)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is not None:
        if recompute:
            raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
        if isinstance(size, tuple | list) and len(size) != rank:
            raise ValueError(f"interpolate: size {size} must have one entry for each of the sizes {sizes}")
        return per_axis(size, rank, "interpolate", "size"), [None] * rank
    scales = list(
        map(float, scale_factor if isinstance(scale_factor, tuple | list) else [scale_factor] * rank)
    )
    if len(scales) != rank or not all(0 < scale < math.inf for scale in scales):
        raise ValueError(
            f"interpolate: scale_factor must be one or {rank} positive numbers, not {scale_factor}"
        )
    lengths = [int(own * scale) for own, scale in zip(sizes, scales, strict=True)]
    return lengths, [None] * rank if recompute else scales


def _filtered(
    mode: str, size: int, length: int, scale: float | None, aligns: bool, antialias: bool, is_single: bool
) -> Scaling:
    if antialias:  # PyTorch keeps the half pixel even when it aligns the corners
        scale = None if size == length else scale  # and it leaves an axis alone that keeps its size
        scale = (length - 1) / (size - 1) if aligns and min(size, length) > 1 else scale
        scale = math.inf if aligns and min(size, length) == 1 else scale
        return Scaling(length, mode, scale, "half_pixel", "floor", -0.5, True, True, is_single)
    if aligns or (mode == "linear" and size == length):
        return Scaling(length, mode, None, "align_corners", is_single=is_single)
    return Scaling(length, mode, scale, is_single=is_single)


@remembered
def _maps_for(shape: Shape, is_single: bool, size: Any, scale_factor: Any, mode: str, *flags: Any) -> Maps:
    align_corners, recompute_scale_factor, antialias = flags
    sizes = shape[2:]
    if mode not in _FILTERS and mode not in _NEAREST_COORDINATES and mode != "area":
        modes = ", ".join([*_NEAREST_COORDINATES, *_FILTERS, "area"])
        raise ValueError(f"interpolate: mode must be one of {modes}, not {mode!r}")
    if not 1 <= len(sizes) <= 3 or (mode in _FILTERS and len(sizes) != _FILTERS[mode][1]):
        wanted = _FILTERS[mode][1] if mode in _FILTERS else "1 to 3"
        raise ValueError(f"interpolate: {mode!r} needs (N, C) and {wanted} more axes, not shape {shape}")
    if align_corners is not None and mode not in _FILTERS:
        raise ValueError(f"interpolate: align_corners means nothing to {mode!r}; leave it out")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias needs 'bilinear' or 'bicubic', not {mode!r}")
    lengths, scales = _lengths_and_scales(sizes, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return tuple(map(Adaptive, lengths))
    if mode in _FILTERS:
        options = bool(align_corners), bool(antialias), is_single
        maps = [
            _filtered(_FILTERS[mode][0], *axis, *options) for axis in zip(sizes, lengths, scales, strict=True)
        ]
    else:
        if mode == "nearest" and len(sizes) == 2:
            # PyTorch ignores a scale that keeps or doubles an image's size.
            scales = [
                None if n in (own, 2 * own) else s for n, own, s in zip(lengths, sizes, scales, strict=True)
            ]
        maps = [
            Scaling(length, "nearest", scale, _NEAREST_COORDINATES[mode], "floor", is_single=True)
            for length, scale in zip(lengths, scales, strict=True)
        ]
    return tuple(maps)


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three axes after (N, C), to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" and "area".
    Integer results are rounded, and saturate.
    """
    x, flags = as_tensor(input), (align_corners, recompute_scale_factor, antialias)
    maps = _maps_for(x._layout.shape, x._layout.element is not float64, size, scale_factor, mode, *flags)
    return (avg_pool if mode == "area" else resample).unary(maps, x)

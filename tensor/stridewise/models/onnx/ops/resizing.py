"""Pad and Resize."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import stridewise as sw
from stridewise.layout import as_axes
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import Floats, Ints, on_device
from stridewise.nn import functional as F
from stridewise.nn.functional.resampling import resample
from stridewise.tensor import Tensor
from stridewise_kernels.plan.taps import AxisMap, Border, Scaling

_BORDERS = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_UNCHANGED = Border(0, 0, "replicate")


def _mapped(x: Tensor, maps: Mapping[int, AxisMap]) -> Tensor:
    """The kernel takes an image's own axes at once. Any others go one by one."""
    if maps and min(maps) >= 2 and x.ndim <= 5:
        return resample.unary(tuple(maps.get(axis, _UNCHANGED) for axis in range(2, x.ndim)), x)
    for axis, each in maps.items():
        x = sw.moveaxis(resample.unary((each,), sw.moveaxis(x, axis, -1)), -1, axis)
    return x


@op("Pad")
def _pad(
    x: Tensor,
    pads: Ints,
    value: Floats | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else as_axes(axes, x.ndim, "Pad")
    pairs = zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True)
    amounts = {axis: (before, after) for axis, before, after in pairs if before or after}
    if mode != "constant" or not amounts:
        return _mapped(x, {axis: Border(*pair, _BORDERS[mode]) for axis, pair in amounts.items()})
    flat = [n for axis in reversed(range(x.ndim)) for n in amounts.get(axis, (0, 0))]
    # In two steps, since a crop may reach into the other end's padding.
    padded = F.pad(x, [max(n, 0) for n in flat], value=value[0] if value else False)
    return padded if min(flat) >= 0 else F.pad(padded, [min(n, 0) for n in flat])


class _Crop(Scaling):
    """Its `coordinates` are the ends of a region, as shares of the axis."""

    def _coordinates(self, size: int) -> Any:
        start, end = map(float, self.coordinates)
        shares = np.linspace(start, end, self.length) if self.length > 1 else np.array([(start + end) / 2])
        return shares * (size - 1)


def _lengths_and_scales(
    own: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> list[tuple[int, float | None]]:
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(own):
        raise ValueError(f"either scales or sizes must have an item for each of {len(own)} axes")
    if scales:
        if not all(0 < scale < math.inf for scale in scales):
            raise ValueError("the scales must be positive")
        # In float32, as the scale is: 10 times its 0.7 is just under 7 in float64.
        return [(int(np.float32(n * scale)), scale) for n, scale in zip(own, scales, strict=True)]
    if policy == "stretch":
        return [(size, None) for size in sizes or ()]
    scale = (min if policy == "not_larger" else max)(
        size / n for size, n in zip(sizes or (), own, strict=True)
    )
    return [(int(n * scale + 0.5), scale) for n in own]


@op("Resize")
def _resize(
    x: Tensor,
    region: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else as_axes(axes, x.ndim, "Resize")
    coordinates = coordinate_transformation_mode
    targets = _lengths_and_scales([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    # PyTorch exports its "nearest" so, and rounding decides which pixel some of its results take.
    is_single = (mode, coordinates, nearest_mode) == ("nearest", "asymmetric", "floor")
    options = nearest_mode, cubic_coeff_a, bool(antialias), bool(exclude_outside), is_single
    maps: dict[int, Scaling] = {}
    for i, (axis, (length, scale)) in enumerate(zip(chosen, targets, strict=True)):
        is_whole = length == x.shape[axis] and scale in (None, 1)
        if coordinates == "tf_crop_and_resize":
            ends: Any = tuple(region[i :: len(chosen)]) if region else (0, 1)
            if not (is_whole and ends == (0, 1)):
                maps[axis] = _Crop(length, mode, scale, ends, *options)
        elif not is_whole:
            scale = None if coordinates == "align_corners" and not antialias else scale
            maps[axis] = Scaling(length, mode, scale, coordinates, *options)
    result = _mapped(x, maps)
    for axis, each in maps.items():
        if isinstance(each, _Crop):
            at = each._coordinates(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
            is_outside = on_device((at < 0) | (at > x.shape[axis] - 1), x.device)
            result = sw.where(is_outside, x.dtype.type(extrapolation_value), result)
    return result

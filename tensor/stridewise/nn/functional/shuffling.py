"""Trading channels for pixels. A result is channels-last if its input is."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any, NamedTuple

from stridewise.dispatch import as_tensor
from stridewise.layout import Layout
from stridewise.nn.functional.mapped import in_order_of
from stridewise.tensor import Tensor
from stridewise_kernels.plan.axes import Shape

__all__ = ["pixel_shuffle", "pixel_unshuffle"]


class _Regrouping(NamedTuple):
    """The last three axes are split into five, put in another order, and merged into three again."""

    split: Shape
    order: Shape
    merged: Shape
    last_order: Shape | None  # which brings the channels forward, if they were merged last

    def __call__(self, x: Tensor) -> Tensor:
        result = x.reshape(self.split).permute(self.order).reshape(self.merged, copy=True)
        return result if self.last_order is None else result.permute(self.last_order)


def _regrouping(
    x: Layout, split: Shape, channel_axes: Shape, pixel_axes: Shape, merged: Shape
) -> _Regrouping:
    leading = x.shape[:-3]

    def of_all_axes(order: Shape) -> Shape:
        return (*range(len(leading)), *[len(leading) + axis for axis in order])

    if in_order_of(x, x.shape[-2:], x.element).is_contiguous:
        return _Regrouping(leading + split, of_all_axes(channel_axes + pixel_axes), leading + merged, None)
    order, shape = of_all_axes(pixel_axes + channel_axes), (*leading, *merged[1:], merged[0])
    return _Regrouping(leading + split, order, shape, of_all_axes((2, 0, 1)))


def _planes(op: str, x: Layout, factor: int) -> Shape:
    if x.ndim < 3 or factor < 1:
        raise ValueError(f"{op}: expected (..., C, H, W) and a positive factor, not {x.shape} and {factor}")
    return x.shape[-3:]


@lru_cache(maxsize=128)
def _shuffling(x: Layout, r: int) -> _Regrouping:
    channels, height, width = _planes("pixel_shuffle", x, r)
    if channels % (r * r):
        raise ValueError(f"pixel_shuffle: the channels of shape {x.shape} must be a multiple of {r * r}")
    channels //= r * r
    split, merged = (channels, r, r, height, width), (channels, height * r, width * r)
    return _regrouping(x, split, (0,), (3, 1, 4, 2), merged)


@lru_cache(maxsize=128)
def _unshuffling(x: Layout, r: int) -> _Regrouping:
    channels, height, width = _planes("pixel_unshuffle", x, r)
    if height % r or width % r:
        raise ValueError(f"pixel_unshuffle: the last two sizes of shape {x.shape} must be multiples of {r}")
    height, width = height // r, width // r
    split, merged = (channels, height, r, width, r), (channels * r * r, height, width)
    return _regrouping(x, split, (0, 2, 4), (1, 3), merged)


def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    """From (..., C * r², H, W) to (..., C, H * r, W * r)."""
    x = as_tensor(input)
    return _shuffling(x._layout, operator.index(upscale_factor))(x)


def pixel_unshuffle(input: Any, downscale_factor: int) -> Tensor:
    """From (..., C, H * r, W * r) to (..., C * r², H, W)."""
    x = as_tensor(input)
    return _unshuffling(x._layout, operator.index(downscale_factor))(x)

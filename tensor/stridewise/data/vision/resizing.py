"""Resampling a window of pixels: by our kernel where it applies, and otherwise by Pillow."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from stridewise_kernels.cpu import pixels as kernel
from stridewise_kernels.cpu.pixels import Sampling

Pixels = np.ndarray[Any, Any]  # height by width by channels

INTERPOLATIONS = {member.name.lower(): member for member in Image.Resampling}


def _nearest(sampling: Sampling) -> Pixels:
    # The nudge settles a centre that lies on the edge between two pixels, whatever the rounding.
    centres = sampling.origin + (np.arange(sampling.results) + 0.5) * sampling.step + 1e-9
    return np.minimum(centres.astype(np.intp), sampling.size - 1)


def _uncropped(sampling: Sampling) -> tuple[int, float, float, Pixels]:
    """The most results that fit on the same grid, the span that they cover, and which of them are wanted.

    Pillow rounds a span to float32, which would shift a crop's pixels a little.
    """
    step = abs(sampling.step)
    low = min(sampling.origin, sampling.origin + sampling.results * sampling.step)
    before = int(low / step + 1e-6)
    start = max(low - before * step, 0)
    count = int((sampling.size - start) / step + 1e-6)
    wanted = np.arange(before, before + sampling.results)[:: 1 if sampling.step > 0 else -1]
    return count, start, min(start + count * step, sampling.size), wanted


def _by_pillow(plane: Pixels, rows: Sampling, columns: Sampling, interpolation: str) -> Pixels:
    (height, top, bottom, ys), (width, left, right, xs) = _uncropped(rows), _uncropped(columns)
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    kind = INTERPOLATIONS[interpolation]
    # Columns first, as in our kernel. In one call, the order and so the rounding would depend on the sizes.
    image = image.resize((width, rows.size), kind, (left, 0, right, rows.size))
    image = image.resize((width, height), kind, (0, top, width, bottom))
    values = np.asarray(image).take(ys, axis=0).take(xs, axis=1)
    if plane.dtype.kind in "iu" and values.dtype != plane.dtype:
        limits = np.iinfo(plane.dtype)
        values = np.rint(values, dtype=np.float64).clip(limits.min, limits.max)
    return values.astype(plane.dtype, copy=False)


def resized(window: Pixels, channels: int, rows: Sampling, columns: Sampling, interpolation: str) -> Pixels:
    """The first `channels` of the window, each resampled by itself."""
    if interpolation == "nearest" or window.dtype == bool:
        return window.take(_nearest(rows), axis=0).take(_nearest(columns), axis=1)[..., :channels]
    if interpolation in ("bilinear", "bicubic"):
        pixels = kernel.resized(window, channels, rows, columns, interpolation == "bicubic")
        if pixels is not None:
            return pixels
    planes = [_by_pillow(window[..., channel], rows, columns, interpolation) for channel in range(channels)]
    return np.stack(planes).transpose(1, 2, 0)

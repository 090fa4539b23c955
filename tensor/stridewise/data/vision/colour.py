"""The transforms that change pixels' values. They leave masks' values alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

import stridewise as sw
from stridewise.data.randomness import rng
from stridewise.data.vision.picture import Picture, pixels_of, to_pillow
from stridewise.data.vision.transform import Transform, finished

Jitter = float | Sequence[float]

_ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


class ToTensor(Transform):
    """Gives a float32 (C, H, W) tensor, with 8-bit pixels divided by 255 and 16-bit ones by 65,535.

    Float pixels keep their values. A mask's class ids become int64.
    """

    def apply(self, pictures: list[Picture]) -> None:
        for picture in pictures:
            picture.expand_palette()
            picture.becomes_tensor = True


class Normalize(Transform):
    """`(x - mean) / std` for each channel of a float (..., C, H, W) tensor, on any device."""

    def __init__(self, mean: Any, std: Any) -> None:
        self._statistics = tuple(
            sw.asarray(x, sw.float32, device="cpu", copy=True).reshape(-1, 1, 1) for x in (mean, std)
        )
        if not all(np.isfinite(x.numpy()).all() for x in self._statistics) or 0 in self.std:
            raise ValueError(f"Normalize: mean {mean} and std {std} must be finite, and std can't be zero")
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ValueError(f"Normalize: mean {mean} and std {std} need a number for each channel, or one")

    @property
    def mean(self) -> list[float]:
        return self._statistics[0].reshape(-1).tolist()

    @property
    def std(self) -> list[float]:
        return self._statistics[1].reshape(-1).tolist()

    def __repr__(self) -> str:
        return f"Normalize(mean={self.mean}, std={self.std})"

    def defer(self, values: list[Any]) -> list[Any]:
        if isinstance(image := values[0], Picture) and image.becomes_tensor and not image.statistics:
            image.statistics = self._statistics
            return values
        image = finished(image)
        if not isinstance(image, sw.Tensor) or not sw.isdtype(image.dtype, "real floating"):
            found = f"a {image.dtype} tensor" if isinstance(image, sw.Tensor) else type(image).__name__
            raise TypeError(f"Normalize: expected a float tensor, not {found}; put ToTensor() first")
        if image.ndim < 3 or any(len(x) not in (1, image.shape[-3]) for x in self._statistics):
            raise ValueError(f"Normalize: shape {image.shape} is not (..., {len(self.mean)}, H, W)")
        mean, std = (sw.asarray(x, image.dtype, device=image.device) for x in self._statistics)
        return [(image - mean) / std, *values[1:]]


def _bounds(amount: Jitter, name: str) -> tuple[float, float]:
    neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if isinstance(amount, Sequence):
        bounds = tuple(amount)
    else:
        bounds = (neutral - amount if name == "hue" else max(neutral - amount, 0), neutral + amount)
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(f"ColorJitter: {name} {amount} is no range within {least} to {most}")
    return bounds[0], bounds[1]


def _turn_hue(image: Image.Image, turns: float) -> Image.Image:
    if image.mode == "L":
        return image
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point([(level + round(turns * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


class ColorJitter(Transform):
    """Changes an 8-bit image's brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is a range of factors, or a number `x` for 1 - x to 1 + x. Hue is in turns, from -x to x, up to 0.5.
    """

    def __init__(
        self, brightness: Jitter = 0, contrast: Jitter = 0, saturation: Jitter = 0, hue: Jitter = 0
    ) -> None:
        self.brightness, self.contrast = _bounds(brightness, "brightness"), _bounds(contrast, "contrast")
        self.saturation, self.hue = _bounds(saturation, "saturation"), _bounds(hue, "hue")

    def apply(self, pictures: list[Picture]) -> None:
        pictures[0].expand_palette()
        pixels = pictures[0].settle()
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            raise TypeError(
                f"ColorJitter: expected 8-bit grey or RGB, not {pixels.shape[2]} channels of {pixels.dtype}; "
                "put it before ToTensor"
            )
        colours = 3 if pixels.shape[2] >= 3 else 1
        image, names = to_pillow(pixels[..., :colours]), [*_ENHANCERS, "hue"]
        rng().shuffle(names)
        for name in names:
            amount = rng().uniform(*getattr(self, name))
            if amount != (0 if name == "hue" else 1):
                image = _turn_hue(image, amount) if name == "hue" else _ENHANCERS[name](image).enhance(amount)
        jittered = pixels_of(image)
        pictures[0].replace(
            np.dstack([jittered, pixels[..., colours:]]) if pixels.shape[2] > colours else jittered
        )

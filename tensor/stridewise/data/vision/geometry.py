"""The transforms that move pixels. Sizes are (height, width)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from stridewise.data.checks import at_least
from stridewise.data.randomness import rng
from stridewise.data.vision.picture import Picture
from stridewise.data.vision.resizing import INTERPOLATIONS
from stridewise.data.vision.transform import Transform

Size = int | Sequence[int]

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CROP_ATTEMPTS = 10


def _numbers(value: Any, counts: Sequence[int], least: int, name: str, op: str) -> list[int]:
    numbers = list(value) if np.ndim(value) else [value]
    if len(numbers) not in counts:
        raise ValueError(f"{op}: {name} takes {' or '.join(map(str, counts))} numbers, not {value!r}")
    return [at_least(least, number, name, op) for number in numbers]


def pair(size: Size, op: str, name: str = "size", least: int = 1) -> tuple[int, int]:
    numbers = _numbers(size, (1, 2), least, name, op)
    return numbers[0], numbers[-1]


def _interpolation(choice: Any, antialias: bool, op: str) -> str:
    if not antialias:
        raise NotImplementedError(f"{op}: it always antialiases; use sw.nn.functional.interpolate not to")
    if isinstance(choice, int) and choice not in INTERPOLATIONS.values():
        raise ValueError(f"{op}: {choice} is no interpolation; give a size as one tuple, (height, width)")
    name = Image.Resampling(choice).name if isinstance(choice, int) else getattr(choice, "name", choice)
    if str(name).lower() not in INTERPOLATIONS:
        raise ValueError(f"{op}: unknown interpolation {choice!r}; choose from {', '.join(INTERPOLATIONS)}")
    return str(name).lower()


def _pad(
    picture: Picture, rows: tuple[int, int], columns: tuple[int, int], fill: Any = 0, mode: Any = "constant"
) -> None:
    if not any(rows + columns):
        return
    pixels = picture.settle()
    if mode != "constant":
        picture.replace(np.pad(pixels, (rows, columns, (0, 0)), mode))
        return
    height, width, channels = pixels.shape
    padded = np.full((height + sum(rows), width + sum(columns), channels), fill, pixels.dtype)
    padded[rows[0] : rows[0] + height, columns[0] : columns[0] + width] = pixels
    picture.replace(padded)


class Resize(Transform):
    """Resizes with antialiasing, to (height, width), or so that the shorter side is `size`.

    The longer side then stays within `max_size`. A mask takes its nearest pixel.
    """

    def __init__(
        self, size: Size, interpolation: Any = "bilinear", max_size: int | None = None, antialias: bool = True
    ) -> None:
        self.size, self.max_size = tuple(_numbers(size, (1, 2), 1, "size", "Resize")), max_size
        self.interpolation = _interpolation(interpolation, antialias, "Resize")
        if max_size is not None:
            if len(self.size) == 2:
                raise ValueError("Resize: max_size needs a size of one number, for the shorter side")
            at_least(self.size[0], max_size, "max_size", "Resize")

    def _target(self, height: int, width: int) -> tuple[int, int]:
        if len(self.size) == 2:
            return self.size[0], self.size[1]
        short, long = self.size[0], self.size[0] * max(height, width) // min(height, width)
        if self.max_size is not None and long > self.max_size:
            short, long = max(self.max_size * short // long, 1), self.max_size
        return (short, long) if height <= width else (long, short)

    def apply(self, pictures: list[Picture]) -> None:
        for picture in pictures:
            picture.resize(*self._target(*picture.size), self.interpolation)


class CenterCrop(Transform):
    """Keeps the middle of the image. One that is too small is padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = pair(size, "CenterCrop")

    def apply(self, pictures: list[Picture]) -> None:
        (height, width), (rows, columns) = self.size, pictures[0].size
        down, across = max(height - rows, 0), max(width - columns, 0)
        top, left = round((rows + down - height) / 2), round((columns + across - width) / 2)
        for picture in pictures:
            _pad(picture, (down // 2, down - down // 2), (across // 2, across - across // 2))
            picture.crop(top, left, height, width)


class RandomCrop(Transform):
    """Keeps a part at a random place, after any `padding`: one number, (x, y) or (left, top, right, bottom).

    Constant padding is `fill` in the image and `mask_fill` in its masks.
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        *,
        mask_fill: int = 0,
    ) -> None:
        self.size = pair(size, "RandomCrop")
        sides = _numbers(0 if padding is None else padding, (1, 2, 4), 0, "padding", "RandomCrop")
        self.padding = tuple(sides * (4 // len(sides)))
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"RandomCrop: padding_mode is one of {_PADDING_MODES}, not {padding_mode!r}")
        self.pad_if_needed, self.padding_mode = pad_if_needed, padding_mode
        self.fill, self.mask_fill = fill, mask_fill

    def apply(self, pictures: list[Picture]) -> None:
        (height, width), (left, top, right, bottom) = self.size, self.padding
        rows, columns = pictures[0].size[0] + top + bottom, pictures[0].size[1] + left + right
        down, across = max(height - rows, 0), max(width - columns, 0)
        if (down or across) and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop: can't take {self.size} from {(rows, columns)}; "
                "Resize first, or pass pad_if_needed=True"
            )
        # What is lacking is added on both sides, so that the image can land anywhere in the crop.
        y, x = (int(rng().integers(abs(room) + 1)) for room in (rows - height, columns - width))
        for picture in pictures:
            fill = self.mask_fill if picture.is_mask else self.fill
            _pad(
                picture, (top + down, bottom + down), (left + across, right + across), fill, self.padding_mode
            )
            picture.crop(y, x, height, width)


class RandomResizedCrop(Transform):
    """Resizes a random part, with a share of the area within `scale` and a shape within `ratio`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self.interpolation = _interpolation(interpolation, antialias, "RandomResizedCrop")
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1]:
                raise ValueError(
                    f"RandomResizedCrop: {name} must be (low, high), both positive, not {bounds}"
                )
        self.size, self.scale, self.ratio = pair(size, "RandomResizedCrop"), tuple(scale), tuple(ratio)

    def _draw_part(self, rows: int, columns: int) -> tuple[int, int, int, int]:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for share, shape, down, across in rng().random((_CROP_ATTEMPTS, 4)).tolist():
            area = rows * columns * (least + (most - least) * share)
            ratio = narrowest * (widest / narrowest) ** shape
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return int(down * (rows - height + 1)), int(across * (columns - width + 1)), height, width
        # The largest central part of an allowed shape.
        height = max(min(rows, round(columns / narrowest)), 1)
        width = max(min(columns, round(rows * widest)), 1)
        return (rows - height) // 2, (columns - width) // 2, height, width

    def apply(self, pictures: list[Picture]) -> None:
        part = self._draw_part(*pictures[0].size)
        for picture in pictures:
            picture.crop(*part)
            picture.resize(*self.size, self.interpolation)


class RandomHorizontalFlip(Transform):
    """Mirrors the image, left to right, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"RandomHorizontalFlip: p must be from 0 to 1, but is {p}")
        self.p = p

    def apply(self, pictures: list[Picture]) -> None:
        if rng().random() < self.p:
            for picture in pictures:
                picture.mirror()

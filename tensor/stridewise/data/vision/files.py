"""Image files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import stridewise as sw
from stridewise.data.vision.decoding import Encoded, check_mode
from stridewise.data.vision.picture import Picture, to_pillow
from stridewise.data.vision.resizing import Pixels
from stridewise.interop.atomic import replacing


def read_image(source: str | os.PathLike[str] | bytes, mode: str = "rgb") -> sw.Tensor:
    """An upright (C, H, W) tensor from a path or from a file's bytes: 8-bit RGB, whatever the file holds.

    `mode` may also be "rgba" or "gray", "unchanged" for the file's own channels and depth, or "mask" for
    class ids as (H, W).
    """
    mode = check_mode(mode, "read_image")
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError(f"read_image: expected a path or a file's bytes, not {type(source).__name__}")
    pixels = np.array(Encoded(source, mode).decode())
    return sw.asarray(pixels if mode == "mask" else np.atleast_3d(pixels).transpose(2, 0, 1))


def _storable(pixels: Pixels) -> Pixels:
    if pixels.dtype.kind in "iu":
        low, high = pixels.min(), pixels.max()
        is_deep = high > 255 or pixels.dtype == np.uint16
        if low < 0 or high > 65535 or (is_deep and pixels.shape[2] > 1):
            raise ValueError(
                f"write_image: can't store {pixels.dtype} values from {low} to {high}; "
                "colour takes 8 bits, and one channel up to 16"
            )
        return pixels.astype(np.uint16 if is_deep else np.uint8, copy=False)
    levels = pixels.astype(np.float32, casting="same_kind")
    if np.isnan(levels).any():
        raise ValueError("write_image: the image holds NaN; replace it first")
    return np.rint(levels.clip(0, 1) * 255).astype(np.uint8)


def write_image(image: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Saves a (C, H, W) tensor, an (H, W, C) array or a Pillow image, in the format that the suffix names.

    Floats are clipped to 0 to 1 and stored in 8 bits. `options`, such as `quality`, go to Pillow. The file is
    replaced whole or not at all.
    """
    if isinstance(image, str | os.PathLike):
        raise TypeError("write_image: the image comes first, and then the path")
    path = Path(path)
    if (kind := Image.registered_extensions().get(path.suffix.lower())) not in Image.SAVE:
        raise ValueError(
            f"write_image: Pillow writes no format with the suffix {path.suffix!r}; use .png or .jpg"
        )
    if not isinstance(image, Image.Image):
        pixels = Picture(image.cpu() if isinstance(image, sw.Tensor) else image, "write_image").pixels()
        if pixels.shape[2] > 4:
            raise ValueError(
                f"write_image: shape {image.shape} has {pixels.shape[2]} channels; "
                "a tensor is (C, H, W), and an array (H, W, C)"
            )
        image = to_pillow(_storable(pixels))
    if image.mode == "I;16" and kind not in ("PNG", "TIFF", "JPEG2000"):
        raise ValueError(f"write_image: {kind} can't hold 16-bit pixels; use .png or .tif")
    with replacing(path) as draft:
        image.save(draft, kind, **options)

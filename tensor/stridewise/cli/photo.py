"""Reads a photo as upright 8-bit RGB."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

SAMPLE = Path(__file__).with_name("rocket.jpg")
SAMPLE_CREDIT = "the launch of DSCOVR on a Falcon 9, by SpaceX, public domain"
MOST_PIXELS = 250_000_000  # above any phone's or camera's


class PhotoError(Exception):
    pass


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise PhotoError("its pixels are 32-bit numbers of no known range; save it with 8 or 16 bits")
    return image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")


def read_photo(path: Path, longest_side: int) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Height by width by 3, shrunk if a side is longer than `longest_side`."""
    pillows_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            image = _as_rgb(ImageOps.exif_transpose(file))
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise PhotoError(f"it has more than {MOST_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise PhotoError("it is not an image that Pillow can read; save it as JPEG or PNG") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise PhotoError(getattr(error, "strerror", None) or str(error)) from None
    finally:
        Image.MAX_IMAGE_PIXELS = pillows_limit
    image.thumbnail((longest_side, longest_side))
    return np.asarray(image)

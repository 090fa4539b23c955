"""From a file's bytes to an upright Pillow image in the mode that was asked for."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image

MODES = ("rgb", "rgba", "gray", "mask", "unchanged")
_PILLOW_MODES = {"rgb": "RGB", "rgba": "RGBA", "gray": "L"}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16")
_TURN = Image.Transpose
# By EXIF orientation: the cure, and whether it reverses the upright image's rows and its columns.
_ORIENTATIONS = {
    2: (_TURN.FLIP_LEFT_RIGHT, False, True),
    3: (_TURN.ROTATE_180, True, True),
    4: (_TURN.FLIP_TOP_BOTTOM, True, False),
    5: (_TURN.TRANSPOSE, False, False),
    6: (_TURN.ROTATE_270, False, True),
    7: (_TURN.TRANSVERSE, True, True),
    8: (_TURN.ROTATE_90, True, False),
}


class ImageError(OSError):
    """An image could not be read. `reason` is the message without the file's name."""

    reason = ""


def check_mode(mode: Any, op: str) -> str:
    name = {"l": "gray", "grey": "gray"}.get(str(mode).lower(), str(mode).lower())
    if name not in MODES:
        raise ValueError(f"{op}: unknown mode {mode!r}; choose from {', '.join(MODES)}")
    return name


def plain(image: Image.Image) -> Image.Image:
    """Grey or RGB, with any alpha, and at the image's own depth."""
    if image.mode in _PLAIN_MODES:
        return image
    if image.mode.startswith("I;16"):
        return Image.fromarray(np.asarray(image).astype(np.uint16))
    return image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")


def class_ids(image: Image.Image) -> Image.Image:
    """A mask's stored numbers: a palette's indices, not its colours."""
    if image.mode == "1":
        return Image.fromarray(np.asarray(image).astype(bool).astype(np.uint8))
    if image.mode == "P":
        return image
    if len(image.getbands()) == 1:
        return plain(image)
    if image.mode in ("LA", "PA"):
        return image.getchannel(0)
    pixels = np.asarray(image.convert("RGB"))
    if (pixels != pixels[..., :1]).any():
        raise ValueError("it holds colours, not class ids; save the mask as a greyscale or palette PNG")
    return Image.fromarray(pixels[..., 0])


def _at_full_range(file: Any) -> Image.Image:
    """Pillow holds a 16-bit PGM in 32 bits, and a 12-bit TIFF unscaled in 16."""
    if file.format == "PPM" and file.mode == "I":
        return Image.fromarray(np.asarray(file).astype(np.uint16))
    if file.format == "TIFF" and file.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
        return Image.fromarray((pixels := np.asarray(file)) << 4 | pixels >> 8)
    return file


def _in_mode(file: Image.Image, mode: str) -> Image.Image:
    if mode == "mask":
        return class_ids(file)
    image = plain(_at_full_range(file))
    if mode == "unchanged" or image.mode == _PILLOW_MODES[mode]:
        return image
    if image.mode in ("I", "F"):
        raise ValueError(
            "its pixels are 32-bit numbers of no known range; save it with 8 or 16 bits, "
            "or read it with mode='unchanged'"
        )
    if image.mode == "I;16":  # Pillow would clip these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert(_PILLOW_MODES[mode])


class Encoded:
    """An opened image. A JPEG waits to be decoded, since that can be done at a reduced scale."""

    def __init__(self, source: Any, mode: str) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self._name, data = "the image", bytes(source)
        else:
            self._name = repr(os.fspath(source))
            with open(source, "rb", buffering=0) as file:
                data = file.readall()
        self._mode = mode
        with self._explaining():
            if not data:
                raise ValueError("it is empty")
            self._file = Image.open(io.BytesIO(data))
            if self._file.format == "EPS":  # Pillow would hand it to Ghostscript
                raise ValueError("it is PostScript, which is a program; save it as JPEG or PNG")
            self._file.decodermaxblock = max(len(data), self._file.decodermaxblock)  # one release of the GIL
            self.can_reduce = self._file.format in ("JPEG", "MPO") and mode != "mask"
            if not self.can_reduce:
                self._file.load()  # which turns a TIFF upright by itself
            self._orientation = self._read_orientation()
        width, height = self._file.size
        self.size = (width, height) if self._orientation in (5, 6, 7, 8) else (height, width)

    def _read_orientation(self) -> Any:
        try:
            return self._file.getexif().get(ExifTags.Base.Orientation)
        except (SyntaxError, struct.error):  # viewers show a photo with damaged metadata as it is stored
            return None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            limit = f"{Image.MAX_IMAGE_PIXELS:,} pixels, the limit in PIL.Image.MAX_IMAGE_PIXELS"
            raise self._error(f"it has more than {limit}") from error
        except Image.UnidentifiedImageError:
            raise self._error("it is not an image that Pillow can read; save it as JPEG or PNG") from None
        except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
            raise self._error(str(error)) from error

    def _error(self, reason: str) -> ImageError:
        error = ImageError(f"can't read {self._name}: {reason}")
        error.reason = reason
        return error

    def reduce(self, most: int) -> tuple[int, float, float]:
        """Ask for a scale down to 1/`most`. Gives the divisor, and where row and column 0 then start."""
        width, height = self._file.size
        most = 1 << most.bit_length() - 1
        drafted = self._file.draft(None, (max(width // most, 1), max(height // most, 1)))
        divisor = round(width / drafted[1][2]) if drafted else 1
        # The last pixel stored may be a part of one, and turning the image can bring it to the front.
        reversals = _ORIENTATIONS.get(self._orientation, (None, False, False))[1:]
        top, left = (
            -size % divisor / divisor * flag for size, flag in zip(self.size, reversals, strict=True)
        )
        return divisor, top, left

    def decode(self) -> Image.Image:
        with self._explaining():
            self._file.load()
            image = _in_mode(self._file, self._mode)
            if self._orientation not in _ORIENTATIONS:
                return image
            image = image.transpose(_ORIENTATIONS[self._orientation][0])
            image.info = {}  # or the user's own `exif_transpose` would turn it again
            return image

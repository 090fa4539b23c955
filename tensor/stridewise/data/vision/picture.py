"""An image with work pending. Transforms only note their steps here, so that several become one pass."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import stridewise as sw
from stridewise.data.deferred import Deferred
from stridewise.data.vision.arrow import padded_rgb
from stridewise.data.vision.decoding import Encoded, class_ids, plain
from stridewise.data.vision.resizing import Pixels, resized
from stridewise.data.vision.scaling import scale_into, white_of
from stridewise_kernels.cpu.pixels import Sampling


class _Span(NamedTuple):
    """On one axis, `length` pixels from `start` become `scaled`, of which `kept` from `first` stay."""

    start: int
    length: int
    scaled: int
    first: int
    kept: int

    @classmethod
    def whole(cls, size: int) -> _Span:
        return cls(0, size, size, 0, size)

    def cropped(self, first: int, count: int) -> _Span:
        return _Span(self.start, self.length, self.scaled, self.first + first, count)

    def resized(self, size: int) -> _Span:
        return _Span(self.start + self.first, self.kept, size, 0, size)

    def sampling(self, divisor: int, offset: float, is_mirrored: bool = False) -> tuple[slice, Sampling]:
        """The part to read of a source that was decoded at 1/`divisor` scale, and how to sample it."""
        start, step = self.start / divisor + offset, self.length / divisor / self.scaled
        low, high = math.floor(start), math.ceil((self.start + self.length) / divisor + offset)
        origin = start - low + (self.first + self.kept * is_mirrored) * step
        return slice(low, high), Sampling(high - low, self.kept, origin, -step if is_mirrored else step)


class _Palette(NamedTuple):
    colours: list[int]
    mode: str
    info: dict[Any, Any]  # which may say that some are transparent

    @classmethod
    def of(cls, image: Image.Image) -> _Palette:
        image.load()
        mode = "RGBA" if image.palette and image.palette.mode == "RGBA" else "RGB"
        return cls(image.getpalette(mode) or [], mode, image.info)

    def applied_to(self, indices: Image.Image) -> Image.Image:
        indices.putpalette(self.colours, self.mode)
        indices.info = dict(self.info)
        return indices


class Picture(Deferred):
    """Pending, in this order: a crop, a resize, a crop, a mirror, `ToTensor`, `Normalize`."""

    def __init__(self, image: Any, op: str, is_mask: bool = False, may_reduce: bool = False) -> None:
        self.is_mask, self._may_reduce = is_mask, may_reduce
        self._kind, self._is_flat = "pillow", False
        self._palette: _Palette | None = None
        self.becomes_tensor = False
        self.statistics: tuple[sw.Tensor, ...] = ()  # the mean and the standard deviation
        if isinstance(image, Image.Image):
            if image.mode == "P":  # it may be a mask that comes alone, so its indices are kept
                self._palette = _Palette.of(image)
            else:
                image = class_ids(image) if is_mask else plain(image)
            self._restart(image, image.height, image.width)
        elif isinstance(image, Encoded):
            self._restart(image, *image.size)
        else:
            self.replace(self._adopt(image, op))

    def _adopt(self, image: Any, op: str) -> Pixels:
        if not isinstance(image, sw.Tensor | np.ndarray):
            raise TypeError(
                f"{op}: expected a Pillow image, a tensor or an array, not {type(image).__name__}; "
                "read a file with read_image first"
            )
        self._kind, self._is_flat = "tensor" if isinstance(image, sw.Tensor) else "array", image.ndim == 2
        if image.ndim not in (2, 3) or not image.size:
            axes = "(C, H, W)" if self._kind == "tensor" else "(H, W, C)"
            raise ValueError(f"{op}: expected one image, as {axes} or (H, W), not shape {image.shape}")
        pixels = image.numpy() if isinstance(image, sw.Tensor) else image
        if self._is_flat:
            return pixels[..., None]
        return pixels.transpose(1, 2, 0) if self._kind == "tensor" else pixels

    def _restart(self, source: Encoded | Image.Image | Pixels, height: int, width: int) -> None:
        self._source, self._rows, self._columns = source, _Span.whole(height), _Span.whole(width)
        self._interpolation: str | None = None
        self._is_mirrored = False

    def replace(self, pixels: Pixels) -> None:
        self._restart(pixels, *pixels.shape[:2])

    @property
    def size(self) -> tuple[int, int]:
        return self._rows.kept, self._columns.kept

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        if self._is_mirrored:
            left = self._columns.kept - left - width
        self._rows, self._columns = self._rows.cropped(top, height), self._columns.cropped(left, width)

    def mirror(self) -> None:
        self._is_mirrored = not self._is_mirrored

    def resize(self, height: int, width: int, interpolation: str) -> None:
        if (height, width) == self.size:
            return
        interpolation = "nearest" if self.is_mask or self._palette else interpolation
        # The nearest pixel can be a tie, which a mirror would break the other way.
        if self._interpolation or self.becomes_tensor or (self._is_mirrored and interpolation == "nearest"):
            self.settle()
        self._rows, self._columns = self._rows.resized(height), self._columns.resized(width)
        self._interpolation = interpolation

    def expand_palette(self) -> None:
        """Before any step that reads values as colours."""
        if self._palette and not self.is_mask:
            image, self._palette = plain(self.finished()), None
            self._restart(image, image.height, image.width)

    def settle(self) -> Pixels:
        """Do all that is pending."""
        if self.becomes_tensor:
            self.replace(self._adopt(self.finished(), "ToTensor"))
            self.becomes_tensor, self.statistics = False, ()
        return self.pixels()

    def pixels(self) -> Pixels:
        """Do the pending geometry. The result may be a view of the source."""
        source, rows, columns = self._source, self._rows, self._columns
        divisor, top, left = 1, 0.0, 0.0
        if isinstance(source, Encoded):
            most = min(rows.length // rows.scaled, columns.length // columns.scaled)
            if self._may_reduce and source.can_reduce and most > 1 and self._interpolation != "nearest":
                divisor, top, left = source.reduce(most)
            source = source.decode()
        if self._interpolation:
            stored, channels = _stored_pixels(source)
            row_range, row_sampling = rows.sampling(divisor, top)
            column_range, column_sampling = columns.sampling(divisor, left, self._is_mirrored)
            window = stored[row_range, column_range]
            pixels = resized(window, channels, row_sampling, column_sampling, self._interpolation)
        else:
            y, x, (height, width) = rows.first, columns.first, self.size
            if isinstance(source, Image.Image):  # cropped there, so that the rest is not kept alive
                whole = source.size == (width, height)
                pixels = pixels_of(source if whole else source.crop((x, y, x + width, y + height)))
            else:
                pixels = source[y : y + height, x : x + width]
            pixels = pixels[:, ::-1] if self._is_mirrored else pixels
        self.replace(pixels)
        return pixels

    def resolved(self) -> Any:
        """Itself, decoded and resized, if the rest can go straight into a batch. Otherwise the result."""
        if not self.becomes_tensor or self.is_mask:
            return self.finished()
        self._prepare()
        return self

    def _prepare(self) -> None:
        self._planes = sw.asarray(self.pixels().transpose(2, 0, 1))
        self.shape, self.dtype = self._planes.shape, sw.float32
        white_of(self._planes)
        for statistic in self.statistics:
            if len(statistic) not in (1, self.shape[0]):
                raise ValueError(f"Normalize: the image has {self.shape[0]} channels, not {len(statistic)}")

    def write(self, out: sw.Tensor) -> None:
        scale_into(out, self._planes, self.statistics)

    def finished(self) -> Any:
        """A new image of the kind that was given, or a tensor after `ToTensor`."""
        if self.becomes_tensor and not self.is_mask:
            self._prepare()
            self.write(out := sw.empty(self.shape, sw.float32))
            return out
        pixels = self.pixels()
        is_flat = pixels.shape[2] == 1 and (self._is_flat or self._kind == "pillow")
        if self.becomes_tensor or self._kind == "tensor":
            planes = pixels[..., 0] if is_flat else pixels.transpose(2, 0, 1)
            is_ids = self.becomes_tensor and pixels.dtype.kind in "biu"
            return sw.asarray(np.array(planes, np.int64 if is_ids else None, order="C"))
        if self._kind == "array":
            return np.array(pixels[..., 0] if is_flat else pixels, order="C")
        image = to_pillow(pixels)
        return self._palette.applied_to(image) if self._palette else image


def _stored_pixels(source: Image.Image | Pixels) -> tuple[Pixels, int]:
    """The pixels and how many of their channels count. Pillow pads RGB to four bytes, which is quickest."""
    if isinstance(source, Image.Image) and source.mode == "RGB":
        return padded_rgb(source), 3
    pixels = pixels_of(source)
    return pixels, pixels.shape[2]


def pixels_of(image: Image.Image | Pixels) -> Pixels:
    return np.atleast_3d(np.asarray(image))


def to_pillow(pixels: Pixels) -> Image.Image:
    # Our kernel interleaves planes many times faster than NumPy does.
    packed = sw.asarray(pixels).contiguous().numpy()
    return Image.fromarray(packed[..., 0] if packed.shape[2] == 1 else packed)

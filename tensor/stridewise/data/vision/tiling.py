"""Cutting a large image into overlapping tiles, and joining a model's results for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.data.vision.geometry import Size, pair


class _Axis:
    def __init__(self, extent: int, tile: int, overlap: int) -> None:
        self.length = min(tile, extent)
        self.starts = [*range(0, extent - self.length, tile - overlap), extent - self.length]
        self.parts = [slice(start, start + self.length) for start in self.starts]
        ramp = np.minimum(np.arange(self.length), np.arange(self.length)[::-1]) + 1.0
        totals = np.zeros(extent)
        for part in self.parts:
            totals[part] += ramp
        # Each pixel's weights sum to one along each axis, and so they do over the grid.
        self.weights = np.stack([ramp / totals[part] for part in self.parts])
        # Where one tile's centre becomes nearer than the last one's.
        self.seams = [0, *((a + b + self.length) // 2 for a, b in pairwise(self.starts)), extent]


class SlidingWindow:
    """Tiles of `size` that cover an image of `image_size`. Neighbours share at least `overlap` pixels.

    The last tile of each row and column is moved back to fit, and only an image smaller than a tile is
    padded, with zeros. `origins` lists each tile's (top, left), row by row.
    """

    def __init__(self, image_size: Size, size: Size, overlap: Size = 0) -> None:
        self.image_size = pair(image_size, "SlidingWindow", "image_size")
        self.size = pair(size, "SlidingWindow")
        self.overlap = pair(overlap, "SlidingWindow", "overlap", least=0)
        if any(shared >= tile for shared, tile in zip(self.overlap, self.size, strict=True)):
            raise ValueError(
                f"SlidingWindow: the overlap {self.overlap} must be less than the size {self.size}"
            )
        self._rows, self._columns = map(_Axis, self.image_size, self.size, self.overlap)
        self.origins = list(product(self._rows.starts, self._columns.starts))

    def __len__(self) -> int:
        return len(self.origins)

    def tiles(self, image: Any) -> Iterator[sw.Tensor]:
        """The tiles of a (..., H, W) tensor one by one, as views where no padding is needed."""
        image = sw.asarray(image)
        if image.shape[-2:] != self.image_size:
            raise ValueError(f"SlidingWindow: shape {image.shape} does not end in {self.image_size}")
        for rows, columns in product(self._rows.parts, self._columns.parts):
            tile = image[..., rows, columns]
            if tile.shape[-2:] != self.size:
                part, tile = tile, sw.zeros((*image.shape[:-2], *self.size), image.dtype, device=image.device)
                tile[..., : self._rows.length, : self._columns.length] = part
            yield tile

    def split(self, image: Any) -> sw.Tensor:
        """All the tiles, stacked along a new first axis."""
        return sw.stack(list(self.tiles(image)))

    def stitch(self, tiles: Iterable[Any]) -> sw.Tensor:
        """The image from its tiles, which may have other channels than were split, and may come one by one.

        Floats are blended, with weights that fall towards a tile's edges. Integers, such as class ids, come
        from the tile whose centre is nearest.
        """
        rows, columns, count = self._rows, self._columns, 0
        for count, tile in enumerate(map(sw.asarray, tiles), 1):
            if count == 1:
                shape, dtype = (*tile.shape[:-2], *self.size), tile.dtype
                is_blended = not sw.isdtype(dtype, ("bool", "integral"))
                total = sw.result_type(dtype, sw.float32) if is_blended else dtype
                image = sw.zeros((*shape[:-2], *self.image_size), total, device=tile.device)
                if is_blended:
                    down, across = (sw.asarray(x.weights, total, device=tile.device) for x in (rows, columns))
            if count > len(self):
                break
            if (tile.shape, tile.dtype) != (shape, dtype):
                raise ValueError(
                    f"SlidingWindow: tile {count - 1} is {tile.dtype} {tile.shape}, not {dtype} {shape}"
                )
            (i, j), (top, left) = divmod(count - 1, len(columns.starts)), self.origins[count - 1]
            if is_blended:
                weights = down[i, :, None] * across[j]
                image[..., rows.parts[i], columns.parts[j]] += (
                    tile[..., : rows.length, : columns.length] * weights
                )
            else:
                (y, y_end), (x, x_end) = rows.seams[i : i + 2], columns.seams[j : j + 2]
                image[..., y:y_end, x:x_end] = tile[..., y - top : y_end - top, x - left : x_end - left]
        if count != len(self):
            raise ValueError(
                f"SlidingWindow: expected {len(self)} tiles, but got {'more' if count > len(self) else count}"
            )
        return sw.asarray(image, dtype)

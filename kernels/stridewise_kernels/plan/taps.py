"""Which source positions each result reads along one axis, and with what weights.

Pooling, resizing and padding differ only in these tables, and their gradients in the tables' transposes.
Each map below is a hashable description of one axis, with its `length` and `taps` for a source's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
MOST_TAPS = 1 << 25  # along one axis

COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric"),
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


class Taps(NamedTuple):
    """A sparse matrix from `size` sources to `length` results, with its entries in the order of results."""

    length: int
    size: int
    results: Array
    positions: Array
    weights: Array

    @property
    def bounds(self) -> Array:
        """Where each result's entries start, and where the last one's end."""
        return np.searchsorted(self.results, np.arange(self.length + 1))

    def transposed(self) -> Taps:
        return _in_order(self.size, self.length, self.positions, self.results, self.weights)


def _in_order(length: int, size: int, results: Array, positions: Array, weights: Array) -> Taps:
    order = np.argsort(results, kind="stable")
    return Taps(length, size, results[order], positions[order], weights[order])


def check_count(count: int) -> None:
    if count > MOST_TAPS:
        raise ValueError(
            f"pooling or resizing would read {count:,} positions along one axis, and the limit is "
            f"{MOST_TAPS:,}; work on shorter pieces of it"
        )


def _spread(starts: Array, count: int, step: int = 1) -> Array:
    check_count(len(starts) * count)
    return starts[:, None] + np.arange(count) * step


def _nonzero(size: int, positions: Array, weights: Any) -> Taps:
    """From a row of positions for each result. A weight of zero is no tap, so it spreads no infinity."""
    weights = np.broadcast_to(weights, positions.shape)
    kept = np.nonzero(weights)
    return Taps(len(positions), size, kept[0], positions[kept].astype(np.int64), weights[kept].astype(float))


def identity(size: int) -> Taps:
    return Taps(size, size, np.arange(size), np.arange(size), np.ones(size))


def crossed(outer: Taps, inner: Taps) -> Taps:
    """Two axes as one, in C's order."""
    check_count(len(outer.results) * len(inner.results))
    return _in_order(
        outer.length * inner.length,
        outer.size * inner.size,
        np.add.outer(outer.results * inner.length, inner.results).ravel(),
        np.add.outer(outer.positions * inner.size, inner.positions).ravel(),
        np.multiply.outer(outer.weights, inner.weights).ravel(),
    )


class Window(NamedTuple):
    """A sliding window. Its weights divide by `divisor`, or else by how many positions count."""

    width: int
    stride: int
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil_mode: bool = False
    counts_padding: bool = True
    divisor: int | None = None

    def length_for(self, size: int) -> int:
        room = size + self.before + self.after - self.dilation * (self.width - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < size + self.before)  # none may start in the padding at the end

    def taps(self, size: int) -> Taps:
        starts = np.arange(self.length_for(size)) * self.stride - self.before
        positions = _spread(starts, self.width, self.dilation)
        is_inside = (positions >= 0) & (positions < size)
        counted = positions < size + self.after if self.counts_padding else is_inside
        return _nonzero(size, positions, is_inside / (self.divisor or counted.sum(1, keepdims=True).clip(1)))


class Adaptive(NamedTuple):
    """Windows that share the axis as evenly as whole positions can."""

    length: int

    def length_for(self, size: int) -> int:
        return self.length

    def taps(self, size: int) -> Taps:
        edges = np.arange(self.length + 1) * size
        starts, stops = edges[:-1] // self.length, -(-edges[1:] // self.length)
        positions = _spread(starts, (stops - starts).max())
        return _nonzero(size, positions, (positions < stops[:, None]) / (stops - starts)[:, None])


class Border(NamedTuple):
    """Padding by "reflect", "replicate" or "circular". A negative amount crops."""

    before: int
    after: int
    mode: str

    def length_for(self, size: int) -> int:
        return size + self.before + self.after

    def taps(self, size: int) -> Taps:
        at = _spread(np.arange(-self.before, size + self.after), 1)
        if self.mode == "circular":  # of what cropping leaves
            low, high = max(-self.before, 0), size + min(self.after, 0)
            at = low + (at - low) % (high - low)
        elif self.mode == "reflect":
            at = size - 1 - abs(at % max(2 * size - 2, 1) - (size - 1))
        return _nonzero(size, at.clip(0, size - 1), 1)


class Scaling(NamedTuple):
    """Resizing by "nearest", "linear" or "cubic", with the options of ONNX's Resize.

    `scale` is results for each source, and by default the ratio of the lengths. `is_single` finds the source
    coordinates as PyTorch does, by a float32 product, which decides the ties of "nearest".
    """

    length: int
    mode: str
    scale: float | None = None
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    is_single: bool = False

    def length_for(self, size: int) -> int:
        return self.length

    def _coordinates(self, size: int) -> Array:
        if self.coordinates not in COORDINATES:
            raise ValueError(f"resize: coordinates must be one of {COORDINATES}, not {self.coordinates!r}")
        sources, results = (1, self.scale) if self.scale else (size, self.length)
        exact_length = size * self.scale if self.scale else self.length
        if self.coordinates == "align_corners":
            sources, results = (size - 1, exact_length - 1) if self.length > 1 else (0, 1)
        at = np.arange(self.length) + 0.5 * ("half_pixel" in self.coordinates)
        at = at.astype("f") * np.float32(sources / results) if self.is_single else at * sources / results
        if self.coordinates in ("align_corners", "asymmetric", "tf_half_pixel_for_nn"):
            return at.astype(float)
        if self.coordinates == "pytorch_half_pixel" and self.length == 1:
            return np.zeros(1)
        shift = size / 2 * (1 - self.length / exact_length) * (self.coordinates == "half_pixel_symmetric")
        return at.astype(float) + (shift - 0.5)

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a = self.cubic_coefficient
        near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
        return np.where(distance < 1, near, far * (distance < 2))

    def taps(self, size: int) -> Taps:
        at = self._coordinates(size)
        if self.mode == "nearest":
            return _nonzero(size, ROUNDINGS[self.rounding](at).clip(0, size - 1)[:, None], 1)
        stretch = max(1 / (self.scale or self.length / size), 1) if self.antialias else 1
        reach = math.ceil(stretch * {"linear": 1, "cubic": 2}[self.mode])
        positions = _spread(np.floor(at) - (reach - 1), 2 * reach)
        weights = self._filter(abs(positions - at[:, None]) / stretch)
        if self.exclude_outside:
            weights *= (positions >= 0) & (positions < size)
        totals = weights.sum(1, keepdims=True)
        return _nonzero(size, positions.clip(0, size - 1), weights / np.where(totals, totals, 1))


AxisMap = Window | Adaptive | Border | Scaling

"""Cuts a photo into patches and lets each attend to the others, compiled by Stridewise and in NumPy."""

from __future__ import annotations

import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import stridewise as sw
from stridewise.data import vision

SAMPLE = Path(__file__).with_name("rocket.jpg")
SAMPLE_CREDIT = "the launch of DSCOVR on a Falcon 9, by SpaceX, public domain"
MOST_PIXELS = 250_000_000  # above any phone's or camera's
PATCH = 16
LONGEST_SIDE = 1024  # attention takes memory by the square of the number of patches
_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
_SHARPNESS = 10.0
_TOLERANCE = 1e-3
_TIMING_SECONDS = 0.3


@sw.compile
def attend(pixels: sw.Tensor, patch: int) -> tuple[sw.Tensor, sw.Tensor]:
    """The attention of each patch to every other, by cosine similarity, and the patch that it likes best."""
    image = pixels.permute(2, 0, 1).contiguous().div(255).sub(_MEAN).div(_STD)
    patches = image.unfold(1, patch, patch).unfold(2, patch, patch).permute(1, 2, 0, 3, 4)
    patches = patches.reshape(-1, 3 * patch * patch)
    patches = patches * sw.rsqrt(patches.square().sum(axis=1, keepdims=True))
    scores = (patches * _SHARPNESS) @ patches.T
    scores.diagonal().fill_(-sw.inf)
    attention = sw.softmax(scores, axis=1)
    return attention, attention.argmax(axis=1)


def attend_in_numpy(pixels: Any, patch: int) -> tuple[Any, Any]:
    image = (np.ascontiguousarray(pixels.transpose(2, 0, 1)) / np.float32(255) - _MEAN) / _STD
    rows, columns = image.shape[1] // patch, image.shape[2] // patch
    patches = image[:, : rows * patch, : columns * patch].reshape(3, rows, patch, columns, patch)
    patches = patches.transpose(1, 3, 0, 2, 4).reshape(rows * columns, -1)
    patches = patches / np.sqrt(np.square(patches).sum(axis=1, keepdims=True))
    scores = (patches * _SHARPNESS) @ patches.T
    np.fill_diagonal(scores, -np.inf)
    scores -= scores.max(axis=1, keepdims=True)
    attention = np.exp(scores, out=scores)
    attention /= attention.sum(axis=1, keepdims=True)
    return attention, attention.argmax(axis=1)


def relative_error(attention: Any, best: Any, expected: Any) -> float:
    """Patches may tie, as those of a clear sky do, so a match is right if its weight is the greatest."""
    chosen = np.take_along_axis(expected, best[:, None], axis=1)[:, 0]
    greatest = expected.max(axis=1)
    return float(np.max([np.abs(attention - expected).max(axis=1) / greatest, 1 - chosen / greatest]))


def _median_seconds(call: Callable[[], object]) -> float:
    time.sleep(0.15)  # the other library's threads spin for a while, and would take a core
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < _TIMING_SECONDS:
        started = time.perf_counter()
        call()
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)


def _read(path: Path) -> np.ndarray[Any, Any]:
    """Height by width by 3, shrunk if a side is too long."""
    pillows_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            image = vision.read_image(path)
    finally:
        Image.MAX_IMAGE_PIXELS = pillows_limit
    if max(image.shape) > LONGEST_SIDE:
        image = vision.Resize(LONGEST_SIDE, max_size=LONGEST_SIDE)(image)
    if image.shape[1:] == (1, 1):
        raise vision.ImageError("it has one pixel, and matching needs at least two patches")
    return np.ascontiguousarray(image.numpy().transpose(1, 2, 0))


def _show(path: Path, pixels: np.ndarray[Any, Any]) -> bool:
    height, width = pixels.shape[:2]
    patch = min(PATCH, height, width, max(height, width) // 2)
    columns = width // patch
    name = f"{path.name} ({SAMPLE_CREDIT})" if path == SAMPLE else repr(str(path))
    print(
        f"{name}\n{width} x {height} pixels, {height // patch * columns} patches of {patch} x {patch}\n",
        flush=True,
    )

    started = time.perf_counter()
    report = sw.explain(attend, pixels, patch)
    first_call = time.perf_counter() - started
    for launch in report.launches:
        print(f"  {launch.op}\n    {launch.kernel:23} {launch.reason}")
    attention, best = (x.numpy() for x in report.result)
    print()
    for index in sorted({0, len(best) // 2, len(best) - 1}):
        place, match = divmod(index, columns), divmod(int(best[index]), columns)
        print(
            f"  patch {place} best matches {match}, with {attention[index, best[index]]:.1%} of its attention"
        )

    error = relative_error(attention, best, attend_in_numpy(pixels, patch)[0])
    agrees = error <= _TOLERANCE
    print(
        f"\nCheck against NumPy: {'passed' if agrees else 'FAILED'} (largest relative difference {error:.1e})"
    )
    ours, theirs = (_median_seconds(partial(f, pixels, patch)) for f in (attend, attend_in_numpy))
    print(f"Stridewise {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms: {theirs / ours:.2f}x NumPy's speed")
    print(f"The first call, which compiles or loads the kernels, took {first_call:.2f} s\n")
    return agrees


def run(paths: Sequence[Path]) -> int:
    """1 if a check failed, and 2 if a file could not be used. The other files are still shown."""
    status = 0
    for path in paths or [SAMPLE]:
        try:
            pixels = _read(path)
        except OSError as error:
            reason = getattr(error, "reason", None) or error.strerror or error
            print(f"stridewise demo: can't use {str(path)!r}: {reason}", file=sys.stderr)
            status = 2
        else:
            status = max(status, 0 if _show(path, pixels) else 1)
    return status

"""Whole epochs from `sw.data.DataLoader`, beside PyTorch's."""

import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from stridewise_bench.cases import photos
from stridewise_bench.cases.case import Case
from stridewise_bench.cases.operand import f32, i64, mask
from stridewise_bench.libraries import Library
from stridewise_bench.results import OURS

_PHOTOS_A_BATCH = 16
_PATCH = 7

NOTES = [
    "A loader's time is one epoch's. PyTorch's has whichever worker count was fastest in a trial, and keeps "
    "its workers between epochs. In place of torchvision it makes the same Pillow and PyTorch calls."
]

Batches = list[list[np.ndarray]]


def _drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def _seconds_of(batches: Iterable[Any], limit: float) -> float:
    """Gives up once it has passed the limit."""
    started = time.perf_counter()
    for _ in batches:
        if time.perf_counter() - started > limit:
            break
    return time.perf_counter() - started


def _epochs(
    library: Library, batches: Callable[[], Iterable[Any]], summary: Callable[[Batches], Any]
) -> Callable[[], Any]:
    """The first call gives a summary of its batches to be checked. Later ones keep none."""
    summaries = iter([summary])

    def epoch() -> Any:
        if summarise := next(summaries, None):
            arrays = summarise([[np.array(library.to_numpy(x)) for x in batch] for batch in batches()])
            return [library.adopt(np.ascontiguousarray(array)) for array in arrays]
        return _drain(batches())

    return epoch


def _fastest_of_torch(
    library: Library, dataset: Any, batch_size: int, shuffle: bool
) -> Callable[[], Iterable[Any]]:
    torch, on_gpu = library.module, library.device != "cpu"
    threads = torch.get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # More workers than threads are fair only if there are no more cores for them to take.
    counts = {0, threads, *([threads + 1, 2 * threads] if threads == cores else [])}

    best, loader = math.inf, list[Any]()
    for workers in sorted(counts, reverse=True):
        with warnings.catch_warnings(action="ignore"):  # of more workers than cores
            tried = torch.utils.data.DataLoader(
                dataset,
                batch_size,
                shuffle,
                num_workers=workers,
                persistent_workers=workers > 0,
                pin_memory=on_gpu,
            )
            _seconds_of(tried, best)
        if (seconds := _seconds_of(tried, best)) < best:
            best, loader = seconds, tried
    if on_gpu:
        return lambda: ([x.to(library.device, non_blocking=True) for x in batch] for batch in loader)
    return lambda: loader


def _ours(library: Library, dataset: Any, batch_size: int, shuffle: bool) -> Callable[[], Iterable[Any]]:
    sw, device = library.module, None if library.device == "cpu" else library.device
    loader = sw.data.DataLoader(dataset, batch_size, shuffle, num_workers=sw.get_num_threads(), device=device)
    return lambda: loader


@lru_cache(maxsize=1)
def _folder(count: int, height: int, width: int) -> tuple[Any, list[Path], list[int]]:
    """The first result keeps the folder from being removed."""
    root, labels = (
        tempfile.TemporaryDirectory(prefix="stridewise-bench-"),
        [4 * i // count for i in range(count)],
    )
    return root, photos.write_photos(Path(root.name), labels, height, width), labels


def pipeline(vision: Any, is_training: bool) -> Any:
    if is_training:
        steps = [vision.RandomResizedCrop(photos.SIDE), vision.RandomHorizontalFlip()]
    else:
        steps = [vision.Resize(photos.RESIZED), vision.CenterCrop(photos.SIDE)]
    return vision.Compose([*steps, vision.ToTensor(), vision.Normalize(photos.MEAN, photos.STD)])


def _patch_means(planes: np.ndarray) -> np.ndarray:
    """A reduced decode moves single pixels at sharp edges by tens of levels, but keeps their local mean."""
    patches = photos.SIDE // _PATCH
    return planes.reshape(*planes.shape[:-2], patches, _PATCH, patches, _PATCH).mean((-3, -1))


def photo_folder(name: str, count: int, height: int, width: int, is_training: bool, tolerance: float) -> Case:
    """The operands give only the count and the size. Random crops are checked by labels and shape."""

    def summary(batches: Batches) -> list[np.ndarray]:
        labels = np.concatenate([labels for _, labels in batches])
        if is_training:
            return [np.sort(labels), np.array(batches[0][0].shape[1:])]
        return [labels, np.concatenate([_patch_means(x) for x, _ in batches])]

    def reference(files: np.ndarray, frame: np.ndarray) -> list[np.ndarray]:
        _, paths, labels = _folder(len(files), *frame.shape)
        if is_training:
            return [np.array(labels), np.array([3, photos.SIDE, photos.SIDE])]
        crops = (np.asarray(photos.for_evaluation(photos.opened(path))) for path in paths)
        pixels = np.stack([_patch_means(crop.transpose(2, 0, 1)) for crop in crops]).transpose(0, 2, 3, 1)
        return [np.array(labels), ((pixels / 255 - photos.MEAN) / photos.STD).transpose(0, 3, 1, 2)]

    def set_up(library: Library, files: np.ndarray, frame: np.ndarray) -> Callable[[], Any]:
        root, paths, labels = _folder(len(files), *frame.shape)
        if library.name == OURS:
            data = library.module.data
            make = partial(_ours, library, data.ImageFolder(root.name, pipeline(data.vision, is_training)))
        else:
            make = partial(_fastest_of_torch, library, photos.TorchPhotos(paths, labels, is_training))
        return _epochs(library, make(_PHOTOS_A_BATCH, is_training), summary)

    steps = "RandomResizedCrop, flip" if is_training else "Resize, CenterCrop"
    return Case(
        name,
        (mask(count), mask(height, width)),
        dict.fromkeys((OURS, "torch"), set_up),
        reference,
        axes="n,hw",
        reads=0,
        description=f"ImageFolder: {steps}, ToTensor, Normalize",
        tolerance=tolerance,
    )


def shuffled_rows(name: str, count: int, width: int, batch_size: int) -> Case:
    def in_order(rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        order = np.lexsort((rows[:, 1], rows[:, 0], labels))
        return [rows[order], labels[order]]

    def set_up(library: Library, rows: np.ndarray, labels: np.ndarray) -> Callable[[], Any]:
        module = library.module
        if library.name == OURS:
            make = partial(_ours, library, module.data.TensorDataset(rows, labels))
        else:
            dataset = module.utils.data.TensorDataset(module.from_numpy(rows), module.from_numpy(labels))
            make = partial(_fastest_of_torch, library, dataset)
        return _epochs(
            library,
            make(batch_size, True),
            lambda batches: in_order(*map(np.concatenate, zip(*batches, strict=True))),
        )

    return Case(
        name,
        (f32(count, width), i64(count)),
        dict.fromkeys((OURS, "torch"), set_up),
        in_order,
        axes="nw,n",
        description=f"TensorDataset, shuffled, in batches of {batch_size}",
    )


CASES = [
    # A level of 255 is 0.017 once normalised. Pillow may differ by one, and a reduced decode by several.
    photo_folder("JPEG evaluation", 256, 375, 500, is_training=False, tolerance=0.03),
    photo_folder("JPEG training", 256, 375, 500, is_training=True, tolerance=0),
    photo_folder("large JPEG evaluation", 64, 1200, 1600, is_training=False, tolerance=0.1),
    shuffled_rows("rows by 32", 20_000, 16, 32),
    shuffled_rows("rows by 256", 20_000, 64, 256),
    shuffled_rows("wide rows by 64", 20_000, 784, 64),
]

"""A dataset's decoded samples, kept in memory or on disk."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import PIL

from stridewise.data import vision
from stridewise.data.checks import at_least
from stridewise.data.datasets import Dataset, innermost, is_stream, path_of
from stridewise.data.images import CSVImageDataset, ImageFolder
from stridewise.data.nests import like
from stridewise.data.randomness import PrivateStream
from stridewise.data.records import Codec
from stridewise.data.stores import DiskStore, MemoryStore
from stridewise.data.vision.transform import is_built_in
from stridewise_kernels.cpu import pixels


def _hash_of(path: Any) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _code_version() -> str:
    """Of all that decides a built-in sample's bytes."""
    sources = [*sorted(Path(vision.__file__).parents[1].rglob("*.py")), pixels.__file__]
    return hashlib.sha256(repr([PIL.__version__, *map(_hash_of, sources)]).encode()).hexdigest()


class CachedDataset(Dataset[Any]):
    """Keeps up to `max_bytes` of a dataset's samples, in memory or in `directory`, and gives out copies.

    Random steps belong in `transform`, which is applied afterwards to a sample's first part. On disk, a later
    run reuses samples of the built-in image datasets and transforms while the files' contents are the same.
    Other samples are reused only under the same `key`, which you must change when they would.
    """

    def __init__(
        self,
        dataset: Any,
        max_bytes: int,
        directory: str | os.PathLike[str] | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        key: str | None = None,
    ) -> None:
        if is_stream(dataset):
            raise TypeError("CachedDataset: a stream's samples have no indices to be kept by")
        if key is not None and (directory is None or not isinstance(key, str)):
            raise ValueError("CachedDataset: a key is a string, and needs a directory")
        self.dataset, self.transform, self.key = dataset, transform, key
        size = at_least(0, max_bytes, "max_bytes", "CachedDataset")
        self._store: Any = (
            MemoryStore(size)
            if directory is None
            else DiskStore(Path(directory).expanduser().absolute(), size)
        )
        self._codec, self._own_key, self._lock = Codec(), os.urandom(16), threading.Lock()
        self.hits = self.misses = 0

    @property
    def nbytes(self) -> int:
        """The bytes in use."""
        return int(self._store.nbytes)

    def __len__(self) -> int:
        return len(self.dataset)

    def path_of(self, index: Any) -> Any:
        return path_of(self.dataset, index)

    def _key_of(self, index: Any) -> Any:
        index = int(index) if hasattr(index, "__index__") else index
        if isinstance(self._store, MemoryStore):
            return index
        dataset, inner = innermost(self.dataset, index)
        # Its contents, since a file can change and keep its size and time.
        path = path_of(dataset, inner)
        parts: list[Any] = [
            _code_version(),
            self.key,
            _hash_of(path) if path and os.path.isfile(path) else None,
        ]
        is_known = type(dataset) in (ImageFolder, CSVImageDataset)
        if is_known:
            parts += [dataset.samples[inner][1], dataset.mode, dataset.reduced_decode]
            is_known = dataset.target_transform is None and (
                not dataset.transform or is_built_in(dataset.transform)
            )
        if is_known:
            parts.append(repr(dataset.transform))
        else:
            kind = type(dataset)
            parts += [self._own_key if self.key is None else "", kind.__module__, kind.__qualname__]
            parts += [len(dataset) if hasattr(dataset, "__len__") else None, index, inner]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _sample(self, index: Any) -> Any:
        key = self._key_of(index)
        if (record := self._store.get(key)) is not None:
            with suppress(ValueError):
                sample = self._codec.decode(record)
                with self._lock:
                    self.hits += 1
                return sample
        with PrivateStream("cache") as stream:
            sample = self.dataset[index]
        if stream.generator is not None:
            raise ValueError(
                "CachedDataset: the dataset draws random numbers, and every epoch would get the same ones; "
                "move the random steps to the cache's transform="
            )
        record = self._codec.encode(sample)
        if self._key_of(index) == key:  # the file did not change while it was read
            self._store.put(key, record)
        with self._lock:
            self.misses += 1
        return self._codec.decode(record)  # so that a miss is just like a hit

    def __getitem__(self, index: Any) -> Any:
        sample = self._sample(index)
        if self.transform is None:
            return sample
        if isinstance(sample, tuple):
            return like(sample, [self.transform(sample[0]), *sample[1:]])
        return self.transform(sample)

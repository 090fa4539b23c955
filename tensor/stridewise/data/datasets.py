"""Datasets that hold, stream or rearrange samples."""

from __future__ import annotations

import math
import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from inspect import isfunction
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np

import stridewise as sw
from stridewise.data.checks import keeps
from stridewise.data.randomness import given_seed, seed_from

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples by index: define `__getitem__` and `__len__`. Workers call them from several threads."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def path_of(self, index: Any) -> str | os.PathLike[str] | None:
        """The file that a sample comes from, if any, for error messages."""
        return None

    def __add__(self, other: Any) -> ConcatDataset:
        return ConcatDataset([self, other])


class IterableDataset(Generic[Sample]):
    """Samples in a stream: define `__iter__`, or give an iterable or a function that opens one each epoch.

    A loader reads the stream once, on one thread, and runs `transform` on its workers.
    """

    _source: Any = None
    _transform: Callable[[Any], Any] | None = None
    _was_read = False

    def __init__(self, source: Any = None, transform: Callable[[Any], Any] | None = None) -> None:
        self._source, self._transform = source, transform

    def map(self, function: Callable[[Any], Any]) -> IterableDataset[Any]:
        """The stream of `function(sample)`, which a loader computes in parallel."""
        return IterableDataset(self, function)

    def _goes_on(self) -> bool:
        """Whether a pass starts where the last one stopped. An `__iter__` in Python may start again."""
        return isinstance(self._source, Iterator) and not isfunction(type(self._source).__iter__)

    def _open(self, may_be_spent: bool = False) -> Iterator[Any]:
        source = self._source
        if source is None:
            raise NotImplementedError(f"{type(self).__name__} must define __iter__, or be given a source")
        if isinstance(source, Iterator) and self._was_read and not may_be_spent:
            return _more_of(source)
        self._was_read = True
        return iter(source() if callable(source) and not isinstance(source, Iterable) else source)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._transform, self._open()) if self._transform else self._open()


def _more_of(iterator: Iterator[Any]) -> Iterator[Any]:
    """Without this check, every epoch after the first would be silently empty."""
    is_spent = True
    for item in iterator:
        is_spent = False
        yield item
    if is_spent:
        raise RuntimeError(
            f"IterableDataset: an earlier pass used up the {type(iterator).__name__}; "
            "give a function that opens it afresh"
        )


def is_stream(dataset: Any) -> bool:
    """Other libraries' classes of that name count too, though they inherit a `__getitem__`."""
    if any(cls.__name__ == "IterableDataset" for cls in type(dataset).__mro__):
        return True
    return isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__")


def stages_of(stream: IterableDataset[Any]) -> tuple[IterableDataset[Any], list[Callable[[Any], Any]]]:
    """The innermost stream, whose `_open` gives the items, and the transforms to apply to each."""
    transforms = [stream._transform] if stream._transform else []
    if keeps(stream._source, IterableDataset, "__iter__"):
        stream, earlier = stages_of(stream._source)
        return stream, earlier + transforms
    return stream, transforms


class TensorDataset(Dataset[tuple[Any, ...]]):
    """The rows of tensors or arrays of one length, in their own memory. A batch is one gather from each."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(sw.asarray, tensors))
        if len({x.shape[:1] for x in self.tensors}) != 1 or not self.tensors[0].ndim:
            shapes = [x.shape for x in self.tensors]
            raise ValueError(
                f"TensorDataset: give tensors whose first axes have one length, not shapes {shapes}"
            )

    def __getitem__(self, index: Any) -> tuple[sw.Tensor, ...]:
        return tuple([x[index] for x in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Any]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset = dataset
        self.indices = indices.tolist() if hasattr(indices, "tolist") else list(indices)
        if self.indices and isinstance(self.indices[0], bool | np.bool_):
            raise TypeError("Subset: the indices are bools; pass the positions of the true ones")

    def _locate(self, index: Any) -> tuple[Any, Any]:
        return self.dataset, self.indices[index]

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)

    def path_of(self, index: Any) -> Any:
        return path_of(*self._locate(index))


class ConcatDataset(Dataset[Any]):
    """The samples of several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(map(is_stream, self.datasets)):
            raise ValueError(
                "ConcatDataset: give one or more datasets with a length; chain streams with itertools"
            )
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def _locate(self, index: Any) -> tuple[Any, int]:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = operator.index(index) % len(self)
        which = bisect_right(self.cumulative_sizes, index)
        return self.datasets[which], index - (self.cumulative_sizes[which - 1] if which else 0)

    def __getitem__(self, index: Any) -> Any:
        dataset, index = self._locate(index)
        return dataset[index]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def path_of(self, index: Any) -> Any:
        return path_of(*self._locate(index))


def innermost(dataset: Any, index: Any) -> tuple[Any, Any]:
    """The dataset that really holds a sample, behind any subsets and concatenations, and its index there."""
    while keeps(dataset, Subset, "__getitem__") or keeps(dataset, ConcatDataset, "__getitem__"):
        dataset, index = dataset._locate(index)
    return dataset, index


def path_of(dataset: Any, index: Any) -> Any:
    return dataset.path_of(index) if hasattr(dataset, "path_of") else None


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Any = None, *, seed: Any = None
) -> list[Subset]:
    """Random subsets that share no sample. `lengths` sum to the whole, or as fractions to 1."""
    if not np.ndim(lengths):
        raise TypeError(f"random_split: give a length for each part, as in [0.8, 0.2], not {lengths!r}")
    total = len(dataset)
    if all(hasattr(length, "__index__") for length in lengths) and sum(lengths) == total:
        counts = [int(length) for length in lengths]
    elif math.isclose(sum(lengths), 1):
        counts = [math.floor(share * total + 1e-9) for share in lengths]
        takers = [i for i, share in enumerate(lengths) if share > 0]
        for i in takers[: total - sum(counts)]:
            counts[i] += 1
    else:
        counts = [-1]
    if min(counts, default=-1) < 0 or min(lengths) < 0:
        raise ValueError(f"random_split: {list(lengths)} must sum to the dataset's {total} samples, or to 1")
    seed = seed_from(given_seed(seed, generator, "random_split"), "random_split")
    order = np.random.default_rng(seed).permutation(total)
    return [
        Subset(dataset, order[end - count : end])
        for count, end in zip(counts, accumulate(counts), strict=True)
    ]

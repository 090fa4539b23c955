"""The order of an epoch's samples, as a function of a seed and the epoch's number."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from stridewise.data.checks import at_least, keeps
from stridewise.data.randomness import given_seed, seed_from

Index = TypeVar("Index", covariant=True)
Order = np.ndarray[Any, np.dtype[np.int64]]

_REMAINDERS = ("pad", "drop", "uneven")


class Sampler(Generic[Index]):
    """An order of indices: define `__iter__`, and `__len__` if it is known. Any iterable will do too."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SeededSampler(Sampler[Any]):
    """In a loader it takes the loader's epoch, unless `set_epoch` was called, and its seed if it has none."""

    seed: int | None = None
    epoch = 0
    was_set = False
    may_repeat = False
    _moves_on = True  # whether a pass outside a loader starts the next epoch

    def order(self, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def order_for(self, seed: int, epoch: int) -> Any:
        return self.order(np.random.default_rng([epoch, seed if self.seed is None else self.seed]))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch."""
        self.epoch, self.was_set = at_least(0, epoch, "epoch", "set_epoch"), True

    def __iter__(self) -> Iterator[Any]:
        order = self.order_for(seed_from(self.seed, type(self).__name__), self.epoch)
        self.epoch += self._moves_on
        return (item.tolist() for item in order)


def order_of(sampler: Iterable[Any], seed: int, epoch: int) -> Iterable[Any]:
    if keeps(sampler, SeededSampler, "__iter__"):
        return sampler.order_for(seed, epoch)  # type: ignore[attr-defined]
    return sampler.tolist() if hasattr(sampler, "tolist") else sampler


class SequentialSampler(SeededSampler):
    """Every index, in order."""

    seed = 0

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def order(self, rng: np.random.Generator) -> Order:
        return np.arange(len(self))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(SeededSampler):
    """Every index in a new order each epoch, or `num_samples` of them, with or without `replacement`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
        *,
        seed: Any = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._count = (
            None if num_samples is None else at_least(1, num_samples, "num_samples", "RandomSampler")
        )
        self.seed = given_seed(seed, generator, "RandomSampler")
        self.may_repeat = replacement or len(self) > len(data_source)
        if len(self) and not len(data_source):
            raise ValueError("RandomSampler: can't draw from an empty dataset")

    def order(self, rng: np.random.Generator) -> Order:
        total, count = len(self.data_source), len(self)
        if count == total and not (self.replacement and count):
            return rng.permutation(total)
        if self.replacement:
            return rng.integers(total, size=count)
        rounds = [rng.permutation(total) for _ in range(count // total)]
        return np.concatenate([*rounds, rng.choice(total, count % total, replace=False)])

    def __len__(self) -> int:
        return self._count or len(self.data_source)


class SubsetRandomSampler(SeededSampler):
    """The given indices, in a new order each epoch."""

    def __init__(self, indices: Any, generator: Any = None, *, seed: Any = None) -> None:
        self.indices, self.seed = np.array(indices), given_seed(seed, generator, "SubsetRandomSampler")
        if self.indices.ndim != 1 or (self.indices.size and self.indices.dtype.kind not in "iu"):
            raise TypeError("SubsetRandomSampler: give a sequence of whole numbers")
        self.may_repeat = len(np.unique(self.indices)) < len(self)

    def order(self, rng: np.random.Generator) -> Order:
        return rng.permutation(self.indices.astype(np.int64))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(SeededSampler):
    """`num_samples` indices, each drawn with a probability in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Any = None,
        *,
        seed: Any = None,
    ) -> None:
        op = "WeightedRandomSampler"
        self.weights = np.array(weights, np.float64)
        self.num_samples = at_least(1, num_samples, "num_samples", op)
        self.replacement = self.may_repeat = replacement
        self.seed = given_seed(seed, generator, op)
        if self.weights.ndim != 1 or not (np.isfinite(self.weights) & (self.weights >= 0)).all():
            raise ValueError(f"{op}: give one finite weight for each sample, none negative")
        if (positive := np.count_nonzero(self.weights)) < (1 if replacement else num_samples):
            raise ValueError(
                f"{op}: can't draw {num_samples} samples from {positive} with a weight above zero"
            )

    def order(self, rng: np.random.Generator) -> Order:
        shares = self.weights / self.weights.max()
        return rng.choice(len(shares), self.num_samples, self.replacement, shares / shares.sum())

    def __len__(self) -> int:
        return self.num_samples


def _from_environment(value: int | None, variable: str, name: str, least: int, op: str) -> int:
    if value is None:
        if not (text := os.environ.get(variable, "").strip()).isdecimal():
            raise ValueError(f"{op}: pass {name}=, or set {variable} to a whole number (it is {text!r})")
        value = int(text)
    return at_least(least, value, name, op)


class Share:
    """One rank's part of a sequence that every rank has drawn alike."""

    def __init__(self, num_replicas: int | None, rank: int | None, remainder: str, op: str) -> None:
        self.ranks = _from_environment(num_replicas, "WORLD_SIZE", "num_replicas", 1, op)
        self.rank, self.remainder = _from_environment(rank, "RANK", "rank", 0, op), remainder
        if self.rank >= self.ranks:
            raise ValueError(f"{op}: rank {self.rank} is out of range for {self.ranks} replicas")
        if remainder not in _REMAINDERS:
            raise ValueError(f"{op}: remainder is one of {_REMAINDERS}, not {remainder!r}")

    def count(self, total: int) -> int:
        spare = {"pad": self.ranks - 1, "drop": 0, "uneven": self.ranks - 1 - self.rank}[self.remainder]
        return (total + spare) // self.ranks

    def places(self, total: int) -> Order:
        return (self.rank + self.ranks * np.arange(self.count(total))) % max(total, 1)


class DistributedSampler(SeededSampler):
    """One process's share of each epoch. `num_replicas` and `rank` default to `WORLD_SIZE` and `RANK`.

    Where the samples don't divide evenly, `remainder` is "pad" (repeat the first), "drop" or "uneven".
    """

    _moves_on = False  # ranks that looked at it different numbers of times must still agree

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        remainder: str | None = None,
    ) -> None:
        op = "DistributedSampler"
        if drop_last and remainder not in (None, "drop"):
            raise ValueError(f"{op}: drop_last=True means remainder='drop', not {remainder!r}")
        self._share = Share(num_replicas, rank, remainder or ("drop" if drop_last else "pad"), op)
        self.dataset, self.shuffle, self.seed = dataset, shuffle, at_least(0, seed, "seed", op)
        self.num_replicas, self.rank = self._share.ranks, self._share.rank

    def order(self, rng: np.random.Generator) -> Order:
        places = self._share.places(len(self.dataset))
        return rng.permutation(len(self.dataset))[places] if self.shuffle else places

    def __len__(self) -> int:
        return self._share.count(len(self.dataset))

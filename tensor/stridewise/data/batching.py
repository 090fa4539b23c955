"""Samplers that give whole batches of indices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.data.checks import at_least, keeps
from stridewise.data.randomness import given_seed
from stridewise.data.samplers import Order, Sampler, SeededSampler, Share, order_of


def cut(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    """Into slices of an array or a tensor, or lists of anything else."""
    if isinstance(items, np.ndarray | sw.Tensor):
        whole = len(items) // size * size
        if whole:
            yield from map(items[:whole].reshape(-1, size).__getitem__, range(whole // size))
        if whole < len(items) and not drop_last:
            yield items[whole:]
        return
    iterator = iter(items)
    while len(batch := list(islice(iterator, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` indices from another sampler. The last may be shorter, unless `drop_last`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool = False) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = at_least(1, batch_size, "batch_size", "BatchSampler")

    def __iter__(self) -> Iterator[list[Any]]:
        return cut(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


def batches_of(batch_sampler: Any, seed: int, epoch: int, as_tensors: bool = False) -> Iterable[Any]:
    """`as_tensors` converts the order once, which is quicker than converting each batch for a gather."""
    if not keeps(batch_sampler, BatchSampler, "__iter__"):
        return order_of(batch_sampler, seed, epoch)
    order = order_of(batch_sampler.sampler, seed, epoch)
    return cut(sw.asarray(order) if as_tensors else order, batch_sampler.batch_size, batch_sampler.drop_last)


class TokenBatchSampler(SeededSampler):
    """Batches whose size times their longest sample's length stays within `max_tokens`.

    With `shuffle`, samples of like length go together, equals are dealt afresh each epoch, and the batches
    come in a random order. Otherwise samples keep their order. `num_replicas`, `rank` and `remainder` share
    out whole batches as `DistributedSampler` does samples.
    """

    def __init__(
        self,
        lengths: Any,
        max_tokens: int,
        shuffle: bool = True,
        *,
        max_batch_size: int | None = None,
        seed: Any = None,
        num_replicas: int | None = 1,
        rank: int | None = 0,
        remainder: str = "pad",
    ) -> None:
        op = "TokenBatchSampler"
        self.lengths, self.max_tokens = np.array(lengths), at_least(1, max_tokens, "max_tokens", op)
        if self.lengths.ndim != 1 or (
            self.lengths.size and (self.lengths.dtype.kind not in "iu" or self.lengths.min() < 0)
        ):
            raise ValueError(f"{op}: lengths must be one whole number for each sample, none negative")
        if self.lengths.max(initial=0) > max_tokens:
            longest = self.lengths.argmax()
            raise ValueError(
                f"{op}: sample {longest} has {self.lengths[longest]} tokens, over max_tokens={max_tokens}; "
                "shorten it, or raise the budget"
            )
        self.shuffle, self._share = shuffle, Share(num_replicas, rank, remainder, op)
        self.seed = given_seed(seed, None, op)
        if self._share.ranks > 1:  # each rank's loader has a seed of its own
            self.seed, self._moves_on = self.seed or 0, False
        most = max_tokens if max_batch_size is None else at_least(1, max_batch_size, "max_batch_size", op)
        self._bounds = list(pairwise(self._starts(np.sort(self.lengths) if shuffle else self.lengths, most)))

    def _starts(self, lengths: Order, most: int) -> Iterator[int]:
        """Where each batch starts, and where the last ends. They are the same in every epoch."""
        size = longest = 0
        for place, length in enumerate(lengths.tolist()):
            size, longest = size + 1, max(longest, length)
            if not place or size > most or size * longest > self.max_tokens:
                size, longest = 1, length
                yield place
        yield len(lengths)

    def order(self, rng: np.random.Generator) -> list[Order]:
        samples, places = np.arange(len(self.lengths)), self._share.places(len(self._bounds))
        if self.shuffle:
            rng.shuffle(samples)
            samples = samples[np.argsort(self.lengths[samples], kind="stable")]
            places = rng.permutation(len(self._bounds))[places]
        return [samples[slice(*self._bounds[place])] for place in places]

    def __len__(self) -> int:
        return self._share.count(len(self._bounds))

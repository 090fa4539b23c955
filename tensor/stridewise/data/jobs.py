"""An epoch's jobs, from a sampler or from a stream, and the place to resume it from."""

from __future__ import annotations

import zlib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from stridewise.data.batching import cut
from stridewise.data.datasets import IterableDataset
from stridewise.data.fetching import Job
from stridewise.data.randomness import PrivateStream
from stridewise.data.snapshots import snapshots

Jobs = Generator[Job, None, None]


def _plain(index: Any) -> Any:
    """An int in place of NumPy's or a tensor's, whose repr would seed another stream."""
    if isinstance(index, np.generic) or getattr(index, "ndim", None) == 0:
        return index.item()
    return index


def _drawn_within(
    stream: PrivateStream, open_batches: Callable[[], Iterable[Any]]
) -> Generator[Any, None, None]:
    """A user's sampler or stream that draws from `sw.random` is then as repeatable as ours."""
    with stream:
        batches = iter(open_batches())
    while True:
        with stream:
            batch = next(batches, stream)
        if batch is stream:
            return
        yield batch


def seeded_jobs(batches: Iterable[Any]) -> Jobs:
    """From our own samplers, where no index comes twice or nothing is random."""
    yield from map(Job, count(), batches)


def sampled_jobs(open_batches: Callable[[], Iterable[Any]], stream: PrivateStream) -> Jobs:
    """An index that comes again, as under oversampling, is counted, so that it gets other random numbers."""
    seen: Counter[Any] = Counter()
    for number, batch in enumerate(_drawn_within(stream, open_batches)):
        if not isinstance(batch, Iterable) or getattr(batch, "ndim", 1) == 0:
            raise TypeError(f"DataLoader: a batch_sampler must give lists of indices, not {batch!r}")
        indices, repeats = batch.tolist() if hasattr(batch, "tolist") else [*map(_plain, batch)], []
        for index in indices:
            key = index if type(index) is int else repr(index)
            repeats.append(seen[key])
            seen[key] += 1
        yield Job(number, indices, repeats=repeats)


class Backlog:
    """Items that were read from a one-shot iterator but not delivered. The next pass starts with them."""

    def __init__(self) -> None:
        self._items: deque[Any] = deque()

    def read(self, source: IterableDataset[Any], skipped: int) -> Iterator[Any]:
        """A resumed pass skips its first items, which are never delivered."""
        if not source._goes_on():
            yield from snapshots(source._open())
            return
        earlier, self._items = list(self._items), deque(islice(self._items, skipped, None))
        yield from earlier
        for number, item in enumerate(snapshots(source._open(may_be_spent=bool(earlier))), len(earlier)):
            if number >= skipped:
                self._items.append(item)
            yield item

    def deliver(self, job: Job | None) -> None:
        for _ in range(min(len(job.indices) if job else 0, len(self._items))):
            self._items.popleft()


def streamed_jobs(
    open_items: Callable[[], Iterator[Any]], size: int, drop_last: bool, stream: PrivateStream
) -> Jobs:
    batches = _drawn_within(stream, lambda: cut(open_items(), size, drop_last))
    for number, items in enumerate(batches):
        yield Job(number, list(range(number * size, number * size + len(items))), items)


def checksum(job: Job) -> int:
    return zlib.crc32(repr(job.index_list()).encode())


def resumed(jobs: Jobs, batches: int, last_checksum: int) -> Jobs:
    """Passes over the batches that were done, loading none, and checks that the last is as it was saved."""
    last = next(islice(jobs, batches - 1, None), None)
    if last is None or checksum(last) != last_checksum:
        raise ValueError(
            f"DataLoader: batch {batches} is not the one that the state was saved after; "
            "resume with the same sampler, rank and batch size, and give a sampler of your own a fixed seed"
        )
    yield from jobs

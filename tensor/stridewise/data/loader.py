"""`DataLoader`: its options, and the course of an epoch."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from stridewise.data import jobs
from stridewise.data.batching import BatchSampler, TokenBatchSampler, batches_of, count_batches
from stridewise.data.checks import at_least, keeps
from stridewise.data.collate import default_collate, default_convert
from stridewise.data.datasets import IterableDataset, is_stream, stages_of
from stridewise.data.faults import FaultPolicy, SampleError
from stridewise.data.fetching import Fetcher, Job, Outcome, Progress
from stridewise.data.metrics import Metrics, Tally
from stridewise.data.placement import Placement
from stridewise.data.randomness import PrivateStream, given_seed, seed_from
from stridewise.data.samplers import RandomSampler, SeededSampler, SequentialSampler
from stridewise.data.staffing import AdaptiveStaffing, Staffing
from stridewise.data.workers import Pool, Supervision
from stridewise.device import Device

_OP = "DataLoader"
_FIXED = {"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "num_workers", "prefetch_factor"}
# Gathering rows of up to this many bytes takes less time than handing the batch from one thread to another.
_MOST_BYTES_UNSHARED = 1 << 20


@dataclass
class _Position:
    epoch: int
    batches: int = 0
    errors: int = 0
    checksum: int = 0  # of the last batch's indices, in a state that was loaded
    last_job: Job | None = None


class DataLoader:
    """Batches from a dataset, loaded by worker threads and delivered in the sampler's order.

    A sample's randomness comes from the seed, the epoch and its index, so `num_workers`, which may be "auto",
    changes no batch. Each pass is a new epoch. A bad sample raises `SampleError` unless `on_error="skip"`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int | str = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        *,
        seed: int | None = None,
        generator: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
        device: Device | None = None,
        worker_exit_fn: Callable[[int], object] | None = None,
        on_error: str = "raise",
        retries: int = 0,
        max_errors: int | None = None,
        error_callback: Callable[[SampleError], object] | None = None,
        max_restarts: int = 3,
    ) -> None:
        self.dataset, self.drop_last = dataset, drop_last
        self.batch_size = None if batch_size is None else at_least(1, batch_size, "batch_size", _OP)
        self._choose_samplers(shuffle, sampler, batch_sampler)
        self.collate_fn = collate_fn or default_collate
        if batch_size is None and batch_sampler is None:
            self.collate_fn = lambda samples: (collate_fn or default_convert)(samples[0])
        prefetch = at_least(1, 2 if prefetch_factor is None else prefetch_factor, "prefetch_factor", _OP)
        self.num_workers, self.prefetch_factor = num_workers, prefetch
        if num_workers == "auto":
            self._staffing: Staffing = AdaptiveStaffing(prefetch)
        else:
            self._staffing = Staffing(at_least(0, num_workers, "num_workers, unless 'auto',", _OP), prefetch)
        if not timeout >= 0 or (timeout and not num_workers):
            raise ValueError(f"{_OP}: timeout is 0 or a number of seconds, and needs num_workers above 0")
        # Threads share the dataset and start at once, so only a hook could tell that they are new.
        if persistent_workers and (worker_init_fn or worker_exit_fn):
            raise NotImplementedError(
                f"{_OP}: workers and their hooks start afresh each epoch; leave out persistent_workers"
            )
        restarts = at_least(0, max_restarts, "max_restarts", _OP)
        self._rules = Supervision(timeout, restarts, worker_init_fn, worker_exit_fn)
        self._policy = FaultPolicy(on_error, retries, max_errors, error_callback)
        self._placement = Placement(device, pin_memory)
        self.seed = seed_from(given_seed(seed, generator, _OP), _OP)
        # Where the next pass starts, and what `state_dict` saves. They differ during and after a pass.
        self._next = self._position = _Position(0)
        self._tally, self._backlog = Tally(), jobs.Backlog()
        self._passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and hasattr(self, "_passes"):
            raise AttributeError(f"{_OP}: {name} can't change once the loader is made; make another")
        super().__setattr__(name, value)

    def _choose_samplers(self, shuffle: bool | None, sampler: Any, batch_sampler: Any) -> None:
        dataset, self._stream = self.dataset, None
        if is_stream(dataset):
            if shuffle or sampler is not None or batch_sampler is not None:
                raise ValueError(f"{_OP}: a stream has its own order, so it takes no shuffle or sampler")
            self._stream = (
                dataset if keeps(dataset, IterableDataset, "__iter__") else IterableDataset(dataset)
            )
        elif not hasattr(dataset, "__getitem__") or isinstance(dataset, str | bytes):
            raise TypeError(
                f"{_OP}: expected a dataset, such as ImageFolder(root), not {type(dataset).__name__}"
            )
        elif batch_sampler is not None:
            if self.batch_size not in (1, None) or shuffle or sampler is not None or self.drop_last:
                raise ValueError(
                    f"{_OP}: a batch_sampler replaces batch_size, shuffle, sampler and drop_last"
                )
            self.batch_size = None
        else:
            if shuffle and sampler is not None:
                raise ValueError(f"{_OP}: give shuffle=True or a sampler, not both")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(dataset)
            batch_sampler = BatchSampler(sampler, self.batch_size or 1, self.drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler

    def __len__(self) -> int:
        if self._stream is None:
            return len(self.batch_sampler)
        return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)

    @property
    def metrics(self) -> Metrics:
        """Figures for the current or last epoch."""
        return self._tally.metrics()

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one that is next."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded state keeps its place if it is in that epoch."""
        if at_least(0, epoch, "epoch", "set_epoch") != self._next.epoch:
            self._next = _Position(operator.index(epoch))
        self._position = self._next

    def _outline(self) -> dict[str, Any]:
        size = len(self.dataset) if self._stream is None and hasattr(self.dataset, "__len__") else None
        return {"samples": size, "batch_size": self.batch_size}

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was delivered, as a few numbers that JSON can hold."""
        at = self._position
        checksum = jobs.checksum(at.last_job) if at.last_job else at.checksum
        place = {"epoch": at.epoch, "batches": at.batches, "errors": at.errors, "checksum": checksum}
        return {"seed": self.seed, **place, **self._outline()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place, with the saved seed and any number of workers."""
        if missing := sorted(self.state_dict().keys() - state.keys()):
            raise ValueError(f"load_state_dict: this is no loader's state, since it lacks {missing}")
        for name, value in self._outline().items():
            if state[name] != value:
                raise ValueError(f"load_state_dict: {name} was {state[name]} when saved, but is {value} here")
        names = ("seed", "epoch", "batches", "errors", "checksum")
        self.seed, epoch, batches, errors, checksum = (
            at_least(0, state[x], x, "load_state_dict") for x in names
        )
        self._next = self._position = _Position(epoch, batches, errors, checksum)

    def close(self) -> None:
        """End any pass under way, and its threads. Leaving a loop or dropping its iterator does so too."""
        for batches in list(self._passes):
            batches.close()

    def __enter__(self) -> DataLoader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        source = self.batch_sampler
        source = source.sampler if isinstance(source, BatchSampler) else source
        if isinstance(source, SeededSampler) and source.was_set:
            source.was_set = False
            self.set_epoch(source.epoch)
        position = self._position = self._next
        self._next, self._tally = _Position(position.epoch + 1), Tally(errors=position.errors)
        batches = self._deliver(self._outcomes(position, source), position, self._tally)
        self._passes.add(batches)
        return batches

    def _outcomes(self, position: _Position, sampler: Any) -> Generator[Outcome, None, None]:
        seed, epoch = self.seed, position.epoch
        source, transforms = (None, []) if self._stream is None else stages_of(self._stream)
        fetch = Fetcher(self.dataset, transforms, self.collate_fn, self._placement, self._policy, seed, epoch)
        stream = PrivateStream(seed, epoch, "order")
        open_batches = partial(batches_of, self.batch_sampler, seed, epoch)
        if source is not None:
            size = self.batch_size or 1
            open_items = partial(self._backlog.read, source, position.batches * size)
            work = jobs.streamed_jobs(open_items, size, self.drop_last, stream)
        elif _is_seeded(self.batch_sampler, sampler) and (fetch.rows or not sampler.may_repeat):
            work = jobs.seeded_jobs(open_batches(as_tensors=fetch.rows is not None))
        else:
            work = jobs.sampled_jobs(open_batches, stream)
        if position.batches:
            work = jobs.resumed(work, position.batches, position.checksum)
        if not self._needs_threads(fetch):
            return _in_this_thread(work, fetch)
        # SQLite lets only the thread that made a cursor use it.
        has_reader = source is not None and type(source._source).__module__ != "sqlite3"
        return Pool(work, fetch, self._staffing, self._rules, self._tally, has_reader).outcomes()

    def _needs_threads(self, fetch: Fetcher) -> bool:
        if not self.num_workers or fetch.rows is None or self._rules.set_up or self._rules.clean_up:
            return bool(self.num_workers)
        # Rows on a GPU are gathered on the consumer's stream.
        return fetch.rows.is_on_host and fetch.rows.row_bytes * (self.batch_size or 1) > _MOST_BYTES_UNSHARED

    def _deliver(
        self, outcomes: Generator[Outcome, None, None], position: _Position, tally: Tally
    ) -> Generator[Any, None, None]:
        with closing(outcomes):
            started = asked = perf_counter()
            for outcome in self._placement.delivered(outcomes) if self._placement.device else outcomes:
                if self._stream is not None:
                    self._backlog.deliver(outcome.job)
                tally.retries += outcome.retries
                for error in outcome.errors:
                    tally.errors += 1
                    self._policy.judge(error, tally.errors)
                if outcome.failure:
                    raise outcome.failure
                position.batches += 1
                position.errors, position.last_job = tally.errors, outcome.job
                if outcome.size:
                    now = perf_counter()
                    tally.seconds = now - started
                    tally.waited += now - asked
                    tally.first_wait = tally.first_wait or tally.waited
                    tally.batches += 1
                    tally.samples += outcome.size
                    yield outcome.batch
                    asked = perf_counter()
        self._backlog = jobs.Backlog()  # without what `drop_last` left over
        if self._position is position:
            self._position = self._next


def _is_seeded(batch_sampler: Any, sampler: Any) -> bool:
    is_ours = batch_sampler is sampler or keeps(batch_sampler, BatchSampler, "__iter__")
    gives_batches = batch_sampler is not sampler or isinstance(sampler, TokenBatchSampler)
    return is_ours and gives_batches and keeps(sampler, SeededSampler, "__iter__")


def _in_this_thread(work: jobs.Jobs, fetch: Fetcher) -> Generator[Outcome, None, None]:
    progress = Progress()
    try:
        for job in work:
            yield fetch(job, progress)
    except Exception as error:  # in its turn, after any batch that is on its way to a GPU
        yield Outcome(None, failure=error)
    finally:
        work.close()

"""Making one batch, on whichever thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from stridewise.data.checks import keeps
from stridewise.data.collate import Collator, MismatchError, default_collate
from stridewise.data.datasets import innermost, path_of
from stridewise.data.faults import FaultPolicy, SampleError, SampleTimeoutError
from stridewise.data.images import ImageFiles
from stridewise.data.placement import Placement
from stridewise.data.randomness import PrivateStream
from stridewise.data.rows import Rows

_MOST_INDICES_SHOWN = 16


@dataclass(slots=True)
class Job:
    number: int  # within the epoch
    indices: Any  # a list, an array or a tensor. In a stream, they count its items
    items: Sequence[Any] | None = None  # from a stream
    repeats: Sequence[int] | None = None  # how often each index came earlier in the epoch
    timed_out: dict[int, SampleError] | None = None  # by position

    def index_list(self) -> list[Any]:
        return self.indices if isinstance(self.indices, list) else self.indices.tolist()


@dataclass(slots=True)
class Outcome:
    """`size` counts the samples in the batch. `failure` is a fault that is no one sample's."""

    job: Job | None
    batch: Any = None
    size: int = 0
    errors: Sequence[SampleError] = ()
    retries: int = 0
    failure: BaseException | None = None


class CancelledError(BaseException):
    """Unwinds a worker whose batch is no longer wanted."""


class Progress:
    """What a thread is doing, for the one that watches it."""

    def __init__(self) -> None:
        self.is_cancelled = False
        # A sample's position in its batch or the name of other work, and when it began. None while idle.
        self.step: tuple[int | str, float] | None = None

    def begin(self, step: int | str) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.step = step, monotonic()


class Fetcher:
    """One epoch's way from jobs to outcomes. Only a stream has `transforms`."""

    def __init__(
        self,
        dataset: Any,
        transforms: Sequence[Callable[[Any], Any]],
        collate: Callable[[Any], Any],
        placement: Placement,
        policy: FaultPolicy,
        seed: int,
        epoch: int,
    ) -> None:
        self.dataset, self.transforms, self.placement, self.policy = dataset, transforms, placement, policy
        self.seed, self.epoch, self._is_default = seed, epoch, collate is default_collate
        self.collate = Collator(placement.empty) if self._is_default else collate
        self.rows = Rows.of(dataset) if self._is_default else None

    def __call__(self, job: Job, progress: Progress) -> Outcome:
        try:
            if self.rows is not None and (batch := self.rows.gather(job.indices)) is not None:
                return Outcome(job, self.placement.staged(batch), len(job.indices))
            return self._sample_by_sample(job, progress)
        except Exception as error:
            return Outcome(job, failure=error)

    def _sample_by_sample(self, job: Job, progress: Progress) -> Outcome:
        samples: list[Any] = []
        outcome, loaded, errors = Outcome(job), [], []
        for position, index in enumerate(job.index_list()):
            error = job.timed_out.get(position) if job.timed_out else None
            for attempt in range(0 if error else self.policy.retries + 1):
                outcome.retries += attempt > 0
                progress.begin(position)
                try:
                    with PrivateStream(
                        self.seed, self.epoch, index, job.repeats[position] if job.repeats else 0
                    ):
                        samples.append(self._load(job, position, index))
                except Exception as cause:
                    error = self.error_at(job, position, cause)
                else:
                    error = None
                    loaded.append(position)
                    break
            if error:
                errors.append(error)
                outcome.errors = errors
                if not self.policy.skips:
                    return outcome
        if samples:
            progress.begin("collate_fn")
            outcome.batch, outcome.size = self._collated(job, samples, loaded), len(samples)
        return outcome

    def _load(self, job: Job, position: int, index: Any) -> Any:
        if job.items is not None:
            sample = job.items[position]
            for transform in self.transforms:
                sample = transform(sample)
            return sample
        dataset, index = innermost(self.dataset, index)
        if self._is_default and keeps(dataset, ImageFiles, "__getitem__"):
            return dataset.deferred(index)
        return dataset[index]

    def _collated(self, job: Job, samples: list[Any], positions: list[int]) -> Any:
        try:
            with PrivateStream(self.seed, self.epoch, "batch", job.number, None):
                return self.placement.staged(self.collate(samples))
        except Exception as error:
            if self._is_default and isinstance(error, MismatchError):
                error.add_note(f"That is {self.name_of(job, positions[error.position])}.")
            indices = job.index_list()
            more = ", ..." * (len(indices) > _MOST_INDICES_SHOWN)
            error.add_note(
                f"The batch's samples: {', '.join(map(repr, indices[:_MOST_INDICES_SHOWN]))}{more}."
            )
            raise

    def _identify(self, job: Job, position: int) -> tuple[Any, Any]:
        index, path = job.index_list()[position], None
        with suppress(Exception):  # the index itself may be what is wrong
            path = path_of(self.dataset, index) if job.items is None else None
        return index, path

    def name_of(self, job: Job, position: int) -> str:
        index, path = self._identify(job, position)
        return f"sample {index!r}" + ("" if path is None else f" ({path})")

    def error_at(self, job: Job, position: int, cause: Exception, is_timeout: bool = False) -> SampleError:
        kind = SampleTimeoutError if is_timeout else SampleError
        error = kind(f"{self.name_of(job, position)}: {type(cause).__name__}: {cause}")
        (error.index, error.path), error.__cause__ = self._identify(job, position), cause
        return error

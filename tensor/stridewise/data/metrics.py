"""What a loader measures of an epoch."""

from __future__ import annotations

from dataclasses import dataclass

_MOST_WAITING = 0.1  # of the consumer's time, for loading not to count as the bottleneck
_FULLY_BUSY = 0.75


@dataclass(frozen=True)
class Metrics:
    """A loader's figures for its current or last epoch. Print it for a summary. Times are in seconds."""

    samples: int
    batches: int
    samples_per_second: float
    wait_per_batch: float
    wait_share: float  # of the time since the first batch came
    queue_depth: float  # the mean number of batches that were ready when one was asked for
    queue_capacity: int
    workers: int
    worker_busy_share: float
    errors: int
    retries: int
    restarts: int
    bytes_held: int  # by batches that are ready and not yet taken
    peak_bytes_held: int

    @property
    def verdict(self) -> str:
        """One line on whether loading or the consumer is the bottleneck."""
        if self.batches < 2:
            return "Too few batches to tell where the bottleneck is."
        waiting = f"waits for batches {self.wait_share:.0%} of the time"
        if self.wait_share <= _MOST_WAITING:
            return f"The consumer is the bottleneck: it {waiting}."
        if not self.workers:
            advice = "the calling thread does the loading"
        elif self.worker_busy_share >= _FULLY_BUSY:
            advice = "try more workers, a cache or lighter transforms"
        else:
            advice = "workers are often idle, so look at the stream or sampler, or raise prefetch_factor"
        return f"Loading is the bottleneck: the loop {waiting}; {advice}."

    def __str__(self) -> str:
        return (
            f"{self.samples:,} samples in {self.batches:,} batches, {self.samples_per_second:,.0f} a second, "
            f"{self.wait_per_batch * 1e3:.3g} ms of waiting a batch\n"
            f"{self.workers} workers, {self.worker_busy_share:.0%} busy; {self.queue_depth:.1f} of "
            f"{self.queue_capacity} batches ready, in up to {self.peak_bytes_held / 2**20:.1f} MiB\n"
            f"{self.errors} errors, {self.retries} retries, {self.restarts} restarts\n{self.verdict}"
        )


@dataclass(slots=True)
class Tally:
    """Running totals. Those that workers add to are guarded by their pool's lock."""

    samples: int = 0
    batches: int = 0
    errors: int = 0
    retries: int = 0
    restarts: int = 0
    seconds: float = 0.0  # up to the latest batch
    waited: float = 0.0
    first_wait: float = 0.0
    ready: int = 0
    capacity: int = 0
    workers: int = 0
    worker_seconds: float = 0.0
    busy_seconds: float = 0.0
    bytes_held: int = 0
    peak_bytes_held: int = 0

    def metrics(self) -> Metrics:
        return Metrics(
            samples=self.samples,
            batches=self.batches,
            samples_per_second=_ratio(self.samples, self.seconds),
            wait_per_batch=_ratio(self.waited, self.batches),
            wait_share=_ratio(self.waited - self.first_wait, self.seconds - self.first_wait),
            queue_depth=_ratio(self.ready, self.batches),
            queue_capacity=self.capacity,
            workers=self.workers,
            worker_busy_share=min(_ratio(self.busy_seconds, self.worker_seconds), 1.0),
            errors=self.errors,
            retries=self.retries,
            restarts=self.restarts,
            bytes_held=self.bytes_held,
            peak_bytes_held=self.peak_bytes_held,
        )


def _ratio(amount: float, whole: float) -> float:
    return amount / whole if whole > 0 else 0.0

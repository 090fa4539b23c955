"""How many workers a loader has, and how many batches they may work ahead."""

from __future__ import annotations

import os
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from stridewise.data.metrics import Tally

_MOST_PREFETCH = 8
_MOST_BYTES_HELD = 1 << 30
_NOTABLE_WAIT, _NO_WAIT = 0.05, 0.01
_BUSY, _IDLE = 0.7, 0.35
_LEAST_GAIN = 1.1
_WINDOW_SECONDS = 0.1
_REST_WINDOWS = 8


class Window(NamedTuple):
    """What happened since the last decision."""

    seconds: float
    batches: int
    waited: float
    busy_share: float
    batch_bytes: int


class Stopwatch:
    """Measures windows from an epoch's tally, to which it adds the time that the workers have lived."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._counted_at = tally, monotonic()
        self.restart()

    def restart(self) -> None:
        self._started, self._at_start = self._counted_at, replace(self._tally)

    def window(self, workers: int, batch_bytes: int) -> Window:
        now, tally, start = monotonic(), self._tally, self._at_start
        tally.worker_seconds += (now - self._counted_at) * workers
        self._counted_at = now
        busy, lived = tally.busy_seconds - start.busy_seconds, tally.worker_seconds - start.worker_seconds
        batches, waited = tally.batches - start.batches, tally.waited - start.waited
        return Window(now - self._started, batches, waited, busy / max(lived, 1e-9), batch_bytes)


class Staffing:
    """A fixed number."""

    def __init__(self, workers: int, prefetch: int) -> None:
        self.workers, self.prefetch = workers, prefetch

    @property
    def capacity(self) -> int:
        return self.workers * self.prefetch

    def consider(self, window: Window) -> bool:
        """Whether the window was long enough to be used. Otherwise it goes on."""
        return False


class AdaptiveStaffing(Staffing):
    """Doubles the workers while the consumer waits and that raises the rate, and sheds idle ones.

    More workers than cores help where samples wait for a disk or a server, and not where they need the GIL
    or a core. Nothing tells those apart beforehand, so each step is a trial, undone if it gained nothing.
    """

    def __init__(self, prefetch: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        super().__init__(min(cores, 4), prefetch)
        self._most = max(32, cores)
        self._trial: tuple[int, float] | None = None  # the workers and the rate before it
        self._rest, self._next_rest, self._is_settling = 0, _REST_WINDOWS, True

    def consider(self, window: Window) -> bool:
        # Workers finish in waves, so a rate needs a few batches from each.
        if (
            window.seconds < _WINDOW_SECONDS
            or window.batches < (1 if self._is_settling else 3) * self.workers
        ):
            return False
        before = self.workers
        if not self._is_settling:
            self._decide(window)
        self._is_settling = self.workers != before
        return True

    def _decide(self, window: Window) -> None:
        rate, wait_share = window.batches / window.seconds, window.waited / window.seconds
        trial, self._trial, self._rest = self._trial, None, self._rest - 1
        has_room = 2 * self.capacity * window.batch_bytes <= _MOST_BYTES_HELD
        if wait_share < _NO_WAIT:
            if window.busy_share < _IDLE:
                self.workers = max(1, self.workers * 3 // 4)
        elif trial and rate < _LEAST_GAIN * trial[1]:
            self.workers, self._rest = trial[0], self._next_rest
            self._next_rest *= 2
        elif wait_share > _NOTABLE_WAIT and has_room:
            if window.busy_share < _BUSY:  # they stand idle behind a slow batch, for want of places
                self.prefetch += self.prefetch < _MOST_PREFETCH
            elif self._rest < 0 and self.workers < self._most:
                self._trial, self.workers = (self.workers, rate), min(2 * self.workers, self._most)

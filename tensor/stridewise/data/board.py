"""Where an epoch's threads meet: jobs wait here for a worker, and outcomes for their turn."""

from __future__ import annotations

import threading
from collections import deque

from stridewise.data.fetching import Job, Outcome
from stridewise.data.metrics import Tally

Task = tuple[int, Job]  # a job, after its place in the order


class Board:
    """The caller of any method holds `lock`. Each side waits on a condition of its own."""

    def __init__(self, tally: Tally) -> None:
        self.lock = threading.RLock()
        self.for_threads = threading.Condition(self.lock)
        self.for_consumer = threading.Condition(self.lock)
        self.waiting: deque[Task] = deque()
        self.done: dict[int, tuple[Outcome, int]] = {}  # by place, with their bytes
        self.has_all_jobs = self.is_closed = False
        self._posted = self._taken = 0
        self._tally = tally

    @property
    def outstanding(self) -> int:
        """How many places the consumer has yet to take."""
        return self._posted - self._taken

    @property
    def is_drained(self) -> bool:
        return self.has_all_jobs and not self.outstanding

    @property
    def has_next(self) -> bool:
        return self._taken in self.done

    def post(self, job: Job) -> None:
        self.waiting.append((self._posted, job))
        self._posted += 1
        self.for_threads.notify_all()

    def end_jobs(self, failure: BaseException | None = None) -> None:
        """A failure to draw the next job takes that job's place."""
        if failure is not None:
            self.finish(self._posted, Outcome(None, failure=failure))
            self._posted += 1
        self.has_all_jobs = True
        self.for_consumer.notify()

    def put_back(self, task: Task) -> None:
        self.waiting.appendleft(task)
        self.for_threads.notify_all()

    def finish(self, place: int, outcome: Outcome, nbytes: int = 0) -> None:
        tally = self._tally
        self.done[place] = outcome, nbytes
        tally.bytes_held += nbytes
        tally.peak_bytes_held = max(tally.peak_bytes_held, tally.bytes_held)
        self.for_consumer.notify()

    def take_next(self) -> tuple[Outcome, int]:
        outcome, nbytes = self.done.pop(self._taken)
        self._taken += 1
        self._tally.bytes_held -= nbytes
        return outcome, nbytes

    def close(self) -> None:
        self.is_closed = True
        self.waiting.clear()
        self.done.clear()
        self._tally.bytes_held = 0
        self.for_threads.notify_all()
        self.for_consumer.notify_all()

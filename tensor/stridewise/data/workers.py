"""One epoch's threads. Workers take jobs as they come, and the consumer takes outcomes in the jobs' order."""

from __future__ import annotations

import atexit
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Generator
from dataclasses import dataclass
from time import monotonic

from stridewise.data.board import Board
from stridewise.data.fetching import Fetcher, Job, Outcome
from stridewise.data.metrics import Tally
from stridewise.data.nests import leaves
from stridewise.data.randomness import PrivateStream, seed_for
from stridewise.data.staffing import Staffing, Stopwatch
from stridewise.data.threads import LoaderThread, WorkerInfo, interrupt, stop, unless_compiling

_WATCH_SECONDS = 0.05
_SET_UP, _CLEAN_UP, _READING = "worker_init_fn", "worker_exit_fn", "reading the stream"


@dataclass(frozen=True)
class Supervision:
    timeout: float  # 0 for none
    max_restarts: int
    set_up: Callable[[int], object] | None
    clean_up: Callable[[int], object] | None


class Pool:
    """At most `staffing.capacity` batches exist that the consumer has not taken.

    The consumer draws the jobs and watches the workers, so no thread is needed for either. `has_reader` gives
    the drawing to a thread, for a stream that may block. No thread refers to the consumer's iterator, so
    dropping that closes the pool.
    """

    def __init__(
        self,
        jobs: Generator[Job, None, None],
        fetch: Fetcher,
        staffing: Staffing,
        rules: Supervision,
        tally: Tally,
        has_reader: bool,
    ) -> None:
        self._jobs, self._fetch, self._staffing, self._rules = jobs, fetch, staffing, rules
        self._tally, self._board = tally, Board(tally)
        self._forgiven_until = 0.0
        self._workers: dict[int, LoaderThread] = {}
        self._reader = LoaderThread(self._read, "reader") if has_reader else None
        self._threads: list[LoaderThread] = []
        self._process, self._clean_up_errors = os.getpid(), list[Exception]()

    # The consumer's side.

    def outcomes(self) -> Generator[Outcome, None, None]:
        try:
            _open_pools.add(self)
            self._stopwatch = Stopwatch(self._tally)
            if self._reader:
                self._start(self._reader)
            self._feed()
            while outcome := self._take():
                self._feed()
                yield outcome
            self._finish()
        finally:
            self.close()

    def _start(self, thread: LoaderThread) -> None:
        self._threads = [*filter(LoaderThread.is_alive, self._threads), thread]
        thread.start()

    def _has_room(self) -> bool:
        return self._board.outstanding < self._staffing.capacity

    def _feed(self) -> None:
        while not self._reader and not self._board.has_all_jobs and self._has_room():
            self._draw(Exception)

    def _draw(self, caught: type[BaseException]) -> None:
        job = failure = None
        try:
            job = next(self._jobs, None)
        except caught as error:
            failure = error
        with self._board.lock:
            if job:
                self._board.post(job)
            else:
                self._board.end_jobs(failure)

    def _take(self) -> Outcome | None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "DataLoader: a fork leaves an epoch's threads behind; iterate afresh in the child"
            )
        board = self._board
        with board.lock:
            if board.is_drained:
                return None
            self._tally.ready += len(board.done)
            self._supervise()
            while not board.has_next:
                if board.is_closed or board.is_drained:
                    return None
                board.for_consumer.wait(_WATCH_SECONDS if self._rules.timeout else 1)
                self._supervise()
            outcome, nbytes = board.take_next()
            was_reviewed = self._staffing.consider(self._stopwatch.window(len(self._workers), nbytes))
            if was_reviewed:
                self._stopwatch.restart()
            if was_reviewed or self._reader:  # a worker may be spare now, and the reader has room
                board.for_threads.notify_all()
        return outcome

    def _supervise(self) -> None:
        """Deal with dead and stuck threads, and start the workers that are lacking."""
        for number, worker in list(self._workers.items()):
            if worker.death:
                self._replace(number, worker.death)
                message = f"DataLoader: worker {number} was replaced after {worker.death!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        for thread in self._threads if self._rules.timeout else ():
            step = thread.progress.step
            if step and not thread.is_abandoned and not thread.death and step[0] != _CLEAN_UP:
                with unless_compiling() as is_fair:  # a first sample may wait seconds for its kernels
                    self._forgiven_until = self._forgiven_until if is_fair else monotonic()
                if monotonic() - max(step[1], self._forgiven_until) > self._rules.timeout:
                    self._time_out(thread, step[0])
        self._tally.workers, self._tally.capacity = self._staffing.workers, self._staffing.capacity
        for number in range(0 if self._board.is_closed else self._staffing.workers):
            if number not in self._workers:
                seed = seed_for(self._fetch.seed, self._fetch.epoch, number)
                info = WorkerInfo(number, self._staffing.workers, seed, self._fetch.dataset)
                self._workers[number] = LoaderThread(self._serve, f"worker-{number}", info)
                self._start(self._workers[number])

    def _replace(self, number: int, cause: BaseException) -> None:
        worker = self._workers.pop(number)
        if self._tally.restarts >= self._rules.max_restarts:
            raise RuntimeError(
                f"DataLoader: worker {number} was lost in {self._doing(worker)}, after max_restarts="
                f"{self._rules.max_restarts} replacements: {type(cause).__name__}: {cause}"
            ) from cause
        self._tally.restarts += 1
        if worker.task:
            self._board.put_back(worker.task)

    def _doing(self, thread: LoaderThread) -> str:
        step, task = thread.progress.step, thread.task
        if step and task and isinstance(step[0], int):
            return self._fetch.name_of(task[1], step[0])
        return str(step[0]) if step else "its own code"

    def _time_out(self, thread: LoaderThread, step: int | str) -> None:
        cause = TimeoutError(f"it took over timeout={self._rules.timeout} seconds")
        thread.is_abandoned = thread.progress.is_cancelled = True
        interrupt(thread)
        if isinstance(step, str) or thread.task is None or thread.info is None:
            raise TimeoutError(f"DataLoader: {step} is stuck: {cause}")
        place, job = thread.task
        error = self._fetch.error_at(job, step, cause, is_timeout=True)
        job.timed_out = {**(job.timed_out or {}), step: error}
        if self._fetch.policy.skips:
            self._replace(thread.info.id, error)
        else:
            self._board.finish(place, Outcome(job, errors=[error]))

    def _dismiss(self) -> list[LoaderThread]:
        with self._board.lock:
            self._board.close()
            for thread in self._threads:
                thread.progress.is_cancelled = True
        return [thread for thread in self._threads if thread.is_alive()]

    def _finish(self) -> None:
        """At the end of a whole epoch, hooks may take their time, and their errors count."""
        for thread in self._dismiss():
            if not thread.is_abandoned:
                thread.join(self._rules.timeout or None)
        if self._clean_up_errors:
            raise RuntimeError(f"DataLoader: {_CLEAN_UP} failed") from self._clean_up_errors.pop()

    def close(self) -> None:
        if os.getpid() != self._process or self not in _open_pools:
            return
        _open_pools.discard(self)
        threads = self._dismiss()
        if threading.current_thread() in threads:  # the collector ran there, perhaps inside the lock
            return
        stop(threads, spared_step=_CLEAN_UP)
        if not self._reader:
            self._jobs.close()
        notes = [f"{_CLEAN_UP} failed: {error!r}" for error in self._clean_up_errors]
        notes += [
            f"a thread is still in {self._doing(x)}, and ends when that returns"
            for x in threads
            if x.is_alive()
        ]
        for note in notes:
            warnings.warn(f"DataLoader: {note}", RuntimeWarning, stacklevel=2)

    # The threads' side.

    def _read(self, reader: LoaderThread) -> None:
        try:
            while not self._board.has_all_jobs:
                reader.progress.step = None
                with self._board.lock:
                    self._board.for_threads.wait_for(lambda: self._board.is_closed or self._has_room())
                reader.progress.begin(_READING)
                self._draw(BaseException)
        finally:
            reader.progress.step = None
            self._jobs.close()  # here, since a cursor may belong to the thread that opened it

    def _serve(self, worker: LoaderThread) -> None:
        assert worker.info
        number, rules = worker.info.id, self._rules
        # A hook that seeds `sw.random`, as those written for processes do, must not reseed the consumer.
        with PrivateStream(self._fetch.seed, self._fetch.epoch, "worker", number, None):
            is_set_up = False
            try:
                if rules.set_up:
                    worker.progress.step = _SET_UP, monotonic()
                    rules.set_up(number)
                is_set_up = True
                while self._do_a_job(worker, number):
                    pass
            except BaseException as error:
                death = None if worker.progress.is_cancelled else error
            else:
                death = None
            last_step = worker.progress.step
            if is_set_up and rules.clean_up:
                worker.progress.step = _CLEAN_UP, monotonic()
                try:
                    rules.clean_up(number)
                except Exception as error:
                    self._clean_up_errors.append(error)
        with self._board.lock:
            worker.progress.step, worker.death = last_step if death else None, death
            self._board.for_consumer.notify()

    def _do_a_job(self, worker: LoaderThread, number: int) -> bool:
        board = self._board
        with board.lock:
            worker.progress.step = None
            while not board.is_closed and not board.waiting and number < self._staffing.workers:
                board.for_threads.wait()
            if board.is_closed or worker.is_abandoned:
                return False
            if number >= self._staffing.workers:
                del self._workers[number]
                return False
            place, job = worker.task = board.waiting.popleft()
        started = monotonic()
        outcome = self._fetch(job, worker.progress)
        nbytes = sum(leaf.nbytes for _, leaf in leaves(outcome.batch) if hasattr(leaf, "__dlpack__"))
        with board.lock:
            if worker.progress.is_cancelled:
                return False
            worker.task = worker.progress.step = None
            self._tally.busy_seconds += monotonic() - started
            board.finish(place, outcome, nbytes)
        return True


_open_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A worker must not be inside a kernel while the interpreter frees its code."""
    for pool in list(_open_pools):
        pool.close()

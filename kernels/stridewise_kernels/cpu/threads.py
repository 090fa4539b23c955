"""Runs a kernel's tasks: at once if they are brief, else without the GIL and on as many threads as pay."""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from stridewise_kernels import interrupts, registry
from stridewise_kernels.cpu import entry, objects
from stridewise_kernels.cpu.buffers import fresh_buffer
from stridewise_kernels.cpu.entry import CREDIT, LAST_SHARED, PAUSED_UNTIL, SPIN_TIME
from stridewise_kernels.cpu.records import encode
from stridewise_kernels.cpu.thread_count import get_num_threads
from stridewise_kernels.jit import loader

# Times are a kernel's own estimates in nanoseconds, for one thread with its data in cache.
INSTRUCTION_TIME = 0.12
TASK_TIME = 2_000  # enough to hide the cost of handing a task out
_BRIEF_TIME = 6_500
_LEAST_SHARED_TIME = {"omp": _BRIEF_TIME, "tbb": 20_000, "workqueue": 100_000}
_WAKING_TIME = 80_000
_LONGEST_BURST_TIME = 1_000_000  # beyond it, Python's part in a launch is too small to be worth avoiding
SLICE_TIME = 20_000_000  # Python sees Ctrl-C between slices
_LONGEST_SLICE, _MANY_TASKS = 100_000_000, 64
_LONGEST_PAUSE = 100_000_000


class _Job:
    """The words and scratch that one caller shares with its workers."""

    def __init__(self, workers: int) -> None:
        self.scratch = fresh_buffer(workers * entry.SCRATCH_BYTES)
        self.words = array("q", [0]) * entry.job_words(workers)
        self.address = self.words.buffer_info()[0]
        self.words[entry.SCRATCH], self.words[entry.MOST_WORKERS] = self.scratch[0], workers


class _Team:
    """The worker threads. One caller has them at a time: `workqueue` aborts on two, `omp` oversubscribes."""

    def __init__(self, may_start: bool = True) -> None:
        self.lock = threading.Lock()
        self.may_start = may_start
        self.driver: Any = None
        self.job: _Job | None = None
        self.time_wanted = self.last_wanted = self.pause = 0
        self.published = self.lock.acquire, self.lock.release, _thread, "is_solo", False
        _team_words[:] = array("q", [0, *map(id, self.published)])

    def job_for(self, time: int, workers: int) -> _Job | None:
        """None if the launch is better run alone. The caller holds the lock."""
        now, job = entry.clock(), self.job
        is_awake = job is not None and now - job.words[LAST_SHARED] <= SPIN_TIME
        if not (is_awake or self._is_worth_waking(time, now)):
            return None
        if job is None or job.words[entry.MOST_WORKERS] < workers:
            job = self._new_job(max(workers, get_num_threads()))
        words = job.words
        if words[CREDIT] < -entry.MOST_DEBT:
            self._pause(words)
        is_paused = time < SLICE_TIME and now < words[PAUSED_UNTIL]
        return None if is_paused or time < words[entry.LEAST_TIME] else job

    def _new_job(self, workers: int) -> _Job:
        job = _Job(workers)
        job.words[entry.DRIVER] = self.driver.address
        job.words[entry.WORK] = entry.worker_address()
        job.words[entry.SPINNING_THREADS] = self.driver.spinning_threads
        job.words[entry.LEAST_TIME] = _LEAST_SHARED_TIME[self.driver.layer]
        job.words[CREDIT] = entry.MOST_CREDIT
        _team_words[entry.TEAM_JOB] = 0  # while the old job's memory goes
        self.job = job
        _team_words[entry.TEAM_JOB] = job.address
        return job

    def _is_worth_waking(self, time: int, now: int) -> bool:
        """Only a burst of work repays waking the workers, let alone importing Numba to start them."""
        self.time_wanted = time + self.time_wanted * (now - self.last_wanted <= SPIN_TIME)
        self.last_wanted = now
        if self.time_wanted < _WAKING_TIME:
            return False
        if self.may_start:
            with loader.lock, interrupts.deferred():
                from stridewise_kernels.cpu import driver

                self.driver = driver.load()
            self.may_start = False
        return self.driver is not None

    def _pause(self, words: array[int]) -> None:
        """When another process has a core, a launch waits milliseconds for its worker: then pause sharing."""
        is_recurring = words[LAST_SHARED] < words[PAUSED_UNTIL] + _LONGEST_PAUSE
        self.pause = min(max(-2 * words[entry.TIME_SAVED], 2 * self.pause * is_recurring), _LONGEST_PAUSE)
        words[PAUSED_UNTIL], words[CREDIT] = words[LAST_SHARED] + self.pause, 0


class _ThreadState(threading.local):
    is_solo = False


_thread = _ThreadState()
_team_words = array("q", [0] * 6)  # what the "burst" door knows of the team; it never moves
_team = _Team()
_idle_solo_jobs: list[_Job] = []
_brief_scratch = fresh_buffer(entry.SCRATCH_BYTES)  # guarded by the GIL, which brief launches keep


def _forget_parents_threads() -> None:
    global _team
    _team = _Team(may_start=_team.may_start)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)


def leave_team_to_others() -> None:
    """This thread's kernels run on it alone from now on, as suits one of a pool that fills the cores."""
    _thread.is_solo = True


def threading_layer() -> str | None:
    """Starts the threads, and names Numba's layer; None where this process must run serially."""
    with _team.lock:
        _team.job_for(SLICE_TIME, 1)
        return _team.driver.layer if _team.driver else None


def _long_launch(call: Callable[..., int], tasks: int, time: int, workers: int) -> registry.Run:
    # Writing to fresh pages can take fifty times the estimate, so many tasks start with a short slice.
    first_time = SLICE_TIME // 8 if tasks >= _MANY_TASKS else SLICE_TIME
    if time > first_time:
        call = _in_slices(call, *[max(tasks * part // time, 1) for part in (first_time, SLICE_TIME)])

    def run(*arguments: float) -> int:
        team = _team
        if workers > 1 and not _thread.is_solo and team.lock.acquire(False):
            try:
                if job := team.job_for(time, workers):
                    return call(job.address, 0, tasks, workers, *arguments)
            finally:
                team.lock.release()
        try:
            job = _idle_solo_jobs.pop()
        except IndexError:
            job = _Job(1)
        status = call(job.address, 0, tasks, 1, *arguments)
        _idle_solo_jobs.append(job)
        return status

    return run


def _in_slices(call: Callable[..., int], first_share: int, most_share: int) -> Callable[..., int]:
    """A share is one thread's tasks in a slice. Each slice's pace sets the next one's share."""

    def call_in_slices(job: int, first: int, last: int, workers: int, *arguments: float) -> int:
        status, share = 0, first_share
        while first < last:
            started, stop = entry.clock(), min(first + share * workers, last)
            status |= call(job, first, stop, workers, *arguments)
            fitting = share * _LONGEST_SLICE // max(entry.clock() - started, 1)
            first, share = stop, max(min(fitting, most_share), 1)
        return status

    return call_in_slices


def launcher(
    build: loader.Builder,
    spec: Hashable,
    record: Sequence[Any],
    tasks: int,
    time: float,
    in_order: bool = False,
) -> registry.Run:
    """A function that runs `tasks` tasks of the kernel `build(spec)`, which take about `time` in all.

    `in_order` keeps them on one thread, for tasks that may write to the same place.
    """
    words = array("q", (loader.address_of(build, spec), tasks, _brief_scratch[0]))
    launch = (words + encode(record)).tobytes()
    if time < _BRIEF_TIME and objects.HAS_GIL:
        return entry.door("brief")(launch)
    time, workers = int(time), 1 if in_order else min(tasks, get_num_threads())
    run = _long_launch(entry.door("job")(launch), tasks, time, workers)
    if workers <= 1 or time > _LONGEST_BURST_TIME or not objects.HAS_GIL:
        return run
    return entry.door("burst")(objects.state([_team_words.buffer_info()[0], time, workers], launch, run))

"""A loader's threads, and ending one that is deep in a user's code."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple

from stridewise.data.board import Task
from stridewise.data.fetching import CancelledError, Progress
from stridewise_kernels.cpu.threads import leave_team_to_others
from stridewise_kernels.jit.loader import lock

# After being told to stop, threads have this long to finish a sample, and then this long to unwind.
_GRACE_SECONDS, _UNWINDING_SECONDS = 0.5, 0.3


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere None.

    The seed differs between workers and between epochs. A stream's one reader is no worker, so code that
    splits a stream by worker reads all of it.
    """
    return getattr(threading.current_thread(), "info", None)


class LoaderThread(threading.Thread):
    """A daemon, so that one stuck in a system call can't keep the process from ending."""

    def __init__(
        self, work: Callable[[LoaderThread], None], name: str, info: WorkerInfo | None = None
    ) -> None:
        super().__init__(target=self._work, args=(work,), name=f"stridewise-{name}", daemon=True)
        self.info, self.progress = info, Progress()
        self.task: Task | None = None
        self.death: BaseException | None = None
        self.is_abandoned = False

    def _work(self, work: Callable[[LoaderThread], None]) -> None:
        with suppress(CancelledError):
            leave_team_to_others()
            work(self)


@contextmanager
def unless_compiling() -> Iterator[bool]:
    """Gives False while another thread compiles a kernel. Otherwise none can start until the block ends."""
    is_free = lock.acquire(blocking=False)
    try:
        yield is_free
    finally:
        if is_free:
            lock.release()


def _is_importing(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def interrupt(thread: threading.Thread) -> None:
    """Raises `CancelledError` in the thread at its next line of Python, as Ctrl-C would in the main one.

    An import or a compile is left to finish, since the process could not recover from half of one.
    """
    with unless_compiling() as is_safe:
        if is_safe and thread.is_alive() and not _is_importing(thread):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CancelledError)
            )


def stop(threads: Sequence[LoaderThread], spared_step: str) -> None:
    """Waits for cancelled threads, and interrupts those that stay busy with any step but the spared one."""
    deadline = monotonic() + _GRACE_SECONDS
    for thread in threads:
        thread.join(0 if thread.is_abandoned else max(deadline - monotonic(), 0))
    for thread in threads:
        if (step := thread.progress.step) and step[0] != spared_step and not thread.is_abandoned:
            interrupt(thread)
    deadline = monotonic() + _UNWINDING_SECONDS
    for thread in threads:
        thread.join(max(deadline - monotonic(), 0))

"""Ending threads that may be deep in a user's code."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stridewise.data.fetching import CancelledError
from stridewise_kernels.jit.loader import lock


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

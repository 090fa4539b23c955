"""Holds Ctrl-C back from work that it would leave broken for good, such as importing or running Numba."""

from __future__ import annotations

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Postponed:
    """Raises Ctrl-C anew when it is dropped. As a finaliser's result, that is once the finaliser is over."""

    __del__ = staticmethod(_thread.interrupt_main)


@contextmanager
def deferred() -> Iterator[None]:
    """A SIGINT that arrives during the block is raised again at its end."""
    is_exposed = threading.current_thread() is threading.main_thread()
    if not is_exposed or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    arrived: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            signal.raise_signal(signal.SIGINT)

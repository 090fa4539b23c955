"""Holds Ctrl-C back from work that it would leave broken for good, such as importing or running Numba."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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

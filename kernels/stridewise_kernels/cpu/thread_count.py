"""How many threads an op may use. Numba's own count is per thread, and capped at the cores."""

from __future__ import annotations

import operator
import os

from stridewise_kernels import registry

MOST_THREADS = 1024


def _default_thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = (os.environ.get(name, "").strip() for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
    return min(cores, next((int(limit) for limit in limits if limit.isdecimal() and int(limit)), cores))


_thread_count = _default_thread_count()


def get_num_threads() -> int:
    """The most threads that one op uses."""
    return _thread_count


def set_num_threads(count: int) -> None:
    """Set the most threads that one op uses, for the whole process. Results don't depend on it."""
    global _thread_count
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"set_num_threads: {count} is out of range; give 1 to {MOST_THREADS}")
    _thread_count = operator.index(count)
    registry.notify()

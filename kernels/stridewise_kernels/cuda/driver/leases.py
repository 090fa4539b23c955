"""Owners of device memory, and the count of the bytes that they hold."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any


class Lease:
    """Each has its own finaliser, because one written in Python would swallow a Ctrl-C that lands in it."""

    __slots__ = ("__del__", "memory")

    def __init__(self, memory: Any, finaliser: Callable[[], None]) -> None:
        self.memory, self.__del__ = memory, finaliser


class Ledger:
    def __init__(self) -> None:
        self._leased = self.peak = 0
        self._returned: deque[int] = deque()  # sizes that `_leased` still counts

    def lease(self, memory: Any, nbytes: int) -> Lease:
        lease = Lease(memory, partial(self._returned.append, nbytes))
        self._leased += nbytes
        self.peak = max(self.peak, self.in_use())
        return lease

    def in_use(self) -> int:
        while self._returned:
            try:
                nbytes = self._returned.popleft()
            except IndexError:  # another thread got there first
                break
            self._leased -= nbytes
        return self._leased

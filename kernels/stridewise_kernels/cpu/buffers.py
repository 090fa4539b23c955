"""Aligned host memory, and a bounded pool that reuses it: fresh pages cost more than most arithmetic."""

from __future__ import annotations

import mmap
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import addressof, c_char
from functools import partial
from types import MethodType
from typing import Any

from stridewise_kernels import interrupts

ALIGNMENT = 64
_MAPPED_FROM = 256 << 10
_HUGE_PAGE = 2 << 20
_MOST_WAITING_BYTES = 64 << 20

Buffer = tuple[int, int, Any]  # its address, its capacity and the object that owns its memory


def capacity_for(nbytes: int) -> int:
    """Eight sizes to each doubling, so that requests of changing size still find a buffer."""
    granule = max(1 << nbytes.bit_length() >> 4, ALIGNMENT)
    return -(-nbytes // granule) * granule


def fresh_buffer(capacity: int) -> Buffer:
    alignment = _HUGE_PAGE if capacity >= _HUGE_PAGE else ALIGNMENT
    memory: Any
    if capacity < _MAPPED_FROM:
        memory = bytearray(capacity + alignment)
    else:
        try:
            # Copy-on-write: a shared mapping would let a forked child write into its parent's tensors.
            memory = mmap.mmap(-1, capacity + alignment, access=mmap.ACCESS_COPY)
        except (OSError, OverflowError):
            raise MemoryError(
                f"can't allocate {capacity:,} bytes: free some tensors or use smaller ones"
            ) from None
    start = addressof(c_char.from_buffer(memory))
    if alignment == _HUGE_PAGE:
        with suppress(OSError, AttributeError):  # only a hint, and only on Linux
            memory.madvise(mmap.MADV_HUGEPAGE, -start % alignment, capacity)
    return start + -start % alignment, capacity, memory


class Pool:
    """Idle buffers by capacity. When over its limit it drops those of the sizes least recently used."""

    def __init__(self) -> None:
        self.returned: deque[Buffer] = deque()
        self.lock = threading.Lock()
        self.idle: dict[int, list[Buffer]] = {}
        self.idle_bytes = self.leased_bytes = self.peak_bytes = 0
        self.limit_bytes = min(1 << 30, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 8)  # of idle buffers

    def take(self, capacity: int) -> Buffer:
        """`capacity` comes from `capacity_for`."""
        try:
            buffer = self.returned.pop()  # usually the last temporary, which is still in cache
        except IndexError:
            pass
        else:
            if buffer[1] == capacity:
                return buffer
            self.returned.append(buffer)
        with self.lock:
            self.collect()
            if buffers := self.idle.get(capacity) or self._next_larger(capacity):
                buffer = buffers.pop()
                self.idle_bytes -= buffer[1]
            else:
                buffer = self._grow(capacity)
            self.leased_bytes += buffer[1]
            self.peak_bytes = max(self.peak_bytes, self.leased_bytes)
        return buffer

    def _next_larger(self, capacity: int) -> list[Buffer] | None:
        """Idle buffers of under twice the size, which spare a loop of shrinking tensors its fresh pages."""
        sizes = [size for size, buffers in self.idle.items() if buffers and capacity < size < 2 * capacity]
        return self.idle[min(sizes)] if sizes else None

    def finaliser(self, buffer: Buffer) -> Callable[[], object]:
        """Gives the buffer back. While little is leased it runs no Python, and leaves the rest to `take`."""
        if self.leased_bytes <= _MOST_WAITING_BYTES:
            return MethodType(self.returned.append, buffer)
        giving = self._giving_back(buffer)
        next(giving)
        return partial(next, giving, None)

    def _giving_back(self, buffer: Buffer) -> Iterator[object]:
        """Python drops what a finaliser raises. A function can meet Ctrl-C before its `try`; this can't."""
        try:
            try:
                yield None
            finally:
                self.returned.append(buffer)
            self._keep_to_limit()
        except KeyboardInterrupt:
            yield interrupts.Postponed()
        else:
            yield None

    def give_back(self, buffer: Buffer) -> None:
        self.returned.append(buffer)
        self._keep_to_limit()

    def _keep_to_limit(self) -> None:
        """Safe in a finaliser, which may interrupt any other method, or outlive the module's globals."""
        if self.leased_bytes + self.idle_bytes > self.limit_bytes and not self.lock.locked():
            with self.lock:
                self.collect()

    def _grow(self, capacity: int) -> Buffer:
        """Idle buffers may at most double the peak that the program needs by itself."""
        peak = max(self.peak_bytes, self.leased_bytes + capacity)
        self._shrink_to(2 * peak - self.leased_bytes - capacity + 16 * _HUGE_PAGE)
        try:
            return fresh_buffer(capacity)
        except MemoryError:
            self._shrink_to(0)
            return fresh_buffer(capacity)

    def collect(self) -> None:
        """File the returned buffers. The caller holds the lock."""
        while self.returned:
            try:
                buffer = self.returned.popleft()
            except IndexError:  # `take` got there first
                break
            capacity = buffer[1]
            self.leased_bytes -= capacity
            if capacity <= self.limit_bytes:
                self.idle[capacity] = buffers = self.idle.pop(capacity, [])
                buffers.append(buffer)
                self.idle_bytes += capacity
        if self.idle_bytes > self.limit_bytes:
            self._shrink_to(self.limit_bytes)

    def _shrink_to(self, limit: int) -> None:
        while self.idle and self.idle_bytes > limit:
            capacity, buffers = next(iter(self.idle.items()))
            if buffers:
                buffers.pop()
                self.idle_bytes -= capacity
            else:
                del self.idle[capacity]

    def release(self) -> None:
        with self.lock:
            self.collect()
            self._shrink_to(0)
            self.peak_bytes = self.leased_bytes


pool = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=pool.lock.acquire, after_in_parent=pool.lock.release, after_in_child=pool.lock.release
    )


def check_room(nbytes: int, purpose: str) -> None:
    """For libraries that end the process when they run out of memory: raises MemoryError beforehand."""
    for _ in range(2):
        with suppress(OSError):
            return mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
        pool.release()
    raise MemoryError(f"can't find {nbytes >> 20} MiB to {purpose}: free some tensors or use smaller ones")


def with_workspace(nbytes: int, run: Callable[..., int]) -> Callable[..., int]:
    """Gives each call of `run` the address of memory of its own, ahead of the other arguments."""

    capacity = capacity_for(nbytes)

    def run_with_workspace(*arguments: Any) -> int:
        buffer = pool.take(capacity)
        try:
            return run(buffer[0], *arguments)
        finally:
            pool.give_back(buffer)

    return run_with_workspace

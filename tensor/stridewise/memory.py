"""Storage, and the pool behind large tensors. `stats` and `release` are for users."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise.device import CPU, Device, resolve
from stridewise_kernels.cpu.buffers import POOL_LIMIT_BYTES, capacity_for, pool

POOLED_FROM_BYTES = 128 << 10


class Storage:
    """Keeps memory alive through `owner`, and counts the writes made to it through tensors."""

    __slots__ = ("owner", "writes")
    is_writeable = True

    def __init__(self, owner: Any) -> None:
        self.owner, self.writes = owner, 0


class ReadOnlyStorage(Storage):
    __slots__ = ()
    is_writeable = False


class _Lease(Storage):
    """Exported arrays refer to it too, so the buffer goes back only when nothing can reach it."""

    __slots__ = ()

    def __del__(self, give_back: Callable[[Any], None] = pool.give_back) -> None:
        give_back(self.owner)


# Gives new storage and its address.
Allocate = Callable[[], tuple[Storage, int]]


def _host_allocator(nbytes: int) -> Allocate:
    capacity, take, new = capacity_for(nbytes), pool.take, object.__new__

    def allocate() -> tuple[Storage, int]:
        buffer = take(capacity)
        lease = new(_Lease)
        lease.owner, lease.writes = buffer, 0
        return lease, buffer[0]

    return allocate


# For each device: from a size in bytes to a function that allocates that much.
ALLOCATORS: dict[Device, Callable[[int], Allocate]] = {CPU: _host_allocator}


class MemoryStats(NamedTuple):
    """Bytes in buffers from the pool, which serves tensors of 128 KiB and more."""

    in_use_bytes: int
    peak_bytes: int
    pooled_bytes: int  # idle, and kept for reuse
    pool_limit_bytes: int


def stats(device: Device | None = None) -> MemoryStats:
    """How much memory large tensors hold, and how much the pool keeps idle."""
    resolve(device)
    with pool.lock:
        pool.collect()
        return MemoryStats(pool.leased_bytes, pool.peak_bytes, pool.idle_bytes, POOL_LIMIT_BYTES)


def release(device: Device | None = None) -> None:
    """Give the pool's idle buffers back to the system, and restart the count of peak bytes."""
    resolve(device)
    pool.release()

"""Storage and its pool. `stats`, `release`, `scope` and `set_pool_limit` are for users."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stridewise.device import CPU, Device, resolve
from stridewise_kernels.cpu.buffers import capacity_for, pool
from stridewise_kernels.cuda.devices import runtime_for

if TYPE_CHECKING:
    from stridewise.scopes import Scope

POOLED_FROM_BYTES = 128 << 10
SNAPSHOT_BYTES = 16  # the widest element


class Storage:
    """Keeps memory alive through `owner`, and counts the writes made to it through tensors."""

    __slots__ = ("owner", "writes")
    is_writeable = True

    def __init__(self, owner: Any) -> None:
        self.owner, self.writes = owner, 0


class ReadOnlyStorage(Storage):
    __slots__ = ()
    is_writeable = False


class SnapshotStorage(ReadOnlyStorage):
    """Of the copy that `x[i]` gives."""

    __slots__ = ("update",)
    # Set for a row that a tensor picked: applies a function to that row of x, and gives the new snapshot.
    update: Callable[[Callable[[Any], Any]], Any]


class PinnedStorage(Storage):
    __slots__ = ()


class _Lease(Storage):
    """Exported arrays refer to it too, so the buffer goes back only when nothing can reach it.

    Each lease has its own finaliser, because one written in Python would swallow a Ctrl-C that lands in it.
    """

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


# Gives new storage and its address.
Allocate = Callable[[], tuple[Storage, int]]


def _host_allocator(nbytes: int) -> Allocate:
    capacity, take, finaliser, new = capacity_for(nbytes), pool.take, pool.finaliser, object.__new__

    def allocate() -> tuple[Storage, int]:
        buffer = take(capacity)
        lease = new(_Lease)
        lease.owner, lease.writes, lease.__del__ = buffer, 0, finaliser(buffer)
        return lease, buffer[0]

    return allocate


def _wrapping(storage: type[Storage], take: Callable[[int], tuple[Any, int]], nbytes: int) -> Allocate:
    def allocate() -> tuple[Storage, int]:
        owner, address = take(nbytes)
        return storage(owner), address

    return allocate


def allocator_for(device: Device, nbytes: int) -> Allocate:
    if device != CPU:
        return _wrapping(Storage, runtime_for(device).allocate, nbytes)
    return (
        _host_allocator(nbytes) if nbytes >= POOLED_FROM_BYTES else _wrapping(Storage, _small_buffer, nbytes)
    )


def _small_buffer(nbytes: int) -> tuple[Any, int]:
    buffer = np.empty(nbytes, np.uint8)
    return buffer, buffer.ctypes.data


def pinned_allocator(device: Device, nbytes: int) -> Allocate:
    """Of host memory, for copies to and from `device`."""
    return _wrapping(PinnedStorage, runtime_for(device).allocate_pinned, nbytes)


class MemoryStats(NamedTuple):
    """On the CPU: bytes in buffers from the pool, which serves tensors of 128 KiB and more.

    On a GPU: bytes in our tensors, those idle in the pool that we share with CuPy, and all that it may take.
    """

    in_use_bytes: int
    peak_bytes: int
    pooled_bytes: int  # idle, and kept for reuse
    pool_limit_bytes: int


def stats(device: Device | None = None) -> MemoryStats:
    """How much memory large tensors hold, and how much the pool keeps idle."""
    if (name := resolve(device)) != CPU:
        return MemoryStats(*runtime_for(name).usage())
    with pool.lock:
        pool.collect()
        return MemoryStats(pool.leased_bytes, pool.peak_bytes, pool.idle_bytes, pool.limit_bytes)


def release(device: Device | None = None) -> None:
    """Give the pool's idle buffers back to the system, and restart the count of peak bytes."""
    name = resolve(device)
    (pool if name == CPU else runtime_for(name)).release()


def set_pool_limit(nbytes: int) -> None:
    """Set the most bytes that the CPU's pool keeps idle, for a process that has a memory budget."""
    if operator.index(nbytes) < 0:
        raise ValueError(f"set_pool_limit: the limit can't be negative, but is {nbytes}")
    with pool.lock:
        pool.limit_bytes = operator.index(nbytes)
        pool.collect()


def scope() -> AbstractContextManager[Scope]:
    """Account for the tensors that a block allocates on this thread, and `release` idle memory after it.

    Scopes nest, and an outer one counts what its inner ones do. Tensors that outlive a scope stay valid.
    """
    from stridewise import scopes

    return scopes.accounting()

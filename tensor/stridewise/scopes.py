"""`sw.memory.scope`: a hook that accounts for the memory behind each new tensor."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import numpy as np

from stridewise import dispatch, memory
from stridewise.base import TensorBase
from stridewise.device import CPU, Device
from stridewise.dtypes import DType
from stridewise.memory import Storage
from stridewise.ops import exchange, host

if TYPE_CHECKING:
    from stridewise_kernels.plan.axes import Shape

_MOST_LISTED = 10


class Allocation(NamedTuple):
    """The memory of one result, which its views and exported arrays keep alive too."""

    op: str
    shape: Shape
    dtype: DType
    device: Device
    nbytes: int


class _Witness:
    """Takes the place of a storage's owner, and dies with it. So storage outside scopes pays for nothing."""

    __slots__ = ("__weakref__", "owner")

    def __init__(self, owner: Any) -> None:
        self.owner = owner


def _tensors_in(result: Any) -> list[TensorBase]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in _tensors_in(item)]
    return [result] if isinstance(result, TensorBase) else []


def _is_borrowed(storage: Storage) -> bool:
    """Whether it is NumPy's view of a tensor or a file, as a fallback may return."""
    owner = storage.owner
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return isinstance(owner, np.ndarray) and owner.base is not None


class Scope:
    """The tensors that one thread allocated in a block. It stays up to date after the block has ended."""

    def __init__(self) -> None:
        self.peak_bytes = 0  # the most that were alive at once
        self._alive: dict[ref[_Witness], Allocation] = {}
        self._live_bytes = 0
        self._freed: deque[ref[_Witness]] = deque()
        self._devices = {CPU}
        self._lock = threading.RLock()

    @property
    def live_bytes(self) -> int:
        with self._lock:
            self._settle()
            return self._live_bytes

    @property
    def alive(self) -> list[Allocation]:
        """What something still refers to, oldest first."""
        with self._lock:
            self._settle()
            return list(self._alive.values())

    def _settle(self) -> None:
        while self._freed:
            self._live_bytes -= self._alive.pop(self._freed.popleft()).nbytes

    def _count(self, op: str, tensor: TensorBase) -> None:
        storage, layout = tensor._storage, tensor._layout
        if type(storage.owner) is not _Witness:
            storage.owner = _Witness(storage.owner)
        # The callback may interrupt anything, so it takes no lock and runs no Python.
        key, (low, high) = ref(storage.owner, self._freed.append), layout.extent
        with self._lock:
            if key in self._alive:  # an op handed on the result of one that it called
                return
            self._alive[key] = Allocation(op, layout.shape, layout.dtype, layout.device, high - low)
            self._live_bytes += high - low
            self._devices.add(layout.device)
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def _record(self, call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
        result = proceed()
        if call.primitive not in (host.share, exchange.share):
            old = [tensor._storage for tensor in _tensors_in(call.operands)]
            for tensor in _tensors_in(result):
                is_given = call.primitive is host.own
                if is_given or not (tensor._storage in old or _is_borrowed(tensor._storage)):
                    self._count(call.primitive.name, tensor)
        return result

    def __repr__(self) -> str:
        alive = sorted(self.alive, key=lambda item: -item.nbytes)
        lines = [f"Peak {self.peak_bytes:,} bytes; {self.live_bytes:,} still alive"]
        lines += [
            f"{x.nbytes:>15,}  {x.dtype}{list(x.shape)} on {x.device}, from {x.op}"
            for x in alive[:_MOST_LISTED]
        ]
        return "\n".join(lines + [f"and {len(alive) - _MOST_LISTED} more"] * (len(alive) > _MOST_LISTED))


@contextmanager
def accounting() -> Iterator[Scope]:
    account = Scope()
    try:
        with dispatch.hook(account._record):
            yield account
    finally:
        for device in account._devices:
            memory.release(device)

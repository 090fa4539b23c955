"""The "emulator" device. Its work is done by the time that a call returns."""

from __future__ import annotations

import ctypes
import struct
from bisect import bisect_right, insort
from collections import deque
from typing import Any

import numpy as np

from stridewise_kernels.cuda.devices import EMULATOR
from stridewise_kernels.cuda.emulator import state as s
from stridewise_kernels.cuda.emulator.binding import program_for
from stridewise_kernels.cuda.emulator.scheduler import KernelFault, Launch
from stridewise_kernels.cuda.runtime import Runtime, Source, Usage
from stridewise_kernels.jit.loader import lock
from stridewise_kernels.registry import Run

_ALIGNMENT = 256  # as CUDA's allocations have


class _Allocation:
    def __init__(self, nbytes: int, freed: deque[tuple[int, int]]) -> None:
        self.memory = np.full(nbytes + _ALIGNMENT, s.POISON, np.uint8)
        start = s.DEVICE_BASE + -(-self.memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT
        self.range, self.freed = (start, start + nbytes), freed

    def __del__(self) -> None:
        """Takes no lock: this may run in any thread at any moment."""
        if hasattr(self, "freed"):
            self.freed.append(self.range)


class Emulator(Runtime):
    name = EMULATOR
    capacity = 8 << 30
    most_shared_bytes = 99 << 10  # what every GPU from sm_80 on can give
    is_reversed = False  # whether blocks, warps and lanes run from the last to the first

    def __init__(self) -> None:
        self._ranges: list[tuple[int, int]] = []
        self._freed: deque[tuple[int, int]] = deque()
        self._in_use = self._peak = 0

    def _collect(self) -> None:
        while self._freed:
            start, end = freed = self._freed.popleft()
            del self._ranges[bisect_right(self._ranges, freed) - 1]
            self._in_use -= end - start

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        with lock:
            self._collect()
            if self._in_use + nbytes > self.capacity:
                raise self.out_of_memory(nbytes)
            allocation = _Allocation(nbytes, self._freed)
            insort(self._ranges, allocation.range)
            self._in_use += nbytes
            self._peak = max(self._peak, self._in_use)
        return allocation, allocation.range[0]

    def allocate_pinned(self, nbytes: int) -> tuple[Any, int]:
        memory = np.empty(nbytes, np.uint8)
        return memory, memory.ctypes.data

    def _range_around(self, address: int) -> tuple[int, ...]:
        """The start and end of the live allocation that holds an address, or nothing."""
        with lock:
            self._collect()
            after = bisect_right(self._ranges, (address + 1,))
            return self._ranges[after - 1] if after and address < self._ranges[after - 1][1] else ()

    def host_address(self, address: int, nbytes: int) -> int:
        found = self._range_around(address)
        if not found or address + nbytes > found[1]:
            raise KernelFault(
                f"a copy of {nbytes} bytes at {address:#x} is out of the bounds of any allocation"
            )
        return address - s.DEVICE_BASE

    def run(self, source: Source, blocks: int, parameters: bytes) -> None:
        """The kernel may touch only the allocations that its arguments point into."""
        arguments = struct.unpack_from(f"{source.arguments}q", parameters)
        ranges = [bound for argument in arguments for bound in self._range_around(argument)]
        Launch(source, parameters, ranges, self.is_reversed).run(blocks)

    def launcher(self, source: Source, blocks: int, packer: struct.Struct, constants: bytes) -> Run:
        self.check_shared(source, program_for(source).shared_bytes)

        def launch(*arguments: Any) -> int:
            self.run(source, blocks, packer.pack(*arguments, constants))
            return 0

        return launch

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(self.host_address(address, nbytes), 0, nbytes)

    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        ctypes.memmove(self.host_address(address, nbytes), host_address, nbytes)

    def download(self, host_address: int, address: int, nbytes: int) -> None:
        ctypes.memmove(host_address, self.host_address(address, nbytes), nbytes)

    def wait(self) -> None:
        pass

    def hold(self, owner: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def usage(self) -> Usage:
        with lock:
            self._collect()
            return Usage(self._in_use, self._peak, 0, self.capacity)

    def release(self) -> None:
        self._peak = self.usage().in_use_bytes

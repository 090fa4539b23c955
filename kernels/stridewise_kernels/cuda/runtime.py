"""What kernels and the frontend need from a device: memory, copies and launches."""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cuda import records
from stridewise_kernels.dtypes import DType
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

WORD = 8


class Source(NamedTuple):
    """All that decides the code of `body(spec, arguments, record)`. Each parameter is a word."""

    body: Callable[..., None]
    spec: Hashable
    arguments: int
    parameters: int
    outline: Any
    index_dtype: DType
    threads: int
    resident: int  # blocks that should fit a multiprocessor, which bounds the registers; 0 leaves it open

    @property
    def name(self) -> str:
        return self.body.__name__

    @property
    def description(self) -> str:
        return f"{self.body.__qualname__} {self[1:]!r}"

    def trace(self, words: Sequence[Value]) -> None:
        record = records.decode(self.outline, iter(words[self.arguments :]), self.index_dtype)
        self.body(self.spec, words[: self.arguments], record)


class Usage(NamedTuple):
    in_use_bytes: int
    peak_bytes: int
    pooled_bytes: int
    limit_bytes: int


class Runtime(ABC):
    """Work is queued in order. Memory lasts as long as its owner, which may go while work is queued."""

    name: str
    most_shared_bytes: int  # that a block may have

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """An owner and an address, aligned for any access."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> tuple[Any, int]:
        """Host memory that the device can copy to and from while the host does other work."""

    @abstractmethod
    def launcher(self, source: Source, blocks: int, packer: struct.Struct, constants: bytes) -> Run:
        """Its parameters are `packer.pack(*arguments, constants)`."""

    @abstractmethod
    def clear(self, address: int, nbytes: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        """Like `download`, this is only queued: `wait` or `hold` must follow."""

    @abstractmethod
    def download(self, host_address: int, address: int, nbytes: int) -> None: ...

    @abstractmethod
    def wait(self) -> None:
        """For this thread's queue."""

    @abstractmethod
    def hold(self, owner: Any) -> None:
        """Keep host memory alive until the work queued so far is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queues."""

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def release(self) -> None:
        """Free idle memory, and restart the count of peak bytes."""

    def replayer(self, launch_all: Callable[[list[Any]], object]) -> Callable[[list[Any]], object]:
        """Does what `launch_all(arguments)` does. A device may queue all its launches as one."""
        return launch_all

    def upload_ahead(self, address: int, host_address: int, nbytes: int, owners: Any) -> Callable[[], None]:
        """An upload from pinned memory that may overlap the work queued after it. `owners` outlast it.

        The function that is returned makes the work queued from then on wait for it.
        """
        self.upload(address, host_address, nbytes)
        self.hold(owners)
        return lambda: None

    def read_word(self, address: int) -> int:
        word = ctypes.c_int64()
        self.download(ctypes.addressof(word), address, WORD)
        self.wait()
        return word.value

    def check_shared(self, source: Source, nbytes: int) -> None:
        if nbytes > self.most_shared_bytes:
            raise ValueError(
                f"{source.name}: a block needs {nbytes:,} bytes of shared memory, but {self.name} gives at "
                f"most {self.most_shared_bytes:,}; use smaller tiles"
            )

    def out_of_memory(self, need: int | str) -> MemoryError:
        """`need` is a number of bytes, or what could not be done."""
        used = self.usage()
        action = need if isinstance(need, str) else f"allocate {need / 2**20:,.0f} MiB"
        return MemoryError(
            f"{self.name} is out of memory: can't {action} with "
            f"{used.in_use_bytes / 2**20:,.0f} of {used.limit_bytes / 2**20:,.0f} MiB in use. Existing "
            "tensors are unharmed; delete some or move them with .cpu(), or work in smaller pieces"
        )

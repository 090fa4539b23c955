"""One GPU's memory, launches and copies."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import cupy

from stridewise_kernels.cuda import cubins
from stridewise_kernels.cuda.devices import CudaUnavailableError
from stridewise_kernels.cuda.driver import graphs, sharing
from stridewise_kernels.cuda.driver.leases import Ledger
from stridewise_kernels.cuda.runtime import WORD, Runtime, Source, Usage
from stridewise_kernels.jit.loader import lock
from stridewise_kernels.registry import Run

_LEAST_CAPABILITY = (8, 0)
_MOST_PARAMETERS = 32764 // WORD
_PLAIN_SHARED_BYTES = 48 << 10  # a kernel must ask for more than this
_NO_ROOM = (2,)  # CUDA_ERROR_OUT_OF_MEMORY
_LEGACY_STREAM = 1  # the default stream's name in the exchange protocols, which forbid 0


class _ThreadState(threading.local):
    """The driver reads a launch's parameters with the GIL released, so each thread has its own."""

    parameters: tuple[Any, int] | None = None
    workspaces: graphs.Workspaces | None = None  # of the graph that it is capturing

    def start(self, index: int) -> tuple[Any, int]:
        """Gives room for the words, and the address of a pointer to each."""
        cupy.cuda.runtime.setDevice(index)  # already current, but a new thread lacks its context
        words = (ctypes.c_uint64 * _MOST_PARAMETERS)()
        first = ctypes.addressof(words)
        self.pointers = (ctypes.c_void_p * len(words))(*range(first, first + ctypes.sizeof(words), WORD))
        self.parameters = words, ctypes.addressof(self.pointers)
        return self.parameters


class CudaDevice(Runtime):
    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"cuda:{index}"
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.model, self.total_bytes = properties["name"].decode(), properties["totalGlobalMem"]
        self.capability: tuple[int, int] = properties["major"], properties["minor"]
        if self.capability < _LEAST_CAPABILITY:
            raise CudaUnavailableError(
                "{} ({}) has compute capability {}.{}, but 8.0 is needed: use an Ampere or later GPU, "
                "or device='cpu'".format(self.name, self.model, *self.capability)
            )
        self.most_shared_bytes = properties["sharedMemPerBlockOptin"]
        self.thread, self._ledger = _ThreadState(), Ledger()
        self.capture_lock = threading.RLock()  # a wait for the whole device fails during any thread's capture
        self._functions: dict[Source, tuple[Any, int]] = {}
        self._held: deque[tuple[Any, Any]] = deque()
        self._upload_stream: Any = None

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """With this device as CuPy's current one."""
        if cupy.cuda.runtime.getDevice() == self.index:
            return function(*arguments, **keywords)
        with cupy.cuda.Device(self.index):
            return function(*arguments, **keywords)

    def stream(self) -> Any:
        return cupy.cuda.get_current_stream(self.index)

    def making_room(
        self, action: str, attempt: Callable[[], Any], failure: type[Any], statuses: Collection[int]
    ) -> Any:
        """For calls that allocate outside CuPy's pool, whose idle blocks may be all that is in their way."""
        try:
            return self.call(attempt)
        except failure as error:
            if error.status not in statuses:
                raise
        self.call(cupy.get_default_memory_pool().free_all_blocks)
        try:
            return self.call(attempt)
        except failure as error:
            if error.status not in statuses:
                raise
            raise self.out_of_memory(action) from error

    def replayer(self, launch_all: Callable[[list[Any]], object]) -> Callable[[list[Any]], object]:
        return graphs.replayer(self, launch_all)

    def _from_pool(self, nbytes: int) -> tuple[Any, int]:
        try:
            memory = self.call(cupy.cuda.alloc, nbytes)
        except cupy.cuda.memory.OutOfMemoryError:  # by now CuPy has emptied its pool and collected garbage
            raise self.out_of_memory(nbytes) from None
        return self._ledger.lease(memory, nbytes), memory.ptr

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        workspaces = self.thread.workspaces
        return workspaces.take(nbytes, self._from_pool) if workspaces else self._from_pool(nbytes)

    def allocate_pinned(self, nbytes: int) -> tuple[Any, int]:
        try:
            memory = self.call(cupy.cuda.alloc_pinned_memory, max(nbytes, 1))
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryError(f"can't pin {nbytes:,} bytes of host memory; pin less at a time") from error
        return memory, memory.ptr

    def _load(self, source: Source) -> tuple[Any, int]:
        """The function keeps its module loaded."""
        cubin, shared_bytes = cubins.cubin_for(source, self.capability)
        self.check_shared(source, shared_bytes)
        module, driver = cupy.cuda.Module(), cupy.cuda.driver
        module.load(cubin)
        function = module.get_function(source.name)
        if shared_bytes > _PLAIN_SHARED_BYTES:
            driver.funcSetAttribute(
                function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
            )
        return function, shared_bytes

    def launcher(self, source: Source, blocks: int, packer: struct.Struct, constants: bytes) -> Run:
        with lock:
            if source not in self._functions:
                self._functions[source] = self.making_room(
                    "load a kernel", partial(self._load, source), cupy.cuda.driver.CUDADriverError, _NO_ROOM
                )
        function, shared_bytes = self._functions[source]
        handle, threads, pack = function.ptr, source.threads, packer.pack_into
        index, state = self.index, self.thread
        get_device, get_stream = cupy.cuda.runtime.getDevice, cupy.cuda.get_current_stream
        launch_kernel = cupy.cuda.driver.launchKernel

        def launch(*arguments: Any) -> int:
            if get_device() != index:
                return int(self.call(launch, *arguments))
            words, pointers = state.parameters or state.start(index)
            pack(words, 0, *arguments, constants)
            launch_kernel(
                handle, blocks, 1, 1, threads, 1, 1, shared_bytes, get_stream(index).ptr, pointers, 0
            )
            return 0

        return launch

    def clear(self, address: int, nbytes: int) -> None:
        self.call(cupy.cuda.runtime.memsetAsync, address, 0, nbytes, self.stream().ptr)

    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        runtime = cupy.cuda.runtime
        self.call(
            runtime.memcpyAsync, address, host_address, nbytes, runtime.memcpyHostToDevice, self.stream().ptr
        )

    def upload_ahead(self, address: int, host_address: int, nbytes: int, owners: Any) -> Callable[[], None]:
        runtime = cupy.cuda.runtime

        def start() -> Any:
            if self._upload_stream is None:
                self._upload_stream = cupy.cuda.Stream(non_blocking=True)
            side = self._upload_stream
            # The pool may have given out memory that work on the current stream has yet to finish with.
            side.wait_event(self.stream().record())
            runtime.memcpyAsync(address, host_address, nbytes, runtime.memcpyHostToDevice, side.ptr)
            return side.record()

        self._drop_finished()
        arrival = self.call(start)
        self._held.append((arrival, owners))
        return lambda: self.call(self.stream().wait_event, arrival)

    def download(self, host_address: int, address: int, nbytes: int) -> None:
        runtime = cupy.cuda.runtime
        self.call(
            runtime.memcpyAsync, host_address, address, nbytes, runtime.memcpyDeviceToHost, self.stream().ptr
        )

    def _drop_finished(self) -> None:
        if self._held:
            with lock:
                while self._held and self._held[0][0].done:
                    self._held.popleft()

    def wait(self) -> None:
        self.call(self.stream().synchronize)
        self._drop_finished()

    def hold(self, owner: Any) -> None:
        self._drop_finished()
        self._held.append((self.call(self.stream().record), owner))

    def synchronize(self) -> None:
        with self.capture_lock:
            self.call(cupy.cuda.runtime.deviceSynchronize)
        self._drop_finished()

    def usage(self) -> Usage:
        pool = cupy.get_default_memory_pool()
        limit = self.call(pool.get_limit) or self.total_bytes
        return Usage(self._ledger.in_use(), self._ledger.peak, self.call(pool.free_bytes), limit)

    def release(self) -> None:
        self.synchronize()
        self.call(cupy.get_default_memory_pool().free_all_blocks)
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        self._ledger.peak = self._ledger.in_use()

    def stream_for_exchange(self) -> int:
        return int(self.stream().ptr) or _LEGACY_STREAM

    def to_dlpack(self, owner: Any, *described: Any, **terms: Any) -> Any:
        """A capsule of `sharing.view_of` the memory. CuPy makes the consumer's stream wait for ours."""
        return self.call(lambda: sharing.view_of(owner, self.index, *described).__dlpack__(**terms))

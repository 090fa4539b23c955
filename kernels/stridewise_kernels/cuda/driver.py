"""A CUDA device, through CuPy: its allocator, its current stream and its binding of the driver."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import cupy

from stridewise_kernels.cuda import cubins, graphs
from stridewise_kernels.cuda.devices import CudaUnavailableError
from stridewise_kernels.cuda.runtime import WORD, Runtime, Source, Usage
from stridewise_kernels.jit.loader import lock
from stridewise_kernels.registry import Run

_LEAST_DRIVER = 13000
_LEAST_CAPABILITY = (8, 0)
_MOST_PARAMETERS = 32764 // WORD
_PLAIN_SHARED_BYTES = 48 << 10  # a kernel must ask for more than this
_NO_ROOM = (2,)  # CUDA_ERROR_OUT_OF_MEMORY
_LEGACY_STREAM = 1  # the default stream's name in the exchange protocols, which forbid 0


def count_gpus() -> int:
    runtime = cupy.cuda.runtime
    version = runtime.driverGetVersion()
    if not version:
        raise CudaUnavailableError(
            "no NVIDIA driver was found: install one (in a container, start it with --gpus all), "
            "or use device='cpu', or 'auto' to take a GPU only if there is one"
        )
    if version < _LEAST_DRIVER:
        raise CudaUnavailableError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, but 13.0 is needed: "
            "update it to release 580 or later, or use device='cpu'"
        )
    try:
        count, why = int(runtime.getDeviceCount()), ""
    except runtime.CUDARuntimeError as error:
        count, why = 0, f" ({error})"
    if not count:
        raise CudaUnavailableError(
            f"no GPU can be used{why}: check nvidia-smi and CUDA_VISIBLE_DEVICES, start worker processes "
            "with 'spawn' rather than 'fork', or use device='cpu'"
        )
    return count


def current_index() -> int:
    return int(cupy.cuda.runtime.getDevice())


class _ThreadState(threading.local):
    """The driver reads a launch's parameters with the GIL released, so each thread has its own."""

    parameters: tuple[Any, int] | None = None
    capture: tuple[Any, list[Any]] | None = None  # the stream that the graph will run on, and its workspaces

    def start(self, index: int) -> tuple[Any, int]:
        """Gives room for the words, and the address of a pointer to each."""
        cupy.cuda.runtime.setDevice(index)  # already current, but a new thread lacks its context
        words = (ctypes.c_uint64 * _MOST_PARAMETERS)()
        first = ctypes.addressof(words)
        self.pointers = (ctypes.c_void_p * len(words))(*range(first, first + ctypes.sizeof(words), WORD))
        self.parameters = words, ctypes.addressof(self.pointers)
        return self.parameters


class _Lease:
    """Each has its own finaliser, because one written in Python would swallow a Ctrl-C that lands in it."""

    __slots__ = ("__del__", "memory")
    __del__: Callable[[], None]
    memory: Any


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
        self._leased = self._peak = 0
        self._returned: deque[int] = deque()  # sizes that `_leased` still counts
        self._thread = _ThreadState()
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

    def _count_in_use(self) -> int:
        while self._returned:
            try:
                nbytes = self._returned.popleft()
            except IndexError:  # another thread got there first
                break
            self._leased -= nbytes
        return self._leased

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

    def capture(self, work: Callable[[], object]) -> Callable[[Any], object]:
        """Records on a stream of its own, because the default one can't. The result launches on a stream."""

        def record() -> Any:
            with cupy.cuda.Stream(non_blocking=True) as recorder:
                recorder.begin_capture()
                try:
                    work()
                finally:
                    graph = recorder.end_capture()
            return graph

        workspaces: list[Any] = []
        self._thread.capture = self.stream(), workspaces
        try:
            graph = self.call(record)
        finally:
            self._thread.capture = None
        return lambda stream, _=workspaces: self.call(graph.launch, stream)  # type: ignore[misc]

    def _memory(self, nbytes: int) -> Any:
        if self._thread.capture is None:
            return cupy.cuda.alloc(nbytes)
        stream, workspaces = self._thread.capture
        with stream:  # the pool then reuses it only behind the graph's launches
            workspaces.append(cupy.cuda.alloc(nbytes))
        return workspaces[-1]

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        try:
            memory = self.call(self._memory, nbytes)
        except cupy.cuda.memory.OutOfMemoryError:  # by now CuPy has emptied its pool and collected garbage
            raise self.out_of_memory(nbytes) from None
        lease = _Lease()
        lease.memory, lease.__del__ = memory, partial(self._returned.append, nbytes)
        self._leased += nbytes
        self._peak = max(self._peak, self._count_in_use())
        return lease, memory.ptr

    def allocate_pinned(self, nbytes: int) -> tuple[Any, int]:
        try:
            memory = self.call(cupy.cuda.alloc_pinned_memory, max(nbytes, 1))
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryError(f"can't pin {nbytes:,} bytes of host memory; pin less at a time") from error
        return memory, memory.ptr

    def _load(self, source: Source) -> tuple[Any, int]:
        """The function keeps its module loaded."""
        cubin, shared_bytes = cubins.cubin_for(source, self.capability)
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
        handle, threads, index, state, pack = (
            function.ptr,
            source.threads,
            self.index,
            self._thread,
            packer.pack_into,
        )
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
        self.call(cupy.cuda.runtime.deviceSynchronize)
        self._drop_finished()

    def usage(self) -> Usage:
        pool = cupy.get_default_memory_pool()
        limit = self.call(pool.get_limit) or self.total_bytes
        return Usage(self._count_in_use(), self._peak, self.call(pool.free_bytes), limit)

    def release(self) -> None:
        self.synchronize()
        self.call(cupy.get_default_memory_pool().free_all_blocks)
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        self._peak = self._count_in_use()

    def stream_for_exchange(self) -> int:
        return int(self.stream().ptr) or _LEGACY_STREAM

    def to_dlpack(
        self,
        owner: Any,
        address: int,
        nbytes: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: Any,
        **terms: Any,
    ) -> Any:
        """A capsule that keeps `owner` alive. CuPy makes the consumer's stream wait for ours."""

        def export() -> Any:
            memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, self.index), 0)
            return cupy.ndarray(shape, dtype, memory, strides).__dlpack__(**terms)

        return self.call(export)


def adopt(array: Any) -> Any:
    """A CuPy view of another library's GPU array. CuPy makes its current stream wait for the producer's."""
    if isinstance(array, cupy.ndarray):
        return array
    if hasattr(array, "__dlpack__"):
        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return cupy.from_dlpack(array)
    return cupy.asarray(array)

"""Two imaginary GPUs behind the real CuPy, whose functions that would touch hardware are replaced.

Each replacement checks its call against the signature of what it replaces. Streams run nothing until
something waits for them, so a missing wait shows. Kernels are compiled to real cubins, and then run on the
emulator with as many parameters as their PTX declares.
"""

import ctypes
import inspect
import re
import threading
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import SimpleNamespace
from unittest import mock

import cupy
import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
from cupy_backends.cuda.libs import cublas

from stridewise import device as device_names
from stridewise import dispatch
from stridewise_kernels import registry
from stridewise_kernels.cuda import devices, toolchain
from stridewise_kernels.cuda.emulator.machine import Emulator
from stridewise_kernels.cuda.matmul import cublas as cublas_variant

_C_INTEGERS = {
    "int": "int32",
    "unsigned int": "uint32",
    "size_t": "uint64",
    "intptr_t": "int64",
    "long long": "int64",
}
_BLAS_TYPES = {
    getattr(cupy.cuda.runtime, f"CUDA_R_{code}"): np.dtype(name)
    for code, name in {"16F": "float16", "16BF": "bfloat16", "32F": "float32", "64F": "float64"}.items()
}
_CAPTURE_UNSUPPORTED, _CAPTURE_INVALIDATED = 900, 901
_MOST_SHARED_BYTES = 99 << 10
_compiled = {}


def checked(real, fake):
    """Cython leaves a function's signature, with its C types, in the first line of its docstring."""
    declared = re.match(r"[\w.]+\((.*)\)", real.__doc__)[1]
    pattern = r"\s*(.*?)\s*(\w+)(=.*)?"
    fields = [re.fullmatch(pattern, text).groups() for text in declared.split(",") if text.strip(" *")]
    kind, types = inspect.Parameter.POSITIONAL_OR_KEYWORD, {name: c_type for c_type, name, _ in fields}
    signature = inspect.Signature(
        [
            inspect.Parameter(name, kind, default=default or inspect.Parameter.empty)
            for _, name, default in fields
        ]
    )

    @wraps(fake)
    def call(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if types[name] in _C_INTEGERS:
                limits = np.iinfo(_C_INTEGERS[types[name]])
                assert isinstance(value, int) and limits.min <= value <= limits.max, (real, name, value)
        return fake(*arguments, **keywords)

    return call


def imitating(real):
    """Checks the public methods of a class against those of the real one."""

    def decorate(fake):
        for name, member in list(vars(fake).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(fake, name, checked(getattr(real, name), member))
        return fake

    return decorate


@imitating(cupy.cuda.Stream)
class Stream:
    def __init__(self, machine, ptr):
        self.machine, self.ptr, self.queue, self.finished = machine, ptr, [], 0
        self.is_capturing = self.is_spoilt = False

    def __enter__(self):
        self.machine.thread.entered += (self,)
        return self

    def __exit__(self, *_):
        self.machine.thread.entered = self.machine.thread.entered[:-1]

    def begin_capture(self, mode=None):
        assert self.ptr and not self.queue, "the default stream can't be captured"
        self.is_capturing = True

    def _refuse_if_capturing(self):
        if self.is_capturing:
            self.is_spoilt = True
            raise cupy.cuda.runtime.CUDARuntimeError(_CAPTURE_UNSUPPORTED)

    def end_capture(self):
        captured, self.queue, self.is_capturing = self.queue, [], False
        if self.is_spoilt:
            raise cupy.cuda.runtime.CUDARuntimeError(_CAPTURE_INVALIDATED)

        def launch(self, stream=None):
            stream.queue.append(lambda: [work() for work in captured])

        return imitating(cupy.cuda.Graph)(type("Graph", (), {"launch": launch}))()

    def synchronize(self):
        self._refuse_if_capturing()
        self._run_until(len(self.queue))

    def _run_until(self, place):
        while self.finished < place:
            self.finished += 1
            self.queue[self.finished - 1]()

    def record(self, event=None):
        event = SimpleNamespace(done=False, stream=self, place=len(self.queue) + 1)
        self.queue.append(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, event):
        self.queue.append(lambda: event.stream._run_until(event.place))


class _Pinned:
    """Spoilt when it is freed, as reuse would spoil it."""

    def __init__(self, memory):
        self.memory, self.ptr = memory, memory.ctypes.data

    def __del__(self):
        self.memory.fill(0xFF)


class _ThreadState(threading.local):
    index, context, stream, entered = 0, None, None, ()


class Machine:
    driver_version, gpu_count, capability = 13000, 2, (9, 0)

    def __init__(self):
        self.thread, self.gpus = _ThreadState(), [Emulator(), Emulator()]
        self.streams = [[Stream(self, 0), Stream(self, ptr)] for ptr in (0xABC0, 0xDEF0)]
        self.functions, self.kept, self.pinned, self.products, self.exports = {}, [], [], [], []
        self.releases = 0

    # The runtime.

    def driverGetVersion(self):
        return self.driver_version

    def getDeviceCount(self):
        if not self.gpu_count:
            raise cupy.cuda.runtime.CUDARuntimeError(100)
        return self.gpu_count

    def getDevice(self):
        return self.thread.index

    def setDevice(self, device):
        self.thread.index = self.thread.context = device

    def getDeviceProperties(self, device):
        major, minor = self.capability
        sizes = {"totalGlobalMem": Emulator.capacity, "sharedMemPerBlockOptin": _MOST_SHARED_BYTES}
        return {"name": b"Imaginary", "major": major, "minor": minor, **sizes}

    def deviceSynchronize(self):
        for stream in self.streams[self.thread.index]:
            stream.synchronize()

    def _queue(self, pointer, work):
        (stream,) = (stream for stream in self.streams[self.thread.index] if stream.ptr == pointer)
        if stream.is_spoilt:
            stream._refuse_if_capturing()
        stream.queue.append(work)
        return stream

    def memsetAsync(self, ptr, value, size, stream):
        gpu = self.gpus[self.thread.index]
        self._queue(stream, lambda: ctypes.memset(gpu.host_address(ptr, size), value, size))

    def memcpyAsync(self, dst, src, size, kind, stream):
        gpu, is_upload = self.gpus[self.thread.index], kind == cupy.cuda.runtime.memcpyHostToDevice
        host = src if is_upload else dst
        is_pinned = any(0 <= host - memory.ctypes.data < memory.size for memory in self.pinned)
        if is_upload and not is_pinned:  # the driver stages pageable memory before it returns
            self.kept.append(staged := np.frombuffer(ctypes.string_at(src, size), "uint8"))
            src = staged.ctypes.data
        assert is_upload or kind == cupy.cuda.runtime.memcpyDeviceToHost
        self._queue(stream, lambda: (gpu.upload if is_upload else gpu.download)(dst, src, size))

    # Memory and streams.

    def alloc(self, size):
        try:
            owner, address = self.gpus[self.thread.index].allocate(size)
        except MemoryError:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0) from None
        self.kept.append(owner)  # a pool reuses memory only behind the work that is queued on it
        return SimpleNamespace(ptr=address)

    def alloc_pinned_memory(self, size):
        if size > 1 << 32:
            raise cupy.cuda.runtime.CUDARuntimeError(2)
        self.pinned.append(np.empty(size, "uint8"))
        return _Pinned(self.pinned[-1])

    def new_stream(self, null=False, non_blocking=False, ptds=False):
        streams = self.streams[self.thread.index]
        streams.append(Stream(self, 0x1000 + len(streams)))
        return streams[-1]

    def get_current_stream(self, device_id=-1):
        if self.thread.entered:
            return self.thread.entered[-1]
        return self.streams[self.thread.index if device_id == -1 else device_id][self.thread.stream or 0]

    def get_elapsed_time(self, start_event, end_event):
        assert end_event.stream.finished >= end_event.place, "the event has not happened yet"
        return float(end_event.place - start_event.place) or 0.001  # two events are never simultaneous

    @contextmanager
    def on_side_stream(self):
        self.thread.stream = 1
        yield self.get_current_stream()
        self.thread.stream = None

    @contextmanager
    def on_device(self, device):
        """As `with cupy.cuda.Device(device)`, which sets the device on entry only if that changes it."""
        before = self.getDevice()
        if before != device:
            self.setDevice(device)
        try:
            yield
        finally:
            self.setDevice(before)

    # The driver.

    def cubin_for(self, source, capability):
        assert capability == self.capability
        if source not in _compiled:
            ptx, shared_bytes = toolchain.compile_to_ptx(source, capability)
            parameters = len(re.findall(r"^\s*\.param \.u64", ptx, re.MULTILINE))
            _compiled[source] = toolchain.assemble(ptx, capability).cubin, shared_bytes, parameters
        self.last_compiled = source
        return _compiled[source][:2]

    def get_function(self, cubin, name):
        source, ptr = self.last_compiled, len(self.functions) + 1
        assert cubin == _compiled[source][0] and b"\0" + name.encode() + b"\0" in cubin
        self.functions[ptr] = SimpleNamespace(
            ptr=ptr, source=source, index=self.thread.index, allowed=48 << 10
        )
        return self.functions[ptr]

    def funcSetAttribute(self, f, attribute, value):
        assert attribute == cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert value <= _MOST_SHARED_BYTES
        self.functions[f].allowed = value

    def launchKernel(self, f, blocks, *rest):
        *shape, shared_bytes, stream, pointers, extra = rest
        function, gpu = self.functions[f], self.gpus[self.thread.index]
        _, needed_bytes, count = _compiled[function.source]
        assert function.index == self.thread.context, "the function's context is not current"
        assert 0 < blocks < 1 << 31 and shape == [1, 1, function.source.threads, 1, 1] and not extra
        assert needed_bytes <= shared_bytes <= function.allowed
        parameters = b"".join(
            ctypes.string_at(at, 8) for at in (ctypes.c_void_p * count).from_address(pointers)
        )
        self._queue(stream, lambda: gpu.run(function.source, blocks, parameters))

    # cuBLAS, in its own column-major terms.

    def gemmStridedBatchedEx(self, handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        gpu, scalar = (
            self.gpus[self.thread.index],
            ctypes.c_double if compute == cublas.CUBLAS_COMPUTE_64F else ctypes.c_float,
        )
        assert handle == 100 + self.thread.index and [
            scalar.from_address(x).value for x in (alpha, beta)
        ] == [1, 0]
        assert not self.get_current_stream().is_capturing, "CuPy refuses to call cuBLAS during a capture"
        self.products.append(compute)

        def matrices(address, kind, leading, stride, rows, columns, operation=cublas.CUBLAS_OP_N):
            if operation == cublas.CUBLAS_OP_T:
                return matrices(address, kind, leading, stride, columns, rows).swapaxes(1, 2)
            assert leading >= rows
            dtype = _BLAS_TYPES[kind]
            nbytes = ((count - 1) * stride + (columns - 1) * leading + rows) * dtype.itemsize
            memory = (ctypes.c_char * nbytes).from_address(gpu.host_address(address, nbytes))
            strides = [step * dtype.itemsize for step in (stride, 1, leading)]
            return np.ndarray((count, rows, columns), dtype, memory, strides=strides)

        def multiply():
            left, right = matrices(*a, m, k, transa), matrices(*b, k, n, transb)
            matrices(*c, m, n)[...] = left.astype(float) @ right.astype(float)

        self._queue(self.get_current_stream().ptr, multiply)


def _classes(machine):
    @imitating(cupy.cuda.Module)
    class Module:
        def load(self, cubin):
            assert type(cubin) is bytes
            self.cubin = cubin

        def get_function(self, name):
            return machine.get_function(self.cubin, name)

    @imitating(cupy.cuda.MemoryPool)
    class Pool:
        def free_bytes(self):
            return 512

        def get_limit(self):
            return 0

        def free_all_blocks(self):
            machine.releases += 1

    class Array(cupy.ndarray):
        """CuPy's own array. Its capsules need a driver, so a plain holder stands in for them."""

        def __dlpack_device__(self):
            return 2, self.device.id

        def _export(self, **terms):
            machine.exports.append(terms)
            return SimpleNamespace(array=self)

        __dlpack__ = checked(cupy.ndarray.__dlpack__, _export)

    @imitating(cupy.cuda.Event)
    class Event:
        """The imaginary clock ticks once for each piece of work."""

        def record(self, stream=None):
            self.stream = machine.get_current_stream()
            self.place = len(self.stream.queue)

        def synchronize(self):
            self.stream.synchronize()

    return Module, Pool(), Array, Event


@contextmanager
def installed(**settings):
    machine, cuda = Machine(), cupy.cuda
    vars(machine).update(settings)
    module, pool, array, event = _classes(machine)
    replaced = {
        cuda.runtime: "driverGetVersion getDeviceCount getDevice setDevice getDeviceProperties "
        "deviceSynchronize memsetAsync memcpyAsync",
        cuda: "alloc alloc_pinned_memory get_current_stream",
        cuda.driver: "funcSetAttribute launchKernel",
        cublas: "gemmStridedBatchedEx",
    }
    functions = [
        (owner, name, getattr(machine, name)) for owner, names in replaced.items() for name in names.split()
    ]
    functions += [
        (cuda, "Device", machine.on_device),
        (cupy, "from_dlpack", lambda x: x.__dlpack__(stream=1, max_version=(1, 0), copy=None).array),
        (cuda, "get_elapsed_time", machine.get_elapsed_time),
        (cublas, "create", lambda: 100 + machine.getDevice()),
        (cublas, "setMathMode", lambda handle, mode: None),
        (cublas, "destroy", lambda handle: None),
    ]
    with ExitStack() as stack:
        for owner, name, fake in functions:
            stack.enter_context(mock.patch.object(owner, name, checked(getattr(owner, name), fake)))
        pools = {"get_default_memory_pool": lambda: pool, "get_default_pinned_memory_pool": lambda: pool}
        for patch in (
            mock.patch.multiple(cupy, ndarray=array, **pools),
            mock.patch.multiple(cuda, Module=module, Event=event, Stream=machine.new_stream),
            mock.patch("stridewise_kernels.cuda.cubins.cubin_for", machine.cubin_for),
            mock.patch.object(cublas_variant, "_handles", cublas_variant._Handles()),
            forgetting_gpus(),
        ):
            stack.enter_context(patch)
        yield machine


@contextmanager
def forgetting_gpus():
    def forget():
        for name in {*devices.in_use(), *(device for _, device in registry._imported)} - {"cpu", "emulator"}:
            devices._runtimes.pop(name, None)
            registry._imported -= {key for key in registry._imported if key[1] == name}
            registry._variants = {key: rows for key, rows in registry._variants.items() if key[1] != name}
        device_names.gpus.cache_clear()
        dispatch.forget_plans()

    forget()
    try:
        yield
    finally:
        forget()

"""The contenders: how each one adopts a NumPy array, hands one back and takes a thread count."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stridewise_bench.cases.operand import numpy_dtype
from stridewise_bench.errors import BenchError
from stridewise_bench.results import OURS
from stridewise_kernels.measure.timing import DeviceSeconds

_DTYPES_IN_SOURCE = ("int32", "float16", "bfloat16", "float32")


def _nothing_pending() -> None:
    """A library on the CPU has finished when its call returns."""


class Stopwatch(NamedTuple):
    """`finish` waits for the device, and gives the seconds by its clock since `start`."""

    start: Callable[[], Any]
    finish: Callable[[], float]


def _by_events(new_event: Callable[[], Any], milliseconds: Callable[[Any, Any], float]) -> Stopwatch:
    first, last = new_event(), new_event()

    def finish() -> float:
        last.record()
        last.synchronize()
        return DeviceSeconds(milliseconds(first, last) / 1e3)

    return Stopwatch(first.record, finish)


def _cupy_stopwatch(device: str) -> Stopwatch | None:
    """For our work as for CuPy's, which share its current stream. It makes the device the current one."""
    if not device.startswith("cuda"):
        return None
    cuda = importlib.import_module("cupy").cuda
    cuda.runtime.setDevice(int(device.removeprefix("cuda:")))
    return _by_events(cuda.Event, cuda.get_elapsed_time)


@dataclass(frozen=True)
class Library:
    name: str
    module: Any
    # On the CPU this shares the array's memory.
    adopt: Callable[[np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray]
    dtype: Callable[[str], Any] = numpy_dtype
    synchronize: Callable[[], None] = _nothing_pending
    kernels_of: Callable[[Callable[[], Any]], list[str]] | None = None
    stopwatch: Stopwatch | None = None

    @property
    def names(self) -> dict[str, Any]:
        """The global names that a case's source may use."""
        dtypes = {name: self.dtype(name) for name in _DTYPES_IN_SOURCE}
        start, finish = self.stopwatch or (_nothing_pending, self.synchronize)
        return {"xp": self.module, "start": start, "finish": finish, **dtypes}


NUMPY = Library("numpy", np, adopt=np.asarray, to_numpy=np.asarray)


def resolve_device(device: str) -> str:
    """The full name, such as "cuda:0"."""
    try:
        return str(importlib.import_module("stridewise").empty(1, device=device).device)
    except (ValueError, RuntimeError, ImportError) as error:
        raise BenchError(f"cannot use device {device!r}: {error}") from error


def load_stridewise(device: str) -> Library:
    sw: Any = importlib.import_module("stridewise")
    device = resolve_device(device)
    return Library(
        OURS,
        sw,
        adopt=lambda array: sw.asarray(array, device=device),
        to_numpy=lambda tensor: tensor.cpu().numpy(),
        synchronize=_nothing_pending if device == "cpu" else sw.synchronize,
        kernels_of=lambda call: [str(launch.kernel) for launch in sw.explain(call).launches],
        stopwatch=_cupy_stopwatch(device),
    )


def load_peers(names: Sequence[str], device: str) -> tuple[list[Library], list[str]]:
    """The peers that can run on `device`, and a note on each that cannot."""
    peers, notes = [], []
    for name in names:
        if importlib.util.find_spec(name) is None:
            extra = "cuda" if name == "cupy" else "bench"
            notes.append(f"{name} is not installed (in a clone: pip install '.[{extra}]').")
        elif peer := _PEER_LOADERS[name](device):
            peers.append(peer)
        else:
            notes.append(f"{name} does not run on {device} here.")
    return peers, notes


def limit_peer_threads(peers: Sequence[Library], threads: int) -> list[str]:
    """Give the peers `threads` threads. Returns a note if NumPy's BLAS cannot be told."""
    for peer in peers:
        if peer.name == "torch":
            peer.module.set_num_threads(threads)
    if importlib.util.find_spec("threadpoolctl") is None:
        return ["threadpoolctl is not installed, so NumPy's BLAS chose its own thread count."]
    importlib.import_module("threadpoolctl").threadpool_limits(threads, user_api="blas")
    return []


def _load_numpy(device: str) -> Library | None:
    return NUMPY if device == "cpu" else None


def _load_cupy(device: str) -> Library | None:
    if not device.startswith("cuda"):
        return None
    cupy: Any = importlib.import_module("cupy")
    synchronize = cupy.cuda.runtime.deviceSynchronize
    return Library(
        "cupy", cupy, cupy.asarray, cupy.asnumpy, synchronize=synchronize, stopwatch=_cupy_stopwatch(device)
    )


def _load_torch(device: str) -> Library | None:
    torch: Any = importlib.import_module("torch")
    on_cuda = device.startswith("cuda") and torch.cuda.is_available()
    if device != "cpu" and not on_cuda:
        return None
    bfloat16, stopwatch = numpy_dtype("bfloat16"), None
    if on_cuda:
        torch.cuda.set_device(device)
        stopwatch = _by_events(lambda: torch.cuda.Event(enable_timing=True), torch.cuda.Event.elapsed_time)

    # PyTorch does not know NumPy's bfloat16, so those arrays cross as 16-bit integers.
    def adopt(array: np.ndarray) -> Any:
        if array.dtype == bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    def to_numpy(tensor: Any) -> np.ndarray:
        if tensor.dtype == torch.bfloat16:
            return tensor.cpu().view(torch.int16).numpy().view(bfloat16)
        return tensor.cpu().numpy()

    return Library(
        "torch",
        torch,
        adopt,
        to_numpy,
        dtype=lambda name: getattr(torch, name),
        synchronize=(lambda: torch.cuda.synchronize(device)) if on_cuda else _nothing_pending,
        stopwatch=stopwatch,
    )


_PEER_LOADERS = {"numpy": _load_numpy, "cupy": _load_cupy, "torch": _load_torch}

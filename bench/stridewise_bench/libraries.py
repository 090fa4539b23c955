"""A contender: how it adopts a NumPy array, hands one back and waits for its device."""

import importlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stridewise_bench.cases.operand import numpy_dtype
from stridewise_bench.errors import BenchError
from stridewise_bench.results import OURS
from stridewise_kernels.measure.timing import DeviceSeconds

_DTYPES_IN_SOURCE = ("int32", "float16", "bfloat16", "float32")
_COMMON_NAMES = {
    "np": np,
    "pickle": pickle,
    "ARRAY": np.ones((6, 7), "f4"),
    "GENERATOR": np.random.default_rng(0),
}


def nothing_pending() -> None:
    """A library on the CPU has finished when its call returns."""


def _as_it_is(function: Any) -> Any:
    return function


class Stopwatch(NamedTuple):
    """`finish` waits for the device, and gives the seconds by its clock since `start`."""

    start: Callable[[], Any]
    finish: Callable[[], float]


def by_events(new_event: Callable[[], Any], milliseconds: Callable[[Any, Any], float]) -> Stopwatch:
    first, last = new_event(), new_event()

    def finish() -> float:
        last.record()
        last.synchronize()
        return DeviceSeconds(milliseconds(first, last) / 1e3)

    return Stopwatch(first.record, finish)


def cupy_stopwatch(device: str) -> Stopwatch | None:
    """For our work as for CuPy's, which share its current stream. It makes the device the current one."""
    if not device.startswith("cuda"):
        return None
    cuda = importlib.import_module("cupy").cuda
    cuda.runtime.setDevice(int(device.removeprefix("cuda:")))
    return by_events(cuda.Event, cuda.get_elapsed_time)


@dataclass(frozen=True)
class Library:
    name: str
    module: Any
    # On the CPU this shares the array's memory.
    adopt: Callable[[np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray]
    dtype: Callable[[str], Any] = numpy_dtype
    synchronize: Callable[[], None] = nothing_pending
    kernels_of: Callable[[Callable[[], Any]], list[str]] | None = None
    stopwatch: Stopwatch | None = None
    device: str = "cpu"
    # Makes a function into a faster one that has finished when it returns. ONNX Runtime's takes a model's
    # path or bytes, and gives the session.
    compile: Callable[[Any], Any] = _as_it_is

    @property
    def names(self) -> dict[str, Any]:
        """The global names that a case's source may use."""
        dtypes = {name: self.dtype(name) for name in _DTYPES_IN_SOURCE}
        start, finish = self.stopwatch or (nothing_pending, self.synchronize)
        return {"xp": self.module, "start": start, "finish": finish, **dtypes, **_COMMON_NAMES}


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
        synchronize=nothing_pending if device == "cpu" else sw.synchronize,
        kernels_of=lambda call: [str(launch.kernel) for launch in sw.explain(call).launches],
        stopwatch=cupy_stopwatch(device),
        device=device,
        compile=lambda function: sw.compile(function),
    )

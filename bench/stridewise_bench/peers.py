"""Loading the peers, each with the device and thread count that Stridewise has."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise_bench.cases.operand import numpy_dtype
from stridewise_bench.libraries import NUMPY, Library, by_events, cupy_stopwatch, nothing_pending


def usual_peers(device: str) -> list[str]:
    absent = ("cupy",) if device == "cpu" else ("numpy", "numexpr")
    return [name for name in _LOADERS if name not in absent]


def load_peers(names: Sequence[str], device: str, threads: int) -> tuple[list[Library], list[str]]:
    """The peers that can run on `device`, and a note on each that cannot."""
    peers, notes = [], []
    for name in names:
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            extra = "cuda" if name == "cupy" else "bench"
            notes.append(f"{name} is not installed (in a clone: pip install '.[{extra}]').")
        elif peer := _LOADERS[name](device, threads):
            peers.append(peer)
        else:
            notes.append(f"{name} does not run on {device} here.")
    return peers, notes


def limit_blas_threads(threads: int) -> list[str]:
    """Returns a note if NumPy's BLAS cannot be told."""
    if importlib.util.find_spec("threadpoolctl") is None:
        return ["threadpoolctl is not installed, so NumPy's BLAS chose its own thread count."]
    importlib.import_module("threadpoolctl").threadpool_limits(threads, user_api="blas")
    return []


def _load_numpy(device: str, threads: int) -> Library | None:
    return NUMPY if device == "cpu" else None


def _load_cupy(device: str, threads: int) -> Library | None:
    if not device.startswith("cuda"):
        return None
    cupy: Any = importlib.import_module("cupy")
    synchronize = cupy.cuda.runtime.deviceSynchronize
    return Library(
        "cupy",
        cupy,
        cupy.asarray,
        cupy.asnumpy,
        synchronize=synchronize,
        stopwatch=cupy_stopwatch(device),
        device=device,
    )


def _load_torch(device: str, threads: int) -> Library | None:
    torch: Any = importlib.import_module("torch")
    on_cuda = device.startswith("cuda") and torch.cuda.is_available()
    if device != "cpu" and not on_cuda:
        return None
    torch.set_num_threads(threads)
    bfloat16, stopwatch = numpy_dtype("bfloat16"), None
    if on_cuda:
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # or its float32 convolutions would keep only 11 bits
        stopwatch = by_events(lambda: torch.cuda.Event(enable_timing=True), torch.cuda.Event.elapsed_time)

    # PyTorch does not know NumPy's bfloat16, so those arrays cross as 16-bit integers.
    def adopt(array: np.ndarray) -> Any:
        if array.dtype == bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    def to_numpy(tensor: Any) -> np.ndarray:
        if tensor.dtype == torch.bfloat16:
            return tensor.cpu().view(torch.int16).numpy().view(bfloat16)
        return tensor.cpu().resolve_conj().numpy()

    return Library(
        "torch",
        torch,
        adopt,
        to_numpy,
        dtype=lambda name: getattr(torch, name),
        synchronize=(lambda: torch.cuda.synchronize(device)) if on_cuda else nothing_pending,
        stopwatch=stopwatch,
        device=device,
    )


def _load_torch_compile(device: str, threads: int) -> Library | None:
    # Otherwise a pool of compiler processes starts in the background, beside the timings.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    eager = _load_torch(device, threads)
    if eager is None:
        return None
    torch = eager.module

    def compile_afresh(function: Callable[..., Any]) -> Any:
        # Cases share code objects, and one that has been recompiled too often runs eagerly.
        torch.compiler.reset()
        return torch.compile(function, dynamic=False, fullgraph=True)

    return replace(eager, name="torch.compile", compile=compile_afresh)


def _load_jax(device: str, threads: int) -> Library | None:
    # XLA sizes its pool by this when the backend starts. It has no other setting for the count.
    os.environ["PJRT_NPROC"] = str(threads)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax: Any = importlib.import_module("jax")
    platform, _, index = device.partition(":")
    try:
        place = jax.devices(platform)[int(index or 0)]
    except RuntimeError:
        return None

    def jit(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(function)

        def finished(*operands: Any) -> Any:
            results = jitted(*operands)
            # One program writes all the results, and `jax.block_until_ready` would add a tree walk.
            (results[-1] if isinstance(results, tuple | list) else results).block_until_ready()
            return results

        return finished

    def adopt(array: np.ndarray) -> Any:
        return jax.device_put(array, place).block_until_ready()

    return Library("jax", jax, adopt, np.asarray, device=device, compile=jit)


def _load_numexpr(device: str, threads: int) -> Library | None:
    if device != "cpu":
        return None
    os.environ.setdefault("NUMEXPR_MAX_THREADS", str(max(threads, 64)))
    numexpr: Any = importlib.import_module("numexpr")
    numexpr.set_num_threads(threads)
    return replace(NUMPY, name="numexpr", module=numexpr)


def _load_onnxruntime(device: str, threads: int) -> Library | None:
    """On the CPU only: on a GPU its `run` would be timed with a transfer each way."""
    if device != "cpu":
        return None
    onnxruntime: Any = importlib.import_module("onnxruntime")

    def open_session(model: Any) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    return replace(NUMPY, name="onnxruntime", module=onnxruntime, compile=open_session)


_LOADERS = {
    "numpy": _load_numpy,
    "cupy": _load_cupy,
    "torch": _load_torch,
    "torch.compile": _load_torch_compile,
    "jax": _load_jax,
    "numexpr": _load_numexpr,
    "onnxruntime": _load_onnxruntime,
}

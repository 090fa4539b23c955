"""The one `prange` loop, and the care that loading Numba's threading layer takes."""

from __future__ import annotations

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from stridewise_kernels.cpu.buffers import check_room
from stridewise_kernels.cpu.native import call_address, external, least
from stridewise_kernels.cpu.thread_count import get_num_threads
from stridewise_kernels.jit import loader

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_NUMBA_BYTES, _THREAD_BYTES = 48 << 20, 12 << 20  # of address space; a thread has a stack and scratch
_get_threads, _set_threads = external("stridewise_get_threads"), external("stridewise_set_threads")


class Driver(NamedTuple):
    address: int
    layer: str
    spinning_threads: int  # of a layer that gives worker 0 to the caller, and spins while it waits


def _build_driver(launched_threads: int) -> Callable[..., Any]:
    from numba import prange

    def run_workers(work: int, job: int, workers: int) -> None:
        callers_threads = _get_threads()  # Numba's count belongs to the calling thread's own code
        _set_threads(least(workers, launched_threads))
        for worker in prange(workers):
            call_address(work, job, worker)
        _set_threads(callers_threads)

    return run_workers


def _is_forked() -> bool:
    with suppress(OSError):
        return bool(
            int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC
        )
    return multiprocessing.parent_process() is not None


def _has_gnu_openmp() -> bool:
    with suppress(OSError):
        return b"libgomp" in Path("/proc/self/maps").read_bytes()
    return False


@contextmanager
def _process_settings_kept() -> Iterator[None]:
    """Starting a layer fixes multiprocessing's start method, and resets a shared OpenMP's thread count."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch: Any = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if hasattr(torch, "get_num_threads") else None
    try:
        yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        if torch_threads and torch.get_num_threads() != torch_threads:
            torch.set_num_threads(torch_threads)


def load() -> Driver | None:
    """None where no layer is safe to use."""
    check_room(_NUMBA_BYTES + get_num_threads() * _THREAD_BYTES, "start the threads")
    import llvmlite.binding as llvm
    import numba
    from numba import _helperlib
    from numba.np.ufunc import parallel

    # GNU OpenMP's threads don't survive a fork, and a child that waits for them hangs.
    openmp_is_unsafe = _is_forked() and _has_gnu_openmp()
    if not parallel._is_initialized:
        settings = numba.config.THREADING_LAYER, numba.config.THREADING_LAYER_PRIORITY
        if openmp_is_unsafe:
            numba.config.THREADING_LAYER = "workqueue"
        elif "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
            numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
        try:
            with _process_settings_kept():
                numba.get_num_threads()
        except ValueError as error:  # the layer that the user chose is not installed
            warnings.warn(f"Stridewise will use one thread: {error}", RuntimeWarning, stacklevel=1)
            return None
        finally:
            numba.config.THREADING_LAYER, numba.config.THREADING_LAYER_PRIORITY = settings
    layer = numba.threading_layer()
    if openmp_is_unsafe and layer == "omp":
        return None
    # Under names of our own, because Numba's lowering declares these functions with other types.
    for verb in ("get", "set"):
        llvm.add_symbol(f"stridewise_{verb}_threads", llvm.address_of_symbol(f"{verb}_num_threads"))
    # Numba registers these only when it first compiles, and the driver may come from the cache.
    for helper in ("gil_ensure", "gil_release"):
        llvm.add_symbol(f"numba_{helper}", _helperlib.c_helpers[helper])
    threads = numba.config.NUMBA_NUM_THREADS
    address = loader.address_of(_build_driver, threads, parallel=True)
    return Driver(address, layer, threads if layer == "omp" else 0)

"""Kernels that only load, store or multiply, so that a benchmark can measure what this machine can do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.buffers import fresh_buffer
from stridewise_kernels.cpu.native import repeat, word
from stridewise_kernels.dtypes import BY_NAME, DType, uint32
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.scalar.value import Value, constant, fma

Probe = tuple[Callable[[], object], int]

_FMA_STEPS = 1 << 18
_STREAMS = 4  # read side by side, which keeps more lines in flight than one does
_LEAST_BYTES_PER_CALL = 64 << 20  # small working sets are swept many times, to hide the launch


def _chains() -> int:
    return target.current().registers * 3 // 4


def _build_fma(dtype: DType) -> Callable[..., Any]:
    lanes = target.current().lanes(dtype)

    @staged
    def multiply(steps: Value, scratch: Value) -> None:
        factor = (steps > 0).to(dtype) * constant(0.5, dtype, lanes)
        start = [factor + chain for chain in range(_chains())]
        results = repeat(steps, start, lambda _, chains: [fma(x, factor, factor) for x in chains])
        for i, result in enumerate(results):
            simd.store(scratch + i * lanes * dtype.size, result)

    return lambda arguments, constants, index, scratch: multiply(word(constants, 0), scratch)


def fma_probe(dtype: np.dtype[Any]) -> Probe:
    """A call that keeps every thread's multipliers busy, and the floating-point operations that it does."""
    element, tasks = BY_NAME[np.dtype(dtype).name], 4 * threads.get_num_threads()
    run = threads.launcher(_build_fma, element, (_FMA_STEPS,), tasks, tasks * _FMA_STEPS)
    return run, 2 * tasks * _FMA_STEPS * _chains() * target.current().lanes(element)


def _build_sweep(kind: str) -> Callable[..., Any]:
    lanes = target.current().lanes(uint32)
    size = 4 * lanes

    @staged
    def sweep(start: Value, vectors: Value, scratch: Value) -> None:
        def step(i: Value, state: Any) -> Any:
            places = [start + (stream * vectors + i) * size for stream in range(_STREAMS)]
            if kind == "read":
                return [x ^ simd.load(place, uint32, lanes) for x, place in zip(state, places, strict=True)]
            for source, place in zip(places[:2], places[2:], strict=True):
                value = simd.load(source, uint32, lanes) if "copy" in kind else state[0]
                for destination in (place,) if "copy" in kind else (source, place):
                    simd.store(destination, value, streaming="streaming" in kind)
            return state

        for stream, x in enumerate(repeat(vectors, [constant(0x01020304, uint32, lanes)] * _STREAMS, step)):
            simd.store(scratch + stream * size, x)
        simd.fence()

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        vectors = word(constants, 0)
        for _ in range(word(constants, 1)):
            sweep(word(arguments, 0) + index * vectors * size * _STREAMS, vectors, scratch)

    return task


def bandwidth_probes(nbytes: int) -> dict[str, Probe]:
    """Calls that sweep a working set of about `nbytes` on all threads, each with the bytes that it moves."""
    tasks, step = threads.get_num_threads(), _STREAMS * target.current().vector_bytes
    vectors = max(nbytes // (tasks * step), 1)
    nbytes = vectors * tasks * step
    buffer, sweeps = fresh_buffer(nbytes), max(_LEAST_BYTES_PER_CALL // nbytes, 1)

    def probe(kind: str) -> Probe:
        run = threads.launcher(_build_sweep, kind, (vectors, sweeps), tasks, threads.SLICE_TIME)
        return (lambda: run(buffer[0])), nbytes * sweeps

    probes = {kind: probe(kind) for kind in ("read", "copy", "fill", "streaming copy", "streaming fill")}
    probes["fill"][0]()  # untouched pages would all read as one page of zeros
    return probes

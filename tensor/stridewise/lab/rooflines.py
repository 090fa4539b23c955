"""Each device's limits. The CPU's are measured beside each timing, since they drift on a shared machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from stridewise.device import CPU
from stridewise.lab.contenders import Entry, median_seconds
from stridewise.ops.creation import ones
from stridewise.ops.matmul import matmul
from stridewise_kernels.cpu.thread_count import get_num_threads, set_num_threads
from stridewise_kernels.cuda.devices import EMULATOR
from stridewise_kernels.measure.limits import Limits
from stridewise_kernels.measure.timing import QUICK


def _cpu_rate(measure: Callable[[Limits, Any], float], argument: Any, reached: float) -> float:
    """A limit that a contender beats was taken while a core was busy: try again, and then on one thread."""
    threads, best = get_num_threads(), 0.0
    try:
        for count in (threads, threads, 1):
            if best <= reached:
                set_num_threads(count)
                best = max(best, measure(Limits(), argument))
    finally:
        set_num_threads(threads)
    return best


def _seconds(call: Callable[[], Any], device: str) -> float:
    entry = Entry(call, device)
    entry.repeat(1)
    return median_seconds({0: entry}, QUICK)[0]


@cache
def copy_rate(device: str, nbytes: int = 1 << 28) -> float:
    source, out = (ones(nbytes // 4, device=device) for _ in range(2))
    return 2 * nbytes / _seconds(partial(out.copy_, source), device)


@cache
def product_rate(device: str, dtype: str, n: int = 4096) -> float:
    a = ones((n, n), dtype, device=device)
    return 2 * n**3 / _seconds(partial(matmul, a, a), device)


def limits_of(device: str, nbytes: float, flops: float, dtype: str, seconds: float) -> tuple[float, float]:
    """Bytes and operations a second, for work that took `seconds`. On a GPU, our copy's and matmul's."""
    if device == EMULATOR:
        return 0, 0
    if device != CPU:
        return copy_rate(device), product_rate(device, dtype) if flops else 0
    bandwidth = _cpu_rate(Limits.bandwidth_now, int(nbytes), nbytes / seconds)
    return bandwidth, _cpu_rate(Limits.peak, dtype, flops / seconds) if flops else 0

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


def _cpu_rate(measure: Callable[[Limits, Any], float], argument: Any) -> float:
    """While another process has a core, all threads together can be far slower than one."""
    threads, rates = get_num_threads(), []
    try:
        for count in {threads, 1}:
            set_num_threads(count)
            rates.append(measure(Limits(), argument))
    finally:
        set_num_threads(threads)
    return max(rates)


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


def limits_of(device: str, nbytes: float, flops: float, dtype: str) -> tuple[float, float]:
    """Bytes and operations a second. On a GPU, those of our copy and matmul."""
    if device == EMULATOR:
        return 0, 0
    if device != CPU:
        return copy_rate(device), product_rate(device, dtype) if flops else 0
    return _cpu_rate(Limits.bandwidth_now, int(nbytes)), _cpu_rate(Limits.peak, dtype) if flops else 0

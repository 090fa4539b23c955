"""The machine's memory bandwidth and FMA peak, measured with Stridewise's probe kernels."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise_kernels.measure.timing import take_turn, wait_until_quiet

_SMALLEST_WORKING_SET = 1 << 12
# Beyond every cache, so larger sets would only take longer to give the same figure.
_LARGEST_WORKING_SET = 1 << 29
_BANDWIDTH_SECONDS = 0.02
_FMA_SECONDS = 0.2


class Limits:
    """Measures each limit when it is first needed."""

    def __init__(self) -> None:
        self._probes: Any = importlib.import_module("stridewise_kernels.cpu.probes")
        self._bandwidths: dict[int, float] = {}
        self._peaks: dict[str, float] = {}

    def bandwidth(self, working_set: int) -> float:
        size = probe_size(working_set)
        if size not in self._bandwidths:
            wait_until_quiet()
            probes = self._probes.bandwidth_probes(size).values()
            self._bandwidths[size] = max(
                _best_rate(call, moved, _BANDWIDTH_SECONDS) for call, moved in probes
            )
        return self._bandwidths[size]

    def peak(self, dtype: str) -> float:
        lanes = "float64" if dtype in ("float64", "complex128", "int64") else "float32"
        if lanes not in self._peaks:
            wait_until_quiet()
            call, flops = self._probes.fma_probe(np.dtype(lanes))
            self._peaks[lanes] = _best_rate(call, flops, _FMA_SECONDS)
        return self._peaks[lanes]


def probe_size(working_set: int) -> int:
    """The nearest half power of two, in whole pages, so that cases of like size share a measurement."""
    clamped = min(max(working_set, _SMALLEST_WORKING_SET), _LARGEST_WORKING_SET)
    size = 2 ** (round(2 * math.log2(clamped)) / 2)
    return round(size / _SMALLEST_WORKING_SET) * _SMALLEST_WORKING_SET


def _best_rate(call: Callable[[], None], work: int, seconds: float) -> float:
    def repeat(calls: int) -> None:
        for _ in range(calls):
            call()

    call()  # Compiles the probe and touches its pages.
    return work / min(take_turn(repeat, seconds))

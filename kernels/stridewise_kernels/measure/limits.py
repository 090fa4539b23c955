"""The machine's memory bandwidth and FMA peak, measured with Stridewise's probe kernels."""

import math
import statistics
from collections.abc import Callable

import numpy as np

from stridewise_kernels.cpu import probes
from stridewise_kernels.measure.timing import take_turn, wait_until_quiet

_SMALLEST_WORKING_SET = 1 << 12
# Beyond every cache, so larger sets would only take longer to give the same figure.
_LARGEST_WORKING_SET = 1 << 29
_BANDWIDTH_SECONDS = 0.02
_FMA_SECONDS = 0.2


class Limits:
    """Measures each limit when it is first needed."""

    def __init__(self) -> None:
        self._bandwidths: dict[int, float] = {}
        self._peaks: dict[str, float] = {}

    def bandwidth(self, working_set: int) -> float:
        """Shared by working sets of like size: the nearest half power of two."""
        size = round(2 ** (round(2 * math.log2(max(working_set, 1))) / 2))
        if size not in self._bandwidths:
            self._bandwidths[size] = self.bandwidth_now(size)
        return self._bandwidths[size]

    def bandwidth_now(self, working_set: int) -> float:
        """Measured afresh, since a virtual machine's share of the caches changes from minute to minute."""
        wait_until_quiet()
        size = min(max(working_set, _SMALLEST_WORKING_SET), _LARGEST_WORKING_SET)
        sweeps = probes.bandwidth_probes(size).values()
        return max(_rate(call, moved, _BANDWIDTH_SECONDS) for call, moved in sweeps)

    def peak(self, dtype: str) -> float:
        lanes = "float64" if dtype in ("float64", "complex128", "int64") else "float32"
        if lanes not in self._peaks:
            wait_until_quiet()
            call, flops = probes.fma_probe(np.dtype(lanes))
            self._peaks[lanes] = _rate(call, flops, _FMA_SECONDS)
        return self._peaks[lanes]


def _rate(call: Callable[[], object], work: int, seconds: float) -> float:
    def repeat(calls: int) -> None:
        for _ in range(calls):
            call()

    call()  # Compiles the probe and touches its pages.
    return work / statistics.median(take_turn(repeat, seconds))

"""The timer: interleaved rounds, each a quiet pause, a warm-up and a run of timed batches."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

# Runs the measured code this many times and waits for it to finish.
Repeat = Callable[[int], object]


class DeviceSeconds(float):
    """A `Repeat` may return its time by a GPU's own clock, which then replaces the host's."""


_SHORTEST_BATCH = 250e-6
# The CPU time of other threads advances by scheduler ticks, which can be 10 ms apart.
_QUIET_WINDOW = 0.011
_LONGEST_WAIT = 0.5


@dataclass(frozen=True)
class Effort:
    rounds: int
    turn_seconds: float


FULL = Effort(rounds=5, turn_seconds=0.03)
QUICK = Effort(rounds=2, turn_seconds=0.008)


def interleave(contenders: Mapping[str, Repeat], effort: Effort) -> dict[str, list[float]]:
    """Seconds per call, one sample per batch. Taking turns spreads the machine's drift over everyone."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(effort.rounds):
        for name, repeat in contenders.items():
            wait_until_quiet()
            samples[name] += take_turn(repeat, effort.turn_seconds)
    return samples


def take_turn(repeat: Repeat, seconds: float) -> list[float]:
    """Warm up for a quarter of `seconds`, then time batches for `seconds`."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        warm_up = _time_batches(repeat, 1, seconds / 4)
        # Caches and sleeping threads mean nothing to a call this long, so its warm-up is a fair sample.
        if warm_up[0] > max(2 * seconds, 0.05):
            return warm_up
        return _time_batches(repeat, math.ceil(_SHORTEST_BATCH / max(min(warm_up), 1e-7)), seconds)
    finally:
        if was_collecting:
            gc.enable()


def time_once(repeat: Repeat) -> float:
    return _time_batches(repeat, 1, 0)[0]


def wait_until_quiet() -> None:
    """Wait for thread pools to stop spinning, or they would take cores from the next contender."""
    deadline = time.perf_counter() + _LONGEST_WAIT
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_QUIET_WINDOW)
        if time.process_time() - before < _QUIET_WINDOW / 4:
            return


def _time_batches(repeat: Repeat, calls: int, seconds: float) -> list[float]:
    samples = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        outcome = repeat(calls)
        end = time.perf_counter()
        samples.append((outcome if isinstance(outcome, DeviceSeconds) else end - start) / calls)
        if end >= deadline:
            return samples

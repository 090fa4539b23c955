"""Timing while another process holds one core."""

import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stridewise_bench.results import ONE_THREAD, OURS
from stridewise_kernels.measure.timing import Effort, Repeat, take_turn, wait_until_quiet

# It leaves when its input closes, so it cannot outlive a parent that is killed outright.
_SPIN = """
import os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
print(flush=True)
while True:
    pass
"""
# Long enough to span several of the scheduler's time slices.
_SHORTEST_TURN = 0.05


@contextmanager
def busy_core() -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-I", "-S", "-c", _SPIN]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        try:
            assert child.stdout is not None
            child.stdout.readline()
            yield child
        finally:
            child.kill()


def sample_contended(contenders: Mapping[str, Repeat], effort: Effort, sw: Any) -> dict[str, list[float]]:
    """Our time beside a busy core, and on one thread without it.

    Each sample is the mean of a turn: the harm comes as rare long stalls, which a median would hide.
    """
    repeat, threads = contenders[OURS], sw.get_num_threads()
    seconds = max(effort.turn_seconds, _SHORTEST_TURN)
    samples: dict[str, list[float]] = {OURS: [], ONE_THREAD: []}
    for _ in range(effort.rounds):
        wait_until_quiet()
        sw.set_num_threads(1)
        try:
            samples[ONE_THREAD].append(statistics.fmean(take_turn(repeat, seconds)))
        finally:
            sw.set_num_threads(threads)
        with busy_core():
            samples[OURS].append(statistics.fmean(take_turn(repeat, seconds)))
    return samples

"""What it costs to use a GPU at all: launches, transfers, and the size from which they are repaid."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import stridewise as sw
from stridewise_bench.libraries import Library, load_stridewise
from stridewise_bench.peers import load_peers
from stridewise_bench.program import Program
from stridewise_bench.report.table import Cell, Table, duration
from stridewise_kernels.measure.timing import take_turn

_TURN_SECONDS = 0.02
_LAUNCHES = 100  # few enough that the driver's queue never fills
_CROSSOVER_OPS: dict[str, Callable[[Any], Any]] = {
    "a + a": lambda a: a + a,
    "exp(a)": sw.exp,
    "a.sum()": sw.sum,
    "a @ a": lambda a: a @ a,
}


def _seconds(call: Callable[[], Any]) -> float:
    """By the host's clock, with a wait for the device after each call."""

    def repeat(calls: int) -> None:
        for _ in range(calls):
            call()
            sw.synchronize()

    repeat(1)
    return statistics.median(take_turn(repeat, _TURN_SECONDS))


def _launch_seconds(device: str) -> float:
    """The host's time for one tiny op, without waiting for it."""
    a, samples = sw.ones(64, device=device), []
    for _ in range(9):
        sw.synchronize()
        start = time.perf_counter()
        for _ in range(_LAUNCHES):
            a + a
        samples.append((time.perf_counter() - start) / _LAUNCHES)
    return statistics.median(samples)


def _copy_bandwidth(libraries: Sequence[Library], nbytes: int) -> float:
    """Bytes read and written each second by the fastest library's copy."""
    array, best = np.zeros(nbytes // 4, np.float32), math.inf
    for library in libraries:
        program = Program(
            "a.clone()" if library.name == "torch" else "a.copy()", library.names, [library.adopt(array)]
        )
        program.repeat(1)
        best = min(best, *take_turn(program.repeat, _TURN_SECONDS))
    return 2 * array.nbytes / best


class Rates(NamedTuple):
    bandwidth: float
    launch_seconds: float


def measure_rates(device: str, nbytes: int) -> Rates:
    peers, _ = load_peers(("cupy", "torch"), device, sw.get_num_threads())
    return Rates(_copy_bandwidth([load_stridewise(device), *peers], nbytes), _launch_seconds(device))


def transfer_table(device: str, largest_bytes: int) -> Table:
    rows: list[list[str | Cell]] = []
    for nbytes in (max(largest_bytes >> shift, 4) for shift in (16, 8, 0)):
        pageable, there = sw.ones(nbytes // 4), sw.ones(nbytes // 4, device=device)
        pairs = [
            pair
            for host in (pageable, pageable.pin_memory(device))
            for pair in [(there, host), (host, there)]
        ]
        times = [_seconds(partial(destination.copy_, source)) for destination, source in pairs]
        rows.append([f"{nbytes:,}", *(f"{duration(t)}, {nbytes / t / 1e9:.3g} GB/s" for t in times)])
    return Table("Transfers", ["bytes", "upload", "download", "pinned upload", "pinned download"], rows)


def crossover(sizes: Sequence[int], ours: Sequence[float], theirs: Sequence[float]) -> int | None:
    """The size from which the first times are the shorter ones at every size."""
    found = None
    for size, a, b in zip(sizes, ours, theirs, strict=True):
        found = (found or size) if a < b else None
    return found


def _round_trip(op: Callable[[Any], Any], host: sw.Tensor, device: str) -> Any:
    return op(host.to(device)).cpu()


def crossover_table(device: str, largest_bytes: int) -> Table:
    largest_side = math.isqrt(largest_bytes // 16)
    sides = [1 << power for power in range(3, max(largest_side, 8).bit_length())]
    rows: list[list[str | Cell]] = []
    for name, op in _CROSSOVER_OPS.items():
        times = []
        for host in (sw.full((side, side), 0.5) for side in sides):
            calls = partial(op, host), partial(op, host.to(device)), partial(_round_trip, op, host, device)
            times.append([_seconds(call) for call in calls])
        on_cpu, *on_gpu = zip(*times, strict=True)
        found = (crossover(sides, each, on_cpu) for each in on_gpu)
        rows.append([name, *(f"{side} x {side}" if side else f"not by {sides[-1]}" for side in found)])
    return Table(
        "The float32 size from which the GPU wins", ["op", "data on the GPU", "with both transfers"], rows
    )

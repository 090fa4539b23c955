"""What a run measured, and the scores that follow from it."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

OURS = "stridewise"
# The only peer of a contended run: Stridewise itself, on one thread of a quiet machine.
ONE_THREAD = "one thread"
CLIFF_RISE = 1.5
# These run only when named. Each is the module `cases.<family>`: see `cases.families`.
NAMED_FAMILIES = ("fused", "nn", "models", "training", "loader", "programs")
# These have targets of their own, and stay out of the eager families' overall score.
SCORED_APART = ("einsum", *NAMED_FAMILIES)


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    # The interquartile range, as a share of the median.
    spread: float
    samples: int
    first_call: float

    @classmethod
    def of(cls, samples: Sequence[float], first_call: float) -> Timing:
        if len(samples) == 1:
            return cls(samples[0], 0.0, 1, first_call)
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return cls(median, (high - low) / median, len(samples), first_call)


@dataclass(frozen=True)
class Result:
    family: str
    name: str
    source: str
    shapes: str
    elements: int
    # The least traffic that the case needs: its operands once, its answer once.
    bytes_moved: int
    flops: int
    timings: dict[str, Timing]
    # What was wrong with a contender's answer. If it was ours, nothing was timed.
    faults: dict[str, str]
    kernels: list[str]
    # The machine's limits for this case, in bytes and flops per second; zero where not measured.
    bandwidth: float = 0.0
    peak_flops: float = 0.0

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.timings if name != OURS]
        return min(peers, key=lambda name: self.timings[name].median, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        if OURS not in self.timings or self.best_peer is None:
            return None
        return self.timings[self.best_peer].median / self.timings[OURS].median

    @property
    def limit(self) -> tuple[str, float] | None:
        """The limit that binds, "memory" or "FMA", and the share of it that we reach."""
        floors = {
            "memory": self.bytes_moved / self.bandwidth if self.bandwidth else 0.0,
            "FMA": self.flops / self.peak_flops if self.peak_flops else 0.0,
        }
        binding = max(floors, key=floors.__getitem__)
        if OURS not in self.timings or not floors[binding]:
            return None
        return binding, floors[binding] / self.timings[OURS].median

    def unit_time(self, contender: str) -> float:
        """Seconds per element, or per flop for a matrix product."""
        return self.timings[contender].median / (self.flops or self.elements)


@dataclass(frozen=True)
class Run:
    # "scoreboard", "wide", "sweep" or "all".
    suite: str
    contended: bool
    command: str
    machine: dict[str, str]
    notes: list[str]
    results: list[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if OURS in result.faults]

    @property
    def peers(self) -> list[str]:
        return peers_of(self.results)

    @property
    def headline(self) -> list[Result]:
        """The results that make the overall score. A run of other families alone has those."""
        return [result for result in self.results if result.family not in SCORED_APART] or self.results

    def families(self) -> dict[str, list[Result]]:
        grouped: dict[str, list[Result]] = {}
        for result in self.results:
            grouped.setdefault(result.family, []).append(result)
        return grouped

    def series(self) -> dict[str, list[Result]]:
        """A sweep's timed results by series, smallest first."""
        grouped: dict[str, list[Result]] = {}
        for result in self.results:
            if OURS in result.timings:
                grouped.setdefault(f"{result.family}: {result.name}", []).append(result)
        return grouped


def peers_of(results: Iterable[Result]) -> list[str]:
    return sorted({name for result in results for name in result.timings} - {OURS})


def score(ratios: Iterable[float | None]) -> float | None:
    """The geometric mean of the ratios that exist."""
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None


def cliffs(series: Sequence[Result]) -> list[tuple[Result, Result]]:
    """The neighbouring sizes between which our time per element rises sharply."""
    return [
        (before, after)
        for before, after in pairwise(series)
        if after.unit_time(OURS) > CLIFF_RISE * before.unit_time(OURS)
    ]

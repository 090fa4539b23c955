"""The scoreboard with the CPU beside it, and how it stands against the targets for an H100."""

from collections.abc import Iterable, Sequence

from stridewise_bench.report.table import ABSENT, Cell, Table, duration, flagged, ratio_cell
from stridewise_bench.results import OURS, Result, Timing, peers_of, score

_BOUND_BY_LAUNCHES = ("add 64K", "add 1M")
_AWKWARD = ("inner axis of 3", "4Mx3", "batch of 3x3", "batch of 8x16x8", "tall by")
_LAUNCH_SECONDS = 10e-6
_SINGLE_PRODUCT = "2048 cubed"
_HALF_PRODUCTS = ("large float16", "large bfloat16")
PRODUCTS_WITH_TARGETS = (_SINGLE_PRODUCT, *_HALF_PRODUCTS)


def _share_of_copy(result: Result, bandwidth: float | None) -> float | None:
    if not bandwidth or OURS not in result.timings or result.flops or result.family == "small":
        return None
    return result.bytes_moved / result.timings[OURS].median / bandwidth


def side_by_side(
    results: Sequence[Result], on_cpu: Sequence[Timing | None], bandwidth: float | None
) -> Table:
    rows: list[list[str | Cell]] = []
    peers = peers_of(results)
    for result, cpu_timing in zip(results, on_cpu, strict=True):
        timings = [*map(result.timings.get, (OURS, *peers)), cpu_timing]
        share = _share_of_copy(result, bandwidth)
        rows.append(
            [
                f"{result.family}: {result.name}",
                flagged("FAILED") if OURS in result.faults else ratio_cell(result.ratio, 0.9, 2.0),
                *(duration(timing.median) if timing else ABSENT for timing in timings),
                ABSENT if share is None else f"{share:.0%}",
            ]
        )
    return Table("Scoreboard", ["case", "ratio", OURS, *peers, "our CPU", "of copy"], rows)


def _worst(figures: Iterable[tuple[float | None, str]]) -> tuple[float | None, str]:
    known = [(figure, name) for figure, name in figures if figure is not None]
    return min(known) if known else (None, ABSENT)


def _launch_cell(seconds: float | None) -> Cell:
    if seconds is None:
        return Cell(ABSENT)
    return flagged(duration(seconds)) if seconds > _LAUNCH_SECONDS else Cell(duration(seconds), "good")


def targets(results: Sequence[Result], bandwidth: float | None, launch_seconds: float | None) -> Table:
    def ratios(chosen: Iterable[Result]) -> list[tuple[float | None, str]]:
        return [(result.ratio, result.name) for result in chosen]

    streams = [
        result
        for result in results
        if (result.family == "elementwise" and result.name not in _BOUND_BY_LAUNCHES)
        or (result.family == "reduce" and result.name.endswith(" all"))
    ]
    awkward = [r for r in results if r.family == "strided" or any(part in r.name for part in _AWKWARD)]
    memory_bound = [r for r in results if r.family not in ("small", "matmul", "einsum")]
    goals = [
        (
            "contiguous elementwise and full reductions, of copy bandwidth",
            0.9,
            *_worst((_share_of_copy(r, bandwidth), r.name) for r in streams),
        ),
        (
            "strided, short-axis and small-batch cases, geometric mean",
            2,
            score(r.ratio for r in awkward),
            ABSENT,
        ),
        ("every memory-bound case", 0.9, *_worst(ratios(memory_bound))),
        (
            "our float32 matmul, of cuBLAS",
            0.85,
            *_worst(ratios(r for r in results if r.name == _SINGLE_PRODUCT)),
        ),
        (
            "our half matmul, of cuBLAS",
            0.6,
            *_worst(ratios(r for r in results if r.name in _HALF_PRODUCTS)),
        ),
    ]
    rows: list[list[str | Cell]] = [
        [goal, case, f"{target:.2f}x", ratio_cell(figure, target, target)]
        for goal, target, figure, case in goals
    ]
    rows.append(["host time for a launch", ABSENT, duration(_LAUNCH_SECONDS), _launch_cell(launch_seconds)])
    return Table("Targets for an H100", ["goal", "worst case", "target", "measured"], rows, text_columns=2)

"""The cases that the check times, their order of importance, and the timing of one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import stridewise as sw
from stridewise_bench.cases.case import Case, in_families, matmul
from stridewise_bench.cases.families import named_cases
from stridewise_bench.cases.operand import bf16, f16
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.gpu.targets import PRODUCTS_WITH_TARGETS
from stridewise_bench.libraries import Library, load_stridewise
from stridewise_bench.peers import load_peers, usual_peers
from stridewise_bench.results import OURS, Result, Timing
from stridewise_bench.runner import run_case
from stridewise_kernels.measure.timing import QUICK, interleave

EAGER = "scoreboard"
# Each group's share of the time, in the order that they run. Those after the first are families.
WEIGHTS = {EAGER: 8, "fused": 3, "nn": 2, "models": 4, "training": 3}
NETWORKS = ("models", "training")  # these are not scaled up: their own sizes are what people run

_ON_CPU = "our CPU"
# The scoreboard's half products are too small to fill a GPU.
_LARGE_HALVES = in_families(
    {"matmul": [matmul("large float16", f16, *[2048] * 3), matmul("large bfloat16", bf16, *[2048] * 3)]}
)


class Timed(NamedTuple):
    result: Result
    on_cpu: Timing | None
    notes: list[str]


def label(case: Case | Result) -> str:
    return f"{case.family}: {case.name}"


def all_cases() -> list[Case]:
    return [*SCOREBOARD, *_LARGE_HALVES, *named_cases(list(WEIGHTS))]


def group_of(case: Case | Result) -> str:
    return case.family if case.family in WEIGHTS else EAGER


def by_importance(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """By group. Its families take turns, so that a lack of time cuts the longest ones, and none whole."""
    seen, turn = Counter[str](), {}
    for case in cases:
        seen[case.family] += 1
        turn[label(case)] = 0 if case.name in PRODUCTS_WITH_TARGETS else seen[case.family]
    ranked = sorted(cases, key=lambda case: turn[label(case)])
    groups = {group: [case for case in ranked if group_of(case) == group] for group in WEIGHTS}
    return {group: members for group, members in groups.items() if members}


@cache
def _peer(name: str, device: str) -> tuple[list[Library], list[str]]:
    return load_peers([name], device, sw.get_num_threads())


def time_case(name: str, device: str, scale: float) -> Timed:
    """Takes a case's label, since its functions can't be pickled. Our CPU sets no ratio."""
    (case,) = (case for case in all_cases() if label(case) == name)
    case = case.scaled(min(scale, 1) if case.family in NETWORKS else scale)
    loaded = [_peer(peer, device) for peer in usual_peers(device) if peer in case.spellings]
    others = [library for libraries, _ in loaded for library in libraries]
    if group_of(case) == EAGER:
        case = replace(case, spellings={**case.spellings, _ON_CPU: case.spellings[OURS]})
        others.append(replace(load_stridewise("cpu"), name=_ON_CPU))
    before = sw.cuda.set_matmul_options(cublas=False)
    try:
        result = run_case(case, load_stridewise(device), others, partial(interleave, effort=QUICK))
    finally:
        sw.cuda.set_matmul_options(cublas=before.cublas)
    return Timed(result, result.timings.pop(_ON_CPU, None), [note for _, notes in loaded for note in notes])

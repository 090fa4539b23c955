"""One case from start to finish: draw its inputs, check every answer, then time the contenders."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap

import numpy as np

from stridewise_bench.answers import each_result, first_fault, reference_answers
from stridewise_bench.cases.case import Case
from stridewise_bench.cases.operand import draw_arrays, laid_out
from stridewise_bench.libraries import Library
from stridewise_bench.program import Program, assigns
from stridewise_bench.results import OURS, Result, Timing
from stridewise_kernels.measure.timing import Effort, Repeat, interleave, time_once

# Takes each contender's loop and gives samples of seconds per call.
Sampler = Callable[[Mapping[str, Repeat]], dict[str, list[float]]]

# A peer this slow, and this far behind another, cannot set the ratio, so one sample of it is enough.
_SLOW_SECONDS = 0.04
_HOPELESS_FACTOR = 4
_GLANCE = Effort(rounds=1, turn_seconds=0.006)
_SECOND_LOOK = Effort(rounds=5, turn_seconds=0.008)


@dataclass(frozen=True)
class _FirstCall:
    program: Program
    seconds: float
    fault: str | None
    answer_bytes: int


def run_case(case: Case, ours: Library, peers: Sequence[Library], sample: Sampler, seed: int = 0) -> Result:
    arrays = draw_arrays(case.operands, seed)
    references = reference_answers(case, arrays)
    untimed = Result(
        family=case.family,
        name=case.name,
        source=case.source,
        shapes=case.shapes,
        elements=max(math.prod(operand.shape) for operand in case.operands),
        bytes_moved=0,
        flops=case.flops,
        timings={},
        faults={},
        kernels=[],
    )

    libraries = {library.name: library for library in (ours, *peers) if library.name in case.spellings}
    first_calls: dict[str, _FirstCall] = {}
    faults: dict[str, str] = {}
    for name, library in libraries.items():
        try:
            first_calls[name] = _first_call(case, library, arrays, references)
        except Exception as error:  # One broken case must not cost the rest of the run.
            faults[name] = f"raised {type(error).__name__}: {error}"
        else:
            if fault := first_calls[name].fault:
                faults[name] = fault
        if OURS in faults:
            return replace(untimed, faults=faults)
    del references

    programs = {name: call.program for name, call in first_calls.items()}
    seconds = {name: call.seconds for name, call in first_calls.items()}
    # A first call may be slow only because the library was starting up or compiling, so a second must agree.
    doubted = [name for name in programs if name != OURS and seconds[name] > _SLOW_SECONDS]
    seconds.update({name: time_once(programs[name].repeat) for name in doubted})
    hopeless = hopeless_peers(seconds)
    samples = sample({name: program.repeat for name, program in programs.items() if name not in hopeless})
    samples.update({name: [seconds[name]] for name in hopeless})
    read = round(case.reads * sum(array.nbytes for array in arrays))
    return replace(
        untimed,
        bytes_moved=read + first_calls[OURS].answer_bytes if case.reads else 0,
        timings={
            name: Timing.of(times, first_calls[name].seconds if name in first_calls else times[0])
            for name, times in samples.items()
        },
        faults=faults,
        kernels=ours.kernels_of(programs[OURS].once) if ours.kernels_of else [],
    )


def glance(contenders: Mapping[str, Repeat]) -> dict[str, list[float]]:
    """A sampler for thousands of cases. One stall can spoil a glance, so a loss is measured afresh."""
    samples = interleave(contenders, _GLANCE)
    fastest = min(samples, key=lambda name: statistics.median(samples[name]))
    return samples if fastest == OURS else interleave(contenders, _SECOND_LOOK)


def hopeless_peers(call_seconds: Mapping[str, float]) -> list[str]:
    peers = {name: seconds for name, seconds in call_seconds.items() if name != OURS}
    bar = max(_SLOW_SECONDS, _HOPELESS_FACTOR * min(peers.values(), default=0))
    return [name for name, seconds in peers.items() if seconds > bar]


def program_for(case: Case, library: Library, arrays: Sequence[np.ndarray]) -> Program:
    spelling = case.spellings[library.name]
    if isinstance(spelling, str):
        return Program(spelling, library.names, [library.adopt(array) for array in arrays])
    operands = [array.copy("K") for array in arrays] if case.in_place else arrays
    return Program("a()", library.names, [spelling(library, *operands)])


def _first_call(
    case: Case, library: Library, arrays: list[np.ndarray], references: list[np.ndarray]
) -> _FirstCall:
    spelling = case.spellings[library.name]
    program = checked = program_for(case, library, arrays)
    if isinstance(spelling, str) and assigns(spelling):
        checked = program_for(case, library, [laid_out(arrays[0], case.operands[0]), *arrays[1:]])
    start = time.perf_counter()
    value = checked.once()
    library.synchronize()
    seconds = time.perf_counter() - start
    if case.reference is None:
        return _FirstCall(program, seconds, None, 0)
    answers = [
        library.to_numpy(x) if hasattr(x, "device") and not isinstance(x, np.ndarray) else np.asarray(x)
        for x in each_result(value)
    ]
    fault = first_fault(answers, references, case.tolerance)
    if not fault and case.reads and any(starmap(np.may_share_memory, product(answers, arrays))):
        fault = "returned a view of its input, not a new array"
    return _FirstCall(program, seconds, fault, sum(answer.nbytes for answer in answers))

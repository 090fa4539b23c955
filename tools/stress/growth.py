"""The benchmarks' cases at their own size and at a multiple of it, on one thread and in CPU time.

The job is the arithmetic, or else the bytes. A job that outgrows the cache may slow to the pace of a copy.
"""

import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import stridewise as sw
from stridewise_bench import runner
from stridewise_bench.answers import each_result, first_fault, reference_answers
from stridewise_bench.cases.families import named_cases
from stridewise_bench.cases.operand import draw_arrays
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.children.workloads import resident_bytes
from stridewise_bench.libraries import load_stridewise

_NETWORKS = ("models", "training")
_SCRATCH = 16 << 20  # allowed besides memory that grows with the job


class Cost(NamedTuple):
    seconds: float
    extra_bytes: int  # at the peak, over the operands and results
    nbytes: int


def _seconds(call):
    """Of this thread alone: the threads that computed the reference may still be spinning."""
    times = []
    while len(times) < 2 or (sum(times) < 0.05 and len(times) < 20):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
        if times[-1] > 1:
            break
    return min(times)


def _measure(case, is_checked):
    arrays = draw_arrays(case.operands, 0)
    call = runner.program_for(case, load_stridewise("cpu"), arrays).once
    answers = [np.asarray(x) for x in each_result(call())]
    if is_checked and case.reference is not None:
        fault = first_fault(answers, reference_answers(case, arrays), case.tolerance)
        assert not fault, fault
    result_bytes = sum(answer.nbytes for answer in answers)
    del answers
    sw.memory.release()
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = resident_bytes("VmRSS")
    call()
    extra = max(resident_bytes("VmHWM") - before - result_bytes, 0)
    nbytes = result_bytes + sum(array.nbytes for array in arrays)
    return Cost(_seconds(call), extra, nbytes)


def _enlarged(case, factor):
    if case.name == "sum float16":  # whose total must still fit
        case = replace(case, operands=tuple(replace(x, high=x.high / factor) for x in case.operands))
    # A tolerance for coordinates in float32 holds for the listed sides, so there too only the batch grows.
    if case.family not in _NETWORKS and not (case.family == "nn" and case.tolerance):
        return case.scaled(factor)
    batches = [replace(x, shape=(round(x.shape[0] * factor), *x.shape[1:])) for x in case.operands]
    return replace(case, operands=tuple(batches))


def _check(case, factor, slack, copy_seconds):
    large = _enlarged(case, factor)
    before, after = _measure(case, False), _measure(large, True)
    more_bytes = after.nbytes / before.nbytes
    job = factor if case.family in _NETWORKS else max(large.flops / (case.flops or 1), more_bytes)
    print(
        f"{case.family}: {case.name}: {job:.1f}x the job in {after.seconds / before.seconds:.1f}x the time, "
        f"at {after.nbytes / after.seconds / 1e9:.1f} GB/s, "
        f"and {before.extra_bytes >> 20} then {after.extra_bytes >> 20} MiB besides its results"
    )
    assert after.extra_bytes <= before.extra_bytes * more_bytes + _SCRATCH, "memory outgrows the job"
    assert after.seconds <= slack * max(before.seconds * job, after.nbytes * copy_seconds), "time outgrows it"


def run(factor, slack, only):
    sw.set_num_threads(1)
    source, target = np.ones((2, 1 << 27), "uint8")
    copy_seconds = _seconds(partial(np.copyto, target, source)) / (2 * source.nbytes)
    del source, target
    print(f"a copy moves {1e-9 / copy_seconds:.1f} GB/s")
    for case in [*SCOREBOARD, *named_cases(["fused", "nn", *_NETWORKS])]:
        if case.family != "small" and re.search(only, f"{case.family}: {case.name}"):
            try:
                _check(case, factor, slack, copy_seconds)
            except Exception as error:
                yield f"{case.family}: {case.name}: {error!r}"

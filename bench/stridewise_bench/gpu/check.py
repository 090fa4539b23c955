"""The whole check, in the order in which one failure explains the next."""

import math
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import stridewise as sw
from stridewise_bench.cases.case import Case, in_families, matmul, select
from stridewise_bench.cases.operand import bf16, f16
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.errors import BenchError
from stridewise_bench.gpu import correctness, costs, targets
from stridewise_bench.libraries import Library, load_stridewise, resolve_device
from stridewise_bench.machine import describe_gpu, describe_machine
from stridewise_bench.peers import load_peers
from stridewise_bench.report.summary import fault_notes
from stridewise_bench.report.table import Report, machine_note
from stridewise_bench.report.terminal import with_progress
from stridewise_bench.results import OURS, Result, Run, Timing
from stridewise_bench.runner import run_case
from stridewise_kernels.measure.timing import QUICK, interleave

_ON_CPU = "our CPU"
_COPIED_BYTES = 64 << 20  # at a scale of 1
# The scoreboard's half products are too small to fill a GPU.
_LARGE_HALVES = in_families(
    {"matmul": [matmul("large float16", f16, *[2048] * 3), matmul("large bfloat16", bf16, *[2048] * 3)]}
)


def _score(
    cases: Sequence[Case], ours: Library, peers: Sequence[Library]
) -> tuple[list[Result], dict[tuple[str, str], Timing]]:
    """Our own CPU runs beside the peers, but sets no ratio."""
    results, on_cpu, cpu = [], {}, replace(load_stridewise("cpu"), name=_ON_CPU)
    for case in with_progress(cases, lambda case: f"{case.family}: {case.name}"):
        case = replace(case, spellings={**case.spellings, _ON_CPU: case.spellings[OURS]})
        result = run_case(case, ours, [*peers, cpu], partial(interleave, effort=QUICK))
        if _ON_CPU in result.timings:
            on_cpu[case.family, case.name] = result.timings.pop(_ON_CPU)
        results.append(result)
    return results, on_cpu


def check_gpu(options: Namespace, command: str) -> tuple[Report, Run | None, bool]:
    """Also gives the scoreboard's run, if it got that far, and whether every answer was right."""
    started, device = time.perf_counter(), resolve_device(options.device)
    if device == "cpu":
        raise BenchError(
            "gpu-check needs a GPU; to rehearse without one, pass --device emulator --scale 0.001"
        )
    cases = select([*SCOREBOARD, *_LARGE_HALVES], options.families, options.names)
    test_command = None if options.no_tests else correctness.command_for_tests(device, options.tests)

    table, is_right = correctness.check_instructions(device)
    tables = [table]
    if not is_right:
        return (
            Report(tables, ["The kernels are built on these instructions, so nothing more was run."]),
            None,
            False,
        )
    if test_command:
        table, is_right = correctness.run_tests(test_command)
        tables.append(table)

    ours, (peers, notes) = (
        load_stridewise(device),
        load_peers(("cupy", "torch"), device, sw.get_num_threads()),
    )
    before = sw.cuda.set_matmul_options(cublas=False)
    try:
        results, on_cpu = _score([case.scaled(options.scale) for case in cases], ours, peers)
    finally:
        sw.cuda.set_matmul_options(cublas=before.cublas)
    machine = {**describe_gpu(device), **describe_machine(peer.name for peer in peers), "device": device}
    run = Run("scoreboard", False, command, machine, notes, results)
    nbytes = max(round(_COPIED_BYTES * options.scale), 1024)
    bandwidth = costs.copy_bandwidth([ours, *peers], nbytes)
    tables += [
        targets.side_by_side(run, on_cpu, bandwidth),
        costs.transfer_table(device, nbytes),
        costs.crossover_table(device, math.isqrt(nbytes // 16)),
        targets.targets(results, bandwidth, costs.launch_seconds(device)),
    ]
    notes = [
        "A ratio is the faster GPU peer's time over ours, and every product of ours is our own kernel's.",
        f"Operands have {options.scale:g} times the elements that the names give. "
        f"A copy moves {bandwidth / 1e9:.4g} GB/s.",
        *notes,
        *fault_notes(run),
        f"Command: {command}, which took {time.perf_counter() - started:.0f} s.",
        machine_note(machine),
    ]
    return Report(tables, notes), run, is_right and not run.failures

"""The whole check: instructions, costs, timings and tests. No part can cost the report of another."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stridewise_bench.cases.case import Case, select
from stridewise_bench.errors import BenchError
from stridewise_bench.gpu import correctness, costs, targets, timings
from stridewise_bench.gpu.budget import Budget
from stridewise_bench.gpu.timings import EAGER, Timed, group_of, label
from stridewise_bench.libraries import resolve_device
from stridewise_bench.machine import describe_gpu, describe_machine
from stridewise_bench.report.summary import fault_notes, summarise
from stridewise_bench.report.table import Report, Table, machine_note
from stridewise_bench.results import OURS, Run, peers_of
from stridewise_kernels.cuda import probes

_COPIED_BYTES = 64 << 20  # at a scale of 1
_TESTS_SHARE = 0.25  # of the time, at least: they also get what the timings leave


def _check_instructions(budget: Budget, device: str) -> tuple[Table, bool]:
    """Also gives whether none is known to disagree."""
    wrong = {
        name: budget.attempt(name, partial(correctness.count_wrong_words, name, device))
        for name in probes.PROBES
    }
    return correctness.instruction_table(wrong), not any(wrong.values())


def _time_cases(budget: Budget, cases: Sequence[Case], device: str, scale: float) -> list[Timed]:
    """In the order of `cases`, whichever ran first."""
    done: dict[str, Timed] = {}
    for name in map(label, budget.in_shares(timings.by_importance(cases), timings.WEIGHTS)):
        if timed := budget.attempt(name, partial(timings.time_case, name, device, scale)):
            done[name] = timed
            print(f"{name}: {timed.result.faults.get(OURS, 'right')}", file=sys.stderr)
            if OURS in timed.result.faults:
                budget.worker.stop()  # the fault may have spoilt its process
    return [done[label(case)] for case in cases if label(case) in done]


def _timing_tables(run: Run, timed: Sequence[Timed], rates: costs.Rates | None) -> list[Table]:
    eager = {label(x.result): x for x in timed if group_of(x.result) == EAGER}
    results, bandwidth = [x.result for x in eager.values()], rates and rates.bandwidth
    others = replace(run, results=[x.result for x in timed if label(x.result) not in eager])
    return [
        *([targets.side_by_side(results, [x.on_cpu for x in eager.values()], bandwidth)] if eager else []),
        *(summarise(others).tables if others.results else []),
        targets.targets(results, bandwidth, rates and rates.launch_seconds),
    ]


def check_gpu(options: Namespace, command: str) -> tuple[Report, Run, int]:
    """Also gives the exit status."""
    started, device, seconds = time.monotonic(), resolve_device(options.device), 60 * options.minutes
    if device == "cpu":
        raise BenchError(
            "gpu-check needs a GPU; to rehearse without one, pass --device emulator --scale 0.001"
        )
    cases = select(timings.all_cases(), options.families, options.names)
    test_command = None if options.no_tests else correctness.command_for_tests(device, options.tests)
    nbytes, reserved = max(round(_COPIED_BYTES * options.scale), 1024), _TESTS_SHARE * bool(test_command)

    budget = Budget(seconds * (1 - reserved))
    try:
        instructions, is_right = _check_instructions(budget, device)
        rates = budget.attempt("bandwidth and launches", partial(costs.measure_rates, device, nbytes))
        cost_tables = [
            budget.attempt("transfers", partial(costs.transfer_table, device, nbytes)),
            budget.attempt("crossover", partial(costs.crossover_table, device, nbytes)),
        ]
        timed = _time_cases(budget, cases, device, options.scale)
    finally:
        budget.worker.stop()
    tables = [instructions]
    if test_command and budget.is_interrupted:
        budget.skip("tests")
    elif test_command:
        table, has_passed = correctness.run_tests(test_command, started + seconds - time.monotonic())
        tables, is_right = [*tables, table], is_right and has_passed

    results = [x.result for x in timed]
    machine = {**describe_gpu(device), **describe_machine(peers_of(results)), "device": device}
    peer_notes = list(dict.fromkeys(note for x in timed for note in x.notes))
    run = Run("scoreboard", False, command, machine, peer_notes, results)
    tables += [*_timing_tables(run, timed, rates), *filter(None, cost_tables), *budget.tables()]
    notes = [
        "A ratio is the fastest GPU peer's time over ours, and every product of ours is our own kernel's.",
        f"Operands have {options.scale:g} times the elements that the names give, "
        f"and {min(options.scale, 1):g} times in {' and '.join(timings.NETWORKS)}.",
        *([f"A copy moves {rates.bandwidth / 1e9:.4g} GB/s."] if rates else []),
        *(
            ["Targets are judged on the cases that ran. For more, pass FAMILY or --minutes."]
            * bool(budget.skipped)
        ),
        *peer_notes,
        *fault_notes(run),
        f"Command: {command}, which took {time.monotonic() - started:.0f} s.",
        machine_note(machine),
    ]
    has_failed = not is_right or budget.failures or run.failures
    return Report(tables, notes), run, 130 if budget.is_interrupted else 1 if has_failed else 0

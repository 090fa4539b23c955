"""A whole run: choose the cases, load the contenders and measure under a progress bar."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

from stridewise_bench.cases.case import Case, select
from stridewise_bench.cases.families import named_cases, notes_on
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.cases.sweep import sweep_cases
from stridewise_bench.cases.wide import WIDE
from stridewise_bench.contention import sample_contended
from stridewise_bench.errors import BenchError
from stridewise_bench.libraries import load_stridewise, resolve_device
from stridewise_bench.machine import describe_gpu, describe_machine
from stridewise_bench.options import GPU_SCALE
from stridewise_bench.peers import limit_blas_threads, load_peers, usual_peers
from stridewise_bench.report.terminal import with_progress
from stridewise_bench.results import NAMED_FAMILIES, OURS, Result, Run
from stridewise_bench.runner import Sampler, glance, run_case
from stridewise_kernels.measure.limits import Limits
from stridewise_kernels.measure.timing import FULL, QUICK, interleave


def choose_cases(options: Namespace) -> list[Case]:
    if options.suite == "all":
        from stridewise_bench.cases.everything import every_case

        return select(every_case(options.seed), options.families, options.names)
    if options.suite == "sweep":
        return select(sweep_cases(options.max_size), options.families, options.names)
    is_wide = options.suite == "wide"
    cases = [*(WIDE if is_wide else SCOREBOARD), *named_cases(options.families, wide=is_wide)]
    cases = select(cases, options.families, options.names, () if is_wide else NAMED_FAMILIES)
    if not is_wide and options.device.startswith("cuda"):
        cases = [case.scaled(GPU_SCALE) for case in cases]
    return cases if options.seed is None else [case.redrawn(options.seed) for case in cases]


def run_suite(options: Namespace, command: str) -> Run:
    options.device = resolve_device(options.device)
    cases = choose_cases(options)
    ours = load_stridewise(options.device)
    sw = ours.module
    if options.device != "cpu":
        sw.cuda.set_matmul_options(cublas=False)  # a call into cuBLAS is no kernel of ours
    if options.threads is not None:
        try:
            sw.set_num_threads(options.threads)
        except ValueError as error:
            raise BenchError(str(error)) from error
    threads = sw.get_num_threads()
    wanted = usual_peers(options.device) if options.peers is None else options.peers
    names = [name for name in wanted if any(name in case.spellings for case in cases)]
    peers, notes = load_peers([] if options.contended else names, options.device, threads)
    if peers:
        notes += limit_blas_threads(threads)
    notes += notes_on(options.families)

    # The other suites have many more cases than the scoreboard, and no headline rests on them.
    effort = QUICK if options.quick or options.suite != "scoreboard" else FULL
    sample: Sampler = glance if options.suite == "all" else partial(interleave, effort=effort)
    if options.contended:
        sample = partial(sample_contended, effort=effort, sw=sw)
    limits = (
        Limits() if options.device == "cpu" and not options.contended and options.suite != "all" else None
    )

    results = []
    for case in with_progress(cases, lambda case: f"{case.family}: {case.name}"):
        result = run_case(case, ours, peers, sample, options.seed or 0)
        results.append(_with_limits(limits, case, result) if limits and OURS in result.timings else result)
    machine = describe_machine(peer.name for peer in peers)
    machine.update(describe_gpu(options.device), device=options.device, threads=str(threads))
    return Run(options.suite, options.contended, command, machine, notes, results)


def _with_limits(limits: Limits, case: Case, result: Result) -> Result:
    dtype = case.operands[0].dtype
    if case.count_flops and "int" in dtype:  # a model that takes token ids computes in floats
        dtype = "float32"
    return replace(
        result,
        bandwidth=limits.bandwidth_now(result.bytes_moved) if result.bytes_moved else 0.0,
        peak_flops=limits.peak(dtype) if result.flops else 0.0,
    )

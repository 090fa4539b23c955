"""Resident memory beside NumPy's: at the peak of large workloads, and over a long run of small ones."""

import json
import sys
from typing import Any

from stridewise_bench.children.launch import run_python
from stridewise_bench.children.workloads import CHURN, WORKLOADS
from stridewise_bench.errors import BenchError
from stridewise_bench.machine import describe_machine
from stridewise_bench.report.table import Cell, Report, Table, flagged, machine_note
from stridewise_bench.report.terminal import with_progress
from stridewise_bench.results import OURS

_EPOCHS = "stridewise_bench.children.epochs"
_LOADERS = [(photos, workers) for photos in (256, 50_000) for workers in (1, 4)]


def measure_memory(side: int, ops: int) -> Report:
    if sys.platform == "win32":
        raise BenchError("resident memory is measured on Linux and macOS only")
    jobs = [(workload, library) for workload in (*WORKLOADS, CHURN) for library in (OURS, "numpy")]
    found = {
        (workload, library): _run(library, workload, ops if workload == CHURN else side)
        for workload, library in with_progress(jobs, ", ".join)
    }
    pool_limit = found[CHURN, OURS]["pool_limit"]

    peaks: list[list[str | Cell]] = []
    for workload in WORKLOADS:
        ours, theirs = found[workload, OURS], found[workload, "numpy"]
        growth, their_growth = ours["peak"] - ours["baseline"], theirs["peak"] - theirs["baseline"]
        shown = flagged(_mib(growth)) if growth > their_growth + pool_limit else _mib(growth)
        others = (their_growth, ours["peak"], theirs["peak"], ours["pooled"])
        peaks.append([workload, shown, *map(_mib, others)])
    ours, theirs = found[CHURN, OURS], found[CHURN, "numpy"]
    churn: list[list[str | Cell]] = [
        [f"{done:,}", _mib(resident), _mib(their_resident)]
        for (done, resident), (_, their_resident) in zip(ours["resident"], theirs["resident"], strict=True)
    ]
    peak_columns = ["workload", "growth", "numpy growth", "peak", "numpy peak", "pooled"]
    return Report(
        [
            Table(f"Peak resident MiB, on {side}x{side} float32", peak_columns, peaks),
            Table("Resident MiB over ops with changing shapes", ["ops", OURS, "numpy"], churn),
        ],
        [
            "Growth is the peak less what the process held after a small rehearsal; "
            f"! marks growth over NumPy's plus the pool's bound of {_mib(pool_limit)} MiB.",
            machine_note(describe_machine([])),
        ],
    )


def measure_loader_memory(epochs: int) -> Report:
    if sys.platform != "linux":
        raise BenchError("a loader's resident memory is measured on Linux only")
    shown = sorted({1, *range(0, epochs, max(epochs // 5, 1)), epochs} - {0})
    rows: list[list[str | Cell]] = []
    run_python(["-m", _EPOCHS, "16", "1", "1"])  # or the first child alone might hold the compiler
    for photos, workers in with_progress(_LOADERS, str):
        resident = json.loads(run_python(["-m", _EPOCHS, str(photos), str(workers), str(epochs)])[0])
        rows.append([f"{photos:,}", str(workers), *(_mib(resident[epoch - 1]) for epoch in shown)])
    table = Table(
        "A loader's resident MiB by epoch", ["photos", "workers", *map(str, shown)], rows, text_columns=0
    )
    note = (
        "Each figure is the most seen during an epoch of 256 JPEGs drawn from the folder, in batches of 16."
    )
    return Report([table], [note, machine_note(describe_machine([]))])


def _run(library: str, workload: str, size: int) -> Any:
    output, _ = run_python(["-m", "stridewise_bench.children.workloads", library, workload, str(size)])
    return json.loads(output)


def _mib(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f}"

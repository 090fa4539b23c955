"""Whether the hardware does what the emulator does."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np

from stridewise_bench.errors import BenchError
from stridewise_bench.report.table import Cell, Table, flagged
from stridewise_kernels.cuda import probes
from stridewise_kernels.cuda.devices import EMULATOR, runtime_for

_SOURCE_TREE = Path(__file__).parents[3]


def check_instructions(device: str) -> tuple[Table, bool]:
    """Also gives whether all agree."""
    rows: list[list[str | Cell]] = []
    for name in probes.PROBES:
        expected = probes.run_probe(runtime_for(EMULATOR), name)
        try:
            wrong = int(np.sum(probes.run_probe(runtime_for(device), name) != expected))
            fault = f"{wrong} of {expected.size} words differ" if wrong else None
        except RuntimeError as error:
            fault = f"raised {error}"
        rows.append([name, flagged(fault) if fault else Cell("agrees", "good")])
    table = Table("Instructions against their twins", ["instruction", "result"], rows, text_columns=2)
    return table, all(row[1].tone == "good" for row in table.cells())


def command_for_tests(device: str, selection: str | None) -> list[str]:
    tests = _SOURCE_TREE / "tests"
    if not (tests / "conftest.py").exists() or not all(
        map(importlib.util.find_spec, ("xdist", "hypothesis"))
    ):
        raise BenchError("the tests need a source tree and pip install -e '.[cuda,dev]'; or pass --no-tests")
    command = [sys.executable, "-m", "pytest", str(tests), "-q", "--ignore", str(tests / "extras")]
    workers = ["-k", selection] if selection else ["-n", "auto", "--maxprocesses", "8"]
    return [*command, "--device", device, *workers]


def run_tests(command: list[str]) -> tuple[Table, bool]:
    """In other processes, since a fault on a GPU spoils its whole context. Pytest's own report shows."""
    has_passed = subprocess.run(command, cwd=_SOURCE_TREE, check=False).returncode == 0
    outcome = Cell("passed", "good") if has_passed else flagged("FAILED")
    return Table(
        "Tests", ["command", "result"], [[" ".join(["pytest", *command[3:]]), outcome]], 2
    ), has_passed

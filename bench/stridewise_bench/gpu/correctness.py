"""Whether the hardware does what the emulator does."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from stridewise_bench.errors import BenchError
from stridewise_bench.report.table import ABSENT, Cell, Table, flagged
from stridewise_kernels.cuda import probes
from stridewise_kernels.cuda.devices import EMULATOR, runtime_for

_SOURCE_TREE = Path(__file__).parents[3]
_SECONDS_TO_REPORT = 10
_MOST_FAILURES_LISTED = 20


def count_wrong_words(probe: str, device: str) -> int:
    found, expected = (probes.run_probe(runtime_for(name), probe) for name in (device, EMULATOR))
    return int(np.sum(found != expected))


def instruction_table(wrong_words: Mapping[str, int | None]) -> Table:
    """None is for a probe that gave no answer."""
    outcomes: dict[int | None, Cell] = {None: Cell(ABSENT), 0: Cell("agrees", "good")}
    rows: list[list[str | Cell]] = [
        [name, outcomes.get(count) or flagged(f"{count} words differ")] for name, count in wrong_words.items()
    ]
    return Table("Instructions against their twins", ["instruction", "result"], rows, text_columns=2)


def command_for_tests(device: str, selection: str | None) -> list[str]:
    tests = _SOURCE_TREE / "tests"
    if not (tests / "conftest.py").exists() or not all(
        map(importlib.util.find_spec, ("xdist", "hypothesis"))
    ):
        raise BenchError("the tests need a source tree and pip install -e '.[cuda,dev]'; or pass --no-tests")
    command = [sys.executable, "-m", "pytest", str(tests), "--ignore", str(tests / "extras")]
    command += ["-q", "--tb=short", "--color=no"]
    workers = ["-k", selection] if selection else ["-n", "auto", "--maxprocesses", "8"]
    return [*command, "--device", device, *workers]


def _output_within(process: subprocess.Popen[str], seconds: float) -> str | None:
    try:
        return process.communicate(timeout=seconds)[0]
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        return None


def _signal_group(process: subprocess.Popen[str], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run_tests(command: list[str], seconds: float) -> tuple[Table, bool]:
    """Also gives whether none failed. When the time is up, pytest is interrupted and reports on what ran."""
    with subprocess.Popen(
        command, cwd=_SOURCE_TREE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output = _output_within(process, max(seconds - _SECONDS_TO_REPORT, 0))
            if is_cut := output is None:
                _signal_group(process, signal.SIGINT)
                output = _output_within(process, _SECONDS_TO_REPORT)
        finally:
            _signal_group(process, signal.SIGKILL)
        output = process.communicate()[0] if output is None else output
    print(output)
    failed = re.findall(r"^(?:FAILED|ERROR) (\S+)", output, re.MULTILINE)
    # If pytest had to be killed, its lines of progress are all that there is.
    progress = output.partition("\n=")[0]
    marks = Counter("".join(re.findall(r"^([.FEsxX]+) *(?:\[ *\d+%\])?$", progress, re.MULTILINE)))
    has_failed = bool(failed or marks["F"] or marks["E"] or (process.returncode and not is_cut))
    counts = f"{marks['.']} passed, {marks['F'] + marks['E']} failed" + ", and then it was stopped" * is_cut
    outcome = flagged(f"FAILED: {counts}") if has_failed else Cell(counts, "plain" if is_cut else "good")
    rows: list[list[str | Cell]] = [[" ".join(["pytest", *command[3:]]), outcome]]
    rows += [[name, flagged("FAILED")] for name in failed[:_MOST_FAILURES_LISTED]]
    return Table("Tests", ["command", "result"], rows, text_columns=2), not has_failed

"""A brief run of each stress check. `python -m tools.stress` runs them at full size."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import finish

# The arguments, and something that the part prints only if it did its work. No limit on time can be missed.
RUNS = [
    ("sequences --count 100 --kernels 24", "100 seeds"),
    ("layers --count 3 --only pad|index_sums", "3 seeds"),
    ("programs --count 2", "'programs': 2"),
    ("growth --factor 2 --slack inf --only add.64K", "2.0x the job"),
    ("huge --elements 1048576 --only ^(add|argmax|mask)$", "mask: right"),
    ("soak --seconds 0.2 --threads 4", "resident MiB"),
    ("starve --steps 12 --only overlapping|safetensors|npz", "load safetensors: "),
    ("interrupt --patience 30 --only ^(sum|fused.sum|attention)$", "attention: interrupted"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("arguments", "sign"), RUNS, ids=[run[0].split()[0] for run in RUNS])
def test_a_brief_run_finds_no_fault(arguments, sign):
    output = finish(
        subprocess.Popen(
            [sys.executable, "-m", "tools.stress", *arguments.split()],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
    )
    assert sign in output and output.endswith("\n0 faults")

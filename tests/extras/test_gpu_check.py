"""The benchmark's GPU paths, rehearsed on the emulator and on imaginary GPUs."""

import os
from dataclasses import replace

import numpy as np
import pytest

from stridewise_bench import saved
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.cli import main
from stridewise_bench.gpu import check, correctness, costs, targets
from stridewise_bench.results import OURS, Result, Timing
from stridewise_kernels.cuda import probes
from support.gpu import matmul_options

REHEARSAL = ["gpu-check", "--device", "emulator", "--scale", "0.0005"]
ONE_CASE = ["small", "-k", "add"]


@pytest.fixture(autouse=True)
def private_settings(monkeypatch):
    """`main` unsets variables and turns cuBLAS off, which must not reach other tests."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with matmul_options():
        yield


@pytest.fixture
def machine(monkeypatch):
    """CuPy's own kernels can't run, so NumPy's arrays stand in for the peer's."""
    cupy = pytest.importorskip("cupy")
    from support import fake_cupy

    monkeypatch.setattr(cupy, "asarray", np.array)
    with fake_cupy.installed() as installed:
        yield installed


def test_a_rehearsal_checks_every_case_and_reports_every_part(tmp_path):
    files = ["--json", str(tmp_path / "json"), "--markdown", str(tmp_path / "text")]
    assert main([*REHEARSAL, "--tests", "test_empty_axes", *files]) == 0
    run, text = saved.load(tmp_path / "json"), (tmp_path / "text").read_text()
    assert len(run.results) == len(SCOREBOARD) + 2 and not run.peers
    assert all(OURS in result.timings and not result.faults for result in run.results)
    for part in ("ldmatrix", "passed", "our CPU", "pinned upload", "with both transfers", "host time"):
        assert part in text


def test_a_wrong_instruction_fails_the_check_at_once(monkeypatch, capsys):
    calls, run_probe = iter(range(1000)), probes.run_probe
    monkeypatch.setattr(probes, "run_probe", lambda *probe: run_probe(*probe) + (next(calls) == 3))
    assert main([*REHEARSAL, "--no-tests"]) == 1
    output = capsys.readouterr().out
    assert output.count("words differ") == 1 and "Scoreboard" not in output


def test_a_failed_test_or_a_wrong_answer_fails_the_check(monkeypatch, capsys):
    assert main([*REHEARSAL, *ONE_CASE, "--tests", "no_test_has_this_name"]) == 1
    monkeypatch.setattr(check, "SCOREBOARD", [replace(SCOREBOARD[0], reference="a - b")])
    assert main([*REHEARSAL, *ONE_CASE, "--no-tests"]) == 1
    assert "FAILED on small: add" in capsys.readouterr().out


def test_a_check_that_cannot_run_says_why(monkeypatch, tmp_path, capsys):
    assert main(["gpu-check", "--device", "cpu"]) == main(["gpu-check", "--device", "cuda:99"]) == 2
    monkeypatch.setattr(correctness, "_SOURCE_TREE", tmp_path)
    assert main(REHEARSAL) == 2
    assert "source tree" in capsys.readouterr().err


def test_on_cuda_cupy_is_a_peer_and_times_come_from_events(machine, tmp_path):
    path = str(tmp_path / "json")
    for command in (["gpu-check", "--no-tests", "--scale", "0.0001"], ["--quick"]):
        assert main([*command, *ONE_CASE, "--device", "cuda:1", "--json", path]) == 0
        run = saved.load(tmp_path / "json")
        assert run.peers == ["cupy"] and run.machine["GPU"] == "Imaginary"
        assert run.results[0].timings[OURS].median == pytest.approx(1e-3)  # one tick of the imaginary clock


def test_gpu_sizes_are_larger_but_small_things_stay_small():
    shapes = {case.name: case.scaled(4).shapes for case in SCOREBOARD}
    assert shapes["2048 cubed"] == "4096x4096 4096x4096" and shapes["inner axis of 3"] == "16777216x3 3"
    assert shapes["batch of 8x16x8"] == "16384x8x16 16384x16x8" and shapes["add"] == "64 64"


def test_the_crossover_is_the_size_after_the_last_loss():
    assert costs.crossover([8, 16, 32, 64], [1, 3, 1, 1], [2] * 4) == 32
    assert costs.crossover([8, 16], [1, 3], [2, 2]) is None


def test_each_target_is_judged_by_its_own_cases():
    def result(family, name, ratio):
        timings = {OURS: Timing.of([1.0], 1), "cupy": Timing.of([ratio], 1)}
        return Result(family, name, "", "", 1, 95, family == "matmul", timings, {}, [])

    results = [
        result("elementwise", "add 16M", 0.8),
        result("strided", "transpose", 9),
        result("matmul", "batch of 3x3", 1),
        result("matmul", "2048 cubed", 0.7),
        result("matmul", "large float16", 0.7),
    ]
    measured = [row[-1].text for row in targets.targets(results, 100, 11e-6).cells()]
    assert measured == ["0.95x", "3.00x", "! 0.80x", "! 0.70x", "0.70x", "! 11 us"]

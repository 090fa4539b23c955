"""The benchmark's GPU paths, rehearsed on the emulator and on imaginary GPUs."""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from stridewise_bench import saved
from stridewise_bench.cases.families import named_cases
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.cli import main
from stridewise_bench.gpu import budget, correctness, costs, targets, timings, worker
from stridewise_bench.results import OURS, Result, Timing
from stridewise_kernels.cuda import probes
from support.gpu import matmul_options

REHEARSAL = ["gpu-check", "--device", "emulator", "--scale", "0.0005", "--minutes", "60"]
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


@pytest.fixture
def in_this_process(monkeypatch):
    """A child process would not see what a test replaces."""
    monkeypatch.setattr(worker.Worker, "call", lambda self, work, seconds: work())


def test_a_rehearsal_checks_every_case_and_reports_every_part(tmp_path):
    files = ["--json", str(tmp_path / "json"), "--markdown", str(tmp_path / "text")]
    families = [*dict.fromkeys(case.family for case in SCOREBOARD), "fused", "nn"]
    assert main([*REHEARSAL, *families, "--tests", "test_empty_axes", *files]) == 0
    run, text = saved.load(tmp_path / "json"), (tmp_path / "text").read_text()
    assert len(run.results) == len(SCOREBOARD) + 2 + len(named_cases(families)) and not run.peers
    assert all(OURS in result.timings and not result.faults for result in run.results)
    for part in ("ldmatrix", "passed, 0 failed", "our CPU", "GELU", "pinned upload", "both transfers"):
        assert part in text
    assert "host time" in text and "Not measured" not in text


def test_a_model_and_a_training_step_are_rehearsed(in_this_process, tmp_path):
    pytest.importorskip("torch")
    path = tmp_path / "json"
    assert main([*REHEARSAL, "models", "training", "-k", "mlp", "--no-tests", "--json", str(path)]) == 0
    timed = [result.name for result in saved.load(path).results if OURS in result.timings]
    assert timed == ["MLP", "mlp eager", "mlp compiled"]


def test_a_wrong_instruction_fails_the_check_but_the_rest_still_runs(in_this_process, monkeypatch, capsys):
    calls, run_probe = iter(range(1000)), probes.run_probe
    monkeypatch.setattr(probes, "run_probe", lambda *probe: run_probe(*probe) + (next(calls) == 3))
    assert main([*REHEARSAL, *ONE_CASE, "--no-tests"]) == 1
    output = capsys.readouterr().out
    assert output.count("words differ") == 1 and "small: add" in output


def test_a_failed_test_or_a_wrong_answer_fails_the_check(in_this_process, monkeypatch, capsys):
    assert main([*REHEARSAL, *ONE_CASE, "--tests", "no_test_has_this_name"]) == 1
    monkeypatch.setattr(timings, "SCOREBOARD", [replace(SCOREBOARD[0], reference="a - b")])
    assert main([*REHEARSAL, *ONE_CASE, "--no-tests"]) == 1
    assert "FAILED on small: add" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "status", "shown", "goes_on"),
    [(worker.Failed("a fault"), 1, "FAILED: a fault", True), (KeyboardInterrupt, 130, "interrupted", False)],
)
def test_a_part_that_gives_no_answer_leaves_the_report_of_the_others(
    in_this_process, monkeypatch, capsys, error, status, shown, goes_on
):
    monkeypatch.setattr(costs, "measure_rates", mock.Mock(side_effect=error))
    assert main([*REHEARSAL, *ONE_CASE, "--no-tests"]) == status
    output = capsys.readouterr().out
    assert "agrees" in output and shown in output and ("Scoreboard" in output) == goes_on


def test_a_crash_an_error_or_a_hang_costs_one_part_and_its_process(monkeypatch):
    parts = budget.Budget(600)
    try:
        processes = [parts.attempt("first", os.getpid)]
        for name, work in [("crash", partial(os._exit, 7)), ("error", partial(int, "x"))]:
            assert parts.attempt(name, work) is None
            processes.append(parts.attempt("next", os.getpid))
        assert parts.attempt("absent", partial(import_module, "no_such_peer")) is None
        assert parts.attempt("next", os.getpid) == processes[-1]
        monkeypatch.setattr(budget, "_LONGEST_PART", 0.01)
        assert parts.attempt("hang", partial(time.sleep, 600)) is None
    finally:
        parts.worker.stop()
    assert len(set(processes)) == 3 and list(parts.failures) == ["crash", "error", "hang"]
    assert "status 7" in parts.failures["crash"] and "ValueError" in parts.failures["error"]
    assert parts.skipped == {"skipped: no_such_peer is not installed": ["absent"]}


def test_each_group_gets_its_share_of_the_time_and_what_does_not_fit_is_named(in_this_process, monkeypatch):
    ran = []  # each part takes a second
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: len(ran)))
    parts = budget.Budget(8)
    for name in parts.in_shares(
        {"long": "abcdefgh", "short": "x", "last": "y"}, {"long": 2, "short": 1, "last": 1}
    ):
        parts.attempt(name, partial(ran.append, name))
    assert "".join(ran) == "abcdxyef" and parts.skipped == {"skipped: out of time": ["g", "h"]}


def test_products_with_targets_come_first_and_then_families_take_turns():
    groups, families = timings.by_importance(timings.all_cases()), {case.family for case in SCOREBOARD}
    assert list(groups) == ["scoreboard", "fused", "nn", "models", "training"]
    assert {case.name for case in groups["scoreboard"][:3]} == set(targets.PRODUCTS_WITH_TARGETS)
    assert {case.family for case in groups["scoreboard"][3 : 3 + len(families)]} == families


@pytest.mark.parametrize(
    ("first", "counts"), [("pass", "1 passed, 0 failed"), ("assert [1] == [2]", "0 passed, 1 failed")]
)
def test_tests_that_outlast_their_time_are_stopped_and_reported(tmp_path, monkeypatch, first, counts):
    started = tmp_path / "started"
    second = f"open({str(started)!r}, 'w').close(); time.sleep(600)"
    (tmp_path / "test_slow.py").write_text(f"import time\ndef test_a(): {first}\ndef test_b(): {second}\n")

    def time_is_up_in_the_second_test(process, seconds):
        if next(waits):
            return output_within(process, 600)
        while not started.exists() and process.poll() is None:
            time.sleep(0.01)
        return None

    waits, output_within = iter([0, 1]), correctness._output_within
    monkeypatch.setattr(correctness, "_output_within", time_is_up_in_the_second_test)
    table, has_passed = correctness.run_tests([sys.executable, "-m", "pytest", "-q", str(tmp_path)], 0)
    assert f"{counts}, and then it was stopped" in table.cells()[0][1].text
    assert has_passed == (first == "pass") == (len(table.rows) == 1)


def test_a_check_that_cannot_run_says_why(monkeypatch, tmp_path, capsys):
    assert main(["gpu-check", "--device", "cpu"]) == main(["gpu-check", "--device", "cuda:99"]) == 2
    monkeypatch.setattr(correctness, "_SOURCE_TREE", tmp_path)
    assert main(REHEARSAL) == 2
    assert "source tree" in capsys.readouterr().err


def test_on_cuda_cupy_is_a_peer_and_times_come_from_events(in_this_process, machine, tmp_path):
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

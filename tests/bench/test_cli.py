import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from stridewise_bench import saved, suite
from stridewise_bench.cases.case import select
from stridewise_bench.cases.families import named_cases
from stridewise_bench.children import workloads
from stridewise_bench.children.launch import run_python
from stridewise_bench.cli import main
from stridewise_bench.errors import BenchError
from stridewise_bench.libraries import load_stridewise
from stridewise_bench.runner import run_case


@pytest.fixture(autouse=True)
def private_environment(monkeypatch):
    """`main` unsets variables, which must not reach other tests."""
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_a_run_writes_every_format_and_can_be_compared(tmp_path, capsys):
    outputs = [f"--{kind}={tmp_path / kind}" for kind in ("json", "html", "svg", "markdown")]
    assert main(["small", "-k", "add", "--quick", "--seed", "1", "--peers", "numpy", *outputs]) == 0
    (result,) = saved.load(tmp_path / "json").results
    assert set(result.timings) == {"stridewise", "numpy"}
    assert result.kernels and result.limit
    assert all("add" in (tmp_path / kind).read_text() for kind in ("html", "svg", "markdown"))
    assert main(["compare", str(tmp_path / "json"), str(tmp_path / "json")]) == 0
    assert "small: add" in capsys.readouterr().out


def test_a_wrong_answer_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(suite, "SCOREBOARD", [replace(suite.SCOREBOARD[0], reference="a - b")])
    assert main(["--peers", "none"]) == 1
    assert "FAILED on small: add" in capsys.readouterr().out


def test_a_peer_is_imported_only_for_a_family_that_needs_it():
    script = (
        "import sys; from stridewise_bench.cli import main; main(['fused', 'nn', '--list']);"
        "main(['small', '-k', 'slice', '--quick', '--peers', 'numpy,jax,numexpr,onnxruntime']);"
        "assert not {'jax', 'numexpr', 'onnxruntime', 'torch'} & set(sys.modules)"
    )
    assert "Adam update" in run_python(["-c", script])[0]


def test_blas_overrides_are_unset_before_numpy_loads():
    script = (
        "import os, sys; from stridewise_bench.cli import main; assert 'numpy' not in sys.modules;"
        "main(['small', '--list']); assert not {'OPENBLAS_CORETYPE', 'OPENBLAS_L2_SIZE'} & set(os.environ)"
    )
    environment = {**os.environ, "OPENBLAS_CORETYPE": "Haswell", "OPENBLAS_L2_SIZE": "512"}
    child = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert "times a scalar" in child.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--threads 0",
        "--seed x",
        "--peers abacus",
        "--sweep --seed 1",
        "--max-size 100",
        "--json no/such/run.json",
    ],
)
def test_bad_options_are_refused_before_any_work(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert "error:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fft", "no family named"),
        ("--device abacus", "abacus"),
        ("compare none.json none.json", "cannot read"),
    ],
)
def test_a_request_that_cannot_be_met_gets_a_message(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_a_child_gets_its_own_cache_and_its_failure_is_reported():
    with pytest.raises(BenchError, match="status 1:\nelsewhere"):
        run_python(["-c", "import os, sys; sys.exit(os.environ['STRIDEWISE_CACHE_DIR'])"], "elsewhere")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems report only the peak")
def test_peak_memory_counts_an_array_that_is_already_freed():
    output, _ = run_python(["-m", workloads.__name__, "numpy", "a + a.T", "2048"])
    figures = json.loads(output)
    matrix_bytes = 4 * 2048**2
    assert 1.25 * matrix_bytes < figures["peak"] - figures["baseline"] < 4 * matrix_bytes


def test_the_loader_family_checks_whole_epochs():
    (photos, rows) = select(named_cases(["loader"]), [], ["large JPEG", "rows by 32"])
    for row in (photos.resized(lambda extent: extent // 8), rows.resized(lambda extent: min(extent, 99))):
        assert run_case(row, load_stridewise("cpu"), [], lambda contenders: {}).faults == {}
        wrong = replace(row, reference=lambda *arrays, row=row: [x[::-1] for x in row.reference(*arrays)])
        assert run_case(wrong, load_stridewise("cpu"), [], lambda contenders: {}).faults

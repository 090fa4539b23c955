import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from stridewise_bench import saved
from stridewise_bench.errors import BenchError
from stridewise_bench.report.charts import bandwidth_chart, ratio_chart, roofline_chart, sweep_chart
from stridewise_bench.report.comparison import compare
from stridewise_bench.report.markdown import to_markdown
from stridewise_bench.report.page import to_html
from stridewise_bench.report.summary import summarise
from stridewise_bench.report.terminal import show
from stridewise_bench.results import OURS, Result, Run, Timing, cliffs


def result(name, ours, numpy, elements=1000, flops=0):
    timings = {OURS: Timing.of([ours], 0.5), "numpy": Timing.of([numpy], 0.5)}
    return Result("family", name, "a + b", str(elements), elements, 4000, flops, timings, {}, [], 4000.0, 1e4)


def run_of(*results, suite="scoreboard"):
    return Run(suite, False, "stridewise-bench", {"CPU": "Example"}, [], list(results))


RUN = run_of(result("win", 1.0, 8.0), result("loss", 4.0, 2.0, flops=20_000))
FAILED = replace(result("broken", 1.0, 1.0), timings={}, faults={OURS: "element 0 is nan"})


def test_a_timing_is_the_median_with_its_interquartile_range():
    assert Timing.of([1.0, 3.0, 4.0, 5.0, 100.0], 9.0) == Timing(4.0, 0.5, 5, 9.0)


def test_the_limit_is_whichever_binds():
    assert [row.limit for row in RUN.results] == [("memory", 1.0), ("FMA", 0.5)]


def test_the_score_is_a_geometric_mean_and_losses_are_marked():
    assert "| all | 2 | 2.00x | ! 0.50x | 8.00x |" in to_markdown(summarise(RUN))


def test_einsum_is_scored_apart():
    run = run_of(*RUN.results, replace(result("trace", 1.0, 100.0), family="einsum"))
    tables = to_markdown(summarise(run))
    assert "| all eager | 2 | 2.00x |" in tables and "| einsum | 1 | 100" in tables
    assert "2.00x over 2 eager cases" in ratio_chart(run)


def test_a_cliff_is_a_rise_in_time_per_element():
    series = [result("add", time, 1.0, size) for size, time in ((1, 1.0), (10, 11.0), (20, 50.0))]
    assert cliffs(series) == [(series[1], series[2])]
    assert "cliff at 20" in to_html(run_of(*series, suite="sweep"))


def test_piped_output_is_plain_text_within_100_columns(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    show(summarise(run_of(result("a[bold] " + "long " * 30, 1.0, 2.0), FAILED)))
    output = capsys.readouterr().out
    assert "a[bold]" in output and "element 0 is nan" in output and "\x1b" not in output
    assert max(map(len, output.splitlines())) <= 100


def test_names_are_escaped_in_every_format():
    name = "<script>a & b | c"
    run = run_of(result(name, 1.0, 2.0), result(name, 1.0, 2.0, flops=10))
    for chart in (
        ratio_chart(run),
        roofline_chart(run),
        bandwidth_chart(run),
        sweep_chart(name, run.results),
    ):
        assert name in "".join(ElementTree.fromstring(chart).itertext())
    assert "<script>" not in to_html(run)
    assert r"\<script>a & b \| c" in to_markdown(summarise(run))


def test_a_run_with_nothing_timed_still_makes_a_page():
    assert "FAILED on family: broken" in to_html(run_of(FAILED))


def test_a_comparison_puts_the_worst_change_first():
    report = compare(RUN, run_of(result("win", 0.5, 8.0), result("loss", 8.0, 2.0), result("new", 1.0, 1.0)))
    assert [(row[0].text, row[3].text) for row in report.tables[0].cells()] == [
        ("family: loss", "! 0.50x"),
        ("family: win", "2.00x"),
        ("geometric mean", "1.00x"),
    ]
    assert report.notes == ["Left out, as timed in only one run: 1 of the cases."]


def test_unlike_runs_are_not_compared():
    with pytest.raises(BenchError, match="different kinds"):
        compare(RUN, replace(RUN, contended=True))
    with pytest.raises(BenchError, match="in common"):
        compare(RUN, run_of(FAILED))


def test_a_saved_run_loads_unchanged(tmp_path):
    (tmp_path / "run.json").write_text(saved.to_json(RUN))
    assert saved.load(tmp_path / "run.json") == RUN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[1]", "not a saved run"),
        (b'{"format_version": 99}', "format version 99"),
        (b'{"format_version": 1}', "run.suite is missing"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "run.json").write_bytes(content)
    with pytest.raises(BenchError, match=message):
        saved.load(tmp_path / "run.json")


@pytest.mark.parametrize("median", ["fast", None, 0, -1.0, float("nan"), 10**400])
def test_an_impossible_time_is_refused(tmp_path, median):
    document = json.loads(saved.to_json(RUN))
    document["results"][0]["timings"][OURS]["median"] = median
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(BenchError, match="damaged"):
        saved.load(tmp_path / "run.json")

"""`compare`, `tune` and `inspect`. Kernels state their own times, so nothing depends on the machine."""

import itertools
import json
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import stridewise as sw
from stridewise.lab import comparing, contenders, rooflines
from stridewise_kernels import tunings
from stridewise_kernels.cpu import entry
from stridewise_kernels.cpu.matmul import blocking, packed
from stridewise_kernels.dtypes import BY_NAME
from stridewise_kernels.jit import target
from stridewise_kernels.plan.matmul import plan_matmul


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=1e-3)

    def interleave(repeats, effort):
        repeats[""](1)
        return {"": [clock.seconds]}

    monkeypatch.setattr(contenders, "interleave", interleave)
    monkeypatch.setattr(comparing, "limits_of", lambda device, *_: (8e6, 1e9) if device == "cpu" else (0, 0))
    return clock


@pytest.fixture
def kept(monkeypatch, tmp_path):
    monkeypatch.setattr(tunings, "cache", SimpleNamespace(directory=lambda: tmp_path))
    yield
    sw.lab.forget_tuning("matmul")


def taking(clock, seconds, function):
    def kernel(x):
        clock.seconds = seconds
        return function(x)

    return kernel


def test_compare_gives_rates_and_marks_a_wrong_contender(clock):
    result = sw.lab.compare(
        {
            "<numpy>": sw.lab.on_numpy(taking(clock, 2e-3, np.negative)),
            "slow": taking(clock, 4, sw.negative),
            "_$wrong^$": taking(clock, 1e-3, sw.positive),
        },
        [1000, 2000],
        devices=["cpu", "emulator"],
        flops=lambda n: 3 * n,
    )
    assert [(m.name[:2], m.device[0], m.size // 1000, bool(m.fault)) for m in result] == [
        *[("<n", "c", 1, False), ("sl", "c", 1, False), ("_$", "c", 1, True)],
        *[("sl", "e", 1, False), ("_$", "e", 1, True)],
        *[("<n", "c", 2, False), ("_$", "c", 2, True), ("_$", "e", 2, True)],
    ]
    assert (result[0].gbps, result[0].gflops) == pytest.approx((0.004, 0.0015))
    assert repr(result).split("\n")[1].split() == [
        "1000",
        "<numpy>",
        "cpu",
        "2.00",
        "ms",
        "0.002",
        "50%",
        "2.00",
    ]
    assert "&lt;numpy&gt;" in result._repr_html_()
    for kind, height in (("GB/s", 0.004), ("GFLOP/s", 0.0015), ("roofline", 0.0015), ("time", 2e-3)):
        figure = result.plot(kind)
        figure.canvas.draw()
        assert figure.axes[0].lines[0].get_ydata()[0] == pytest.approx(height)
        assert len(figure.axes[0].get_legend().texts) == 6


def test_compare_forces_the_variants_that_it_names(clock):
    calls = []
    sw.lab.variant("matmul", name="mine", automatic=False)(
        lambda out, a, b: calls.append(np.matmul(a, b, out))
    )
    result = sw.lab.compare(
        ["mine", "packed", "matrix_vector", np.matmul], [8], lambda n: (sw.ones((n, n)),) * 2
    )
    assert [(m.name, m.fault) for m in result] == [("mine", None), ("packed", None), ("matmul", None)]
    assert calls


def test_compare_judges_by_the_coarser_dtype(clock):
    assert not any(m.fault for m in sw.lab.compare([sw.exp, lambda x: x.astype("float64").exp()], [100]))


def test_compare_with_the_real_timer_and_roofline():
    (measured,) = sw.lab.compare([sw.negative], [1000], quick=True)
    assert measured.nbytes == 8000
    assert measured.seconds > 0 < measured.bandwidth


def test_a_dip_in_the_measured_limits_is_filled(clock, monkeypatch):
    readings = iter([(5, 1), (50, 7), (9, 3)])
    monkeypatch.setattr(comparing, "limits_of", lambda *_: next(readings))
    result = sw.lab.compare([sw.negative], [1, 2, 3], flops=lambda n: n)
    assert [(m.bandwidth, m.peak) for m in result] == [(50, 7), (50, 7), (9, 7)]


def test_a_gpus_roofline_counts_its_work(clock):
    assert rooflines.copy_rate("emulator", 4000) == pytest.approx(8e6)
    assert rooflines.product_rate("emulator", "float32", 10) == pytest.approx(2e6)


def test_tune_rejects_wrong_answers_and_keeps_the_winner(clock, kept, capsys):
    def make(cost, width):
        if cost == 5:
            raise RuntimeError("does not compile")
        return taking(clock, cost / width, lambda x: sw.concat([-x[:width], x[width:]]))

    space = {"cost": [5, 3, 1, 2], "width": [50, 10_000]}
    search = sw.lab.tune(make, space, np.ones(100, np.float32), np.negative, keep="mine")
    assert search.best == sw.lab.tuned("mine") == {"cost": 1, "width": 10_000}
    assert [trial.parameters["cost"] for trial in search if not trial.fault] == [1, 2, 3]
    assert "does not compile" in repr(search)
    assert "8/8" in capsys.readouterr().out
    assert sw.lab.tuned("mine", "emulator") == {}
    with pytest.raises(ValueError, match=r"rejected.*\(51,\)"):
        sw.lab.tune(make, {"cost": [1], "width": [50]}, sw.ones(9), np.negative, shapes="n", progress=False)


def test_of_tuned_variants_the_winner_stays_registered(clock):
    def make(error, cost):
        return sw.lab.variant("negative")(
            lambda out, x: taking(clock, cost, np.negative)(x + error).take(range(3), out=out)
        )

    sw.lab.tune(make, {"error": [0, 1], "cost": [2, 1, 3]}, sw.ones(3), np.negative, progress=False)
    assert ((-sw.ones(3)).tolist(), clock.seconds) == ([-1] * 3, 1)


def test_the_built_in_matmul_uses_the_winner(clock, kept, monkeypatch):
    def seconds(repeats, effort):
        return {"": [abs(blocking.blocking(target.host()).tile_rows - 3) + 1]}

    monkeypatch.setattr(contenders, "interleave", seconds)
    a = np.random.default_rng(0).standard_normal((201, 201), np.float32)
    search = sw.lab.tune("matmul", {"tile_rows": [3, 99]}, (a, a), keep=True, progress=False)
    assert search.best == {"tile_rows": 3}
    assert "tile_rows must be" in search[-1].fault
    specs = []
    with sw.lab.use("packed"), sw.lab.inspecting.loader.observing(lambda build, spec: specs.append(spec)):
        sw.matmul(a, a)
    assert [spec.tile.rows for spec in specs if hasattr(spec, "tile")] == [3]


GOOD = {"tile_rows": 3, "tile_vectors": 2, "depth": 64, "packed_bytes": 1 << 16}


@pytest.mark.parametrize(
    "text",
    [
        *["", "[]", '{"format": 1, "parameters": 3}', json.dumps({"format": 1, "parameters": GOOD})[:-9]],
        json.dumps({"format": 2, "parameters": GOOD}),
        *[
            json.dumps({"format": 1, "parameters": GOOD | edit})
            for edit in (
                {"depth": 4096},
                {"depth": 64.0},
                {"packed_bytes": 1 << 30},
                {"tile_rows": 0},
                {"x": 1},
            )
        ],
    ],
)
def test_a_damaged_tuning_is_ignored(text, kept):
    tunings.save("matmul", "cpu", GOOD)
    assert blocking.kept.__wrapped__() == tuple(GOOD.values())
    tunings.path_for("matmul", "cpu").write_text(text)
    assert blocking.kept.__wrapped__() is None


@pytest.mark.parametrize("cpu", target.NAMES)
def test_every_extreme_blocking_fits_the_scratch(cpu, monkeypatch):
    monkeypatch.setattr(target, "_chosen", target.imitation(cpu))
    for ends in itertools.product(*[(allowed[0], allowed[-1]) for allowed in blocking.ALLOWED.values()]):
        with blocking.trying(blocking.Blocking(*ends)):
            for dtype in BY_NAME.values():
                n, size = 8192, dtype.size
                strides = [(n * size, size, 0), (size, 0, n * size), (0, size, n * size)]
                plan = plan_matmul((dtype,) * 3, (n, n, n), strides)
                spec = packed._spec(plan)
                depth, columns = packed._depth(plan, spec)
                assert spec.tile.rows > 0 < spec.tile.vectors
                assert -(-columns // spec.tile.columns) * depth.panel_stride <= packed._PACKED_A
                pitch = depth.block * (2 if spec.tile.is_paired else spec.tile.a_dtype.size) + 5 * 64
                assert blocking.PACKED_ROWS * pitch <= packed._SUMS - packed._PACKED_A < entry.SCRATCH_BYTES


def test_inspect_tells_vector_code_from_scalar():
    @sw.elementwise
    def triple(x):
        return x * 3.5

    x = sw.ones(1000)
    triple(x)
    (code,) = sw.lab.inspect(triple, x)
    assert code.vector_bits == 8 * target.host().vector_bytes
    assert 0 < code.registers <= 32
    assert "return x * 3.5" in code.source
    assert "constant(3.5)" in code.source
    assert "mul" in code.lines("mul")

    @sw.lab.variant("sum")
    @numba.njit
    def serial(out, x):
        total = 0.0
        for value in x[0]:
            total += value * total
        out[0] = total

    @numba.njit
    def scale(x):
        for i in range(x.size):
            x[i] *= 3

    assert [c.is_vectorised for c in sw.lab.inspect(sw.sum, x) if c.name == "serial"] == [False]
    assert sw.lab.inspect(scale, x)[0].is_vectorised

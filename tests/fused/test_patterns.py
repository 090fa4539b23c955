"""The common patterns, at sizes on both sides of each form's edges."""

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels import registry
from stridewise_kernels.cpu import caches
from stridewise_kernels.cpu.entry import brief_launch
from stridewise_kernels.jit import loader, target
from support.arrays import assert_close, launched, small
from support.fusing import Program

huge = pytest.mark.huge
LAYOUTS = [
    ((37, 3), [1]),
    ((19, 13), [1]),
    ((5, 277), [1]),
    ((21, 71), [0]),
    ((3, 5, 23), [0, 2]),
    ((3, 4, 5, 9), [0, 2]),
    ((9000,), [0]),
    pytest.param((2, 400_003), [1], marks=huge),
    pytest.param((30_001, 70), [0], marks=huge),
    pytest.param((100_003, 3), [0], marks=huge),
    pytest.param((67, 2, 3001), [0, 2], marks=huge),
    pytest.param((40, 9001), [0], marks=huge),
    pytest.param((1031, 13), [1], marks=huge),
    pytest.param((1031, 37), [1], marks=huge),
    pytest.param((197, 277), [1], marks=huge),
]


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def softmax(shape, axes, device):
    p = Program(shape, axes, device)
    x = p.leaf(normal(shape))
    powers = p("exp", p("subtract", x, p.reduce("max", x)))
    total = p.reduce("sum", powers)
    p.store(p("divide", powers, p("divide", total, p.scalar(1000))), over=x)
    p.store(total)
    return p


def distances(n, m, depth, device):
    p = Program((n, m, depth), [2], device)
    a, b = p.leaf(small((n, 1, depth))), p.leaf(small((m, depth), seed=1))
    p.store(p("sqrt", p.reduce("sum", p("square", p("subtract", a, b)))))
    return p


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_softmax_in_place(shape, axes, device):
    softmax(shape, axes, device).check(1e-6)


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_several_reductions_in_one_pass(shape, axes, device):
    p = Program(shape, axes, device)
    x = p.leaf(normal(shape) + 1000)
    p.store(p.reduce("mean", x))
    p.store(p.reduce("var", x, correction=1))
    p.store(p.reduce("argmin", x))
    p.store(p("negative", x))
    p.check(3e-7)


@huge
@pytest.mark.parametrize("shape", [(193, 128), (2, 301, 263), (200, 1536)])
def test_passes_that_share_a_loop_keep_their_rows_apart(shape, device):
    p = Program(shape, [len(shape) - 1], device)
    x, gain = p.leaf(small(shape)), p("negative", p.leaf(small((shape[-2], 1), seed=1)))
    centred = p("subtract", x, p.reduce("max", p("multiply", x, gain)))
    total = p.reduce("sum", p("abs", centred))
    p.store(p("multiply", p("divide", centred, total), p.leaf(small(shape[-1:], seed=2))), over=x)
    p.store(p("add", total, gain))
    p.store(p.reduce("argmin", centred))
    assert p.check() == "fused.staggered" or device != "cpu"


@pytest.mark.parametrize(
    "shape",
    [(2, 9, 5, 3), pytest.param((3, 70, 90, 7), marks=huge), pytest.param((1, 9000, 4, 6), marks=huge)],
)
def test_groups_of_channels_that_come_last(shape, device):
    p = Program(shape, [1, 3], device)
    x = p.leaf(small(shape))
    p.store(p("multiply", p("subtract", x, p.reduce("mean", x)), p.leaf(small(shape[2:], seed=1))))
    assert p.check() == "fused.grouped" or device != "cpu"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("std", "float32"),
        ("logsumexp", "float32"),
        ("prod", "float64"),
        ("prod", "complex64"),
        ("sum", "complex64"),
        ("var", "float64"),
        ("sum", "uint8"),
        ("max", "bool"),
        ("mean", "int64"),
    ],
)
def test_other_reducers(name, dtype, device):
    p = Program((7, 21), [1], device)
    p.store(p.reduce(name, p.leaf(small(p.shape, dtype))))
    p.check(1e-6)


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS[:4])
def test_nans_and_infinities(shape, axes, device):
    p, values = Program(shape, axes, device), small(shape)
    values[1, 1], values[2, 2], values[3] = np.nan, np.inf, -np.inf
    x = p.leaf(values)
    for name in ("max", "argmax", "sum", "var"):
        p.store(p.reduce(name, x))
    p.check(1e-6)


@pytest.mark.parametrize(
    ("n", "m", "depth"),
    [(9, 37, 3), (7, 70, 19), (5, 70, 33), (40, 5, 11), pytest.param(300, 517, 200, marks=huge)],
)
def test_pairwise_distances(n, m, depth, device):
    assert distances(n, m, depth, device).check() == "fused.pairs" or device != "cpu"


@pytest.mark.parametrize("shape", [(1,), (333,), (50, 3), pytest.param((700_001,), marks=huge)])
def test_stores_over_leaves_that_later_nodes_read(shape, device):
    p = Program(shape, [], device)
    weight, moment, gradient = p.leaf(normal(shape)), p.leaf(normal(shape, 1)), p.leaf(normal(shape[-1:], 2))
    p.store(p("add", p("multiply", moment, p.scalar(0.9)), gradient), over=moment)
    p.store(p("subtract", weight, moment), over=weight)
    p.store(p("divide", weight, moment))
    p.check()


@pytest.mark.cpu_only
def test_results_that_outgrow_the_caches(monkeypatch):
    monkeypatch.setattr(caches, "shared_bytes", lambda: 1024)

    def function(x, y):
        return y.add_(x), x * y, x > y

    x, y, twin = (sw.asarray(small((3, 5001), seed=seed))[:, 1:] for seed in (0, 1, 1))
    results, kernels = launched(sw.compile(function), x, y)
    assert [z.tolist() for z in results] == [z.tolist() for z in function(x, twin)]
    assert kernels == ["fused.along"]


@pytest.mark.parametrize(("shape", "axes"), [*LAYOUTS[2:4], *LAYOUTS[6:9]])
def test_a_row_value_over_a_leaf_that_the_passes_read(shape, axes, device):
    p = Program(shape, axes, device)
    x = p.leaf(small(shape))
    running = p.leaf(small([1 if i in axes else size for i, size in enumerate(shape)], seed=1))
    total = p("add", running, p.reduce("sum", x))
    p.store(total, over=running)
    p.store(p("multiply", p("subtract", x, total), running))
    p.check()


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS[:4])
def test_a_users_loop_between_reductions_ignores_the_lanes_past_the_end(shape, axes, device):
    @sw.elementwise
    def doublings(x, limit):
        count = 0
        while x < limit:  # which would never end for the zeros that fill a last vector
            x, count = x * 2, count + 1
        return count

    def function(x):
        counts = doublings(x, x.max(tuple(axes), keepdims=True))
        return counts - doublings(counts.sum(tuple(axes), keepdims=True), 1000)

    x = sw.asarray(np.abs(small(shape)) + 1, device=device)
    result, kernels = launched(sw.compile(function), x)
    assert result.tolist() == function(x).tolist() and kernels[0].startswith("fused.")


@pytest.mark.cpu_only
@pytest.mark.parametrize("length", [11, 70])
def test_eager_reductions_of_many_short_rows(length):
    values = normal((1031, length))
    result, kernels = launched(sw.std, sw.asarray(values), 1, correction=1)
    assert kernels == ["reduce.many_rows"]
    assert_close(result, values.std(1, "float64", ddof=1), "float32", 1)
    assert sw.argmax(sw.asarray(values)[::-1], 1).tolist() == values[::-1].argmax(1).tolist()


@huge
def test_long_sums_stay_exact(device):
    for shape, axis in [((20_000_000,), 0), ((20_000_000, 4), 0)]:
        p = Program(shape, [axis], device)
        p.store(p.reduce("mean", p.leaf(np.full((1, *shape[1:]), 0.75, "float32"))))
        p.check()


@pytest.mark.cpu_only
@pytest.mark.parametrize(("shape", "axes"), [*LAYOUTS[7:9], LAYOUTS[-1]])
def test_the_thread_count_changes_no_bit(shape, axes, set_threads):
    results = []
    for threads in (1, 2, 3):
        set_threads(threads)
        results.append([x.tobytes() for x in softmax(shape, axes, "cpu").run()])
    assert results[0] == results[1] == results[2]


@pytest.mark.cpu_only
def test_a_small_problem_is_one_brief_launch_and_new_sizes_reuse_it():
    p, larger = softmax((4, 20), [1], "cpu"), softmax((151, 2001), [1], "cpu")
    p.run()
    assert brief_launch(p.kernel.run)
    sw.zeros(1 << 20) + 1  # loads the threads' own kernels
    before = loader.counts.total()
    larger.run()
    assert loader.counts.total() == before


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_other_cpus(name):
    layouts = [LAYOUTS[0], *LAYOUTS[2:4], ((197, 277), [1])]
    programs = [*(softmax(*layout, "cpu") for layout in layouts), distances(7, 70, 19, "cpu")]
    target.choose(target.imitation(name))
    try:
        for p in programs:
            p.check(1e-6)
    finally:
        target.choose(None)
        registry.notify()

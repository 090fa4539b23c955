"""Seeded draws."""

import math

import numpy as np
import pytest

import stridewise as sw
from support.arrays import FLOATS, assert_same, read, wide


def test_a_seed_gives_numpys_stream(device):
    ours, numpys = sw.random.default_rng(7), np.random.default_rng(7)
    assert_same(ours.random((2, 3), sw.float64, device=device), numpys.random((2, 3)))
    assert_same(ours.uniform(1, 4, 5, dtype=sw.float64, device=device), numpys.uniform(1, 4, 5))
    assert_same(ours.normal(1, 4, 5, dtype=sw.float64, device=device), numpys.normal(1, 4, 5))
    assert_same(ours.standard_normal(5, sw.float64, device=device), numpys.standard_normal(5))
    assert_same(ours.integers(-3, 9, 50, sw.int8, device=device), numpys.integers(-3, 9, 50, "int8"))
    assert_same(ours.integers(5, device=device), numpys.integers(5))
    for size in (9, 100_003):  # which is drawn in pieces
        assert_same(ours.integers(9, size=size, device=device), numpys.integers(9, size=size))
        assert_same(ours.permutation(size, device=device), numpys.permutation(size))


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "Philox"])
def test_whole_numbers_are_numpys_for_any_span_and_leave_its_state(bits):
    ours, numpys = (xp.random.default_rng(getattr(np.random, bits)(3)) for xp in (sw, np))
    for dtype, low in [("int64", -(2**63)), ("uint64", 2**64 - 2**33), ("int32", -(2**31)), ("uint32", 0)]:
        for span in (1, 2, 1000, 2**31 + 1, 2**32 - 1, 2**32, *[2**32 + 1] * dtype.endswith("64")):
            assert_same(*(rng.integers(low, low + span, 5001, dtype) for rng in (ours, numpys)))
    for size in (0, 1, 2, 3, 4096, 4097, 4098, 8193):
        assert_same(ours.permutation(size), numpys.permutation(size))
    assert_same(ours.integers(1, 6, 30, endpoint=True), numpys.integers(1, 6, 30, endpoint=True))
    assert_same(ours.choice(np.arange(7) * 2, (3, 5)), numpys.choice(np.arange(7) * 2, (3, 5)))


def uniforms(name, rng, size):
    """float32 draws through their distribution function, which makes them uniform."""
    if name == "uniform":
        return wide(rng.random(size).numpy())
    return wide(((1 + sw.erf(rng.standard_normal(size).astype(sw.float64) / 2**0.5)) / 2).numpy())


def assert_uniform(values):
    """Kolmogorov and Smirnov's test, at a level of 1e-4."""
    gaps = np.sort(values, None) - (np.arange(values.size) + 0.5) / values.size
    assert abs(gaps).max() * values.size**0.5 < 2.23


def assert_independent(a, b):
    """Their correlation, and the chi-squared of the pairs in 32 x 32 cells, are within 4.5 deviations."""
    assert abs(np.corrcoef(a, b)[0, 1]) * a.size**0.5 < 4.5
    counts = np.bincount((a * 32).astype(int) * 32 + (b * 32).astype(int), minlength=1024)
    assert abs(counts.var() / counts.mean() * 1024 - 1023) < 4.5 * 2046**0.5


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_the_kernels_draws_are_independent_within_and_between_calls_and_seeds(name):
    rng, size = sw.random.default_rng(0), 1 << 18
    first = uniforms(name, rng, size)
    assert_uniform(first)
    for lag in (1, 2, 16, 64, 4096):
        assert_independent(first[:-lag], first[lag:])
    assert_independent(first, uniforms(name, rng, size))
    assert_independent(first, uniforms(name, sw.random.default_rng(1), size))
    calls = np.array([uniforms(name, rng, 2) for _ in range(10_000)])
    assert_uniform(calls[:, 0])
    assert_independent(*calls.T)
    assert_independent(calls[1:, 0], calls[:-1, 0])


def test_normal_draws_have_the_right_moments_and_tails():
    draws = sw.random.default_rng(0).standard_normal(1 << 25).numpy()  # 114 are due past 4.5 on each side
    x = wide(draws[: 1 << 22])
    square = x * x
    for values, mean, variance in [(x, 0, 1), (square, 1, 2), (square * x, 0, 15), (square * square, 3, 96)]:
        assert abs(values.mean() - mean) < 4 * (variance / x.size) ** 0.5
    for bound in (2, 3, 4, 4.5):
        expected = draws.size * math.erfc(bound / 2**0.5) / 2
        for count in ((draws > bound).sum(), (draws < -bound).sum()):
            assert abs(count - expected) < 3.5 * expected**0.5


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_draws_never_round_up_to_the_upper_end(dtype):
    low = 1 / float(sw.finfo(dtype).eps) / 4 if dtype != "float64" else 0
    assert (sw.random.default_rng(0).uniform(low, low + 1, 1000, dtype=dtype) < low + 1).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_a_draw_depends_on_no_thread_count_size_layout_or_device(name, dtype, device):
    def draw(size, **options):
        return getattr(sw.random.default_rng(5), name)(1, 3, size, dtype=dtype, **options)

    whole, threads = read(draw(300_001)), sw.get_num_threads()
    sw.set_num_threads(1)
    try:
        assert_same(draw(300_001), whole)
    finally:
        sw.set_num_threads(threads)
    expected = whole[:35].reshape(5, 7)
    assert_same(draw((5, 7), device=device), expected)
    for x in (sw.zeros((5, 7), dtype, device=device), sw.zeros((7, 5), dtype, device=device).T):
        assert getattr(x, f"{name}_")(1, 3, generator=sw.random.default_rng(5)) is x
        assert_same(x, expected)


def test_a_draw_in_place_is_guarded_like_any_write():
    with pytest.raises(ValueError, match="read-only"):
        sw.constant([1.0, 2.0]).normal_()
    with pytest.raises(ValueError, match="read-only"):
        sw.zeros(1).expand(3).normal_()
    weights, x = sw.ones(3, requires_grad=True), sw.ones(3)
    with pytest.raises(RuntimeError):
        weights.uniform_()
    loss = (weights * x).sum()
    x.normal_()
    with pytest.raises(RuntimeError):
        loss.backward()


def test_a_compiled_function_draws_what_eager_calls_would():
    def noisy(x, scale):
        x = x + sw.random.normal(0, scale, 4) + sw.empty(4).uniform_(-scale, scale)
        return x + sw.random.integers(9, size=4).float() + sw.random.permutation(4).float()

    found = []
    for function in (noisy, sw.compile(noisy)):
        sw.random.seed(2)
        found.append([function(sw.ones(4), scale).tolist() for scale in (1.0, 2.0, 2.0)])
    assert found[0] == found[1] and found[0][1] != found[0][2]


def test_reseeding_repeats_the_modules_stream_and_generators_leave_it_alone(device):
    sw.random.seed(1)
    first = sw.random.randn(2, 3, device=device)
    sw.random.seed(1)
    sw.random.default_rng(sw.random.default_rng(2)).rand(4, device=device)
    assert_same(sw.random.randn((2, 3), device=device), read(first))
    assert (sw.random.randn(2, 3, device=device) != first).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_draws_of_every_float_dtype_have_the_right_range_and_moments(device, dtype):
    rng = sw.random.default_rng(0)
    draws = rng.random(50_000, dtype, device=device), rng.normal(3, 2, 50_000, dtype=dtype, device=device)
    assert [x.dtype for x in draws] == [dtype] * 2
    uniform, normal = (wide(read(x)) for x in draws)
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1
    assert (uniform.mean(), normal.mean(), normal.std()) == pytest.approx((0.5, 3, 2), rel=0.02)


def test_parameters_broadcast_and_no_size_means_no_axes(device):
    rng, low = sw.random.default_rng(0), sw.asarray([0.0, 10.0], device=device)
    assert (rng.uniform(low, low + 1, (50, 2), device=device).floor() == low).all()
    assert rng.normal(low, 0.0, device=device).tolist() == [0, 10]
    assert rng.random(device=device).shape == ()


def test_permutation_shuffles_a_copy_of_the_rows(device):
    x = sw.arange(40, device=device).reshape(20, 2)
    shuffled = sw.random.default_rng(0).permutation(x).tolist()
    assert shuffled != x.tolist() == sorted(shuffled)


@pytest.mark.parametrize(
    ("draw", "error"),
    [
        (lambda: sw.random.random(3, sw.int32), TypeError),
        (lambda: sw.random.integers(3, dtype=sw.float32), TypeError),
        (lambda: sw.random.integers(3, 3), ValueError),
        (lambda: sw.random.integers(2**31 + 1, dtype=sw.int32), ValueError),
        (lambda: sw.ones(2).normal_(0, -1), ValueError),
        (lambda: sw.random.shuffle(sw.asarray(1)), TypeError),
        (lambda: sw.random.normal((2, 3)), TypeError),
        (lambda: sw.random.normal(0, -1), ValueError),
        (lambda: sw.random.rand(-1), ValueError),
    ],
)
def test_impossible_draws_are_refused(draw, error):
    with pytest.raises(error):
        draw()

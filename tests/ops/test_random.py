"""Seeded draws."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import FLOATS, assert_same, read, wide


def test_a_seed_gives_numpys_stream(device):
    ours, numpys = sw.random.default_rng(7), np.random.default_rng(7)
    assert_same(ours.random((2, 3), device=device), numpys.random((2, 3), "float32"))
    assert_same(ours.standard_normal(5, sw.float64, device=device), numpys.standard_normal(5))
    assert_same(ours.integers(-3, 9, 50, sw.int8, device=device), numpys.integers(-3, 9, 50, "int8"))
    assert_same(ours.integers(5, device=device), numpys.integers(5))
    for size in (9, 100_003):  # which is drawn in pieces
        assert_same(ours.integers(9, size=size, device=device), numpys.integers(9, size=size))
        assert_same(ours.permutation(size, device=device), numpys.permutation(size))


def test_reseeding_repeats_the_modules_stream_and_generators_leave_it_alone(device):
    sw.random.seed(1)
    first = sw.random.randn(2, 3, device=device)
    sw.random.seed(1)
    sw.random.default_rng(2).rand(4, device=device)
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
        (lambda: sw.random.normal((2, 3)), TypeError),
        (lambda: sw.random.normal(0, -1), ValueError),
        (lambda: sw.random.rand(-1), ValueError),
    ],
)
def test_impossible_draws_are_refused(draw, error):
    with pytest.raises(error):
        draw()

"""Reductions, scans and softmax with every size of group, in one piece and in chunks."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import assert_close, assert_same, read, small, wide
from support.gpu import placed

pytestmark = pytest.mark.gpu_only

# From one thread for each line to a whole block, along memory and across it, and then too few lines.
LINES = [
    *[((301, n), 1) for n in (3, 12, 20, 64, 100, 260, 1024, 1030)],
    *[((n, 36), 0) for n in (2, 9, 64, 300)],
    ((300, 3), 0),
    ((3, 2100), 1),
    ((5, 40, 12), 1),
    ((70_003,), 0),
    ((3, 40_000), 1),
    ((9001, 8), 0),
    ((3001, 67), 0),
]
each_shape = pytest.mark.parametrize(("shape", "axis"), LINES, ids=str)


@each_shape
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_reductions_are_exact(device, dtype, shape, axis):
    values = small(shape, dtype)
    for offset in (0, 1):
        x = placed(values, device, offset)
        assert np.array_equal(read(x.sum(axis)), wide(values).sum(axis))
        assert_same(x.argmin(axis), values.argmin(axis))


@each_shape
def test_states_of_several_words_are_merged(device, shape, axis):
    values = small(shape, "complex64")
    assert_close(placed(values, device).var(axis), wide(values).var(axis), "float32")


@each_shape
@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
def test_scans_are_exact(device, dtype, shape, axis):
    values = small(shape, dtype)
    for offset in (0, 1):
        assert_same(placed(values, device, offset).cumsum(axis), values.cumsum(axis))


@each_shape
@pytest.mark.parametrize(("dtype", "ulps"), [("float16", 1), ("float32", 8)])
def test_softmax_is_accurate(device, dtype, ulps, shape, axis):
    values = small(shape, dtype)
    powers = np.exp(wide(values))
    for offset in (0, 1):
        result = placed(values, device, offset).softmax(axis)
        assert_close(result, powers / powers.sum(axis, keepdims=True), dtype, ulps)


def test_a_long_softmax_is_nan_where_a_short_one_is(device):
    values = np.zeros((4, 9000), "float32")
    values[0], values[1:, 17] = -np.inf, (np.inf, np.nan, -np.inf)
    long, short = (read(placed(x, device).softmax(1)) for x in (values, values[:, :20]))
    assert np.array_equal(np.isnan(long[:, :20]), np.isnan(short))
    assert np.isnan(long).all(1).tolist() == [True, True, True, False]


def test_float_products_keep_their_order(device):
    values = np.ones(5000)
    values[[10, 11, 3000, 3001]] = 1e-200, 1e-200, 1e200, 1e200
    assert_same(placed(values, device).cumprod(), values.cumprod())


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_neither_a_second_run_nor_the_address_changes_a_bit(device, axis):
    values = np.random.default_rng(0).standard_normal((600, 512)).astype("float32")
    tensors = [placed(values, device, offset) for offset in (0, 0, 1, 2)]
    for op in (sw.sum, sw.var, sw.Tensor.cumsum, lambda x, axis: sw.softmax(x, axis or 0)):
        assert len({read(op(x, axis)).tobytes() for x in tensors}) == 1

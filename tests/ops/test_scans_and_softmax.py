"""Ops that transform each line along one axis."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stridewise as sw
from stridewise_kernels.cpu import lines, threads
from stridewise_kernels.cpu.blocks import grid_launcher
from support.arrays import DTYPES, assert_close, assert_same, float_for, guarded, kind, launched, wide
from support.gpu import replanned
from support.strategies import operands, shapes

VARIANTS = [
    *[("along", (3, n), 1) for n in (1, 7, 8, 9, 16, 17, 65, 300)],
    *[("across", shape, 0) for shape in [(5, 7), (9, 16), (33, 67)]],
    ("across", (67, 3), 1),
    ("across", (3, 9, 17), 1),
    ("along", (300_007,), 0),
    ("along", (523, 1031), 1),
    ("across", (67, 5003), 0),
    ("across", (20_011, 5), 0),
    ("across", (100_003, 3), 1),
]


def scanned(name, array, axis, **keywords):
    exact = getattr(np, name)(wide(array), axis=axis, **keywords)
    return exact.astype(array.dtype) if kind(array.dtype) in "fc" else exact


def check_softmax(result, array, axis):
    exact = wide(array).astype("float64")
    with np.errstate(invalid="ignore"):
        powers = np.exp(exact - exact.max(axis, keepdims=True, initial=-np.inf))
        ulps = 1 if float_for(array.dtype).itemsize == 2 else 8
        assert_close(result, powers / powers.sum(axis, keepdims=True), float_for(array.dtype), ulps)


@pytest.mark.parametrize(("name", "dtype"), [("cumulative_sum", "float32"), ("cumulative_prod", "int16")])
@given(data=st.data())
def test_scans_of_any_layout_match_numpy(device, name, dtype, data):
    x = data.draw(operands(dtype, device, data.draw(shapes(least_axes=1))))
    axis, initial = data.draw(st.integers(-x.array.ndim, x.array.ndim - 1)), data.draw(st.booleans())
    result = getattr(sw, name)(x.tensor, axis=axis, include_initial=initial)
    assert_same(result, scanned(name, x.array, axis, include_initial=initial))
    x.check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_scans(device, dtype):
    x, axis = guarded((35, 37), dtype, device), DTYPES.index(dtype) % 2
    assert_same(sw.cumulative_sum(x.tensor, axis=axis), scanned("cumulative_sum", x.array, axis))


@pytest.mark.parametrize(("variant", "shape", "axis"), VARIANTS)
def test_each_scan_variant_is_reached_and_right_at_its_edges(device, variant, shape, axis):
    x = guarded(shape, "float32", device)
    result, kernels = launched(sw.cumulative_sum, x.tensor, axis=axis)
    assert kernels == [f"scan.{variant}"]
    assert_same(result, scanned("cumulative_sum", x.array, axis))


def test_a_nan_or_infinity_affects_only_what_follows_it(device):
    values = np.ones((2, 40), "float32")
    values[:, 21] = np.nan, np.inf
    x = sw.asarray(values, device=device)
    assert_same(x.cumsum(1), values.cumsum(1))
    assert_same(x.cumprod(1), values.cumprod(1))


def test_cumsum_flattens_and_takes_a_dtype(device):
    x = sw.full((2, 2), 100, sw.int8, device=device)
    assert x.cumsum().tolist() == [100, 200, 300, 400]
    assert_same(x.cumsum(dtype=sw.int8), np.array([100, -56, 44, -112], "int8"))
    with pytest.raises(ValueError, match="give `axis`"):
        sw.cumulative_sum(x)


@pytest.mark.parametrize(("source", "dtype"), [("float32", "int32"), ("int32", "bool"), ("int32", "float32")])
def test_a_scan_casts_each_term_first(device, source, dtype):
    values = np.array([0, 1.5, -1.5, 2.5, 2.5]).astype(source)
    assert_same(sw.asarray(values, device=device).cumsum(dtype=dtype), values.cumsum(dtype=dtype))


@given(data=st.data())
def test_softmax_of_any_layout_is_accurate(device, data):
    x = data.draw(operands("float32", device, data.draw(shapes(least_axes=1))))
    axis = data.draw(st.integers(-x.array.ndim, x.array.ndim - 1))
    check_softmax(sw.softmax(x.tensor, axis), x.array, axis)
    x.check()


@pytest.mark.parametrize(
    ("dtype", "axis"), [("float16", 0), ("bfloat16", 1), ("float64", 0), ("float64", 1), ("uint8", 1)]
)
def test_softmax_takes_other_dtypes(device, dtype, axis):
    x = guarded((35, 37), dtype, device)
    check_softmax(x.tensor.softmax(axis), x.array, axis)


@pytest.mark.parametrize(("variant", "shape", "axis"), VARIANTS)
def test_each_softmax_variant_is_reached_and_right_at_its_edges(device, variant, shape, axis):
    x = guarded(shape, "float32", device)
    result, kernels = launched(sw.softmax, x.tensor, axis)
    assert kernels == [f"softmax.{variant}"]
    check_softmax(result, x.array, axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_is_right_at_huge_infinite_and_nan_values(device, axis):
    values = np.zeros((6, 20), "float32")
    values[0], values[1], values[2] = 3e38, -3e38, -np.inf
    values[3:, 17] = -np.inf, np.inf, np.nan
    values = values if axis else values.T.copy()
    check_softmax(sw.softmax(sw.asarray(values, device=device), axis), values, axis)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((3, 2, 5003), 2, "float32"), ((5003,), 0, "complex128"), ((2, 1001, 37), 1, "float32")],
)
def test_long_lines_are_scanned_in_pieces_for_ctrl_c_which_changes_no_bit(shape, axis, dtype):
    x = sw.asarray(np.random.default_rng(0).standard_normal(shape).astype(dtype))[::-1]
    whole, lengths = x.cumsum(axis).numpy(), []

    def launcher(*arguments):
        lengths.append(arguments[-1].length)
        return grid_launcher(*arguments)

    with replanned(threads, SLICE_TIME=50), replanned(lines, grid_launcher=launcher):
        assert_same(x.cumsum(axis), whole)
    assert max(lengths) < shape[axis] / 3

"""Factories, and the triangles of a matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import DTYPES, assert_close, assert_same
from support.strategies import operands, shapes


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), 0, 5, [3, 67]])
def test_constant_factories_take_every_dtype(device, dtype, shape):
    assert_same(sw.zeros(shape, dtype, device=device), np.zeros(shape, dtype))
    assert_same(sw.ones(shape, dtype=dtype, device=device), np.ones(shape, dtype))
    assert_same(sw.full(shape, 3, dtype, device=device), np.full(shape, 3, dtype))
    assert sw.empty(shape, dtype, device=device).nbytes == np.empty(shape, dtype).nbytes


def test_floats_default_to_float32(device):
    for factory, arguments in [
        (sw.empty, [1]),
        (sw.zeros, [1]),
        (sw.ones, [1]),
        (sw.eye, [1]),
        (sw.arange, [1.0]),
        (sw.linspace, [0, 1]),
    ]:
        assert factory(*arguments, device=device).dtype == sw.float32


@pytest.mark.parametrize("value", [True, 3, 2**63, 0.5, 1j, np.int8(3), np.float64(0.1)], ids=repr)
def test_full_takes_the_dtype_that_asarray_would(device, value):
    assert_same(sw.full((), value, device=device), sw.asarray(value).numpy())


def test_like_factories_keep_shape_dtype_and_memory_order(device):
    x = sw.empty((2, 3), sw.int16, device=device).T
    for result in (sw.empty_like(x), sw.zeros_like(x), sw.ones_like(x), sw.full_like(x, 2)):
        assert (result.shape, result.dtype, result.stride(), result.device) == (
            (3, 2),
            x.dtype,
            (1, 3),
            device,
        )
    assert_same(sw.full_like(x, 2.5, dtype=sw.float64), np.full((3, 2), 2.5))
    assert sw.zeros_like(x[0].expand(4, 2)).fill_(1).sum().item() == 8


def test_zeros_are_zero_in_reused_memory(device):
    sw.ones(100_000, device=device)
    assert not sw.zeros(100_000, device=device).any()


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        *[(bounds, "int64") for bounds in [(0,), (67,), (3, 40, 7), (5, -5, -3), (5, 0), (2**62, 2**62 + 3)]],
        ((250, 256), "uint8"),
        ((0, 2, 0.25), "float32"),
        ((1, 0, -0.125), "float64"),
        ((5,), "bfloat16"),
    ],
)
def test_arange_matches_numpy(device, bounds, dtype):
    assert_same(sw.arange(*bounds, dtype=dtype, device=device), np.arange(*bounds).astype(dtype))


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [((2**64 - 3, 2**64), "uint64"), ((0, 2**66, 2**63), "float64"), ((2**70, 0, -(2**68)), "float32")],
)
def test_arange_is_right_beyond_int64(device, bounds, dtype):
    assert sw.arange(*bounds, dtype=dtype, device=device).tolist() == list(range(*bounds))


def test_a_long_float_arange_does_not_drift(device):
    assert_close(sw.arange(0, 100_000, 0.1, device=device), np.arange(1_000_000) * 0.1, "float32", ulps=0.5)


@pytest.mark.parametrize("num", [0, 1, 2, 67])
@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_linspace_matches_numpy_and_ends_exactly(device, num, endpoint, dtype):
    stop = 0.7 if dtype == "float64" else 0.7 + 1j
    result = sw.linspace(0.1, stop, num, endpoint=endpoint, dtype=dtype, device=device)
    assert_close(result, np.linspace(0.1, stop, num, endpoint=endpoint), dtype)
    assert not (endpoint and num > 1) or result[-1].item() == stop


def test_an_integer_linspace_rounds_down(device):
    assert_same(sw.linspace(-3, 3, 5, dtype=sw.int32, device=device), np.linspace(-3, 3, 5, dtype="int32"))


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 5), (5, 1), (4, 67), (200, 3)])
@pytest.mark.parametrize("k", [0, 2, -1, 1000])
def test_eye_matches_numpy(device, shape, k):
    assert_same(sw.eye(*shape, k=k, device=device), np.eye(*shape, k=k, dtype="float32"))


@pytest.mark.parametrize(("name", "dtype"), [("tril", "float32"), ("triu", "bool")])
@settings(max_examples=30)
@given(data=st.data())
def test_triangles_of_any_layout_match_numpy(device, name, dtype, data):
    x, k = data.draw(operands(dtype, device, data.draw(shapes(2, 3)))), data.draw(st.integers(-6, 6))
    assert_same(getattr(sw, name)(x.tensor, k=k), getattr(np, name)(x.array, k))


def test_a_triangle_drops_nan_and_takes_any_diagonal(device):
    x = sw.full((2, 2), np.nan, device=device)
    assert_same(x.tril(), np.array([[np.nan, 0], [np.nan, np.nan]], "float32"))
    assert not x.tril(-(2**80)).any()


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_meshgrid_matches_numpy(device, indexing):
    lines = [np.arange(n) for n in (2, 3, 4)]
    grids = sw.meshgrid(*(sw.asarray(line, device=device) for line in lines), indexing=indexing)
    for actual, expected in zip(grids, np.meshgrid(*lines, indexing=indexing), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("k", [0, 3, -200, 2**70])
def test_a_large_eye_is_numpys(k, device):
    assert np.array_equal(sw.eye(130, 131, k, device=device).cpu().numpy(), np.eye(130, 131, k))

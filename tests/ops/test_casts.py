"""Conversion between every pair of dtypes."""

import math

import numpy as np
import pytest
from numpy.exceptions import ComplexWarning

import stridewise as sw
from support.arrays import DTYPES, HALVES, Guarded, assert_same, extremes, kind, read


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_matches_numpy_but_floats_saturate(device, source):
    values = extremes(source)
    with np.errstate(all="ignore"):
        if kind(source) == "f":
            edges = [
                sign * (2.0**bits + nudge)
                for bits in (7, 8, 15, 16, 31, 32, 63, 64)
                for nudge in (-1, -0.5, 0)
                for sign in (1, -1)
            ]
            values = np.concatenate([values, np.array(edges).astype(source)])
        x = Guarded(values, device).tensor
        for result in DTYPES:
            if kind(source) in "fc" and kind(result) in "iu":
                expected = np.array([saturated(float(v.real), result) for v in values], result)
            else:
                expected = (values.astype("float32") if source in HALVES else values).astype(result)
            assert_same(x.astype(result), expected)


@pytest.mark.parametrize("half", HALVES)
def test_every_half_value_widens_exactly_and_comes_back(device, half):
    values = np.arange(65536, dtype="uint16").view(half)
    widened = sw.asarray(values, device=device).astype(sw.float32)
    assert_same(widened, values.astype("float32"))
    is_number = ~np.isnan(read(widened))
    assert np.array_equal(read(widened.astype(half)).view("uint16")[is_number], np.flatnonzero(is_number))


@pytest.mark.parametrize(
    ("source", "half"), [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float16")]
)
def test_narrowing_rounds_to_even_at_every_midpoint(device, source, half):
    with np.errstate(all="ignore"):
        halves = np.arange(65536, dtype="uint16").view(half).astype("float64")
        midpoints = ((halves[1:] + halves[:-1]) / 2).astype(source)
        values = np.concatenate(
            [midpoints, np.nextafter(midpoints, np.inf), np.nextafter(midpoints, -np.inf)]
        )
        assert_same(sw.asarray(values, device=device).astype(half), values.astype(half))


@pytest.mark.parametrize("half", HALVES)
def test_a_nan_with_a_small_payload_stays_nan(device, half):
    nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF], "uint32").view("float32")
    assert np.isnan(read(sw.asarray(nans, device=device).astype(half)).astype("float32")).all()


def test_dropping_imaginary_parts_warns_each_time(device):
    x = sw.full(2, 1 + 2j, device=device)
    for _ in range(2):
        with pytest.warns(ComplexWarning):
            assert x.astype(sw.float32).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_accumulating_complex_values_as_reals_warns(device, name):
    with pytest.warns(ComplexWarning):
        assert getattr(sw.full(1, 1 + 2j, device=device), name)(dtype=sw.float32).item() == 1


def test_astype_copies_unless_told_not_to_and_obeys_casting(device):
    x = sw.ones(2, device=device)
    assert x.astype(sw.float32).data_ptr() != x.data_ptr()
    assert x.astype(sw.float32, copy=False) is x.to(sw.float32) is x.to(device) is x
    assert x.to("float64").dtype == x.to(device, sw.float64).dtype == sw.float64
    assert x.astype(sw.float16, casting="same_kind").dtype == sw.float16
    with pytest.raises(TypeError, match="float32 to float16"):
        x.astype(sw.float16, casting="safe")

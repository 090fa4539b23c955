"""Reductions over any axes and layouts, and each of their kernel variants."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import (
    DTYPES,
    PLAIN,
    REALS,
    Arrangement,
    Guarded,
    assert_close,
    assert_same,
    extremes,
    float_for,
    guarded,
    kind,
    launched,
    read,
    small,
    wide,
)
from support.strategies import axes_of, operands

ORDERED = ["max", "min", "argmax", "argmin"]


def check(name, x, axis, keepdims=False):
    """Compares with NumPy in 64 bits, exactly where the values allow it. Returns the kernels that ran."""
    dtype, exact = x.array.dtype, wide(x.array)
    reference = np.logaddexp.reduce if name == "logsumexp" else getattr(np, name)
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = np.asarray(reference(exact, axis=axis, keepdims=keepdims))
        except ValueError:
            with pytest.raises(ValueError, match="no values"):
                getattr(sw, name)(x.tensor, axis, keepdims=keepdims)
            return []
        result, kernels = launched(getattr(sw, name), x.tensor, axis, keepdims=keepdims)
        if name in ("mean", "logsumexp"):
            assert_close(result, expected, float_for(dtype), ulps=4, scale=name == "logsumexp")
        elif name in ("var", "std"):
            assert_close(result, expected, np.empty(0, float_for(dtype)).real.dtype, ulps=16)
        elif name in ("max", "min") or (name in ("sum", "prod") and kind(dtype) in "fc"):
            assert_same(result, expected.astype(dtype))
        else:
            assert_same(result, expected)
    x.check()
    return kernels


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[("sum", dtype) for dtype in ("float32", "int8", "complex64")],
        *[("max", "bfloat16"), ("min", "uint16"), ("argmax", "float32"), ("argmin", "int64")],
        *[("mean", "uint8"), ("var", "float32"), ("std", "float64"), ("logsumexp", "float32")],
        *[("prod", "int32"), ("any", "bool"), ("all", "float16"), ("count_nonzero", "uint32")],
    ],
)
@settings(max_examples=40)
@given(data=st.data())
def test_any_axes_of_any_layout_reduce_as_in_numpy(device, name, dtype, data):
    x = data.draw(operands(dtype, device))
    axis = data.draw(axes_of(x.array.ndim))
    if name.startswith("arg") and isinstance(axis, tuple):  # NumPy takes only one
        axis = axis[0] if axis else None
    check(name, x, axis, data.draw(st.booleans()))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_sums(device, dtype):
    x = guarded((67, 70), dtype, device)
    assert check("sum", x, 0) + check("sum", x, 1) == ["reduce.outer", "reduce.inner"]


@pytest.mark.parametrize("dtype", REALS)
def test_the_extremes_of_every_dtype_are_found(device, dtype):
    values = extremes(dtype)
    values = values[:-1] if kind(dtype) == "f" else values  # all but NaN
    x = Guarded(np.stack([np.resize(values, 70), *(np.full(70, value) for value in values)]), device)
    for name in ("max", "argmin") if REALS.index(dtype) % 2 else ("min", "argmax"):
        check(name, x, 1)


VARIANTS = [
    *[("inner", (3, n), 1, PLAIN) for n in (15, 16, 17, 63, 64, 65, 513, 1025)],
    ("inner", (5, 7, 33), None, Arrangement(gap=3)),
    ("inner", (700,), 0, Arrangement(steps=(-1,))),
    *[("outer", shape, 0, PLAIN) for shape in [(9, 15), (16, 16), (17, 17), (63, 5), (131, 67)]],
    ("outer", (3, 19, 21), 1, PLAIN),
    ("interleaved", (301, 3), 0, PLAIN),
    ("interleaved", (2, 67, 8), 1, PLAIN),
    ("short", (301, 3), 1, PLAIN),
    ("short", (2, 301), 0, PLAIN),
]
LARGE_VARIANTS = [
    ("inner", (1_000_003,), 0, PLAIN),
    ("inner", (3, 200_003), 1, PLAIN),
    ("inner", (1031, 523), 1, PLAIN),
    ("inner", (1031, 523), None, Arrangement(gap=3)),
    ("outer", (20_011, 37), 0, PLAIN),
    ("outer", (67, 10_007), 0, PLAIN),
    ("interleaved", (200_003, 3), 0, PLAIN),
    ("short", (200_003, 3), 1, PLAIN),
]
EVERY_SIZE = [*VARIANTS, *LARGE_VARIANTS]


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "var", "logsumexp"])
@pytest.mark.parametrize(("variant", "shape", "axis", "arrangement"), EVERY_SIZE)
def test_each_variant_is_reached_and_right_at_its_edges(device, name, variant, shape, axis, arrangement):
    values = small(shape) + small(shape, seed=1) * 20
    assert check(name, Guarded(values, device, arrangement), axis) == [f"reduce.{variant}"]


@pytest.mark.parametrize(("variant", "shape", "axis", "arrangement"), EVERY_SIZE)
def test_the_first_nan_wins_in_each_variant(device, variant, shape, axis, arrangement):
    values = small(shape)
    values.flat[[values.size // 2, values.size * 3 // 4, -1]] = np.nan
    for name in ("sum", "max", "argmin"):
        assert check(name, Guarded(values, device, arrangement), axis) == [f"reduce.{variant}"]


@pytest.mark.parametrize("width", range(2, 9))
def test_every_short_width_sums_both_ways(device, width):
    x = guarded((301, width), "float32", device)
    assert check("sum", x, 0) + check("sum", x, 1) == ["reduce.interleaved", "reduce.short"]


def test_argmax_over_several_axes_counts_in_c_order(device):
    x = guarded((4, 5, 6), "float32", device, Arrangement((2, 0, 1), (-1, 1, 1)))
    assert_same(sw.argmax(x.tensor, (2, 0)), x.array.transpose(1, 0, 2).reshape(5, -1).argmax(1))


@pytest.mark.parametrize(
    ("name", "dtype"), [("argmax", "float32"), ("argmin", "float16"), ("argmin", "uint8")]
)
def test_a_large_permuted_search_finds_the_first_tie_or_nan_in_c_order(device, name, dtype):
    values = (
        np.random.default_rng(0).integers(0, 200, (3, 131, 173)).astype(dtype).transpose(0, 2, 1)[:, ::-1]
    )
    if dtype != "uint8":
        values[1, [40, 7, 7], [2, 100, 90]] = np.nan
    result, kernels = launched(getattr(sw, name), sw.asarray(values), axis=(1, 2))
    assert kernels == ["reduce.two_pass"]
    assert_same(result, getattr(np, name)(values.reshape(3, -1), axis=1))


@pytest.mark.parametrize("count", [2**15 - 1, 2**15 + 1])
@pytest.mark.parametrize(("dtype", "value"), [("uint16", 65535), ("int16", -32768)])
def test_sums_of_narrow_integers_are_exact_either_side_of_the_narrow_accumulator(device, dtype, value, count):
    assert sw.full(count, value, dtype, device=device).sum().item() == value * count


def test_integer_sums_wrap_at_64_bits_or_at_the_given_dtype(device):
    assert sw.full(3, 2**62, device=device).sum().item() == -(2**62)
    x = sw.full(3, 100, sw.int8, device=device)
    assert x.sum().item() == 300
    assert_same(x.sum(dtype=sw.int8), np.int8(44))


@pytest.mark.parametrize(
    ("name", "source", "dtype"),
    [
        ("sum", "float32", "float64"),
        ("sum", "float32", "int32"),
        ("sum", "int32", "bool"),
        ("prod", "int8", "float32"),
        ("mean", "int32", "float32"),
        ("mean", "int32", "int32"),
    ],
)
def test_dtype_sets_the_type_of_the_terms_and_the_result(device, name, source, dtype):
    values = np.array([1.5, -1.5, 2.5, 9]).astype(source)
    result = getattr(sw, name)(sw.asarray(values, device=device), dtype=dtype)
    assert_same(result, getattr(np, name)(values, dtype=dtype))


def test_the_mean_of_large_integers_does_not_wrap(device):
    assert sw.full(4, 2**62, device=device).mean().item() == 2.0**62


def test_float_products_overflow_only_if_the_result_does(device):
    x = sw.asarray([2.0**1000] * 40 + [2.0**-1000] * 40 + [-3.0], sw.float64, device=device)
    assert x.prod().item() == -3
    assert x[:2].prod().item() == math.inf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_keep_zeros_infinities_and_signs_wherever_they_lie(device, dtype):
    inf, least, most = np.inf, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    cases = [
        ([0.0, *[most] * 20], 0.0),
        ([-0.0, -1, -1], -0.0),
        ([inf, -1, *[least] * 20], -inf),
        ([0.0, inf], np.nan),
        ([np.nan, 0.0], np.nan),
        ([least, -3], -3 * least),
        ([-most] * 21, -inf),
        ([-least] * 21, -0.0),
    ]
    rng = np.random.default_rng(0)
    rows = [rng.permutation(factors + [1] * (157 - len(factors))) for factors, _ in cases * 3]
    rows, expected = np.array(rows, dtype), np.array([product for _, product in cases * 3], dtype)
    for array, axis in ((rows, 1), (rows.T.copy(), 0)):
        result = read(sw.asarray(array, device=device).prod(axis))
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("lines", "length", "axis"), [(5, 20_011, 1), (5, 701, 0), (19, 701, 0)])
def test_long_complex_products_overflow_only_if_the_result_does(device, dtype, lines, length, axis):
    turns = np.exp(1j * np.random.default_rng(0).uniform(0, 6, (lines, length))).astype(dtype)
    factors, expected, huge = turns.copy(), wide(turns).prod(1), 2.0 ** (np.finfo(dtype).maxexp - 30)
    factors[:3, 1:301] *= huge
    factors[0, 301:601] *= 1 / huge
    factors[1, -1], factors[3, 7] = 0, np.nan
    result = read(sw.asarray(factors if axis else factors.T.copy(), device=device).prod(axis))
    assert result[1] == 0 and np.isinf(result[2]) and np.isnan(result[3])
    rounding = 2 * np.finfo(dtype).eps + length * np.finfo(float).eps
    np.testing.assert_allclose(result[[0, *range(4, lines)]], expected[[0, *range(4, lines)]], rounding)


def test_short_complex_products_meet_infinities_in_order(device):
    factors = np.array([2 + 1j, 1 + 1j, np.inf])
    assert sw.asarray(factors, device=device).prod().item() == complex(np.inf, np.inf)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("sum", "int8"), ("max", "uint64"), ("argmin", "int16"), ("mean", "int64"), ("all", "bool")],
)
def test_many_short_rows_of_integers_are_folded_together(device, name, dtype):
    assert check(name, guarded((1031, 13), dtype, device), 1) == ["reduce.many_rows"]


def test_complex_products_and_variances(device):
    x = guarded((3, 4), "complex128", device)
    check("prod", x, 1)
    check("var", x, 1)


@pytest.mark.parametrize("correction", [0, 1, 2.5])
def test_variance_takes_a_correction(device, correction):
    x = guarded((4, 9), "float32", device)
    assert_close(sw.var(x.tensor, 1, correction=correction), wide(x.array).var(1, ddof=correction), "float32")


def test_variance_without_degrees_of_freedom_or_with_infinity_is_nan(device):
    assert math.isnan(sw.ones(1, device=device).var(correction=1).item())
    assert math.isnan(sw.asarray([1, math.inf, 2], device=device).var().item())


def test_sums_keep_infinities(device):
    rows = np.array([[1, np.inf, 2], [-np.inf, 1, 1], [np.inf, -np.inf, 0]])
    assert_same(sw.asarray(rows, device=device).sum(1), [np.inf, -np.inf, np.nan])


def test_logsumexp_is_right_at_huge_and_infinite_values(device):
    inf, nan = np.inf, np.nan
    rows = np.array([[1e4, 1e4], [-1e4, -1e4], [-inf, -inf], [-inf, 0], [inf, 0], [inf, inf], [nan, inf]])
    expected = [1e4 + math.log(2), math.log(2) - 1e4, -inf, 0, inf, inf, nan]
    assert_close(sw.logsumexp(sw.asarray(rows, sw.float32, device=device), 1), expected, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 400_000), 1), ((400_000, 2), 0), ((100_000, 20), 0)])
def test_long_sums_are_accurate_along_every_axis(device, dtype, shape, axis):
    values = np.random.default_rng(0).uniform(0.1, 0.2, shape).astype(dtype)
    exact = [math.fsum(line) for line in np.moveaxis(values, axis, -1).tolist()]
    assert_close(sw.asarray(values, device=device).sum(axis), exact, dtype, ulps=4)


@pytest.mark.parametrize("name", [*ORDERED, "logsumexp"])
def test_complex_numbers_have_no_order(device, name):
    with pytest.raises(TypeError, match=f"{name}: complex64"):
        getattr(sw, name)(sw.ones(2, sw.complex64, device=device))


def test_a_reduction_over_no_axes_is_a_copy(device):
    x = sw.ones(3, device=device)
    x.sum(()).fill_(5)
    assert read(x).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 2.0**-140), ("float64", 2.0**-530)])
def test_products_of_extreme_factors_among_moderate_ones(device, dtype, tiny):
    """Two tiny factors together are subnormal, and would lose the last digits."""
    odd = 1 + 2.0**-8
    factors = [tiny * odd] * 8 + [tiny**-0.5] * 16 + [1.0] * 200
    rng = np.random.default_rng(0)
    columns = np.stack([factors, *(rng.permutation(factors) for _ in range(19))], 1).astype(dtype)
    for array, axis in ((columns, 0), (columns.T.copy(), 1)):
        assert_close(sw.asarray(array, device=device).prod(axis), np.full(20, odd**8), dtype, ulps=4)

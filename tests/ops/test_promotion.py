"""The dtype that operands of different types, and scalars, give."""

import itertools
import operator

import numpy as np
import pytest

import stridewise as sw
from support.arrays import DTYPES, assert_same, extremes, float_for, kind

NUMPYS = [dtype for dtype in DTYPES if dtype != "bfloat16"]


def test_tensors_promote_as_in_numpy(device):
    for a, b in itertools.product(NUMPYS, repeat=2):
        x, y = sw.empty(0, a, device=device), sw.empty((), b, device=device)
        assert (x * y).dtype == sw.result_type(x, y) == sw.result_type(a, b) == np.result_type(a, b)
        assert (x * np.dtype(b).type(1)).dtype == np.result_type(a, b)
        assert (x / y).dtype == float_for(np.result_type(a, b))
        assert sw.can_cast(a, b) == np.can_cast(a, b)


@pytest.mark.parametrize(
    ("other", "expected"),
    {
        **dict.fromkeys(["bool", "int8", "uint8", "bfloat16"], "bfloat16"),
        **dict.fromkeys(["int16", "uint16", "float16", "float32"], "float32"),
        **dict.fromkeys(["int32", "uint64", "float64"], "float64"),
        "complex64": "complex64",
    }.items(),
)
def test_bfloat16_promotes_like_float16(other, expected):
    assert sw.result_type(sw.bfloat16, other) == sw.result_type(other, sw.bfloat16) == expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_python_scalars_bring_only_their_kind(device, dtype):
    x = sw.empty(0, dtype, device=device)
    assert (x * True).dtype == dtype
    assert (x * 2).dtype == ("int64" if dtype == "bool" else dtype)
    assert (x * 2.0).dtype == (x / 1000).dtype == sw.result_type(x, 2.0) == float_for(dtype)
    assert (x * 2j).dtype == ("complex128" if float_for(dtype) in ("float64", "complex128") else "complex64")


def test_scalars_alone_take_the_default_dtypes():
    assert_same(sw.add(1, 2), np.int64(3))
    assert_same(sw.divide(1, 2), np.float32(0.5))
    assert_same(sw.multiply(1j, 2), np.complex64(2j))
    assert_same(sw.where(sw.asarray([True, False]), 1, 0.5), np.array([1, 0.5], "float32"))


def test_an_image_divided_by_a_python_float_is_float32(device):
    image = np.arange(256, dtype="uint8")
    assert_same(sw.asarray(image, device=device) / 255.0, image.astype("float32") / 255)


def test_a_cached_plan_takes_each_calls_own_scalar(device):
    x = sw.zeros(2, sw.float64, device=device)
    for value in [1, 2, True, 0.1, 0.2, -1, 2**40, 2**63, 2**70, -(2**70), np.float32(0.5), np.uint64(2**63)]:
        assert_same(x + value, np.full(2, float(value)))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_python_integer_must_fit_the_tensors_dtype(device, dtype):
    x, info = sw.zeros(1, dtype, device=device), np.iinfo(dtype)
    for inside, outside in [(info.min, info.min - 1), (info.max, info.max + 1)]:
        assert_same(x + inside, np.array([inside], dtype))
        for attempt in (operator.add, operator.iadd, sw.Tensor.fill_):
            with pytest.raises(OverflowError, match=dtype):
                attempt(x, outside)
    assert x.item() == 0


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64"])
def test_integers_compare_exactly_with_any_python_integer(device, dtype):
    values = extremes(dtype)
    x = sw.asarray(values, device=device)
    for number in [-(2**70), -(2**63) - 1, -(2**63), -1, 256, 2**63 - 1, 2**63, 2**64 - 1, 2**64]:
        assert (x < number).tolist() == [value < number for value in values.tolist()]
        assert (x == number).tolist() == [value == number for value in values.tolist()]


def test_signed_and_unsigned_64_bit_tensors_compare_exactly(device):
    a, b = np.array([-1, 2**63 - 1, 2**53 + 1]), np.array([2**64 - 1, 2**63, 2**53], "uint64")
    x, y = sw.asarray(a, device=device), sw.asarray(b, device=device)
    assert (x < y).tolist() == [True, True, False]
    assert (y == x).tolist() == [False] * 3


def test_a_list_of_floats_keeps_its_digits_beside_a_float64_tensor(device):
    x = sw.ones(2, sw.float64, device=device)
    assert_same(x * [0.1, 1e300], [0.1, 1e300])
    assert_same([0.1, 0.2] @ x, 0.1 + 0.2)
    assert_same(sw.concat([x, [0.1]]), [1, 1, 0.1])
    assert_same(x.masked_fill([True, False], [0.1, 0.2]), [0.1, 1])
    assert (x.astype(sw.float32) * [0.1, 0.2]).dtype == sw.float32


def test_out_may_be_narrower_but_not_of_a_lower_kind(device):
    x = sw.full(3, 1.5, sw.float64, device=device)
    assert_same(sw.add(x, x, out=sw.empty(3, sw.float16, device=device)), np.full(3, 3, "float16"))
    whole = sw.ones(3, sw.int32, device=device)
    for attempt in (operator.iadd, operator.itruediv):
        with pytest.raises(TypeError, match="can't store a float64 result in a int32"):
            attempt(whole, x)
    assert whole.tolist() == [1, 1, 1]


def test_a_half_result_is_rounded_before_it_is_stored_in_a_wider_out(device):
    x = sw.full(2, 2048, sw.float16, device=device)
    assert sw.add(x, 1, out=sw.empty(2, device=device)).tolist() == [2048, 2048]


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_are_numpys_own_and_classified_by_our_table(dtype):
    assert getattr(sw, dtype) is np.dtype(dtype)
    assert sw.isdtype(getattr(sw, dtype), "real floating") == (kind(dtype) == "f")
    assert sw.isdtype(getattr(sw, dtype), ("integral", "bool")) == (kind(dtype) in "biu")


def test_limits_come_from_dtypes_or_tensors():
    assert float(sw.finfo(sw.bfloat16).eps) == 2**-7
    assert sw.finfo(sw.empty(0, sw.complex64)).bits == 32
    assert sw.iinfo(sw.empty(0, sw.int8)).min == -128

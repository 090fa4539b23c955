"""`sw.reduction`."""

import math

import numpy as np
import pytest

import stridewise as sw


def gcd(a, b):
    while b:
        a, b = b, a % b
    return abs(a)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_any_axes_of_a_strided_view(axis, device):
    data = np.random.default_rng(0).integers(-(2**31), 2**31, (70, 9, 130), np.int32)
    x, data = sw.asarray(data, device=device)[::-1, 1:], data[::-1, 1:]
    result = sw.reduction(lambda a, b: a ^ b, 0)(x, axis, keepdims=True)
    np.testing.assert_array_equal(
        result.cpu().numpy(), np.bitwise_xor.reduce(data, axis, keepdims=True), strict=True
    )


def test_math_functions_and_long_inputs(device):
    data = np.random.default_rng(1).standard_normal(300_001 if device == "cpu" else 9001)
    result = sw.reduction(math.hypot, 0)(sw.asarray(data, device=device))
    assert result.item() == pytest.approx(np.linalg.norm(data), rel=1e-12)


def test_a_function_with_a_loop(device):
    data = np.random.default_rng(2).integers(1, 50, (300, 3)) * [6, 35, 1]
    assert sw.reduction(gcd, 0)(sw.asarray(data, device=device), 0).tolist() == [6, 35, 1]


def test_dtypes_and_identities(device):
    add, largest = sw.reduction(lambda a, b: a + b, 0), sw.reduction(max, -math.inf)
    halves = add(sw.ones(5000, sw.float16, device=device))
    assert (halves.dtype, halves.item()) == (sw.float16, 5000)
    assert add(sw.ones(300, sw.bool, device=device)).item() == 300
    assert add(sw.ones(300, sw.uint8, device=device), dtype=sw.int32).item() == 300
    assert largest(sw.empty((2, 0), sw.int64, device=device), 1).tolist() == [-(2**63)] * 2
    with pytest.raises(ValueError, match=r"identity 0\.5 is no int32"):
        sw.reduction(max, 0.5)(sw.ones(3, sw.int32, device=device))


@pytest.mark.parametrize(
    ("combine", "identity", "law"),
    [
        (lambda a, b: a + b * b, 0, "commutative"),
        (lambda a, b: (a + b) / 2, 0, "associative"),
        (max, 0, "identity"),
    ],
)
def test_a_function_that_depends_on_the_order_is_refused(combine, identity, law):
    with pytest.raises(ValueError, match=law):
        sw.reduction(combine, identity)(sw.ones(3))


def test_the_check_can_be_waived():
    assert sw.reduction(max, 0, check=False)(sw.asarray([1.0, 4.0])).item() == 4


def test_a_changed_closure_takes_effect(device):
    modulus = 7
    product, x = sw.reduction(lambda a, b: a * b % modulus, 1), sw.asarray([3, 4, 5], device=device)
    assert product(x).item() == 4
    modulus = 11
    assert product(x).item() == 5


@pytest.mark.parametrize("size", [1, 3, 70, 5001])
def test_the_identity_combined_with_itself_spoils_nothing(size, device):
    data = np.random.default_rng(3).random(size)
    total = sw.reduction(lambda a, b: max(a, b) + math.log1p(math.exp(-abs(a - b))), -math.inf)
    assert total(sw.asarray(data, device=device)).item() == pytest.approx(np.logaddexp.reduce(data), 1e-12)


def test_an_identity_outside_the_domain_is_refused():
    with pytest.raises(ValueError, match="identity inf"):
        sw.reduction(lambda a, b: a * b / (a + b), math.inf)(sw.ones(3))

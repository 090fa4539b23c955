"""`sw.constant`, by which a user lets the compiler rely on a tensor's values."""

import pytest

import stridewise as sw
from support.arrays import assert_same, launched, small


def test_it_is_packed_and_later_writes_to_its_source_do_not_reach_it():
    source, x = small((96, 80)), small((8, 96))
    expected, weights = x @ (source * 2), sw.constant(source)
    project = sw.compile(lambda x: x @ (weights * 2))
    source[:] = 0
    project(x)
    result, kernels = launched(project, x)
    assert_same(result, expected)
    assert kernels == ["matmul.constant"]


def test_it_refuses_writes_and_has_no_gradient(device):
    weights = sw.constant(sw.ones(3, device=device, requires_grad=True))
    assert not weights.requires_grad and weights.device == device
    with pytest.raises(ValueError, match="read-only"):
        weights[1:] += 1


def test_inside_a_compiled_function_it_follows_the_argument():
    double = sw.compile(lambda x: sw.constant(x) * 2)
    assert [double(sw.full(1, value)).item() for value in (1.0, 2.0)] == [2, 4]

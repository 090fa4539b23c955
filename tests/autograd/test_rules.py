"""Every rule against finite differences in float64."""

import numpy as np
import pytest

import stridewise as sw
from support.gradient_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_rule_matches_finite_differences(name, device):
    inputs = [sw.asarray(x, device=device, requires_grad=True) for x in CASES[name].arrays()]
    assert sw.autograd.gradcheck(CASES[name].function, inputs, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("function", [lambda x: x.prod(1), lambda x: x.cumprod(1)])
def test_products_with_zeros(function, device):
    x = sw.asarray(np.array([[2.0, 0, 3, 4], [0, 5, 0, 2], [1, 2, 3, 0]]), device=device, requires_grad=True)
    assert sw.autograd.gradcheck(function, x)


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (abs, [0.0, -1], [0, -1]),
        (sw.max, [1.0, 3, 3], [0, 0.5, 0.5]),
        (lambda x: sw.maximum(x, 1), [1.0, 2], [0.5, 1]),
        (lambda x: x.clip(0, 1), [0.0, 1, 2], [1, 1, 0]),
        (lambda x: x**0, [0.0], [0]),
        (lambda x: 0**x, [1.0], [0]),
        (sw.std, [2.0, 2], [0, 0]),
        (sw.linalg.vector_norm, [0.0, 0], [0, 0]),
        (lambda x: sw.linalg.vector_norm(x, ord=3), [0.0, 0], [0, 0]),
        (lambda x: sw.linalg.vector_norm(x, ord=0.25), [0.0, 2], [0, 1]),
        (sw.linalg.det, [[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (sw.mean, [], []),
    ],
)
def test_kinks_and_edges(function, values, expected, device):
    x = sw.asarray(values, sw.float64, device=device, requires_grad=True)
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.tolist(), expected, atol=1e-12)


def test_dropout_sends_gradients_through_its_mask(device):
    x = sw.ones((4, 5), device=device, requires_grad=True)
    y = sw.nn.functional.dropout(x.T)
    y.sum().backward()
    assert x.grad.T.tolist() == y.tolist()


def test_gradients_take_their_leaves_dtypes_and_devices(device):
    x, y = sw.ones(3, sw.float16, requires_grad=True), sw.ones((), device=device, requires_grad=True)
    (x.to(device) * y.astype(sw.float64) * 2).cpu().sum().backward()
    assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (sw.float16, "cpu", [2, 2, 2])
    assert (y.grad.dtype, y.grad.device, y.grad.item()) == (sw.float32, device, 6)

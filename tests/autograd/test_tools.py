"""`grad`, `gradcheck`, anomaly detection, users' gradients and autocast."""

import math

import pytest

import stridewise as sw
from stridewise.autograd import Function, GradcheckError, grad, gradcheck


def doubles(*values):
    return sw.asarray(list(values), sw.float64, requires_grad=True)


def test_grad_reaches_results_and_skips_what_it_does_not_need():
    x, other, unused = doubles(1, 2), doubles(3, 4), doubles(5)
    y = x * 2
    loss = (y * y).sum() + sw.linalg.qr(other[:, None]).R.sum()
    found = grad(loss, [x, y, unused], allow_unused=True, retain_graph=True)
    assert (found[0].tolist(), found[1].tolist(), found[2], x.grad) == ([8, 16], [4, 8], None, None)
    with pytest.raises(RuntimeError, match="allow_unused"):
        grad(loss, unused)


def test_an_anomaly_names_the_forward_line():
    with sw.autograd.detect_anomaly():
        root = doubles(-1).sqrt()
        with pytest.raises(FloatingPointError, match=r"(?s)sqrt.*test_tools.py.*root = doubles"):
            (root * 2).backward()


def test_an_elementwise_op_takes_the_gradient_that_it_is_given():
    @sw.elementwise
    def exp(x, scale):
        return math.sin(x * scale)

    x, scale = doubles(1, 2), doubles(3)
    with pytest.raises(NotImplementedError, match=r"@exp\.gradient"):
        exp(x, scale).sum().backward()
    exp.gradient(lambda g, x, scale: (g * scale * math.cos(x * scale), g * x * math.cos(x * scale)))
    assert gradcheck(exp, (x, scale)) and gradcheck(exp, (x, 2.0))
    exp.gradient(lambda g, x, scale: (g, g))
    assert not gradcheck(exp, (x, scale), raise_exception=False)
    with pytest.raises(GradcheckError, match="input 0"):
        gradcheck(exp, (x, scale))

    cube = sw.elementwise(lambda x: x * x * x)
    cube.gradient(lambda g, x: 3 * g * x * x)
    assert gradcheck(cube, x)


class Powers(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return sw.asarray(x.numpy() ** 2) * factor, x, "note"

    @staticmethod
    def backward(ctx, g_square, g_same, _):
        (x,) = ctx.saved_tensors
        return 2 * ctx.factor * x * g_square + g_same, None


def test_a_function_with_several_results():
    x = doubles(1, 2)
    assert gradcheck(Powers.apply, (x, 3))
    assert gradcheck(lambda x: sw.multiply(*Powers.apply(x, 3)[:2]), x)
    y = x * 1
    square = Powers.apply(y, 1)[0]
    y += 1
    with pytest.raises(RuntimeError, match="Powers saved"):
        square.sum().backward()


def test_a_function_that_returns_what_it_saved_keeps_it_whole():
    class Weighted(Function):
        forward = staticmethod(lambda ctx, x: x * weights)
        backward = staticmethod(lambda ctx, g: weights)

    x, weights = doubles(1), sw.ones(1, sw.float64)
    (Weighted.apply(x) + Weighted.apply(x)).backward()
    assert (x.grad.item(), weights.item()) == (2, 1)
    Weighted.backward = staticmethod(lambda ctx, g: (g, g))
    with pytest.raises(RuntimeError, match="2 gradients for 1"):
        Weighted.apply(x).backward()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_autocast_narrows_products_and_widens_sums(half, device):
    x, w = sw.ones((2, 3), device=device), sw.ones((3, 4), device=device, requires_grad=True)
    assert (x @ w).dtype == sw.float32
    with sw.autocast(dtype=half):
        y = x @ w
        assert (y.dtype.name, (x @ x.T).dtype.name, y.sum().dtype) == (half, half, sw.float32)
        assert (x.astype(sw.float64) @ w).dtype == sw.float64
        with sw.autocast(enabled=False):
            assert (x @ w).dtype == sw.float32
        y.sum().backward()
    assert w.grad.dtype == sw.float32 and w.grad.tolist() == [[2] * 4] * 3
    assert (x @ w).dtype == sw.float32

"""Norms against NumPy in float64, and their gradients against finite differences."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional as f
from support.arrays import HALVES, Arrangement, Guarded, assert_close, assert_same, launched, read, wide
from support.norm_cases import CASES, CHANNELS, IMAGE, arrays

CHANNELS_LAST = Arrangement(order=(0, 2, 3, 1))


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def channels(x):
    return x[:, None, None]


EXPECTED = {
    "layer": lambda x, w, b: standard(x, (2, 3)) * w + b,
    "layer, bare": lambda x: standard(x, 1, 0.1),
    "rms": lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 2.0**-23) * w,
    "group": lambda x, w, b: standard(x.reshape(3, 2, -1), 2).reshape(IMAGE) * channels(w) + channels(b),
    "instance": lambda x, w: standard(x, (2, 3)) * channels(w),
    "batch": lambda x, w, b: standard(x, (0, 2, 3)) * channels(w) + channels(b),
    "batch, inference": lambda x, w, b: (
        (x - channels(np.arange(6) - 2)) * channels(w / np.sqrt(np.arange(6) + 0.50001)) + channels(b)
    ),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "log_softmax": lambda x: x - np.log(np.exp(x).sum(1, keepdims=True)),
    "normalize": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    "normalize, under eps": lambda x: x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 4.5),
    "normalize, 1-norm": lambda x: x / np.abs(x).sum(),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name, device):
    function, shapes = CASES[name]
    values = arrays(shapes, "float32")
    result = function(f, *(sw.asarray(x, device=device) for x in values))
    assert_close(result, EXPECTED[name](*map(wide, values)), "float32", 3, scale=1)


@pytest.mark.parametrize("name", ["group", "batch", "batch, inference"])
def test_channels_last_stays_so(name, device):
    function, shapes = CASES[name]
    x, *others = arrays(shapes, "float32")
    held = Guarded(x, device, CHANNELS_LAST).tensor
    result = function(f, held, *(sw.asarray(each, device=device) for each in others))
    assert_close(result, EXPECTED[name](*map(wide, (x, *others))), "float32", 3, scale=1)
    assert result.stride() == held.stride()


@pytest.mark.parametrize("name", CASES)
def test_gradients(name, device):
    function, shapes = CASES[name]
    values, steps = arrays(shapes), [np.cos(np.arange(np.prod(shape))).reshape(shape) for shape in shapes]
    inputs = [sw.asarray(x, device=device).requires_grad_() for x in values]
    result = function(f, *inputs)
    weights = np.sin(np.arange(result.size)).reshape(result.shape)
    result.backward(sw.asarray(weights, device=device))
    for i, (x, step) in enumerate(zip(inputs, steps, strict=True)):
        above, below = (
            EXPECTED[name](*values[:i], values[i] + h * step, *values[i + 1 :]) for h in (1e-6, -1e-6)
        )
        slope = ((above - below) * weights).sum() / 2e-6
        assert (read(x.grad) * step).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("arrangement", [Arrangement(), CHANNELS_LAST], ids=["planar", "channels_last"])
@pytest.mark.parametrize("groups", [2, 6])
def test_group_gradients_of_large_planes_far_from_zero(groups, arrangement, device):
    x, g, weight = arrays([(2, 6, 5, 7), (2, 6, 5, 7), (6,)], "float32")
    x += 1000 + channels(np.arange(6, dtype="float32"))
    held, given = (Guarded(each, device, arrangement).tensor for each in (x, g))
    operands = [
        each.requires_grad_() for each in (held, *(sw.asarray(weight.copy(), device=device) for _ in "wb"))
    ]
    found = sw.autograd.grad(f.group_norm(held, groups, *operands[1:]), operands, given)
    rows, slopes = (wide(each).reshape(2, groups, -1) for each in (x, wide(g) * channels(weight)))
    y = standard(rows, 2)
    unscaled = slopes - slopes.mean(2, keepdims=True) - y * (slopes * y).mean(2, keepdims=True)
    of_x = unscaled / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    expected = of_x.reshape(x.shape), (g * y.reshape(x.shape)).sum((0, 2, 3)), wide(g).sum((0, 2, 3))
    for tensor, exact in zip(found, expected, strict=True):
        assert_close(tensor, exact, "float32", 8, scale=abs(exact).max())


@pytest.mark.parametrize("half", HALVES)
def test_halves_are_rounded_once(half, device):
    x, weight = (100 * arrays([(5, 300)])[0]).astype(half), arrays([(300,)], "float32")[0]
    result, kernels = launched(
        f.layer_norm, sw.asarray(x, device=device), 300, sw.asarray(weight, device=device)
    )
    assert_close(result, standard(wide(x), 1) * weight, half, 0.51, scale=1e-3)
    assert len(kernels) == 1


def test_values_far_from_zero_lose_no_digits(device):
    x = (100 + 0.001 * np.arange(16)).astype("float32")
    assert_close(f.layer_norm(sw.asarray(x, device=device), 16), standard(wide(x), 0), "float32", 3, scale=1)
    assert_same(f.layer_norm(sw.full((999,), 1e6 / 3, device=device), 999), np.zeros(999, "float32"))


def test_log_softmax_of_masked_and_distant_values(device):
    x = sw.asarray([[-np.inf, 0.0, -1000.0], [np.nan, 0.0, 1.0]], device=device)
    assert_same(f.log_softmax(x), np.array([[-np.inf, 0, -1000], [np.nan] * 3], "float32"))
    assert (f.softmax(x[0, 1]).item(), f.log_softmax(x[0, 1]).item()) == (1, 0)


@pytest.mark.parametrize("is_instance", [False, True])
def test_running_statistics(is_instance, device):
    x, mean, variance = arrays([IMAGE, CHANNELS, CHANNELS], "float32")
    running = [sw.asarray(each.copy(), device=device) for each in (mean, variance)]
    (f.instance_norm if is_instance else f.batch_norm)(
        sw.asarray(x, device=device), *running, None, None, True, 0.25
    )
    found = wide(x).var((2, 3), ddof=1).mean(0) if is_instance else wide(x).var((0, 2, 3), ddof=1)
    assert_close(running[0], 0.75 * mean + 0.25 * wide(x).mean((0, 2, 3)), "float32", scale=1)
    assert_close(running[1], 0.75 * variance + 0.25 * found, "float32", scale=1)


def test_a_plain_average_of_batches_compiles(device):
    layer = sw.nn.BatchNorm1d(6, momentum=None, affine=False, device=device)
    step = sw.compile(lambda x: layer(x))
    for value in (1.0, 2.0, 6.0):
        step(sw.full((3, 6), value, device=device))
    assert_close(layer.running_mean, [3] * 6, "float32")


def test_an_empty_batch(device):
    x, weight = sw.zeros((0, 6, 5), device=device), sw.ones(6, device=device).requires_grad_()
    running = sw.ones((2, 6), device=device)
    result = f.batch_norm(x, running[0], running[1], weight, training=True)
    result.sum().backward()
    assert result.shape == f.layer_norm(x, 5).shape == f.instance_norm(x).shape == (0, 6, 5)
    assert_same(weight.grad, np.zeros(6, "float32"))
    assert_same(running, np.ones((2, 6), "float32"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: f.layer_norm(x, (4,)), ValueError, r"normalized_shape \(4,\) must be the end"),
        (lambda x: f.layer_norm(x, 5, sw.ones(1)), ValueError, r"weight must have shape \(5,\)"),
        (lambda x: f.layer_norm(x.astype("int32"), 5), TypeError, "layer_norm: expected real floats"),
        (lambda x: f.group_norm(x, 4), ValueError, "don't make 4 equal groups"),
        (lambda x: f.group_norm(x[0, 0, 0], 1), ValueError, "add a batch axis"),
        (lambda x: f.batch_norm(x, None, None), ValueError, "needs running_mean"),
        (lambda x: f.batch_norm(x, sw.ones(6), None), ValueError, "both"),
        (lambda x: f.batch_norm(x, sw.ones(6), sw.ones(5)), ValueError, "running_var must have shape"),
        (lambda x: f.batch_norm(x, sw.ones(6), sw.ones(6), None, sw.ones(1)), ValueError, "bias must have"),
        (lambda x: f.batch_norm(x, [0] * 6, [1] * 6, training=True), TypeError, "updated in place"),
        (lambda x: f.batch_norm(x[:1, :, 0, 0], None, None, training=True), ValueError, "one value"),
        (lambda x: f.log_softmax(x, 4), np.exceptions.AxisError, "log_softmax"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(sw.ones(IMAGE))


def test_inference_on_long_planes(device):
    rng = np.random.default_rng(0)
    x, (mean, variance, weight, bias) = rng.random((2, 3, 1031)), rng.random((4, 3, 1)) + 1
    operands = [sw.asarray(each.squeeze(), device=device) for each in (x, mean, variance, weight, bias)]
    expected = (x - mean) / np.sqrt(variance + 1e-5) * weight + bias
    np.testing.assert_allclose(f.batch_norm(*operands).cpu().numpy(), expected, atol=1e-14)


@pytest.mark.cpu_only
@pytest.mark.parametrize("is_affine", [True, False])
def test_group_norm_of_many_small_planes(is_affine):
    x, weight = arrays([(57, 96, 7, 7), (96,)], "float32")
    x += 1000
    exact = standard(wide(x).reshape(57, 4, -1), 2).reshape(x.shape)
    affine = [sw.asarray(weight), sw.asarray(-weight)] if is_affine else []
    expected = (exact - 1) * channels(wide(weight)) if is_affine else exact
    assert_close(f.group_norm(sw.asarray(x), 4, *affine), expected, "float32", 8, scale=abs(expected).max())

"""Activations, dropout and losses."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import stridewise as sw
from scalar.ulps import compiling_for
from stridewise.nn import functional as F
from support.arrays import assert_close, assert_same, launched, read, small

EXACT = {
    F.relu: lambda x: np.maximum(x, 0),
    F.relu6: lambda x: x.clip(0, 6),
    F.hardtanh: lambda x: x.clip(-1, 1),
    F.leaky_relu: lambda x: np.maximum(x, x / 100),
    F.hardsigmoid: lambda x: (x + 3).clip(0, 6) / 6,
    F.hardswish: lambda x: x * (x + 3).clip(0, 6) / 6,
    F.gelu: lambda x: x * special.ndtr(x),
    F.silu: lambda x: x * special.expit(x),
    F.elu: lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    F.selu: lambda x: (
        1.0507009873554805 * (np.maximum(x, 0) + 1.6732632423543772 * np.expm1(np.minimum(x, 0)))
    ),
    F.softplus: lambda x: np.logaddexp(x, 0),
    F.mish: lambda x: x * np.tanh(np.logaddexp(x, 0)),
    F.logsigmoid: special.log_expit,
}
POINTS = np.float32([*np.linspace(-9.01, 9.01, 301), 1e-20, -1e-20, 100, -100, 1e30, -1e30])


@pytest.mark.parametrize("function", EXACT, ids=lambda f: f.__name__)
def test_activations_are_one_accurate_launch_and_so_are_their_gradients(device, function):
    exact, a = EXACT[function], POINTS.astype(float)
    x = sw.asarray(np.append(POINTS, np.float32("nan")), device=device).requires_grad_()
    y, kernels = launched(function, x)
    # GELU's negative tail is accurate only beside its size near zero.
    assert_close(y.detach(), np.append(exact(a), np.nan), "float32", 4, 0.1 if function is F.gelu else 1e-30)
    (gradient,), backward_kernels = launched(sw.autograd.grad, y, [x], sw.ones_like(y))
    assert len(kernels) == len(backward_kernels) == 1
    smooth, step = (abs(a) > 1e-3) & (a != -3), 1e-6 * np.maximum(abs(a), 1)
    slopes = (exact(a + step) - exact(a - step)) / (2 * step)
    np.testing.assert_allclose(read(gradient)[:-1][smooth], slopes[smooth], atol=1e-6)


@pytest.mark.parametrize("cpu", ["avx512", "avx2"])
def test_gelu_is_accurate_with_and_without_tables(cpu):
    a = np.linspace(-12, 12, 200_001, dtype="float32").astype(float)
    with compiling_for(cpu):
        x = sw.asarray(a.astype("float32"))
        assert_close(F.gelu(x), a * special.ndtr(a), "float32", 3, 0.1)
        curve = a * special.expit(2 * math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))
        assert_close(F.gelu(x, "tanh"), curve, "float32", 2, 0.3)


def test_inplace_writes_to_the_input_and_relu_keeps_integers(device):
    x = sw.asarray([-2.0, 3.0], device=device)
    assert F.leaky_relu(x, 0.5, inplace=True) is x and x.tolist() == [-1, 3]
    assert F.relu(x, True) is x and x.tolist() == [0, 3]
    assert_same(F.relu(sw.asarray([-2, 3], device=device)), np.array([0, 3]))


def test_prelu_has_a_slope_for_each_channel_and_glu_gates_one_half(device):
    a, slopes = small((2, 4, 3)), np.float32([0, 0.5, 2, -1])
    x = sw.asarray(a, device=device)
    assert_same(F.prelu(x, sw.asarray(slopes, device=device)), np.where(a > 0, a, a * slopes[:, None]))
    assert_close(F.glu(x, 1), a[:, :2] * special.expit(a[:, 2:].astype(float)), "float32", 4)


def splitmix64(counter):
    z = counter * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_mask_follows_the_counter_on_any_device_and_layout(device, order):
    assert splitmix64(1) == 0xE220A8397B1DCDAF  # the generator's first output from a seed of 0
    sw.random.set_state(sw.asarray(5), device)
    x = sw.ones((20, 20), device=device).permute(order).requires_grad_()
    y = F.dropout(x, 0.75)
    expected = np.float32([4 * ((splitmix64(5 + i) ^ 2**63) >= 3 * 2**62) for i in range(400)]).reshape(
        20, 20
    )
    assert_same(y.detach(), expected)
    assert_same(sw.autograd.grad(y.sum(), [x])[0], expected)
    assert sw.random.get_state(device).item() == 405


def test_a_seed_restarts_the_masks_and_each_call_draws_afresh(device):
    x, runs = sw.ones(200, device=device), []
    for seed in (1, 1, 2):
        sw.manual_seed(seed)
        runs += [tuple(F.dropout(x).tolist()) for _ in range(2)]
    assert runs[:2] == runs[2:4] and len(set(runs)) == 4


def test_threads_never_share_a_mask():
    with ThreadPoolExecutor(4) as pool:
        masks = pool.map(lambda _: F.dropout(sw.ones(200)).numpy().tobytes(), range(400))
    assert len(set(masks)) == 400


def test_dropout_at_its_edges_and_by_channels(device):
    x = sw.ones((6, 7, 2, 3), device=device)
    assert F.dropout(x, training=False) is F.dropout(x, 0) is x and not F.dropout(x, 1).any()
    sw.manual_seed(0)
    assert set(F.dropout2d(x).sum((2, 3)).flatten().tolist()) == {0, 12}
    assert F.dropout(x, inplace=True) is x and set(x.flatten().tolist()) == {0, 2}


def test_cross_entropy_weighs_smooths_and_ignores(device):
    a, ids, weights = small((2, 3, 4)), np.array([[0, 1, 2, -100], [2, 2, -100, 1]]), np.float32([1, 2, 4])
    logs, hot = special.log_softmax(a.astype(float), 1), ids[:, None] == np.arange(3)[:, None]
    shares = (0.7 * hot + 0.1) * weights[:, None] * (ids[:, None] >= 0)
    x, target, weight = (sw.asarray(each, device=device) for each in (a, ids, weights))
    loss = F.cross_entropy(x.requires_grad_(), target, weight, label_smoothing=0.3)
    total = (hot * weights[:, None]).sum()
    assert_close(loss.detach(), -(shares * logs).sum() / total, "float32", 4)
    slopes = (np.exp(logs) * shares.sum(1, keepdims=True) - shares) / total
    assert_close(sw.autograd.grad(loss, [x])[0], slopes, "float32", 4, 1)
    assert_close(F.cross_entropy(x.detach(), target, reduction="none"), -(hot * logs).sum(1), "float32", 4, 1)


def test_a_masked_class_and_a_half_sum_stay_finite(device):
    scores = sw.asarray([[0, -math.inf]], device=device)
    assert F.cross_entropy(scores, [0]).item() == 0
    assert F.nll_loss(sw.full((100, 2), -1000.0, sw.float16, device=device), [1] * 100).item() == 1000


def test_logits_never_overflow_and_have_the_right_gradient_at_zero(device):
    x = sw.asarray([-1e4, 0, 1e4, 20], device=device).requires_grad_()
    losses = F.binary_cross_entropy_with_logits(x, [1, 1, 0, 1], reduction="none")
    assert_close(losses.detach(), [1e4, math.log(2), 1e4, math.exp(-20)], "float32", 4)
    assert_close(sw.autograd.grad(losses.sum(), [x])[0], [-1, -0.5, 1, -math.exp(-20)], "float32", 4)


def test_errors_and_dice(device):
    x, y = sw.asarray([[1.0, 0.5], [0, 0]], device=device), sw.asarray([[1, 0], [0, 3]], device=device)
    assert [f(x, y).item() for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss)] == [
        9.25 / 4,
        3.5 / 4,
        2.625 / 4,
    ]
    assert F.mse_loss(x, y, weight=[0, 2]).item() == 9.25 / 2
    assert_close(F.dice_loss(x, y == 1, reduction="none"), [1 - 3 / 3.5, 0], "float32", 2, 1)
    assert_close(F.dice_loss(x, y == 1, [1, 4], 0, dim=(0, 1)), 1 - 2 / 4, "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.cross_entropy(x, [0, 3]), IndexError, "class id 3 is not from 0 to 2"),
        (lambda x: F.nll_loss(x, [-1, 0]), IndexError, "class id -1"),
        (lambda x: F.cross_entropy(x, [0.0, 1.0]), TypeError, "integer class ids"),
        (lambda x: F.cross_entropy(x, [0, 1, 2]), ValueError, r"\(2, 3\) and \(3,\)"),
        (lambda x: F.cross_entropy(x, [0, 1], [1.0]), ValueError, "as many weights"),
        (lambda x: F.mse_loss(x, x[0]), ValueError, "reshape one"),
        (lambda x: F.mse_loss(x, x, reduction="max"), ValueError, "reduction must be"),
        (lambda x: F.binary_cross_entropy(x + 2, x), ValueError, "probabilities from 0 to 1"),
        (lambda x: F.dropout(x, 1.5), ValueError, "between 0 and 1"),
        (lambda x: F.dropout(x > 0), TypeError, "bool is not supported"),
        (lambda x: F.gelu(x, "erf"), ValueError, "'none' or 'tanh'"),
        (lambda x: F.glu(x), ValueError, "even size"),
        (lambda x: F.prelu(x, x[:, 0]), ValueError, "1 or 3 slopes"),
    ],
)
def test_bad_input_is_refused(device, call, error, message):
    with pytest.raises(error, match=message):
        call(sw.zeros((2, 3), device=device))


@pytest.mark.huge
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_picking_from_many_classes_gives_what_reading_them_all_does(device, reduction):
    rng = np.random.default_rng(0)
    scores, ids = sw.asarray(small((41, 1101, 3)), device=device), rng.integers(1101, size=(41, 3))
    ids[::5, 1] = -100
    found, kernels = launched(F.nll_loss, scores, ids, reduction=reduction)
    assert "gather.elements" in kernels
    assert_same(found, read(F.nll_loss(scores, ids, sw.ones(1101, device=device), reduction=reduction)))


@pytest.mark.huge
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_channels_last_drop_the_same_channels(device, dtype):
    x = sw.asarray(small((3, 30, 31, 17), dtype), device=device).permute(0, 3, 1, 2)
    sw.random.seed(1)
    found = F.dropout2d(x, 0.3)
    sw.random.seed(1)
    assert_same(found, read(F.dropout2d(x.contiguous(), 0.3)))
    assert found.stride() == x.stride()


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_picking_ignores_any_id_and_names_a_wrong_one_when_compiled(device, dtype):
    scores = sw.asarray([[-1, -2], [math.nan, math.nan], [-4, -8]], device=device)
    ids = sw.asarray([1, 255, 0], dtype, device=device)
    loss = sw.compile(lambda scores, ids: F.nll_loss(scores, ids, ignore_index=255))
    assert loss(scores, ids).item() == 3
    with pytest.raises(IndexError, match="class id 254 is not from 0 to 1"):
        loss(scores, ids - ids // 255)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_total_is_one_launch_and_has_the_terms_gradients(device, reduction):
    x, y = (sw.asarray(small((3, 4), seed=i), device=device).requires_grad_() for i in range(2))
    total, kernels = launched(F.smooth_l1_loss, x, y, reduction=reduction, beta=3)
    expected = getattr(F.smooth_l1_loss(x, y, reduction="none", beta=3), reduction)()
    assert len(kernels) == 1
    for found, wanted in zip(
        *([each.detach(), *sw.autograd.grad(each, [x, y])] for each in (total, expected)), strict=True
    ):
        assert_close(found, read(wanted), "float32", 4)


def test_dice_has_a_gradient_for_each_operand(device):
    rng = np.random.default_rng(0)
    x, y, w = operands = [
        sw.asarray(rng.random(shape), device=device).requires_grad_()
        for shape in [(2, 3, 5), (2, 3, 5), (3, 1)]
    ]
    plain = 1 - (2 * (x * y * w).sum((0, 2)) + 0.5) / (((x + y) * w).sum((0, 2)) + 0.5)
    losses = F.dice_loss(x, y, w, 0.5, "none", (0, -1)), plain
    for found, wanted in zip(*(sw.autograd.grad((loss**2).sum(), operands) for loss in losses), strict=True):
        np.testing.assert_allclose(read(found), read(wanted), atol=1e-14)
    assert F.dice_loss(x[..., :0], y[..., :0], reduction="none").tolist() == [0, 0]


@pytest.mark.parametrize("loss", [lambda x: F.nll_loss(x, [0, 1]), lambda x: F.mse_loss(x, x)])
def test_autocast_widens_a_loss(device, loss):
    with sw.autocast(device, dtype=sw.bfloat16):
        assert loss(sw.ones((2, 3), sw.bfloat16, device=device)).dtype == sw.float32

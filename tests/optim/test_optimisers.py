"""Updates against their definitions, options, state, scaling and clipping."""

import copy
import math

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn.utils import clip_grad_norm_, clip_grad_value_
from stridewise.optim import SGD, Adam, AdamW, GradScaler, RMSprop, lr_scheduler


def parameter(values, device=None, dtype=sw.float64):
    return sw.asarray(values, dtype, device=device, requires_grad=True)


def descend(optimiser, *parameters, steps=1):
    for _ in range(steps):
        optimiser.zero_grad()
        sum((x * x).sum() for x in parameters).backward()
        optimiser.step()


def test_sgd_with_momentum_and_decay(device):
    x = parameter([1.0, -2.0], device)
    expected, velocity = np.array([1.0, -2.0]), None
    for _ in range(3):
        g = 2.5 * expected
        velocity = g if velocity is None else 0.9 * velocity + 0.75 * g
        expected = expected - 0.1 * velocity
    descend(SGD([x], 0.1, 0.9, dampening=0.25, weight_decay=0.5), x, steps=3)
    np.testing.assert_allclose(x.tolist(), expected, rtol=1e-14)


@pytest.mark.parametrize("kind", [Adam, AdamW])
def test_adam_counts_each_parameters_own_steps(kind, device):
    def reference(steps):
        x, mean, square = np.array([1.0, -2.0]), 0, 0
        for step in range(1, steps + 1):
            g = 2 * x + (0.5 * x if kind is Adam else 0)
            x = x * (1 if kind is Adam else 1 - 0.1 * 0.5)
            mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
            x = x - 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-3)
        return x

    always, late = parameter([1.0, -2.0], device), parameter([1.0, -2.0], device)
    optimiser = kind([always, late], 0.1, eps=1e-3, weight_decay=0.5)
    descend(optimiser, always, steps=2)
    descend(optimiser, always, late, steps=2)
    np.testing.assert_allclose([always.tolist(), late.tolist()], [reference(4), reference(2)], rtol=1e-12)


def test_centred_rmsprop_with_momentum(device):
    x = parameter([1.0, -2.0], device)
    expected, square, mean, velocity = np.array([1.0, -2.0]), 0, 0, 0
    for _ in range(3):
        g = 2 * expected
        square, mean = 0.9 * square + 0.1 * g * g, 0.9 * mean + 0.1 * g
        velocity = 0.5 * velocity + g / (np.sqrt(square - mean**2) + 1e-3)
        expected = expected - 0.1 * velocity
    descend(RMSprop([x], 0.1, 0.9, 1e-3, momentum=0.5, centered=True), x, steps=3)
    np.testing.assert_allclose(x.tolist(), expected, rtol=1e-12)


def test_a_plateau_lowers_the_rate_across_a_checkpoint(tmp_path):
    optimiser = SGD([parameter([1.0])], 1.0)
    first = lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=1, min_lr=[0.3])
    first.step(parameter([2.0]))
    first.step(math.nan)
    sw.save_checkpoint(tmp_path / "run.safetensors", schedule=first)
    sw.load_checkpoint(
        tmp_path / "run.safetensors", schedule=(second := lr_scheduler.ReduceLROnPlateau(optimiser))
    )
    assert [second.step(x) or second.get_last_lr()[0] for x in (2, 1, 1, 1)] == [0.5, 0.5, 0.5, 0.3]
    with pytest.raises(ValueError, match="not 'least'"):
        lr_scheduler.ReduceLROnPlateau(optimiser, "least")


def test_groups_have_their_own_options_which_may_change():
    x, y = parameter([1.0]), parameter([1.0], dtype=sw.float32)
    optimiser = SGD([{"params": x}, {"params": [y], "lr": 0.25}], lr=0.5)
    descend(optimiser, x, y)
    assert (x.item(), y.item()) == (0, 0.5)
    optimiser.param_groups[1]["lr"] = 1
    descend(optimiser, x, y)
    assert y.item() == -0.5
    with pytest.raises(ValueError, match="lr must be"):
        optimiser.param_groups[1]["lr"] = -1
    assert optimiser.param_groups[1]["lr"] == 1


def test_a_half_parameter_has_float32_state():
    x = parameter([1e-3], dtype=sw.float16)
    optimiser = Adam([x], lr=1e-4)
    descend(optimiser, x)
    assert optimiser.state[x]["exp_avg_sq"].dtype == sw.float32 and x.item() == pytest.approx(9e-4, rel=2e-3)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x: SGD(x), TypeError, "in a list"),
        (lambda x: SGD([]), ValueError, "no parameters"),
        (lambda x: SGD([x, x]), ValueError, "twice"),
        (lambda x: SGD([x * 1]), ValueError, "leaf"),
        (lambda x: SGD([x], nesterov=True), ValueError, "momentum"),
        (lambda x: Adam([x], lr=math.nan), ValueError, "lr"),
        (lambda x: Adam([x], betas=(0.9, 1)), ValueError, "betas"),
        (lambda x: GradScaler().update(), RuntimeError, "no step"),
        (lambda x: clip_grad_norm_(x, -1), ValueError, "max_norm"),
    ],
)
def test_bad_options(make, error, words):
    with pytest.raises(error, match=words):
        make(parameter([1.0]))


def test_state_that_does_not_fit_is_refused_whole():
    x, y = parameter([1.0, 2.0]), parameter([1.0])
    descend(saved := Adam([x], lr=0.5), x)
    for other, words in ((Adam([y]), "shape"), (Adam([x, y]), "parameters"), (SGD([x]), "another optimiser")):
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(saved.state_dict())
        assert other.param_groups[0]["lr"] == 1e-3


def test_a_deep_copy_goes_on_by_itself():
    x = parameter([1.0, 2.0])
    descend(optimiser := Adam([x], lr=0.1), x)
    y, twin = copy.deepcopy((x, optimiser))
    descend(optimiser, x, steps=2)
    descend(twin, y, steps=2)
    assert x.tolist() == y.tolist()


def test_the_scaler_skips_overflows_and_grows_back(device):
    x = parameter([1.0], device, sw.float32)
    optimiser, scaler = Adam([x], lr=0.25), GradScaler(device, init_scale=8, growth_interval=2)
    seen = []
    for factor in (math.inf, 1.0, 1.0):
        optimiser.zero_grad()
        scaler.scale((x * factor).sum()).backward()
        scaler.step(optimiser)
        scaler.update()
        seen.append(
            (round(x.item(), 5), scaler.get_scale(), optimiser.state_dict()["state"][0]["step"].item())
        )
    assert seen == [(1, 4, 0), (0.75, 4, 1), (0.5, 8, 2)] and x.grad.item() == 1


def test_clipping(device):
    x, y, unused = (parameter([0.0], device) for _ in range(3))
    (3 * x + 4 * y).backward()
    assert clip_grad_norm_([x, y, unused], 10).item() == 5 and x.grad.item() == 3
    assert clip_grad_norm_([x, y], 10, math.inf).item() == 4
    clip_grad_norm_([x, y], 1)
    assert [x.grad.item(), y.grad.item()] == pytest.approx([0.6, 0.8])
    clip_grad_value_(y, 0.5)
    assert y.grad.item() == 0.5
    x.grad *= math.nan
    with pytest.raises(RuntimeError, match="nan"):
        clip_grad_norm_(x, 1, error_if_nonfinite=True)


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda o: lr_scheduler.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5]),
        (lambda o: lr_scheduler.ExponentialLR(o, 0.5), [1, 0.5, 0.25, 0.125]),
        (lambda o: lr_scheduler.MultiStepLR(o, [1, 3], 0.5), [1, 0.5, 0.5, 0.25]),
        (lambda o: lr_scheduler.LinearLR(o, 0.5, 1, 2), [0.5, 0.75, 1, 1]),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 2), [1, 0.5, 0, 0.5]),
        (lambda o: lr_scheduler.LambdaLR(o, lambda step: step), [0, 1, 2, 3]),
    ],
)
def test_schedules(make, rates):
    schedule, seen = make(SGD([parameter([1.0])], lr=1)), []
    for _ in rates:
        seen += schedule.get_last_lr()
        schedule.step()
    assert seen == pytest.approx(rates)


def test_a_subclass_keeps_state_by_parameter_and_is_traced_again_for_a_new_rate():
    class Sign(sw.optim.Optimizer):
        @sw.no_grad()
        def step(self):
            for group in self.param_groups:
                for x in group["params"]:
                    self.state[x]["total"].add_(x.grad)
                    x -= group["lr"] * x.grad.sign()

    x = parameter([8.0])
    optimiser = Sign([x], {"lr": 1.0})
    optimiser.state[x]["total"] = sw.zeros_like(x)
    step = sw.compile(lambda: descend(optimiser, x))
    for lr in (1.0, 1.0, 2.0):
        optimiser.param_groups[0]["lr"] = lr
        step()
    other = Sign([y := parameter([0.0])], {"lr": 1.0})
    other.load_state_dict(optimiser.state_dict())
    assert (x.item(), other.state[y]["total"].item(), other.param_groups[0]["lr"]) == (4, 42, 2)


def test_a_step_before_any_gradient_warns():
    layer = sw.nn.Linear(1, 1)
    optimiser = SGD(layer.parameters())
    with pytest.warns(RuntimeWarning, match="call backward"):
        optimiser.step()


def test_an_optimiser_of_replaced_parameters_raises():
    layer = sw.nn.Linear(1, 1)
    optimiser = SGD(layer.parameters())
    layer.load_state_dict(layer.state_dict(), assign=True)
    layer(sw.ones(1)).backward()
    with pytest.raises(RuntimeError, match="replaced its parameters"):
        optimiser.step()


def test_a_groups_list_may_be_edited_and_each_parameter_keeps_its_count():
    x, y, z, alone = (parameter([1.0, -2.0]) for _ in range(4))
    optimiser = Adam([("x", x), ("y", y)], 0.1)
    descend(optimiser, x, y)
    left = x.tolist()
    optimiser.param_groups[0]["params"] = [y, z]
    descend(optimiser, x, y, z, steps=2)
    optimiser.param_groups[0]["params"].remove(y)
    descend(optimiser, x, z)
    descend(Adam([alone], 0.1), alone, steps=3)
    assert x.tolist() == left and y.tolist() == z.tolist() == alone.tolist()
    assert optimiser.state_dict()["state"][0]["step"] == 3


def test_adamw_stays_decoupled_and_an_idle_scaler_needs_no_device():
    optimiser = AdamW([x := parameter([1.0])], fused=True)
    optimiser.load_state_dict(Adam([x]).state_dict())
    assert optimiser.param_groups[0]["decoupled_weight_decay"]
    assert GradScaler("cuda:63", enabled=False).scale(x) is x

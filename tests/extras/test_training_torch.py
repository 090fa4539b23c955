"""Values, gradients and updates against PyTorch's."""

import numpy as np
import pytest

import stridewise as sw
from support.gradient_cases import CASES

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    case = CASES[name]
    ours = [sw.asarray(x, requires_grad=True) for x in case.arrays()]
    theirs = [torch.tensor(x, requires_grad=True) for x in case.arrays()]
    found, expected = (
        case.function(*ours),
        case.theirs(torch, *theirs) if case.theirs else case.function(*theirs),
    )
    weights = np.random.default_rng(1).standard_normal(found.shape)
    np.testing.assert_allclose(found.detach(), expected.detach(), rtol=1e-10, atol=1e-12)
    found.backward(weights)
    expected.backward(torch.tensor(weights))
    for x, y in zip(ours, theirs, strict=True):
        gradients = [np.zeros(x.shape) if z.grad is None else z.grad for z in (x, y)]
        # PyTorch's hardsigmoid has its slope in float32.
        np.testing.assert_allclose(*gradients, rtol=1e-7 if name == "hardsigmoid" else 1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adam", {"weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {"betas": (0.8, 0.9), "maximize": True}),
        ("RMSprop", {"weight_decay": 0.1, "maximize": True}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True}),
    ],
)
def test_updates_with_a_schedule_and_clipping_and_from_pytorchs_state(kind, options):
    start = np.random.default_rng(0).standard_normal((3, 5))

    def train(library, x, optimiser):
        schedule = library.optim.lr_scheduler.CosineAnnealingLR(optimiser, 3, 0.01)
        for _ in range(8):
            optimiser.zero_grad()
            (x * x.sin()).sum().backward()
            library.nn.utils.clip_grad_norm_([x], 2.0)
            optimiser.step()
            schedule.step()

    x, y = sw.asarray(start.copy(), requires_grad=True), torch.tensor(start, requires_grad=True)
    ours, theirs = (
        getattr(sw.optim, kind)([x], 0.1, **options),
        getattr(torch.optim, kind)([y], 0.1, **options),
    )
    for _ in range(2):
        train(sw, x, ours)
        train(torch, y, theirs)
        np.testing.assert_allclose(x.detach(), y.detach(), rtol=1e-10)
        ours = getattr(sw.optim, kind)([x])
        ours.load_state_dict(theirs.state_dict())


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "threshold": 0.3},
        {"patience": 0, "cooldown": 2, "threshold_mode": "abs", "min_lr": 0.01},
    ],
)
def test_the_rate_falls_on_a_plateau(mode, options):
    def rates(library):
        optimiser = library.optim.SGD([library.ones(1, requires_grad=True)], 1.0)
        schedule = library.optim.lr_scheduler.ReduceLROnPlateau(optimiser, mode, 0.25, **options)
        metrics = np.random.default_rng(0).standard_normal(60)
        return [schedule.step(metric) or schedule.get_last_lr() for metric in metrics]

    assert rates(sw) == rates(torch)

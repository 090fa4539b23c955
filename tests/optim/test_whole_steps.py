"""Training steps as wholes: compiled, in mixed precision, and resumed from a checkpoint."""

import signal
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import stridewise as sw
from stridewise import checkpoints
from stridewise.nn import functional


class Run:
    """A small network with dropout, and all the state that training it has."""

    def __init__(self, device, seed=0, is_compiled=False, half=None):
        sw.random.seed(seed)
        self.device, self.half = device, half
        self.weights = [
            sw.random.randn(*shape, device=device, requires_grad=True) for shape in [(6, 4), (2, 6)]
        ]
        self.optimiser = sw.optim.AdamW(self.weights, lr=0.1)
        self.schedule = sw.optim.lr_scheduler.ExponentialLR(self.optimiser, 0.5)
        self.scaler = sw.GradScaler(device, 2.0**17, growth_interval=2, enabled=half is not None)

        def step(x):
            self.optimiser.zero_grad()
            with sw.autocast(dtype=self.half, enabled=self.half is not None):
                hidden = functional.dropout(functional.linear(x, self.weights[0]).tanh(), 0.25)
                loss = functional.linear(hidden, self.weights[1]).square().mean()
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimiser)
            sw.nn.utils.clip_grad_norm_(self.weights, 1.0)
            self.scaler.step(self.optimiser)
            self.scaler.update()
            return loss.detach()

        self.step = sw.compile(step) if is_compiled else step

    def train(self, steps):
        losses = []
        for _ in range(steps):
            losses.append(self.step(sw.random.randn(5, 4, device=self.device)).item())
            self.schedule.step()
        return losses

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        for weight, saved in zip(self.weights, state["weights"], strict=True):
            weight.detach().copy_(saved)

    def parts(self):
        return {"model": self, "optimiser": self.optimiser, "schedule": self.schedule, "scaler": self.scaler}


@pytest.mark.parametrize("half", [None, "float16"])
def test_a_compiled_step_follows_the_eager_one_and_its_schedule_in_one_trace(half, device, traces):
    eager = Run(device, half=half)
    expected = eager.train(6)
    compiled = Run(device, is_compiled=True, half=half)
    np.testing.assert_allclose(compiled.train(6), expected, rtol=1e-5)
    assert traces.count(compiled.step.__wrapped__) == 1
    assert compiled.scaler.get_scale() == eager.scaler.get_scale()
    for ours, theirs in zip(compiled.weights, eager.weights, strict=True):
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-5)
        np.testing.assert_allclose(ours.grad.tolist(), theirs.grad.tolist(), rtol=1e-4, atol=1e-7)
    taken = compiled.optimiser.state_dict()["state"][0]["step"].item()
    assert taken == 6 if half is None else 0 < taken < 6


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_checkpoint_resumes_to_the_same_bits(is_compiled, device, tmp_path):
    path, first = tmp_path / "run.safetensors", Run(device, 0, is_compiled, "float16")
    first.train(4)
    sw.save_checkpoint(path, **first.parts(), notes={"epoch": 3, 1: (None, float("inf"))})
    expected = first.train(3), [x.tolist() for x in first.weights]
    for resumed in (Run(device, 1, is_compiled, "float16"), first):
        assert sw.load_checkpoint(path, **resumed.parts()) == {"notes": {"epoch": 3, 1: (None, float("inf"))}}
        assert (resumed.train(3), [x.tolist() for x in resumed.weights]) == expected


def test_a_module_and_a_loader_resume_in_mid_epoch(tmp_path):
    rows, path = np.random.default_rng(0).standard_normal((25, 4), np.float32), tmp_path / "run.safetensors"

    def start():
        model = sw.nn.Sequential(sw.nn.Linear(4, 6), sw.nn.BatchNorm1d(6), sw.nn.Dropout(0.25))
        loader = sw.data.DataLoader(sw.data.TensorDataset(rows), 5, shuffle=True)
        return {"model": model, "optimiser": sw.optim.SGD(model.parameters(), 0.1, 0.9), "loader": loader}

    def finish_epoch(model, optimiser, loader, save_at=None):
        for i, (x,) in enumerate(loader):
            optimiser.zero_grad()
            model(x).tanh().sum().backward()
            optimiser.step()
            if i == save_at:
                sw.save_checkpoint(path, model=model, optimiser=optimiser, loader=loader)
        return {name: x.tolist() for name, x in model.state_dict().items()}

    expected, resumed = finish_epoch(**start(), save_at=1), start()
    sw.load_checkpoint(path, **resumed)
    assert finish_epoch(**resumed) == expected


def test_what_a_checkpoint_refuses(tmp_path):
    path = tmp_path / "run.safetensors"
    with pytest.raises(TypeError, match=r"notes\.0"):
        sw.save_checkpoint(path, notes=[object()])
    sw.save(path, {"x": sw.ones(1)})
    with pytest.raises(ValueError, match="not a checkpoint"):
        sw.load_checkpoint(path)
    sw.save_checkpoint(path, epoch=1)
    with pytest.raises(KeyError, match="scaler"):
        sw.load_checkpoint(path, scaler=sw.GradScaler())


def test_a_checkpoint_of_another_version_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_VERSION", 2)
    sw.save_checkpoint(path := tmp_path / "run.safetensors", epoch=1)
    monkeypatch.undo()
    with pytest.raises(ValueError, match="version is 2"):
        sw.load_checkpoint(path)


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_process_that_dies_in_mid_write_leaves_the_last_checkpoint(tmp_path):
    sw.save_checkpoint(path := tmp_path / "run.safetensors", epoch=1)
    script = f"""
import resource, signal, numpy, stridewise
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
stridewise.save_checkpoint({str(path)!r}, epoch=2, weights=numpy.zeros(1 << 20))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGXFSZ
    assert sw.load_checkpoint(path) == {"epoch": 1}


def test_a_traced_function_sees_options_change_and_may_not_change_them():
    x = sw.ones(1, requires_grad=True)
    (group,) = sw.optim.SGD([x], lr=1.0).param_groups
    scaled = sw.compile(lambda y: y * group["lr"])
    for lr in (1.0, 1.0, 1.0, 2.0):
        group["lr"] = lr
        assert scaled(sw.ones(1)).item() == lr
    with pytest.raises(sw.CompileError, match="outside"):
        sw.compile(lambda: group.update(lr=3.0))()


def test_an_update_spoils_a_graph_that_saved_the_parameter():
    x = sw.ones(1, requires_grad=True)
    optimiser = sw.optim.SGD([x])
    for _ in range(3):
        loss = x * x
        loss.backward(retain_graph=True)
        optimiser.step()
        with pytest.raises(RuntimeError, match="changed in place"):
            loss.backward()


@pytest.mark.huge
def test_a_compiled_steps_gradients_take_the_place_of_its_activations(device):
    x = sw.random.randn(256, 256, device=device)
    weights = [(x / 16).roll(i, 0).requires_grad_() for i in range(8)]

    def step(x):
        for weight in weights:
            weight.grad = None
            x = (x @ weight).tanh()
        x.sum().backward()

    step(x)
    expected, compiled = [weight.grad.cpu().numpy() for weight in weights], sw.compile(step)
    for block in (nullcontext, nullcontext, sw.memory.scope):
        with block() as scope:
            compiled(x)
        np.testing.assert_allclose([weight.grad.cpu().numpy() for weight in weights], expected, atol=1e-3)
    assert scope.peak_bytes <= 14 * x.nbytes  # 8 activations, 8 gradients and some more, were all at once

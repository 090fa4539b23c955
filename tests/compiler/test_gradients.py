"""Compiled functions that take part in differentiation."""

import pytest

import stridewise as sw
from support.arrays import assert_same, read, small


def leaf(device, seed=0):
    return sw.asarray(small((3, 4), seed=seed), device=device).requires_grad_()


def test_backward_inside_fills_and_adds_to_grad(device, traces):
    def step(w, x):
        loss = ((x @ w) ** 2).sum()
        loss.backward()
        return loss

    w, twin, compiled = leaf(device), leaf(device), sw.compile(step)
    for seed in range(6):
        x = sw.asarray(small((2, 3), seed=seed), device=device)
        if seed % 3 == 0:
            w.grad = twin.grad = None
        assert compiled(w, x).item() == step(twin, x).item()
        assert_same(w.grad, read(twin.grad))
    assert len(traces) == 2


def test_backward_outside_gives_the_eager_gradient(device):
    w, twin = leaf(device), leaf(device)
    function = lambda v: (v * v * w).sum()  # noqa: E731
    compiled = sw.compile(function)
    for run in (compiled, compiled):
        run(w * 2).backward()
        run(w).backward()
        ((twin * 2) ** 2 * twin).sum().backward()
        (twin**3).sum().backward()
        assert_same(w.grad, read(twin.grad))
    assert "ran eagerly" in str(sw.explain(compiled, w))
    with sw.no_grad():
        report = sw.explain(compiled, w)
    assert len(report.launches) == 1 and not report.result.requires_grad


def test_a_history_that_an_argument_would_lose_is_refused():
    w, out = leaf("cpu"), sw.zeros((3, 4))
    compiled = sw.compile(lambda x: x.copy_(w * 2).shape)
    with pytest.raises(sw.CompileError, match="lose its history"):
        compiled(out)
    with sw.no_grad():
        compiled(out)
    assert_same(out, read(w.detach() * 2))


def test_a_leafs_hooks_and_what_they_read_are_followed(traces):
    w, gain = sw.ones(1).requires_grad_(), 2

    @sw.compile
    def gradient():
        w.grad = None
        (w * w).sum().backward()
        return w.grad

    assert gradient().item() == 2
    handle = w.register_hook(lambda g: g * gain)
    assert [gradient().item() for _ in range(4)] == [4] * 4 and len(traces) == 3
    gain = 3
    assert gradient().item() == 6
    handle.remove()
    assert gradient().item() == 2


def test_a_write_in_a_replay_is_noticed_by_backward():
    x, w = sw.ones(3), sw.ones(3).requires_grad_()
    overwrite = sw.compile(lambda: x.mul_(2))
    overwrite()
    loss = (x * w).sum()
    overwrite()
    with pytest.raises(RuntimeError, match="in place"):
        loss.backward()


def test_freezing_a_captured_leaf_is_seen():
    a, b = leaf("cpu"), leaf("cpu", 1)

    @sw.compile
    def step():
        a.grad = b.grad = None
        (a * b).sum().backward()

    step()
    b.requires_grad_(False)
    step()
    assert b.grad is None and a.grad.tolist() == b.tolist()


def test_a_compiled_module_follows_its_mode_and_weights():
    module = sw.nn.Sequential(sw.nn.Linear(4, 50), sw.nn.Dropout(0.5))
    compiled, x = sw.compile(module), sw.ones((2, 4))
    with sw.no_grad():
        assert (compiled(x) != compiled(x)).any()
        compiled.eval()
        next(compiled.parameters()).mul_(2)
        assert_same(compiled(x), read(module(x)))
        module[0] = sw.nn.Linear(4, 3)
        assert_same(compiled(x), read(module(x)))

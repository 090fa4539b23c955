"""What scripts written for PyTorch do with gradients: hooks, `.data`, and the short methods."""

import warnings

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch, nn
from stridewise.nn import functional as F
from stridewise.tape.modes import state


def leaf(*values, device=None):
    return sw.asarray(list(map(float, values)), device=device, requires_grad=True)


@pytest.mark.parametrize("watched", ["leaf", "result", "view"])
def test_a_hook_sees_the_sum_of_all_uses_once_and_may_replace_it(watched, device):
    x, seen, factor = leaf(1, 2, device=device), [], sw.full(2, 10.0, device=device)
    y = {"leaf": x, "result": x * 1, "view": x[:]}[watched]
    y.register_hook(seen.append)
    handle = y.register_hook(lambda g: g.mul_(factor))
    loss = (y * 2).sum() + y.sum() + y[0]
    loss.backward(retain_graph=True)
    assert [g.tolist() for g in seen] == [[4, 3]] and x.grad.tolist() == [40, 30]
    assert sw.autograd.grad(loss, y, retain_graph=True)[0].tolist() == [40, 30]
    handle.remove()
    loss.backward()
    assert x.grad.tolist() == [44, 33]


def test_what_a_hook_returns_is_never_written_to():
    x, given = leaf(1, 2), sw.ones(2)
    y = x * 1
    z = y.view(2)
    z.register_hook(lambda g: given)
    x.register_hook(lambda g: given)
    (y * 2 + z).sum().backward()
    x.grad *= 3
    assert given.tolist() == [1, 1]


@pytest.mark.parametrize(("found", "error"), [(1.0, TypeError), (sw.ones(1), ValueError)])
def test_a_hook_must_return_a_gradient_that_fits(found, error):
    x = leaf(1, 2)
    x.register_hook(lambda g: found)
    with pytest.raises(error, match="a hook"):
        x.sum().backward()


def test_a_retained_gradient_adds_up_and_is_that_of_the_latest_values(device):
    x = leaf(1, 2, device=device)
    y = x * 1
    with pytest.warns(UserWarning, match="retain_grad"):
        assert y.grad is None
    y.retain_grad()
    y *= 2
    for count in (1, 2):
        (y * 3).sum().backward(retain_graph=True)
        assert (y.grad.tolist(), x.grad.tolist()) == ([3 * count] * 2, [6 * count] * 2)
    y.grad = None
    assert y.grad is None


@pytest.mark.parametrize("write", [lambda v: v.mul_(2), lambda v: v[:1].fill_(0), lambda v: v.add_(leaf(1))])
def test_a_view_made_under_no_grad_passes_no_gradient_and_takes_no_write(write):
    x = leaf(1, 2, 3)
    y = x * 1
    with sw.no_grad():
        view = y[1:]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        write(view)
    (y.sum() + view[1:].sum()).backward()
    assert x.grad.tolist() == [1, 1, 1]
    view.requires_grad_().sum().backward()
    assert view.grad.tolist() == [1, 1]


def test_a_frozen_parameter_does_not_turn_into_a_result():
    live, average = nn.Linear(1, 1), nn.Linear(1, 1).requires_grad_(False)
    with pytest.raises(RuntimeError, match="no_grad"):
        average.weight.add_(live.weight)
    assert list(average.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize(
    ("op", "call"),
    [
        ("scaled_dot_product_attention", lambda x, t: F.scaled_dot_product_attention(x, x, x, scale=t)),
        ("leaky_relu", F.leaky_relu),
        ("softplus", F.softplus),
        ("dropout", F.dropout),
        ("layer_norm", lambda x, t: F.layer_norm(x, 2, eps=t)),
        ("smooth_l1_loss", lambda x, t: F.smooth_l1_loss(x, x, beta=t)),
    ],
)
def test_an_option_refuses_a_tensor_whose_gradient_it_would_lose(op, call):
    option = leaf(0.5)[0]
    with pytest.raises(TypeError, match=f"{op}: .* no gradient"):
        call(sw.ones((2, 2)), option)
    assert float(option) == 0.5


def test_data_is_changed_in_place_or_swapped(device):
    p = nn.Parameter(sw.ones(2, device=device))
    p.data -= 0.5
    kept, doubled = p.data, sw.compile(lambda: p.detach() * 2)
    assert doubled().tolist() == [1, 1]
    loss, p.data = (p * p).sum(), sw.zeros(2, device=device)
    assert doubled().tolist() == [0, 0] and isinstance(p, nn.Parameter) and p.requires_grad
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()
    p.data = kept
    assert doubled().tolist() == [1, 1]


def test_what_data_refuses():
    p, plain = leaf(1, 2), sw.ones(2)
    view, plain.data = plain[1:], sw.zeros(2)
    for error, action in [
        (TypeError, lambda: setattr(p, "data", np.ones(2))),
        (ValueError, lambda: setattr(p, "data", sw.ones(3))),
        (ValueError, lambda: setattr(p, "data", sw.arange(2))),
        (RuntimeError, lambda: setattr(p * 1, "data", plain)),
        (RuntimeError, sw.compile(lambda: setattr(p, "data", plain))),
        (RuntimeError, lambda: view.copy_(p[0])),
    ]:
        with pytest.raises(error, match="data"):
            action()


def test_assigning_data_after_every_step_traces_nothing():
    p = leaf(1, 2)
    optimiser = sw.optim.SGD([p], lr=1 / 64, maximize=True)
    with warnings.catch_warnings(action="error"):
        for _ in range(40):
            optimiser.zero_grad()
            p.sum().backward()
            optimiser.step()
            p.data = p.data.clamp(0, 2)
    assert p.tolist() == [1 + 40 / 64, 2]


def test_no_grad_decorates_without_parentheses():
    assert not sw.no_grad(lambda: leaf(1) * 2)().requires_grad


def test_short_methods(device):
    x = sw.arange(10.0, device=device).view(2, 5)
    casts = x.half(), x.bfloat16(), x.double(), x.bool(), x.int(), x.long()
    assert [y.dtype.name for y in casts] == ["float16", "bfloat16", "float64", "bool", "int32", "int64"]
    assert x.float() is x and (x.dim(), x.numel(), x.t().shape) == (2, 10, (5, 2))
    like = x.long().new_zeros(1, 10)
    assert (like.dtype, like.device, x.view_as(like).shape) == (sw.int64, device, (1, 10))
    assert sw.ones(1).type_as(like).expand_as(x).shape == (2, 5)
    assert [y.tolist() for y in x[0].split(2)] == [[0, 1], [2, 3], [4]]
    assert [y.shape[1] for y in (*x.split([1, 0, 4], -1), *x.chunk(2, 1))] == [1, 0, 4, 3, 2]
    assert [len(x[:0].chunk(3)), len(x[:0].split(3)), len(x.unbind(1))] == [3, 1, 5]
    assert x.clamp_(max=6)[1].tolist() == [5, 6, 6, 6, 6] and not x.zero_().any()
    assert 2 <= x.uniform_(2, 3).min() < x.max() <= 3 and x.normal_(-100, 1).max() < -90
    for wrong in (lambda: x.split([1, 2]), lambda: x.split(0), lambda: x.chunk(0), lambda: x[None].t()):
        with pytest.raises(ValueError):
            wrong()


class Pair(sw.autograd.Function):
    """Its second result is a view of its first, its third is a constant, and it scribbles on a gradient."""

    @staticmethod
    def forward(ctx, x):
        y, constant = x * 2, x * 1
        ctx.mark_non_differentiable(constant)
        return y, y[:1], constant

    @staticmethod
    def backward(ctx, whole, first, _):
        whole[:1] += first
        return whole.mul_(2)


def test_a_functions_results_and_gradients_share_memory_with_nothing():
    x, other = leaf(1, 2), leaf(0, 0)
    whole, first, constant = Pair.apply(x)
    whole += other * 1
    whole *= 3
    sw.autograd.backward([whole, first], [sw.ones(2), None])
    assert (first.item(), constant.requires_grad) == (2, False)
    assert (x.grad.tolist(), other.grad.tolist()) == ([8, 6], [3, 3])


def test_a_function_may_recompute_and_run_a_backward_pass_of_its_own():
    weight, x = leaf(3), leaf(2)

    class Recomputed(sw.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * weight

        @staticmethod
        @sw.enable_grad
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            sw.autograd.backward(x * weight, g)
            return x.grad

    Recomputed.apply(Recomputed.apply(x)).backward()
    assert (x.grad.item(), weight.grad.item()) == (9, 12)


@pytest.mark.parametrize("make", [sw.autocast, sw.no_grad, sw.autograd.detect_anomaly])
def test_a_block_can_be_kept_nested_and_used_again(make):
    def modes():
        return dispatch.current_cast(), sw.is_grad_enabled(), state.finds_anomalies

    block, outside = make(), modes()
    for _ in range(2):
        with block:
            with pytest.raises(KeyError), block:
                raise KeyError
            assert outside != modes() == block(modes)()
        assert modes() == outside


def test_a_compiled_step_follows_a_parameters_hooks_as_they_come_and_go():
    p = leaf(1, 2)

    @sw.compile
    def step():
        p.grad = None
        (p * 2).sum().backward()

    def gradient():
        step()
        step()
        return p.grad.tolist()

    assert gradient() == [2, 2]
    handle = p.register_hook(lambda g: g * 2)
    assert gradient() == [4, 4]
    handle.remove()
    assert gradient() == [2, 2]

"""What is recorded, what is refused, and what is freed."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise.layout import TrackedLayout
from stridewise.nn.parameter import Parameter
from stridewise.tape import modes


def leaf(*values, device=None):
    return sw.asarray(list(map(float, values)), device=device, requires_grad=True)


def test_gradients_add_up_until_they_are_cleared(device):
    x = leaf(1, 2, device=device)
    for expected in ([2, 4], [4, 8]):
        (x * x).sum().backward()
        assert x.grad.tolist() == expected
    x.grad = None
    (x * 3).backward([1, 2])
    assert x.grad.tolist() == [3, 6] and not x.grad.requires_grad


def test_each_gradient_has_writeable_memory_of_its_own():
    x, y, z, weights = leaf(1, 2), leaf(3, 4), leaf(5), sw.ones(2)
    (x + y).backward(weights)
    sw.concat([z, z.detach()]).sum().backward()
    x.grad *= 5
    z.grad *= 5
    assert (x.grad.tolist(), y.grad.tolist(), weights.tolist()) == ([5, 5], [1, 1], [1, 1])


def test_a_gradient_lies_in_memory_as_its_leaf_does():
    w, turned = sw.ones((3, 4), requires_grad=True), sw.ones((3, 4)).T.requires_grad_()
    (sw.ones((5, 4)) @ w.T @ turned.T).sum().backward()
    assert (w.grad.stride(), turned.grad.stride()) == (w.stride(), turned.stride())


def test_which_results_require_a_gradient():
    x = leaf(1, 2)
    assert type(x * 2) is sw.Tensor and (x * 2).requires_grad and not (x * 2).is_leaf
    with sw.no_grad():
        quiet = x * 2
        with sw.enable_grad():
            assert (x * 2).requires_grad
    for y in (quiet, x.detach(), x > 1, x.argmax(), sw.zeros_like(x), x.astype(sw.int32)):
        assert y.is_leaf and not y.requires_grad
    assert not sw.no_grad()(lambda: x * 2)().requires_grad
    with sw.set_grad_enabled(False):
        assert not sw.is_grad_enabled()
    assert sw.is_grad_enabled() and not (x.requires_grad_(False) * 2).requires_grad


def test_factories_make_leaves():
    like, on = sw.ones(2), {"requires_grad": True}
    made = [sw.full(2, 1.0, **on), sw.arange(2.0, **on), sw.linspace(0, 1, **on), sw.asarray(like, **on)]
    made += [f(2, **on) for f in (sw.zeros, sw.ones, sw.empty, sw.eye, sw.random.rand, sw.random.randn)]
    made += [f(like, **on) for f in (sw.zeros_like, sw.ones_like, sw.empty_like)]
    assert all(x.requires_grad and x.is_leaf for x in made) and not like.requires_grad


def test_no_grad_belongs_to_one_thread_and_threads_share_a_leaf():
    x = leaf(1)

    def work():
        for _ in range(200):
            (x * 2).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    with sw.no_grad():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert x.grad.item() == 1600


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda x: sw.arange(3).requires_grad_(), TypeError, "only real floats"),
        (lambda x: sw.ones(2, sw.complex64, requires_grad=True), TypeError, "only real floats"),
        (lambda x: (x * 2).requires_grad_(False), RuntimeError, "detach"),
        (lambda x: x.backward(), ValueError, "not one number"),
        (lambda x: x.backward([1.0]), ValueError, "shape"),
        (lambda x: x.detach().sum().backward(), RuntimeError, "requires no gradient"),
        (lambda x: x.sum().backward(create_graph=True), NotImplementedError, "first derivatives"),
        (lambda x: setattr(x, "grad", sw.ones(3)), ValueError, "doesn't fit"),
        (lambda x: x.add_(1), RuntimeError, "no_grad"),
        (lambda x: x[1:].fill_(1), RuntimeError, "no_grad"),
        (lambda x: sw.ones(4).view(2, 2).requires_grad_()[0].fill_(1), RuntimeError, "no_grad"),
        (lambda x: sw.zeros(2, sw.complex64).real.copy_(x), NotImplementedError, "view"),
        (lambda x: x.numpy(), RuntimeError, "detach"),
        (lambda x: np.from_dlpack(x), RuntimeError, "detach"),
        (lambda x: np.add(x, 1, out=np.ones(2, "f")), RuntimeError, "detach"),
        (lambda x: np.median(x), RuntimeError, "detach"),
        (lambda x: sw.asarray([x[0], x[1]]), RuntimeError, "detach"),
        (lambda x: sw.linspace(x[0], 2), RuntimeError, "detach"),
        (lambda x: copy.deepcopy(x * 2), RuntimeError, "detach"),
        (lambda x: abs(x * 1j).sum().backward(), NotImplementedError, "complex"),
        (lambda x: sw.linalg.qr(x[:, None]).R.sum().backward(), NotImplementedError, "qr"),
        (lambda x: x.view(sw.float16).sum().backward(), NotImplementedError, "view_dtype"),
        (lambda x: sw.linalg.svd(x[None]).U.sum().backward(), NotImplementedError, "vectors"),
    ],
)
def test_no_gradient_is_lost_in_silence(action, error, words):
    with pytest.raises(error, match=words):
        action(leaf(1, 2))


@pytest.mark.parametrize(
    "change",
    [
        lambda y, plain: y.mul_(2),
        lambda y, plain: y.detach()[0, ...].fill_(0),
        lambda y, plain: plain.add_(1),
        lambda y, plain: sw.no_grad()(y.fill_)(1),
    ],
)
def test_changing_a_saved_tensor_raises(change):
    y, plain = leaf(1, 2).exp(), sw.ones(2)
    loss = (y * plain.expand(3, 2)[0]).sum()
    change(y, plain)
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_an_operand_that_no_formula_reads_may_change():
    x = leaf(1, 2)
    y = x + 1
    loss = (y * 3).sum()
    y *= 0
    loss.backward()
    assert x.grad.tolist() == [3, 3]


def test_a_second_pass_needs_the_graph_retained():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_memory_is_freed_by_backward_or_with_the_result_and_needs_no_collector():
    x = sw.ones(1 << 16, requires_grad=True)
    gc.disable()
    try:
        with sw.memory.scope() as scope:
            loss = x.exp().tanh().mul(2).exp_().sum()
            assert scope.live_bytes >= 3 * x.nbytes
            loss.backward()
            assert scope.live_bytes < 1.1 * x.nbytes
            x.grad = None
            y = x.exp()[1:] * 1
            y[0] = y[1].exp()
            del y
            assert scope.live_bytes < 100
        watched = weakref.ref(x)
        del x
        assert watched() is None
    finally:
        gc.enable()


def test_a_chain_of_100000_ops():
    x = y = leaf(1)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    assert x.grad.item() == 1
    del y


def test_a_loop_over_slices_fills_one_buffer():
    x = sw.ones((50, 2), requires_grad=True)
    report = sw.explain(sum(row.sum() for row in x * 2).backward)
    assert x.grad.tolist() == [[2, 2]] * 50
    assert sum("[50, 2]" in launch.operands for launch in report.launches) == 1


def test_hooks_see_plain_primitives_in_both_passes():
    calls, x = [], leaf(1, 2)
    with dispatch.hook(lambda call, proceed: calls.append(call) or proceed()):
        (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4]
    assert [call.primitive.name for call in calls].count("multiply") == 3
    assert not any(type(item) is TrackedLayout for call in calls for item in call.key)


def test_an_observer_hears_of_each_use_of_a_gradient():
    heard, x = [], leaf(1)
    with modes.observing(lambda tensor, is_write: heard.append((tensor is x, is_write))):
        x.grad = None
        (x * 2).backward()
        assert x.grad.item() == 2
    assert heard == [(True, True), (True, False), (True, True), (True, False)]


def test_copies_and_pickles_of_a_parameter_are_parameters():
    p = Parameter(sw.ones(2))
    assert type(p) is sw.Tensor and not isinstance(p * 1, Parameter) and not isinstance(leaf(1), Parameter)
    for other in (copy.deepcopy(p), pickle.loads(pickle.dumps(p))):
        assert isinstance(other, Parameter) and other.requires_grad and other.data_ptr() != p.data_ptr()
    assert repr(p) == "Tensor([1., 1.], dtype=float32, requires_grad=True)"

"""Calls that leave a history behind give eager's gradients: the first, which is traced, and later ones."""

from types import SimpleNamespace

import pytest

import stridewise as sw

STORIES = []


def story(function):
    """Given `wrap` and a leaf, it gives a step: from a plain tensor to what is compared."""
    STORIES.append(function)
    return function


def backward(y, *leaves):
    y.sum().backward()
    return y, *[x.grad for x in leaves]


@story
def an_argument_that_was_written_before(wrap, w):
    run = wrap(lambda x: x * w * x[::-1])
    return lambda x: backward(run(x.mul_(2)), w)


@story
def an_argument_that_is_written_inside(wrap, w):
    run = wrap(lambda x: x.mul_(2) * w)
    return lambda x: (*backward(run(x), w), x)


@story
def an_argument_that_is_written_before_backward(wrap, w):
    run = wrap(lambda x: x * w)
    return lambda x: (y := run(x), x.add_(1), backward(y, w))[2]


@story
def a_broadcast_argument_that_is_written_before_backward(wrap, w):
    run = wrap(lambda x: x.expand(2, 3) * w)
    return lambda x: (y := run(x), x.add_(1), backward(y, w))[2]


@story
def a_result_that_is_written_before_backward(wrap, w):
    run = wrap(lambda x: sw.exp(x * w))
    return lambda x: (y := run(x), y.detach().add_(1), backward(y, w))[2]


@story
def a_saved_value_that_is_written_inside(wrap, w):
    run = wrap(lambda x: (x * w, x.add_(1))[0])
    return lambda x: backward(run(x), w)


@story
def arguments_that_share_memory(wrap, w):
    run = wrap(lambda a, b: (a.add_(1), b * w)[1])
    return lambda x: (*backward(run(x, x), w), x)


@story
def a_float_argument(wrap, w):
    run = wrap(lambda x, rate: {"y": x * w ** (rate * 2) * rate, "rate": rate / 2})
    return lambda x: (*backward((found := run(x, x[0].item()))["y"], w), found["rate"])


@story
def a_result_and_its_view_that_is_written_later(wrap, w):
    run = wrap(lambda x: (y := x + w, y[1:]))
    return lambda x: (both := run(x), both[1].mul_(w[1:]), backward(both[0], w))[2]


@story
def a_view_of_a_leaf(wrap, w):
    run = wrap(lambda v: v[1:])
    return lambda x: backward(run(w) * x[1:], w)


@story
def a_mix_of_results(wrap, w):
    run = wrap(lambda x: (x * w, x, w, x + 1))
    return lambda x: (*(found := run(x)), *backward(found[0] * found[2] * found[3], w))


@story
def a_result_inside_an_object(wrap, w):
    run = wrap(lambda x: SimpleNamespace(y=x * w))
    return lambda x: backward(run(x).y, w)


@story
def a_result_that_is_stored(wrap, w):
    box = SimpleNamespace()
    run = wrap(lambda x: setattr(box, "y", x + w))
    return lambda x: (run(x), backward(box.y, w))[1]


@story
def a_sum_in_a_captured_tensor(wrap, w):
    total = sw.zeros(3)
    run = wrap(lambda x: total.add_(x + w).shape)
    return lambda x: (run(x), backward(total, w))[1]


@story
def a_write_into_part_of_a_captured_tensor(wrap, w):
    rows = sw.zeros((2, 3))
    run = wrap(lambda x: rows[0].add_(x + w).shape)
    return lambda x: (run(x), backward(rows, w))[1]


@story
def a_captured_result_that_is_overwritten(wrap, w):
    hidden = w + 1
    run = wrap(lambda x: hidden.add_(hidden + x).shape)
    return lambda x: (run(x), backward(hidden, w))[1]


@story
def a_captured_result_whose_history_is_freed(wrap, w):
    hidden = w * w
    run = wrap(lambda x: (hidden * x).sum().backward())
    return lambda x: (run(x), w.grad)


@story
def a_history_that_is_retained(wrap, w):
    run = wrap(lambda x: ((y := (x * w * w).sum()).backward(retain_graph=True), y)[1])
    return lambda x: backward(run(x), w)


@story
def a_new_leaf(wrap, w):
    run = wrap(lambda x: (x * 2).requires_grad_())
    return lambda x: backward((y := run(x)) * y, y)


@story
def a_leaf_under_no_grad_that_is_undone(wrap, w):
    run = wrap(sw.enable_grad(lambda v, x: v * x))
    return lambda x: backward(sw.no_grad(run)(w, x), w)


@story
def a_result_under_no_grad_that_is_undone(wrap, w):
    run = wrap(sw.enable_grad(lambda v, x: (v * x).sum().backward()))
    return lambda x: (sw.no_grad(run)(w * x, x), w.grad)


@story
def a_gradient_that_is_read_under_no_grad(wrap, w):
    run, other = wrap(lambda v: v.sub_(v.grad).shape), sw.ones(3).requires_grad_()
    return lambda x: (backward(w * other * x), sw.no_grad(run)(w), sw.no_grad(run)(other), w, other)[3:]


@story
def a_leaf_that_is_returned_under_no_grad(wrap, w):
    run = wrap(lambda v: (v, v.requires_grad))
    return lambda x: (*backward((found := sw.no_grad(run)(w))[0] * x, w), found[1])


@story
def a_leaf_that_is_unfrozen(wrap, w):
    run = wrap(lambda x: x * w)
    return lambda x: (w.requires_grad_(False), run(x), w.requires_grad_(), *backward(run(x), w))[3:]


@story
def a_hook_and_a_retained_gradient(wrap, w):
    def function(x):
        (y := x * w).register_hook(lambda g: g * x)
        y.retain_grad()
        return y, y * y

    run = wrap(function)
    return lambda x: backward((found := run(x))[1], w, found[0])


@story
def a_layer_with_dropout_and_statistics(wrap, w):
    layer = sw.nn.Sequential(sw.nn.BatchNorm1d(1), sw.nn.Dropout(0.5))
    run = wrap(layer)
    return lambda x: (*backward(run(x[:, None]), layer[0].weight), layer[0].running_mean)


@story
def a_captured_tensor_that_is_written_and_then_saved(wrap, w):
    state = sw.ones(3)
    run = wrap(lambda x: state.add_(x) * w)
    return lambda x: backward(run(x), w)


@story
def a_leaf_that_is_unfrozen_inside(wrap, w):
    other = sw.ones(3)

    def function(x):
        w.grad = other.grad = None
        (w * other * x).sum().backward()
        other.requires_grad_()

    run = wrap(function)
    return lambda x: (run(x), w.grad, other.grad)


def outcomes(story, wrap):
    sw.random.seed(0)
    step, found = story(wrap, sw.asarray([1.0, 2.0, 3.0]).requires_grad_()), []
    for start in range(1, 4):
        try:
            results = step(sw.arange(start, start + 3, dtype=sw.float32))
        except RuntimeError as error:
            return [*found, str(error)]
        found.append([(x.tolist(), x.requires_grad) if isinstance(x, sw.Tensor) else x for x in results])
    return found


@pytest.mark.parametrize("story", STORIES)
def test_each_call_does_as_an_eager_one(story):
    assert outcomes(story, sw.compile) == outcomes(story, lambda function: function)


@pytest.mark.parametrize("function", [lambda x: x * x, lambda x: x.sum().backward()])
def test_making_an_argument_a_leaf_is_refused(function):
    with pytest.raises(sw.CompileError, match="on an argument"):
        sw.compile(lambda x: function(x.requires_grad_()))(sw.ones(3))
    sw.compile(lambda x: function(x.detach().requires_grad_()))(sw.ones(3))


def test_leaves_under_no_grad_share_a_trace(traces):
    compiled = sw.no_grad(sw.compile(lambda v: v * 2))
    assert [compiled(sw.full((1,), i / 2).requires_grad_()).item() for i in range(3)] == [0, 1, 2]
    assert len(traces) == 1


def test_freezing_a_leaf_for_part_of_a_step_costs_no_trace(traces):
    a, b = sw.ones(1).requires_grad_(), sw.ones(1).requires_grad_()

    @sw.compile
    def step():
        a.grad = None
        (a * b.requires_grad_(False)).sum().backward()
        b.requires_grad_()

    assert [step() or (a.grad.item(), b.grad) for _ in range(3)] == [(1, None)] * 3 and len(traces) == 1


def test_a_leaf_that_is_updated_and_returned_under_no_grad_is_fused():
    w, update = sw.ones(3).requires_grad_(), sw.no_grad(sw.compile(lambda v: v.mul_(2).add_(1)))
    assert update(w) is w
    assert len(sw.explain(update, w).launches) == 1 and w.tolist() == [7] * 3

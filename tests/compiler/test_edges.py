"""Odd shapes, dtypes and ops, and calls that are cut short."""

import copy

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional as F
from support.arrays import assert_same, read, small


def assigned(x):
    y = x + 1
    y[...] = y * 2
    y[y > 2] = 0
    return y


FUNCTIONS = {
    "a reduction broadcast back": lambda x: x - x.sum(),
    "itself": lambda x: x,
    "writes": assigned,
    "joins": lambda x: sw.concat([x.reshape(-1), x.reshape(-1)[:0], sw.stack([x, x]).reshape(-1)]),
    "a product": lambda x: x.reshape(-1) @ x.reshape(-1) + 1,
    "contractions": lambda x: sw.einsum("...,...->...", x, x) + sw.vecdot(x.reshape(-1), x.reshape(-1)),
    "padding": lambda x: F.pad(x.reshape(-1), (1, 2), value=2) * 2,
    "NumPy's functions": lambda x: np.where(np.abs(x) > 1, np.sum(x), x) * np.float32(2),
    "copies": lambda x: copy.deepcopy(x).add_(1) + copy.copy(x),
    "another dtype's view": lambda x: (x + 1).reshape(-1).view(sw.uint8) + 1,
    "unwritten memory": lambda x: sw.empty_like(x).copy_(x),
}


def check(function, x):
    compiled = sw.compile(function)
    for _ in range(3):  # a trace, a replay, and the quick path
        assert_same(compiled(x), read(function(x)))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tensors_with_one_element_or_none(name, shape):
    check(FUNCTIONS[name], sw.full(shape, 2.0))


@pytest.mark.parametrize("dtype", ["complex64", "bfloat16", "bool"])
def test_contractions_of_other_dtypes(device, dtype):
    def function(x):
        return sw.einsum("ik,jk->ji", x, x) * sw.vecdot(x * x, x)

    check(function, sw.asarray(small((3, 5), dtype), device=device))


def test_an_interrupted_trace_leaves_nothing_behind():
    w, interrupts = sw.ones(2).requires_grad_(), [KeyboardInterrupt]

    @sw.compile
    def step(x):
        x += 1
        (w * x).sum().backward()
        if interrupts:
            raise interrupts.pop()

    x = sw.ones(2)
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert w.grad is None and x.tolist() == [1, 1]
    step(x)
    assert w.grad.tolist() == [2, 2]


def test_values_placed_under_a_mask_are_counted_at_each_replay():
    @sw.compile
    def replaced(x, values):
        y = x + 1
        y[y > 2] = values * 2
        return y - 1

    assert replaced(sw.arange(4), sw.asarray([5, 6])).tolist() == [0, 1, 9, 11]
    assert replaced(3 - sw.arange(4), sw.asarray([5, 6])).tolist() == [9, 11, 1, 0]
    with pytest.raises(ValueError, match="assign"):
        replaced(sw.arange(4) + 1, sw.asarray([5, 6]))

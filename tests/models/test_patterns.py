"""Layers are recognised however they are spelled, and their near misses are not."""

import inspect

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise.models import Model
from stridewise.models.patterns import recognising
from stridewise.models.program import Block, Input, Program, Step
from stridewise.nn import functional as F
from support.onnx_models import kernels_of

LEAST = float(np.finfo(np.float32).min)


def model_of(function):
    names = list(inspect.signature(function).parameters)
    return Model(
        Program([Input(x) for x in names], {}, Block(names, [Step("f", function, names, ["y"])], ["y"]))
    )


def guarded(weights):
    return sw.where(weights.isnan(), 0.0, weights)


def changed_in_place(q, k, v, mask, bias):
    scores = q @ k.mT
    scores += bias
    return scores.softmax(-1) @ v


ATTENTION = {
    "divided": lambda q, k, v, mask, bias: (q @ k.mT / 2 + bias).softmax(-1) @ v,
    "prescaled": lambda q, k, v, mask, bias: (bias + (q * 0.5) @ (0.7 * k.mT)).softmax(3) @ v,
    "two masks": lambda q, k, v, mask, bias: (sw.where(mask, q @ k.mT, LEAST) + bias).softmax(-1) @ v,
    "a blind query": lambda q, k, v, mask, bias: sw.where(mask, q @ k.mT, -sw.inf).softmax(-1) @ v,
    "a blind batch": lambda q, k, v, mask, bias: (q @ k.mT + sw.where(bias > 9, 0, -sw.inf)).softmax(-1) @ v,
    "a fill over a mask": lambda q, k, v, mask, bias: (
        sw.where(mask, q @ k.mT + sw.where(bias > 0, 0, LEAST), LEAST).softmax(-1) @ v
    ),
    "guarded": lambda q, k, v, mask, bias: guarded(sw.where(~mask, -sw.inf, q @ k.mT).softmax(-1)) @ v,
}
OTHER = {
    "another axis": lambda q, k, v, mask, bias: (q @ k.mT).softmax(-2) @ v,
    "a mild fill": lambda q, k, v, mask, bias: sw.where(mask, q @ k.mT, -1.0).softmax(-1) @ v,
    "a scaled mask": lambda q, k, v, mask, bias: ((q @ k.mT + bias) * 2).softmax(-1) @ v,
    "a wider mask": lambda q, k, v, mask, bias: (q[:1] @ k[:1].mT + bias).softmax(-1) @ v,
    "in place": changed_in_place,
}


@pytest.mark.parametrize("name", ATTENTION | OTHER)
def test_the_answer_is_that_of_the_separate_ops(name):
    random, function = np.random.default_rng(0), (ATTENTION | OTHER)[name]
    q, k, v = (random.standard_normal((2, 3, length, 8), np.float32) for length in (4, 5, 5))
    mask = np.tri(4, 5, -1, bool)  # the first query sees no key
    inputs = [sw.asarray(x) for x in (q, k, v, mask, random.standard_normal((2, 1, 1, 5), np.float32))]
    model = model_of(function)
    np.testing.assert_allclose(model(*inputs).numpy(), function(*inputs).numpy(), atol=1e-5)
    assert any("attention" in kernel for kernel in kernels_of(model, *inputs)) == (name in ATTENTION)


def standardised(x, axis=-1, power=2):
    centred = x - x.mean(axis, keepdims=True)
    return centred / ((centred**power).mean(axis, keepdims=True) + 1e-5).sqrt()


LAYERS = [
    ("layer_norm", lambda x, w, b: standardised(x) * w + b),
    ("layer_norm", lambda x, w, b: (standardised(x) + b) * w),
    ("layer_norm", lambda x, w, b: standardised(x) * w[:, None] + b),
    (None, lambda x, w, b: standardised(x, axis=0)),
    (None, lambda x, w, b: standardised(x, power=4)),
    ("gelu", lambda x, w, b: x * ((x / 2**0.5).erf() + 1) * 0.5),
    ("gelu", lambda x, w, b: (0.5 * x) * (1 + (x * 0.5**0.5).erf())),
    (None, lambda x, w, b: x * ((x / 1.5).erf() + 1) * 0.5),
    (None, lambda x, w, b: w * ((x / 2**0.5).erf() + 1) * 0.5),
]


@pytest.mark.parametrize(("layer", "function"), LAYERS)
def test_layers_are_recognised_exactly(layer, function):
    random, names = np.random.default_rng(0), set()
    inputs = [sw.asarray(random.standard_normal(shape, np.float32)) for shape in ((6, 6), 6, 6)]
    with dispatch.hook(lambda call, proceed: names.add(call.primitive.name) or proceed()), recognising():
        found = function(*inputs)
    np.testing.assert_allclose(found.numpy(), function(*inputs).numpy(), atol=1e-5)
    assert names & {"layer_norm", "gelu"} == {layer} - {None}


@pytest.mark.parametrize(
    ("amounts", "value", "is_merged"),
    [
        ((0, 1, 2, 0), 0, True),
        ((0, 1, 2, 0), 1, False),
        ((-1, 1), 0, False),
        ((0, 0, 0, 0, 0, 0, 1, 0), 0, False),
    ],
)
def test_zero_padding_joins_the_convolution(amounts, value, is_merged):
    def function(x, weight):
        return F.conv2d(F.pad(x, amounts, value=value), weight, padding=1)

    random = np.random.default_rng(0)
    inputs = [sw.asarray(random.standard_normal(shape, np.float32)) for shape in ((1, 2, 5, 6), (4, 2, 3, 3))]
    model = model_of(function)
    np.testing.assert_allclose(model(*inputs).numpy(), function(*inputs).numpy(), atol=1e-5)
    assert ("constant_pad" not in str(sw.explain(model, *inputs))) == is_merged

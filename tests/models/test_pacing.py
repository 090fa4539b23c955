"""When a model is traced, and that it gives the same without a trace."""

import gc
import weakref

import numpy as np
import pytest

import stridewise as sw
from stridewise.compiler.passes import folding
from stridewise.compiler.specialisation import Specialisation
from support.onnx_models import FILES, loaded, sample

WEIGHTS = np.arange(40, dtype=np.float32).reshape(2, 20)
DECLARED = f"float[2, 20] w = {{{', '.join(map(str, range(40)))}}}"
WHOLE = f"g (float[n, 2] a) => (y) <{DECLARED}> {{ t = MatMul(a, w) y = Neg(t) }}"
IN_PIECES = f"""g (float[n, 2] a) => (y) <{DECLARED}> {{
    top = ReduceMax <keepdims = 0> (a) is_set = Cast <to = 9> (top)
    y = If (is_set) <then_branch = yes () => (p) {{ t = MatMul(a, w) p = Neg(t) }},
                     else_branch = no () => (q) {{ q = MatMul(a, w) }}>
}}"""


@pytest.fixture
def traces(monkeypatch):
    """Gains an item at each trace."""
    seen, first_call = [], Specialisation.first_call
    monkeypatch.setattr(Specialisation, "first_call", lambda *given: (seen.append(1), first_call(*given))[1])
    return seen


def check(model, rows):
    a = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2) % 7
    assert model(a).tolist() == (-(a @ WEIGHTS)).tolist()


@pytest.mark.parametrize("text", [WHOLE, IN_PIECES], ids=["whole", "in pieces"])
def test_new_shapes_are_traced_only_once_they_recur(tmp_path, device, traces, text):
    model = loaded(tmp_path, text, device)
    check(model, 1)
    assert traces
    traces.clear()
    for rows in (2, 3, 4, 2, 3, 4):
        check(model, rows)
    assert not traces
    for _ in range(12):
        check(model, 2)
    assert traces
    traces.clear()
    check(model, 2)
    assert not traces


def test_large_shapes_and_those_to_be_explained_are_traced_at_once(tmp_path, traces):
    model = loaded(tmp_path, WHOLE)
    for rows in (1, 20_000):
        check(model, rows)
    launches = sw.explain(model, np.ones((3, 2), np.float32)).launches
    assert len(traces) == 3 and [x.kernel for x in launches][-1:] == ["matmul.constant"]


def test_convolutions_and_half_types_are_always_traced(tmp_path, traces):
    images, halves = (
        loaded(tmp_path, "g (float[n, 1, 3] a) => (y) <float[1, 1, 1] w = {2}> { y = Conv(a, w) }"),
        loaded(tmp_path, "g (float16[n, 1, 3] a) => (y) { y = Add(a, a) }"),
    )
    for rows in (1, 2):
        assert images(np.ones((rows, 1, 3), "float32")).tolist() == [[[2] * 3]] * rows
        assert halves(np.ones((rows, 1, 3), "float16")).tolist() == [[[2] * 3]] * rows
    assert len(traces) == 4


def test_an_exported_decoder_gives_the_same_without_a_trace(traces):
    model, (inputs, answers) = sw.load_model(FILES / "decoder-dynamo.onnx"), sample("decoder")
    model(**{name: np.repeat(x, 2, axis=-1)[..., ::2] for name, x in inputs.items()})  # other strides
    for result, answer in zip(model(**inputs), answers, strict=True):
        np.testing.assert_allclose(result.numpy(), answer, atol=1e-5)
    assert len(traces) == 1


def test_weights_are_packed_once_for_both_paths_and_go_with_the_model(tmp_path, monkeypatch):
    model, packed, evaluated = loaded(tmp_path, WHOLE), [], folding.evaluated
    monkeypatch.setattr(folding, "evaluated", lambda *given: (packed.append(1), evaluated(*given))[1])
    weights = weakref.ref(model._program.constants["w"]._storage.owner.owner)
    gc.disable()
    try:
        for rows in (1, 2, 3):
            check(model, rows)
        assert len(packed) == 1
        del model
        assert weights() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "steps",
    [
        "y = MatMul(a, few)",
        "n = Shape <end = 1> (a) part = Slice(w, zero, n, one) y = MatMul(a, part)",
    ],
    ids=["made anew at each call", "sliced for each length"],
)
def test_packed_copies_do_not_pile_up(tmp_path, steps):
    numbers = "float[2, 1] few = {1, 2}, int64[1] zero = {0}, int64[1] one = {1}"
    model = loaded(tmp_path, f"g (float[n, 2] a) => (y) <{DECLARED}, {numbers}> {{ {steps} }}")
    for rows in range(1, 14):
        a = np.ones((rows, 2), np.float32)
        assert model(a).tolist() == (a @ ([[1], [2]] if "few" in steps else WEIGHTS[:, :rows])).tolist()
    assert sum(map(len, model._program.packings.values())) <= 8


def test_gradients_reach_an_input_without_a_trace(tmp_path):
    model, a = loaded(tmp_path, WHOLE), sw.ones((2, 2)).requires_grad_()
    check(model, 1)
    model(a).sum().backward()
    assert a.grad.tolist() == [(-WEIGHTS.sum(1)).tolist()] * 2

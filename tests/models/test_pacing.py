"""When a model is traced, and that it gives the same without a trace."""

import gc
import weakref

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import stridewise as sw
from stridewise import dispatch
from stridewise.compiler.passes import folding
from stridewise.compiler.specialisation import Specialisation
from stridewise.dispatch import Primitive
from support.onnx_models import FILES, loaded, parsed, sample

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
    for _ in range(30):
        check(model, 2)
    assert traces
    traces.clear()
    check(model, 2)
    assert not traces


def test_large_shapes_and_those_to_be_explained_are_traced_at_once(tmp_path, traces):
    model = loaded(tmp_path, WHOLE)
    for rows in (1, 100_000):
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


NORM = """mean = ReduceMean(x, last) centred = Sub(x, mean) squares = Pow(centred, two)
    variance = ReduceMean(squares, last) padded = Add(variance, eps) deviation = Sqrt(padded)
    unit = Div(centred, deviation) scaled = Mul(unit, row) y = Add(scaled, row)"""
ATTENTION = """turned = Transpose <perm = [0, 2, 1]> (x) product = MatMul(x, turned)
    scores = Div(product, {}) masked = Add(scores, {}) weights = Softmax(masked) y = MatMul(weights, x)"""
LENGTH = "size = Shape <start = 1, end = 2> (x) length = Cast <to = 1> (size) "
MASK = "tops = ReduceMax(x, last) mask = Transpose <perm = [0, 2, 1]> (tops) "
# The steps, and an op that must not run at shapes like the traced one.
WRITTEN_OUT = {
    "norm": (NORM, "sqrt"),
    "norm whose eps is a size": (LENGTH + NORM.replace("eps", "length"), None),
    "norm of a slice": ("part = Slice(x, zero, three, one) " + NORM.replace("(x,", "(part,"), "sqrt"),
    "gelu": ("a = Div(x, root) b = Erf(a) c = Add(b, unity) d = Mul(x, c) y = Mul(d, half)", "erf"),
    "linear": ("product = MatMul(x, square) y = Add(row, product)", "add"),
    "linear whose product is used": ("p = MatMul(x, square) q = Add(p, row) y = Mul(p, q)", None),
    "attention": (MASK + ATTENTION.format("two", "mask"), "softmax"),
    "attention scaled by length": (MASK + LENGTH + ATTENTION.format("length", "mask"), None),
    "repeats": (LENGTH + "a = Mul(x, length) b = Mul(x, length) c = Mul(x, two) y = Sum(a, b, c)", None),
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_layers_that_were_written_out_hold_for_other_shapes(tmp_path, monkeypatch, traces, name):
    (steps, replaced), random = WRITTEN_OUT[name], np.random.default_rng(0)
    row, square = (", ".join(map(str, random.uniform(-1, 1, size))) for size in (20, 400))
    numbers = f"""float[20] row = {{{row}}}, float[20, 20] square = {{{square}}}, float two = {{2}},
        float unity = {{1}}, float half = {{0.5}},
        float eps = {{0.001}}, float root = {{1.41421356}}, int64[1] last = {{-1}},
        int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] three = {{3}}"""
    graph = parsed(f"g (float[n, t, w] x) => (y) <{numbers}> {{ {steps} }}")
    model, reference = loaded(tmp_path, graph), ReferenceEvaluator(graph)
    planned, bind = set(), Primitive.bind
    for shape in (2, 3, 20), (1, 5, 20), (3, 7, 20):
        x = random.standard_normal(shape, np.float32)
        np.testing.assert_allclose(model(x).numpy(), reference.run(None, {"x": x})[0], atol=1e-4, rtol=1e-4)
        dispatch.forget_plans()
        monkeypatch.setattr(Primitive, "bind", lambda op, key: planned.add(op.name) or bind(op, key))
    assert len(traces) == 1 and replaced not in planned
    if "norm" in name:  # its weights broadcast over this, though a layer norm's don't
        x = random.standard_normal((1, 2, 1), np.float32)
        np.testing.assert_allclose(model(x).numpy(), reference.run(None, {"x": x})[0], atol=1e-4)
    if "linear" in name:
        with pytest.raises(ValueError, match="in the model's MatMul"):
            model(np.ones((1, 2, 3), np.float32))


def test_sizes_that_are_read_from_data_are_never_remembered(tmp_path):
    text = """g (float[n] a, int64[2] shape, int64 start) => (y, z) <int64 one = {1}, int64 six = {6}> {
        y = Reshape(a, shape) z = Range(start, six, one) }"""
    model = loaded(tmp_path, text)
    for shape in (2, 3), (3, 2), (2, 3), (1, 6):
        y, z = model(np.ones(6, np.float32), np.array(shape), np.array(shape[0]))
        assert y.shape == shape and z.tolist() == list(range(shape[0], 6))

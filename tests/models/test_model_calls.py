"""Calling a model: its inputs, their contracts and its results."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import stridewise as sw
from stridewise.models import Contract, stretches
from support.onnx_models import FILES, loaded

DIFFERENCE = "g (float[n, 2] a, float[n, 2] b) => (y) { y = Sub(a, b) }"
A, B = np.float32([[3, 5]]), np.float32([[1, 1]])


@pytest.fixture
def model(tmp_path):
    return loaded(tmp_path, DIFFERENCE)


def test_inputs_go_by_position_or_name(tmp_path, device):
    model, a = loaded(tmp_path, DIFFERENCE, device), sw.asarray(A, device=device)
    for y in (
        model(A, B),
        model(a, b=B),
        model(b=B, a=a),
        model([[3.0, 5.0]], B),
        model(A[:, ::-1].copy()[:, ::-1], B),
    ):
        assert (y.tolist(), y.dtype, y.device) == ([[2, 4]], sw.float32, device)
    assert (list(model.inputs), model.outputs) == (["a", "b"], ("y",))
    assert model.inputs["a"] == Contract("float32", ("n", 2))


@pytest.mark.parametrize(
    ("inputs", "named", "error", "message"),
    [
        ((A,), {}, TypeError, r"not given \['b'\]"),
        ((A, B, B), {}, TypeError, "was given 3"),
        ((A, B), {"a": A}, TypeError, "'a' was given twice"),
        ((A,), {"c": B}, TypeError, "'c' is none of the model's"),
        ((A, None), {}, TypeError, "'b' must be a tensor or an array"),
        ((A.astype("float64"), B), {}, TypeError, r"'a' must be float32, not float64.*astype"),
        ((A, B[0]), {}, ValueError, r"'b' must have shape \[n, 2\], not \[2\].*batch axis"),
        ((A.T, B), {}, ValueError, r"'a' must have shape \[n, 2\], not \[2, 1\]$"),
        ((A.repeat(2, 0), B.repeat(3, 0)), {}, ValueError, r"Sub, given float32\[2, 2\], float32\[3, 2\]"),
    ],
)
def test_a_wrong_call_names_its_cause(model, inputs, named, error, message):
    for _ in range(2):
        with pytest.raises(error, match=message):
            model(*inputs, **named)
        assert model(A, B).tolist() == [[2, 4]]


def test_channels_last_and_a_fixed_batch_get_hints(tmp_path):
    with pytest.raises(ValueError, match="channels must come first"):
        sw.load_model(FILES / "cnn-traced.onnx")(np.zeros((1, 8, 8, 3), np.float32))
    with pytest.raises(ValueError, match="batch size is fixed"):
        loaded(tmp_path, "g (float[1, 2] a) => (y) { y = Neg(a) }")(A.repeat(2, 0))


def test_a_tensor_on_another_device_is_not_moved(model):
    with pytest.raises(ValueError, match="'a' is on emulator and the model on cpu"):
        model(sw.asarray(A, device="emulator"), B)


def test_a_contract_narrows_shapes_and_checks_values_at_every_call(tmp_path):
    model = loaded(tmp_path, DIFFERENCE, contract={"a": Contract(shape=((1, 2), 2), values=(0, 5))})
    assert model(A, B).tolist() == [[2, 4]]
    for a, message in [
        (A + 1, r"values in 0\.\.5, not 4\.0\.\.6\.0"),
        (A * np.float32([1, np.nan]), "holds NaN"),
        (A.repeat(3, 0), r"shape \[1\.\.2, 2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(a, B)
    with pytest.raises(TypeError, match="must be float32"):
        model(A.astype(int), B)


def test_a_contract_can_open_a_size_that_the_file_fixed(tmp_path):
    model = loaded(tmp_path, "g (float[1, 2] a) => (y) { y = Neg(a) }", contract=Contract(shape=(None, 2)))
    assert model(A.repeat(2, 0)).tolist() == [[-3, -5]] * 2


@pytest.mark.parametrize("contract", [Contract(), [Contract()] * 3, {"c": Contract()}, {"a": "float32"}])
def test_a_contract_that_fits_no_input_is_refused(tmp_path, contract):
    with pytest.raises((TypeError, ValueError), match="contract: "):
        loaded(tmp_path, DIFFERENCE, contract=contract)


@pytest.mark.parametrize(
    "fields", [{"shape": (-1,)}, {"shape": ((3, 2),)}, {"shape": (1.5,)}, {"values": (1, 0)}]
)
def test_a_contract_that_nothing_meets_is_refused(fields):
    with pytest.raises(ValueError, match="Contract: "):
        Contract(**fields)


@pytest.mark.parametrize("last", ["Neg(a)", "NonZero(a)"], ids=["whole", "in pieces"])
def test_results_belong_to_the_caller(tmp_path, last):
    model = loaded(
        tmp_path,
        f"""g (float[n, 2] a) => (w, shape, same, turned, y, twin, spread, last)
        <float[2] w = {{1, 2}}, int64[2] size = {{2, 2}}> {{
            shape = Shape(a) same = Identity(a) turned = Transpose(a) y = Neg(a) twin = Identity(y)
            spread = Expand(y, size) last = {last}
        }}""",
    )
    a = A.copy()
    expected = [1, 2], [1, 2], [[3, 5]], [[3], [5]], [[-3, -5]], [[-3, -5]], [[-3, -5]] * 2
    for _ in range(3):
        for y, values in zip(model(a)[:-1], expected, strict=True):
            assert y.tolist() == values
            y[...] = 0
        assert a.tolist() == [[3, 5]]


@pytest.mark.parametrize("step", ["CumSum(mask, zero)", "Add(mask, mask)", "And(a, mask)", "Gather(a, a)"])
def test_an_op_is_not_given_a_dtype_that_onnx_does_not_define_it_for(tmp_path, step):
    text = f"g (float[n, 2] a) => (y) <int64 zero = {{0}}> {{ mask = Less(a, a) y = {step} }}"
    with pytest.raises(TypeError, match=f"(?s)doesn't define this op for.*{step.partition('(')[0]}"):
        loaded(tmp_path, text)(A)


def test_nested_loops_are_not_unrolled_past_a_limit(tmp_path, monkeypatch):
    def nested(depth, trips):
        step = f"y{depth} = Neg(x{depth})"
        for i in range(depth, 0, -1):
            body = f"body (int64 i{i}, bool c{i}, x{i}) => (d{i}, y{i}) {{ d{i} = Identity(c{i}) {step} }}"
            step = f'y{i - 1} = Loop <body = {body}> (n, "", x{i - 1})'
        return loaded(tmp_path, f"g (float[1, 2] x0) => (y0) <int64 n = {{{trips}}}> {{ {step} }}")

    assert "Neg" in str(nested(6, 60))  # which traces it
    monkeypatch.setattr(stretches, "MOST_UNROLLED_STEPS", 20)
    assert nested(3, 5)(A).tolist() == [[-3, -5]]


def test_memory_stays_flat(model):
    def allocated_after(calls):
        for _ in range(calls):
            model(A, B)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    model(A, B)
    tracemalloc.start()
    try:
        before = allocated_after(100)
        assert allocated_after(5000) - before < 5000
    finally:
        tracemalloc.stop()


def test_a_dropped_model_frees_its_weights_at_once(tmp_path):
    model = loaded(
        tmp_path, f"g (float[n, 2] a) => (y) <float[2, 20] w = {{1{', 2' * 39}}}> {{ y = MatMul(a, w) }}"
    )
    weights = weakref.ref(model._program.constants["w"]._storage.owner.owner)
    gc.disable()
    try:
        for _ in range(3):
            model(A)
        del model
        assert weights() is None
    finally:
        gc.enable()

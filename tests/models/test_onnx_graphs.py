"""Branches, loops, functions and shapes that depend on data, with the stretches between them compiled."""

from pathlib import Path

import numpy as np
import pytest

from stridewise.models.onnx import control
from stridewise.models.onnx.ops import OPS
from support.onnx_models import kernels_of, loaded, parsed

X = np.float32([1, -2, 3])
BRANCH = """g (float[n] x) => (y) <float zero = {0}, float two = {2}> {
    total = ReduceSum <keepdims = 0> (x)
    is_positive = Greater(total, zero)
    chosen = If (is_positive) <
        then_branch = a () => (r) { t = Mul(x, two) r = Add(t, two) },
        else_branch = b () => (r) { t = Neg(x) r = Sub(t, two) }>
    scaled = Mul(chosen, two)
    y = Add(scaled, two)
}"""
LOOP = """g (int64 count, float[n] x) => (y, trips) <float two = {2}, float most = {20}, bool yes = {1}> {
    y, trips = Loop (count, yes, x) <body = b (int64 i, bool go, float[n] v) => (again, w, int64 j) {
        w = Add(v, two)
        top = ReduceMax <keepdims = 0> (w)
        again = Less(top, most)
        j = Identity(i)
    }>
}"""


def test_each_call_takes_its_own_branch(tmp_path, device):
    model = loaded(tmp_path, BRANCH, device)
    for _ in range(2):
        assert model(X).tolist() == ((X * 2 + 2) * 2 + 2).tolist()
        assert model(-X).tolist() == ((X - 2) * 2 + 2).tolist()


def test_the_stretches_around_a_branch_are_fused(tmp_path):
    model = loaded(tmp_path, BRANCH)
    assert len(kernels_of(model, X)) <= 4  # of six ops
    assert "chosen = if is_positive:" in str(model)


def test_a_branch_on_a_shape_is_taken_while_tracing(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[n] x) => (y) <int64 three = {3}> {
            size = Size(x) is_three = Equal(size, three) twice = Add(x, x)
            y = If (is_three) <then_branch = a () => (r) { r = Neg(twice) },
                else_branch = b () => (r) { r = Identity(twice) }>
        }""",
    )
    assert (model(X).tolist(), model(X[:2]).tolist()) == ([-2, 4, -6], [2, -4])
    assert len(kernels_of(model, X)) == 1


@pytest.mark.parametrize(("count", "trips"), [(0, 0), (3, 3), (100, 9)])
def test_a_loop_ends_by_count_or_condition(tmp_path, device, count, trips):
    y, numbers = loaded(tmp_path, LOOP, device)(np.int64(count), X)
    assert (y.tolist(), numbers.tolist(), numbers.dtype) == (
        (X + 2 * trips).tolist(),
        [*range(trips)],
        np.int64,
    )


def test_a_long_loop_is_not_unrolled(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[n] x) => (y) <int64 count = {300}> {
            y = Loop (count, "", x) <body = b (i, go, v) => (go, w) {
                step = Cast <to = 1> (i) w = Add(v, step) }>
        }""",
    )
    assert model(X).tolist() == (X + sum(range(300))).tolist()


def test_scan_takes_axes_and_directions(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[2] start, float[2, n] x) => (total, totals) {
            total, totals = Scan (start, x) <num_scan_inputs = 1,
                scan_input_axes = [1], scan_output_axes = [-1],
                scan_input_directions = [1], scan_output_directions = [1],
                body = b (sum, item) => (next, kept) { next = Add(sum, item) kept = Identity(next) }>
        }""",
    )
    total, totals = model(np.zeros(2, np.float32), np.stack([X, X * 2]))
    assert (total.tolist(), totals.tolist()) == ([2, 4], [[2, 1, 3], [4, 2, 6]])


def test_shapes_may_depend_on_data(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[n] x) => (y, count) <float zero = {0}> {
            is_positive = Greater(x, zero) at = NonZero(is_positive) count = Size(at)
            kept = Gather(x, at) y = Neg(kept)
        }""",
    )
    for positives in [*range(20), 2]:
        y, count = model(np.arange(positives, positives - 20, -1, dtype=np.float32))
        assert (y.tolist(), count.item()) == ([list(range(-positives, 0))], positives)


def test_shape_arithmetic_leaves_no_kernel(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[a, b] x) => (y) <int64 one = {1}, int64[1] two = {2}, int64[1] rest = {-1}> {
            shape = Shape(x) width = Gather(shape, one) half = Div(width, two)
            target = Concat <axis = 0> (rest, half) folded = Reshape(x, target) y = Neg(folded)
        }""",
    )
    assert model(np.ones((3, 8), np.float32)).shape == (6, 4)
    assert len(kernels_of(model, np.ones((3, 8), np.float32))) == 1


def test_functions_are_inlined_with_their_attributes(tmp_path):
    model = loaded(
        tmp_path,
        """g (float[n] x) => (y) { t = local.Scale <by = 3.0> (x) y = local.Twice(t) }
        <domain: "local", opset_import: ["": 18]>
        Scale <by: float = 10.0> (x) => (y) { t = Constant <value_float: float = @by> () y = Mul(x, t) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice (x) => (y) { t = local.Scale(x) y = local.Scale <by = -1.0> (t) }""",
    )
    assert model(X).tolist() == (X * -30).tolist()


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 8), (13, 1 / 2)])
def test_softmax_changes_meaning_at_opset_13(tmp_path, opset, share):
    model = loaded(tmp_path, parsed("g (float[1, 2, 4] x) => (y) { y = Softmax <axis = 1> (x) }", opset))
    np.testing.assert_allclose(model(np.zeros((1, 2, 4), np.float32)).numpy(), share)


def test_integers_keep_their_dtype_and_divide_towards_zero(tmp_path):
    model = loaded(
        tmp_path,
        "g (int32[n] x) => (q, s) <int32 three = {3}> { q = Div(x, three) s = ReduceSum(x) }",
    )
    quotient, total = model(np.int32([-11, 11]))
    assert (quotient.tolist(), quotient.dtype, total.dtype) == ([-3, 3], np.int32, np.int32)


def test_attention_stores_no_scores_for_an_output_that_nothing_uses(tmp_path):
    graph = "g (float[1, 2, 3, 8] x) => (y) { y, keys, values, scores = Attention <is_causal = 1> (x, x, x) }"
    (kernel,) = kernels_of(loaded(tmp_path, parsed(graph, 23)), np.ones((1, 2, 3, 8), np.float32))
    assert "attention" in kernel


def test_the_manual_lists_exactly_the_ops_that_are_read():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    rows = page.partition("| Family | Ops |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    listed = {name.split()[0] for row in rows for name in row.split("|")[2].split(",")}
    assert listed == {*OPS, *control.OPS, "Constant", "Identity"}

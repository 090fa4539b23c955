"""A newcomer's usual mistakes, each of which must be told what to do instead."""

import math

import numpy as np
import pytest

import stridewise as sw
from stridewise import lab
from stridewise.lab import gpu


def clamp_in_place(x):
    x[x < 0] = 0
    return x


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x.exp(), r"one element of each operand\. Write sw\.exp\(x\)"),
        (lambda x: x / x.sum(), "pass the result as an argument"),
        (lambda x: x.astype(sw.int32), r"np\.float32\(x\)"),
        (lambda x: sw.int32(x), r"convert with np\.int32\(x\)"),
        (lambda x: x / len(x), "no len.*one element"),
        (lambda x: x / sw.sum(x), r"^sum\(\) can't run in a kernel"),
        (lambda x: sw.nn.functional.relu(x), r"^relu\(\) can't run in a kernel"),
        (clamp_in_place, "Use `if`"),
    ],
)
def test_an_element_taken_for_a_tensor_is_shown_on_the_users_own_line(function, advice):
    with pytest.raises(sw.CompileError, match=advice) as caught:
        sw.elementwise(function)(sw.ones(3))
    assert __file__ in str(caught.value)


def product(out, a, b):
    out[:] = a @ b


def square(x):
    return x * x


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: lab.check(square, math.exp), "np.vectorize"),
        (lambda: lab.check(square, lambda x: x if x > 0 else -x), "np.vectorize"),
        (lambda: lab.check(square, lambda x: None), "must return its result"),
        (lambda: lab.check(square, np.square, sw.ones(3)), "makes its own inputs"),
        (lambda: lab.check(square, np.square, values=5), r"\(low, high\)"),
        (lambda: lab.compare([square], 10), r"such as \[10\]"),
        (lambda: lab.compare([square], [10], sw.ones(10)), "`inputs` is a function"),
        (lambda: lab.compare([square], [10], flops=10), "`flops` is a function"),
        (lambda: lab.compare([square(sw.ones(3))], [10]), "expected a function"),
        (lambda: lab.compare(["packed"], [10]), "pass `inputs`"),
        (lambda: lab.compare([square], [2.5]), "pass `inputs`"),
        (lambda: lab.compare(["pakced"], [10]), "must name one variant"),
        (lambda: lab.use("matmul").__enter__(), "one variant of matmul"),
        (lambda: lab.tune(square, {"x": 4}, sw.ones(3), np.square), "lists each parameter's values"),
        (lambda: lab.tune(square, {"x": [4]}, sw.ones, np.square), "the operands themselves"),
        (lambda: lab.variant(product), "name the op"),
        (lambda: lab.variant("matmul", device="cuda0"), "unknown device"),
        (lambda: lab.variant("matmul")(lambda a, b: a @ b), r"takes \(out, a, b\)"),
        (lambda: lab.variant("square")(sw.elementwise(square)), r"takes \(out, a\)"),
        (lambda: lab.variant("matmul", when=lambda out, a, b: True), r"`when` takes \(a, b\)"),
        (
            lambda: lab.variant("matmul", when=lambda a, b: a.max() > 0)(product)(*sw.ones((2, 2, 2))),
            "no values",
        ),
    ],
)
def test_a_wrong_argument_is_told_its_cure(call, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        call()


def test_a_variant_that_calls_its_own_op_is_told_why_it_never_ends():
    @lab.variant("matmul")
    def again(out, a, b):
        out[:] = sw.asarray(a) @ sw.asarray(b)

    with pytest.raises(RecursionError, match="automatic=False"):
        sw.ones((2, 2)) @ sw.ones((2, 2))


def test_a_check_that_passes_says_why_cases_were_refused():
    assert "mismatch in its core dimension" in repr(lab.check(sw.matmul, np.matmul, "mk, kn"))


def test_one_contender_and_sizes_written_as_floats_or_shapes_are_understood():
    assert [m.nbytes for m in lab.compare(square, [1e2, (2, 8)], quick=True)] == [800, 128]


@gpu.kernel
def fill(out, cells=1, is_called=True):
    gpu.shared(cells, sw.float32)[0] = 1
    out[gpu.thread_index() if is_called else gpu.thread_index] = 1


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: fill[(1, 1), (32, 1)](x), "one axis"),
        (lambda x: fill[32 / 32, 32](x), "two integers"),
        (lambda x: fill[1, 32](out=x), "tensors by position"),
        (lambda x: fill[1, 32](x, is_called=False), "gpu.thread_index, which must be called"),
        (lambda x: fill[1, 32](x, cells=1 << 20), "^fill: a block needs 4,194,304 bytes of shared memory"),
    ],
)
def test_a_wrong_launch_is_told_its_cure(call, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        call(sw.empty(32, device="emulator"))

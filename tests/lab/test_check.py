"""`sw.lab.check` must find planted bugs, and pass right kernels."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.lab import check, on_numpy


def test_right_kernels_pass(device):
    assert (
        check(sw.elementwise(lambda a, b: a * b - a), lambda a, b: a * b - a, "n, n", device=device).passed
        > 30
    )
    assert check(lambda x: x.max(1), lambda x: x.max(1), dtype="int16", device=device).skipped
    assert check(sw.sum, np.sum, "n", device=device)


def test_a_dropped_tail_shrinks_to_the_first_size_that_has_one():
    verdict = check(on_numpy(lambda a, b: a[:, :40] @ b[:40]), np.matmul, "m k, k n")
    assert not verdict
    assert [x.shape for x in verdict.inputs] == [(1, 41), (41, 1)]
    assert "is 40.0, expected 41.0" in repr(verdict)


def test_ignoring_strides_is_found_with_its_layout():
    verdict = check(on_numpy(lambda x: -x.ravel("K").reshape(x.shape)), np.negative)
    assert (verdict.inputs[0].shape, verdict.layouts) == ((2, 2), ("transposed",))


def test_a_special_value_is_found_alone():
    verdict = check(sw.elementwise(lambda x: x if x > 0 else 0), lambda x: np.maximum(x, 0))
    assert np.isnan(verdict.inputs[0]).tolist() == [[True]]
    assert check(sw.elementwise(lambda x: x if x > 0 else 0), lambda x: np.maximum(x, 0), values=(-1, 1))


def skips_the_last(x):
    sw.negative(x)  # leaves the right answer in freed memory
    out = sw.empty(x.shape)
    sw.negative(x[:-1], out=out[:-1])
    return out


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (skips_the_last, "is nan"),
        (lambda x: x.neg_(), "changed operand 0"),
        (lambda x: -x[None], "the shape is"),
        (lambda x: (-x).astype("int32"), "the dtype is"),
        (lambda x: -x + 0 * x[0], "raised IndexError"),
        (lambda x: x * -1.0002, "expected -1"),
    ],
)
def test_other_faults(kernel, fault):
    assert fault in check(kernel, np.negative, "n").fault


def test_small_results_get_no_free_pass():
    assert not check(lambda x: x * 0, lambda x: x * 1e-12, "n", special=False)


def test_a_variant_that_takes_no_case_does_not_pass():
    never = sw.lab.variant("exp", when=lambda x: False)(lambda out, x: None)
    with pytest.raises(ValueError, match="none of the cases"):
        check(never, np.exp)

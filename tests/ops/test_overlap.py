"""A write behaves as if every input had been read first."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import Guarded, assert_same, guarded, launched, small


@st.composite
def windows(draw, shape):
    """A function from a 12 x 12 matrix to a view of it with this shape."""
    key, is_transposed = [], draw(st.booleans())
    for size in shape:
        step = draw(st.sampled_from([1, 2, 3]))
        start = draw(st.integers(0, 11 - (size - 1) * step))
        key.append(slice(start, start + (size - 1) * step + 1, step))
    flips = tuple(slice(None, None, draw(st.sampled_from([1, 1, -1]))) for _ in shape)
    return lambda x: (x.T if is_transposed else x)[tuple(key)][flips]


@settings(max_examples=300)
@given(data=st.data())
def test_any_three_windows_of_one_matrix_subtract_as_copies_would(device, data):
    x = Guarded(np.arange(144, dtype="float32").reshape(12, 12), device)
    shape = data.draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    a, b, out = (data.draw(windows(shape)) for _ in range(3))
    sw.subtract(a(x.tensor), b(x.tensor), out=out(x.tensor))
    out(x.array)[...] = a(x.array) - b(x.array)
    x.check()


@pytest.mark.parametrize("size", [5, 67, 701])
@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, :-1], np.s_[:, 1:]),
        (np.s_[:], np.s_[::-1, ::-1]),
        (np.s_[:], np.s_[0]),
        (np.s_[:], np.s_[:, :1]),
        (np.s_[:], np.s_[0, 1]),
    ],
)
def test_shifted_flipped_and_broadcast_parts_of_the_destination_are_read_first(device, size, target, source):
    x = guarded((size, size), "float32", device)
    x.tensor[target] -= x.tensor[source]
    x.array[target] -= x.array[source].copy()
    x.check()
    x.tensor[target], x.array[target] = x.tensor[source], x.array[source].copy()
    x.check()


def test_overlap_is_found_by_address_on_every_call(device):
    values = np.arange(200, dtype="float32")
    sw.asarray(values[1:]).copy_(sw.asarray(values[1:].copy()))  # caches the plan, without overlap
    sw.asarray(values[1:]).copy_(sw.asarray(values[:-1]))
    assert values.tolist() == [0, *range(199)]


def test_a_destination_of_a_wider_dtype_over_the_same_bytes(device):
    x = sw.asarray(values := small((200,), "int32"), device=device, copy=True)
    x.copy_(x.view(sw.int16)[:200])
    assert_same(x, values.view("int16")[:200].astype("int32"))


def test_indices_values_and_masks_may_be_the_destination(device):
    order = np.random.default_rng(0).permutation(100)
    x = sw.asarray(order, device=device, copy=True)
    x[x] = x.flip()
    expected = np.empty_like(order)
    expected[order] = order[::-1]
    assert_same(x, expected)
    flags = sw.arange(200, device=device) < 150
    flags[flags.flip()] = False
    assert_same(flags, np.arange(200) < 50)


def test_only_a_real_overlap_costs_a_copy_and_explain_shows_it(device):
    x = sw.ones((6, 6), device=device)
    for target, source in [(x, x), (x[:3], x[3:]), (x[:, :3], x[:, 3:]), (x[:, ::2], x[:, 1::2])]:
        assert len(launched(target.sub_, source)[1]) == 1
    copy, subtraction = sw.explain(x.sub_, x.T).launches
    assert (copy.op, subtraction.op) == ("copy", "subtract")
    assert "overlaps" in copy.reason

"""concat, stack, roll and tile."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import TRANSPOSED, assert_same, guarded
from support.strategies import axes_of, operands, shapes


@given(data=st.data())
def test_concat_joins_any_layouts_and_promotes(device, data):
    shape = data.draw(shapes(least_axes=1))
    axis = data.draw(st.integers(0, len(shape) - 1))
    parts = [
        data.draw(operands(dtype, device, (*shape[:axis], data.draw(st.integers(0, 4)), *shape[axis + 1 :])))
        for dtype in data.draw(st.lists(st.sampled_from(["float32", "uint8"]), min_size=1, max_size=3))
    ]
    axis = data.draw(st.sampled_from([axis, axis - len(shape), None]))
    assert_same(sw.concat([x.tensor for x in parts], axis), np.concat([x.array for x in parts], axis))


@given(data=st.data())
def test_stack_joins_along_any_new_axis(device, data):
    shape = data.draw(shapes(most_axes=3))
    parts = data.draw(st.lists(operands("float32", device, shape), min_size=1, max_size=3))
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    assert_same(sw.stack([x.tensor for x in parts], axis), np.stack([x.array for x in parts], axis))


@given(data=st.data())
def test_roll_wraps_any_shifts(device, data):
    x = data.draw(operands("float32", device, data.draw(shapes(least_axes=1))))
    axis, shift = data.draw(axes_of(x.array.ndim)), st.integers(-20, 20)
    shift = data.draw(st.tuples(*[shift] * len(axis)) if axis and isinstance(axis, tuple) else shift)
    assert_same(sw.roll(x.tensor, shift, axis), np.roll(x.array, shift, axis))


@given(data=st.data())
def test_tile_repeats_along_any_axes(device, data):
    x = data.draw(operands("float32", device, data.draw(shapes(most_axes=3))))
    counts = tuple(data.draw(st.lists(st.integers(0, 3), max_size=3)))
    assert_same(sw.tile(x.tensor, counts), np.tile(x.array, counts))


def test_joining_one_tensor_or_rolling_by_nothing_still_copies(device):
    x = sw.ones(3, device=device)
    for result in (sw.concat([x]), sw.stack([x]), sw.roll(x, 0), sw.tile(x, (1,))):
        assert result.data_ptr() != x.data_ptr()


def test_large_tensors_join(device):
    a, b = guarded((523, 301), "float32", device), guarded((523, 301), "float32", device, TRANSPOSED, 1)
    assert_same(sw.concat([a.tensor, b.tensor], 1), np.concat([a.array, b.array], 1))
    assert_same(sw.stack([a.tensor, b.tensor], -1), np.stack([a.array, b.array], -1))


@pytest.mark.parametrize("size", [50, pytest.param(5000, marks=pytest.mark.huge)])
def test_repeat_by_few_and_by_many_counts(device, size):
    counts = np.random.default_rng(0).integers(3, size=size)
    found = sw.repeat(sw.arange(size, device=device), sw.asarray(counts.astype("uint64"), device=device))
    assert_same(found, np.arange(size).repeat(counts))


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(30_011, 5), (1009, 301), (211, 101, 7), (3, 50_000), (1, 997, 131)])
def test_large_results_of_thin_pieces(shape):
    array = np.random.default_rng(0).standard_normal(shape).astype("float32")
    for x in (array, array[::-1], array.T):
        for axis in range(x.ndim):
            assert_same(sw.roll(x, -1, axis), np.roll(x, -1, axis))
            parts = [x.take([0], axis).astype("int8"), x.take([], axis), x]
            assert_same(sw.concat(parts, axis), np.concat(parts, axis))
        assert_same(sw.stack([x, -x], -1), np.stack([x, -x], -1))

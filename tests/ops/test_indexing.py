"""Every form of index, for reading and for assignment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import stridewise as sw
from support.arrays import (
    DTYPES,
    INTEGERS,
    ONE_OF_EACH_SIZE,
    TRANSPOSED,
    Guarded,
    assert_same,
    guarded,
    launched,
    small,
)
from support.strategies import broadcastable_to, operands, shapes


@st.composite
def mixed_keys(draw, shape):
    """Integers, slices, new axes, an ellipsis, masks and integer arrays in any order."""
    rng, common = np.random.default_rng(draw(st.integers(0, 99))), draw(shapes(most_axes=2))
    key, axis, has_ellipsis = [], 0, False
    while axis < len(shape):
        size = shape[axis]
        form = draw(
            st.sampled_from(["array", "slice", "integer", "array", "mask", "new", "ellipsis", "bool"])
        )
        if form == "array" and size:
            key.append(rng.integers(-size, size, draw(broadcastable_to(common))))
        elif form == "integer" and size:
            key.append(int(rng.integers(-size, size)))
        elif form == "mask":
            key.append(rng.random(shape[axis : axis + draw(st.integers(1, 2))]) < 0.4)
            axis += key[-1].ndim - 1
        elif form in ("new", "bool"):
            key.append(None if form == "new" else draw(st.booleans()))
            continue
        elif form == "ellipsis" and not has_ellipsis:
            key.append(...)
            has_ellipsis, axis = True, axis + draw(st.integers(0, len(shape) - axis)) - 1
        else:
            key.append(draw(st.slices(size)))
        axis += 1
    return tuple(key)


def on(device, key):
    return tuple(sw.asarray(item, device=device) if isinstance(item, np.ndarray) else item for item in key)


@settings(max_examples=200)
@given(data=st.data())
def test_basic_indices_give_views_that_can_be_assigned_to(device, data):
    x = data.draw(operands("float32", device, writeable=True))
    key = data.draw(basic_indices(x.array.shape, allow_newaxis=True))
    view, kernels = launched(x.tensor.__getitem__, np.index_exp[key] + (...,) * np.isscalar(x.array[key]))
    assert_same(view, x.array[key])
    assert not kernels and view.base is x.tensor.base
    value = data.draw(operands("float32", device, data.draw(broadcastable_to(view.shape))))
    x.tensor[key], x.array[key] = value.tensor, value.array
    x.check()
    assert_same(view, x.array[key])


@settings(max_examples=120)
@given(data=st.data())
def test_mixed_indices_read_and_assign_as_in_numpy(device, data):
    x = data.draw(operands("float32", device, data.draw(shapes(1, 3)), writeable=True))
    key = data.draw(mixed_keys(x.array.shape))
    try:
        expected = x.array[key]
    except IndexError:
        with pytest.raises(IndexError):
            x.tensor[on(device, key)]
        return
    assert_same(x.tensor[on(device, key)], expected)
    value = small(data.draw(broadcastable_to(expected.shape)), seed=5)
    x.tensor[on(device, key)], x.array[key] = sw.asarray(value, device=device), value
    x.check()


@given(data=st.data())
def test_a_mask_of_any_layout_selects_and_fills_in_c_order(device, data):
    x = data.draw(operands("int16", device, writeable=True))
    mask = data.draw(operands("bool", device, x.array.shape))
    assert_same(x.tensor[mask.tensor], x.array[mask.array])
    x.tensor[mask.tensor] = x.array[mask.array] = 77
    x.check()


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(
    ("variant", "shape", "count"),
    [
        *[("elements", (50,), count) for count in (1, 16, 67)],
        *[("rows", (50, width), 9) for width in (3, 64, 67, 300)],
        ("elements", (100_003,), 200_003),
        ("rows", (1031, 131), 2003),
    ],
)
def test_each_variant_gathers_and_scatters_and_the_last_write_wins(device, dtype, variant, shape, count):
    x, values = guarded(shape, dtype, device), guarded((count, *shape[1:]), dtype, device, seed=1)
    index = Guarded(np.random.default_rng(0).integers(-shape[0], shape[0], count), device)
    result, kernels = launched(x.tensor.__getitem__, index.tensor)
    assert kernels == [f"gather.{variant}"]
    assert_same(result, x.array[index.array])
    assert launched(x.tensor.__setitem__, index.tensor, values.tensor)[1][-1] == f"scatter.{variant}"
    x.array[index.array] = values.array
    x.check()


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("size", [1, 64, 131, 500_003])
def test_masks_of_any_density_select(device, dtype, size):
    x = guarded((size,), dtype, device)
    for density in (0, 0.01, 0.5, 1):
        mask = np.random.default_rng(0).random(size) < density
        result, kernels = launched(x.tensor.__getitem__, sw.asarray(mask, device=device))
        assert kernels == ["select.blocks"]
        assert_same(result, x.array[mask])


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("shape", [(131,), (701, 713)])
def test_values_are_placed_under_a_mask_without_a_list_of_positions(dtype, shape):
    x = guarded(shape, dtype, "cpu")
    for density in (0.1, 0.5, 1):
        mask = np.random.default_rng(0).random(shape[::-1]) < density
        values = guarded((int(mask.sum()),), dtype, "cpu", seed=1)
        assert launched(x.tensor.T.__setitem__, sw.asarray(mask), values.tensor)[1] == ["place.blocks"]
        x.array.T[mask] = values.array
        x.check()


def test_placed_values_are_counted_first_and_may_overlap_the_destination(device):
    x = sw.arange(6, device=device)
    for wrong in (x[:2] + 10, x[:4] + 10):
        with pytest.raises(ValueError, match=r"assign.*\(3,\)"):
            x[x > 2] = wrong
    x[x > 1] = x[:4]
    assert x.tolist() == [0, 1, 0, 1, 2, 3]
    mask = x > 0
    mask[mask] = sw.asarray([False, True, False, True], device=device)
    assert mask.tolist() == [False, False, False, True, False, True]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_of_every_integer_dtype_are_checked_against_the_axis(device, dtype):
    x, info = sw.arange(100, device=device), np.iinfo(dtype)
    valid = [0, 99, *([-1, -100] if info.min else [])]
    assert x[sw.asarray(valid, dtype, device=device)].tolist() == [i % 100 for i in valid]
    for wrong in [100, info.max, *([-101, info.min] if info.min else [])]:
        index = sw.asarray([0] * 70 + [wrong], dtype, device=device)
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds for axis 0 with size 100"):
            x[index]


def test_narrow_negative_indices_reach_the_end_of_a_long_axis(device):
    assert sw.arange(1000, device=device)[sw.asarray([-1, -128], sw.int8, device=device)].tolist() == [
        999,
        872,
    ]


@pytest.mark.parametrize(
    "key",
    [
        [2, 0],
        [],
        [[0], [1]],
        range(2),
        [True, False, True],
        ([0, 2], [1, 3]),
        (slice(None), (1, 3)),
        np.int8(-1),
        np.True_,
        (),
        slice(None, None, 2**70),
        slice(-(2**70), 2**70),
        slice(np.int64(1), None),
    ],
    ids=repr,
)
def test_python_and_numpy_objects_index(device, key):
    x = guarded((3, 4), "float32", device)
    assert_same(x.tensor[key], x.array[key])
    x.tensor[key] = x.array[key] = 50
    x.check()


def test_assignment_casts_and_drops_leading_axes_of_one(device):
    x = sw.zeros((2, 3), sw.int32, device=device)
    x[0] = sw.asarray([[[1.9, -1.9, 1e30]]], device=device)
    x[sw.asarray([1], device=device)] = sw.asarray([[[4.5, 5.5, 6.5]]], device=device)
    assert x.tolist() == [[1, -1, 2**31 - 1], [4, 5, 6]]


def test_assigned_lists_and_scalars_keep_their_digits(device):
    x = sw.zeros(3, sw.float64, device=device)
    x[:2], x[2] = [0.1, 0.2], 0.3
    assert x.tolist() == [0.1, 0.2, 0.3]


def test_augmented_assignment_applies_once_to_each_element(device):
    x = sw.zeros(4, device=device)
    x[1:3] += 1
    x[sw.asarray([0, 0, 1], device=device)] += 10
    x[x > 5] *= 2
    assert x.tolist() == [20, 22, 1, 0]


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_take_matches_numpy(device, axis):
    x, index = guarded((4, 5), "float32", device, TRANSPOSED), np.array([[3, -1], [0, 0]])
    assert_same(sw.take(x.tensor, sw.asarray(index, device=device), axis), np.take(x.array, index, axis))


@pytest.mark.parametrize(("shape", "axis"), [((4, 7), 1), ((2, 5), 0), ((1, 3), -1), ((4, 0), 1)])
def test_take_along_axis_matches_numpy(device, shape, axis):
    x, index = guarded((4, 5), "float32", device), np.random.default_rng(0).integers(-4, 4, shape)
    result = sw.take_along_axis(x.tensor, sw.asarray(index, device=device), axis)
    assert_same(result, np.take_along_axis(x.array, index, axis))


@pytest.mark.parametrize("dtype", [DTYPES[0], "int32", "float16", "complex64"])
@settings(max_examples=20)
@given(data=st.data())
def test_nonzero_matches_numpy(device, dtype, data):
    x = data.draw(operands(dtype, device, data.draw(shapes(least_axes=1))))
    for actual, expected in zip(sw.nonzero(x.tensor), np.nonzero(x.array), strict=True):
        assert_same(actual, expected)


def test_nan_is_nonzero_and_negative_zero_is_not(device):
    assert sw.asarray([-0.0, np.nan, 0.0, 1e-45], device=device).nonzero()[0].tolist() == [1, 3]


def test_masked_fill_broadcasts_the_mask_and_keeps_the_dtype(device):
    x, mask = sw.ones((2, 2), sw.int8, device=device), sw.asarray([True, False], device=device)
    assert_same(x.masked_fill(mask, 2.5), np.array([[2, 1], [2, 1]], "int8"))
    assert x.masked_fill_(mask, 7) is x
    assert x.tolist() == [[7, 1], [7, 1]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_last_write_wins_in_whatever_order_memory_is_walked(device, order):
    rng = np.random.default_rng(0)
    array, index = np.zeros((5, 6, 7), "int32", order=order), rng.integers(0, 5, (3, 9))
    for key in [(index,), (slice(None), index), (..., index), (index, slice(None), index[0])]:
        values, x = (
            rng.integers(100, size=array[key].shape, dtype="int32"),
            sw.asarray(array.copy("K"), device=device),
        )
        expected = array.copy()
        x[key] = sw.asarray(values, device=device)
        expected[key] = values
        assert_same(x, expected)


@pytest.mark.parametrize("place", range(10))
def test_one_unusual_index_among_plain_ones(device, place):
    x, index = sw.arange(20, device=device), np.arange(10)
    index[place] = -1
    assert_same(x[index], index % 20)
    index[place] = 20
    with pytest.raises(IndexError, match="index 20"):
        x[index]

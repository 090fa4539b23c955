"""Embeddings, one-hot codes, and the sums by index that are the gradients of gathers."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional as F
from stridewise.nn.functional.dense import embedding_gradient
from stridewise.ops.accumulating import gather_gradient, index_sums
from stridewise.ops.gathering import Picks, gather
from support.arrays import TRANSPOSED, assert_same, guarded, read, small


def indices(shape, low, high, dtype="int64", seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8"])
def test_embedding_picks_rows(device, dtype):
    weight, index = guarded((11, 19), "float32", device), indices((3, 5), 0, 11, dtype)
    assert_same(F.embedding(sw.asarray(index, device=device), weight.tensor, -1), weight.array[index])


@pytest.mark.parametrize(("bad", "dtype"), [(-1, "int64"), (-1, "int32"), (-1, "int8"), (300, "int64")])
def test_an_index_outside_the_table_is_named(device, bad, dtype):
    with pytest.raises(IndexError, match=f"embedding: index {bad} is outside the range 0 to 299"):
        F.embedding(sw.asarray([0, bad], dtype, device=device), sw.ones((300, 4), device=device))


def test_embedding_refuses_bad_arguments():
    with pytest.raises(TypeError, match="must be integers"):
        F.embedding(sw.ones(2), sw.ones((3, 4)))
    with pytest.raises(ValueError, match="padding_idx 3"):
        F.embedding([0], sw.ones((3, 4)), padding_idx=3)
    with pytest.raises(ValueError, match="rows, features"):
        F.embedding([0], sw.ones(3))
    with pytest.raises(NotImplementedError, match="max_norm"):
        F.embedding([0], sw.ones((3, 4)), max_norm=1.0)


def test_one_hot_counts_or_checks_its_classes(device):
    index = indices((2, 7), 0, 5)
    tensor = sw.asarray(index, device=device)
    assert_same(F.one_hot(tensor), np.eye(index.max() + 1, dtype="int64")[index])
    assert_same(F.one_hot(tensor, 9), np.eye(9, dtype="int64")[index])
    with pytest.raises(IndexError, match="one_hot: index 4"):
        F.one_hot(tensor, 4)


@pytest.mark.parametrize(
    ("picks", "rows", "columns"),
    [(9, 4, 1), (50, 7, 35), (0, 3, 2), pytest.param(3000, 2001, 100, marks=pytest.mark.huge)],
)
def test_index_sums_add_in_the_order_of_the_values(device, picks, rows, columns):
    values = np.random.default_rng(0).standard_normal((picks, columns)).astype("float32")
    index, expected = indices(picks, -rows, rows), np.zeros((rows, columns), "float32")
    np.add.at(expected, index, values)
    assert_same(index_sums(*(sw.asarray(x, device=device) for x in (values, index)), rows), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("dtype", "columns"), [("float64", 1), ("float16", 3), ("uint8", 2)])
def test_many_narrow_values_are_summed_in_parts(dtype, columns):
    values, index = indices((140_001, columns), 0, 3, dtype), indices(140_001, -301, 301)
    expected = np.zeros((301, columns), "int64")
    np.add.at(expected, index, values.astype("int64"))
    expected[7] = 0
    assert_same(index_sums(sw.asarray(values), sw.asarray(index), 301, 7), expected.astype(dtype))


def test_the_padding_row_gets_no_gradient_and_halves_sum_in_float32(device):
    gradient = sw.ones((2, 3000, 5), "float16", device=device)
    index = sw.asarray(np.repeat([[1], [2]], 3000, 1).astype("int32"), device=device)
    expected = np.repeat([[0], [0], [3000]], 5, 1).astype("float16")
    assert_same(embedding_gradient(gradient, index, 3, 1), expected)


def test_values_may_be_strided(device):
    values, expected = guarded((6, 21), "float64", device, TRANSPOSED), np.zeros((4, 21))
    np.add.at(expected, indices(6, 0, 4), values.array)
    assert_same(index_sums(values.tensor, sw.asarray(indices(6, 0, 4), device=device), 4), expected)


@pytest.mark.parametrize(
    ("picks", "index_shapes"),
    [
        (Picks((1,), 1), [(2, 6)]),
        (Picks((0, 2), 0), [(6, 1), (2,)]),
        (Picks((1, 2), 1), [(), (7,)]),
        (Picks((1,), None), [(3, 9, 1)]),
    ],
)
def test_a_gathers_gradient_is_its_adjoint(device, picks, index_shapes):
    positions = sw.arange(60, device=device).reshape(3, 4, 5)
    index = [sw.asarray(indices(shape, -3, 3, seed=i), device=device) for i, shape in enumerate(index_shapes)]
    picked = read(gather(picks, positions, *index))
    gradient, expected = small(picked.shape), np.zeros(60, "float32")
    np.add.at(expected, picked, gradient)
    found = gather_gradient(picks, (3, 4, 5), sw.asarray(gradient, device=device), index)
    assert_same(found, expected.reshape(3, 4, 5))

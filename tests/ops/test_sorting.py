"""Sorting and searching at the sizes where the CPU leaves NumPy's plain calls."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.ops import sharing
from support.arrays import assert_same, extremes, launched

pytestmark = pytest.mark.cpu_only
DTYPES = ["float32", "float64", "int32", "uint32", "int64", "uint64"]


def awkward(shape, dtype, seed=0):
    """Many ties, the extremes, and values that only their last bits tell apart."""
    rng = np.random.default_rng(seed)
    ordinary = rng.integers(-50, 50, 100).astype(dtype)
    close = (np.array(2**30).astype(dtype).view(f"u{ordinary.itemsize}") + np.arange(20, dtype="u1")).view(
        dtype
    )
    special = [np.array([-0.0, 0.0, np.nan, -np.nan], dtype)] if "float" in dtype else []
    return rng.choice(np.concatenate([ordinary, close, extremes(dtype), *special]), shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((700, 53), 1), ((7, 40, 11), 1)])
def test_argsort_is_stable(dtype, shape, axis):
    array = awkward(shape, dtype)
    assert_same(sw.argsort(array, axis), np.argsort(array, axis, stable=True))
    backwards = np.flip(np.argsort(np.flip(array, axis), axis, stable=True), axis)
    assert_same(sw.argsort(array, axis, descending=True), shape[axis] - 1 - backwards)


@pytest.mark.parametrize(
    "array",
    [
        *(awkward((70, 50), dtype) for dtype in DTYPES),
        awkward((70, 50), "int32") % 90 - 40,
        2**64 - 1 - awkward((70, 50), "uint64") % 90,
    ],
)
def test_unique(array):
    values, index, inverse, counts = np.unique(array, True, True, True, equal_nan=False)
    for found, expected in zip(sw.unique_all(array), (values, index, inverse, counts), strict=True):
        assert_same(found, expected)
    assert np.array_equal(sw.unique_values(array).numpy(), values, equal_nan=True)
    assert_same(sw.unique_counts(array).counts, counts)
    assert_same(sw.unique_inverse(array).inverse_indices, inverse)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint64", "int8"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype, side):
    values = awkward((91, 101), "int32" if dtype == "int8" else dtype).astype(dtype)
    for length in (1, 2, 3, 64, 1001):
        line = np.sort(values.reshape(-1)[:length])[:: 1 + length // 100]
        for view in (values, values.T[::-2]):
            assert_same(sw.searchsorted(line, view, side), np.searchsorted(line, view, side))
    assert launched(sw.searchsorted, line, values, side)[1] == ["lookup.bisection"]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("invert", [False, True])
def test_isin(dtype, invert):
    values = awkward((91, 101), dtype)
    for shape in [(0,), (1,), (9, 20), (500,)]:
        known = awkward(shape, dtype, seed=1)
        assert_same(sw.isin(values, known, invert=invert), np.isin(values, known, invert=invert))


@pytest.mark.parametrize("axis", [0, 1])
def test_sorting_a_transposed_matrix(axis):
    array = awkward((151, 131), "float32").T
    assert_same(sw.sort(array, axis), np.sort(array, axis))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("descending", [False, True])
def test_lines_that_threads_share(axis, descending, monkeypatch):
    monkeypatch.setattr(sharing, "_WORK_PER_HELPER", 1 << 16)
    monkeypatch.setattr(sharing, "_SHARED_PIECE", 1 << 15)
    array = awkward((3, 301, 167), "float32")
    expected = np.argsort(np.flip(array, axis) if descending else array, axis, stable=True)
    expected = array.shape[axis] - 1 - np.flip(expected, axis) if descending else expected
    assert_same(sw.argsort(array, axis, descending=descending), expected)
    assert_same(sw.sort(array, axis, descending=descending), np.take_along_axis(array, expected, axis))


def assert_partitions(array, kth, axis=-1):
    positions = np.moveaxis(sw.asarray(array).argpartition(kth, axis).numpy(), axis, -1)
    lines = np.moveaxis(array, axis, -1)
    assert (np.sort(positions) == np.arange(lines.shape[-1])).all()
    found, ordered = np.take_along_axis(lines, positions, -1), np.sort(lines)
    for k in np.atleast_1d(kth):
        np.testing.assert_array_equal(found[..., k], ordered[..., k])
        np.testing.assert_array_equal(np.sort(found[..., :k]), ordered[..., :k])


@pytest.mark.parametrize("dtype", DTYPES)
def test_argpartition_near_either_end(dtype):
    for length, places in [(32, [0, 3, -4]), (77, [-1, 8, (-2, -9)]), (301, [31, -32, (0, 5)])]:
        ties, spread = awkward((130, length), dtype), np.random.default_rng(0).permutation(130 * length)
        ties[:4] = [
            np.sort(ties[0]),
            np.sort(ties[0])[::-1],
            *np.sort(ties, None)[[0, -1], None].repeat(length, 1),
        ]
        for kth in places:
            assert_partitions(ties, kth)
            assert_partitions(spread.astype(dtype).reshape(130, length), kth)
            assert launched(np.argpartition, sw.asarray(ties), kth)[1] == ["extremes.bounded"]


def test_argpartition_elsewhere():
    array = awkward((450, 301), "float32")
    for view, kth, axis in [
        (array, 150, 1),
        (array, (2, -2), 1),
        (array, 3, 0),
        (array.T, 3, 1),
        (array[0], 3, 0),
    ]:
        assert_partitions(view, kth, axis)
    with pytest.raises(ValueError, match="kth"):
        sw.asarray(array).argpartition(301)

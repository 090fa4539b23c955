"""Writes through masks and repeated indices, and ops on a tensor as if it were flat."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw
from support.arrays import ONE_OF_EACH_SIZE, PLAIN, TRANSPOSED, Arrangement, assert_same, guarded, launched


@pytest.mark.parametrize("dtype", [*ONE_OF_EACH_SIZE, "bool"])
@pytest.mark.parametrize("arrangement", [PLAIN, Arrangement(steps=(-1, 2))])
def test_a_masked_fill_writes_exactly_the_chosen_elements(device, dtype, arrangement):
    x, mask = guarded((9, 131), dtype, device, arrangement), guarded((9, 131), "bool", device, seed=1)
    expected = np.where(mask.array, np.ones((), dtype), x.array)
    x.tensor[mask.tensor] = 1
    x.check_holds(expected)


def test_a_masked_fill_casts_its_values_on_the_way(device):
    x, mask = guarded((9, 31), "int16", device), guarded((31,), "bool", device, seed=1)
    values = guarded((9, 31), "float64", device, TRANSPOSED, seed=2)
    expected = np.where(mask.array, values.array.astype("int16"), x.array)
    assert len(launched(x.tensor.masked_fill_, mask.tensor, values.tensor)[1]) == 1
    x.check_holds(expected)


@pytest.mark.cpu_only
def test_threads_that_write_through_disjoint_masks_lose_nothing(device):
    is_even = sw.arange(1 << 22) % 2 == 0
    x = sw.zeros(1 << 22)
    with ThreadPoolExecutor(2) as threads:
        for value in range(1, 60):
            list(threads.map(x.__setitem__, [is_even, ~is_even], [float(value)] * 2))
            assert x.min().item() == value


def test_the_last_value_wins_through_a_broadcast_index(device):
    count = 1 << 19 if device == "cpu" else 700
    x, index = sw.zeros(3, sw.int64, device=device), sw.arange(3, device=device)[:, None].expand(3, count)
    for _ in range(20):
        x[index] = sw.arange(count, device=device)
        assert x.tolist() == [count - 1] * 3


def test_a_part_of_a_broadcast_is_read_only_too(device):
    x = sw.asarray([1.0, 2.0], device=device)
    with pytest.raises(ValueError, match="read-only"):
        sw.broadcast_to(x, (2, 2))[0] += 1
    with pytest.raises(ValueError, match="read-only"):
        x.expand(2, 2).T[:, 0][:] = 7
    assert x.tolist() == [1, 2]


def test_take_without_an_axis_does_not_copy_the_tensor(device):
    x = sw.arange(4.0, device=device).expand(2**36, 4)
    assert sw.take(x, [0, 2**37 + 1, -1]).tolist() == [0, 1, 3]
    with pytest.raises(IndexError, match=str(2**38)):
        sw.take(x, [2**38])
    small = guarded((3, 4, 5), "float32", device, Arrangement((2, 0, 1)))
    assert_same(sw.take(small.tensor, [[7, -60], [59, -13]]), np.take(small.array, [[7, -60], [59, -13]]))


def test_a_flat_concat_copies_each_tensor_once(device):
    a, b = guarded((5, 7), "float32", device, TRANSPOSED), guarded((2, 3), "int8", device)
    result, kernels = launched(sw.concat, [a.tensor, b.tensor], axis=None)
    assert len(kernels) == 2
    assert_same(result, np.concatenate([a.array, b.array], axis=None))


@pytest.mark.cpu_only
def test_selecting_from_many_tiny_blocks_takes_little_workspace(device):
    values = np.random.default_rng(0).integers(0, 50, (500_000, 2, 2), dtype=np.uint8).swapaxes(1, 2)
    x, mask = sw.asarray(values), sw.asarray(values == 7)
    sw.memory.release()
    before = sw.memory.stats().in_use_bytes
    assert_same(x[mask], values[values == 7])
    assert sw.memory.stats().peak_bytes - before < values.size // 8


@pytest.mark.cpu_only
def test_any_sequence_is_python_data_and_so_a_copy(device):
    assert_same(sw.asarray(deque([1.0, 2.0])), np.array([1, 2], "float32"))
    with pytest.raises(ValueError, match="copy=False"):
        sw.asarray(deque([1.0, 2.0]), copy=False)


def test_any_false_value_forbids_a_copy(device):
    x = sw.ones((3, 5), device=device).T
    for copy in (np.False_, False):
        with pytest.raises(ValueError, match="can't be viewed"):
            x.reshape(15, copy=copy)

"""Faults that other libraries have shipped, each with the value that is right."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import Arrangement, assert_close, assert_same, guarded, read, wide

SIZES = [2, 67, 999]


@pytest.mark.parametrize("n", SIZES)
def test_adding_a_matrixs_own_transpose_in_place(device, n):
    values = np.arange(1, n * n + 1).reshape(n, n)
    x = sw.asarray(values, device=device, copy=True)
    x += x.T
    assert_same(x, values + values.T)


@pytest.mark.parametrize("n", SIZES)
def test_matmul_into_its_own_operand(device, n):
    a = sw.ones((2, n, n), device=device)
    sw.matmul(a, a, out=a)
    assert (read(a) == n).all()


def test_a_broadcast_view_is_read_only(device):
    x = sw.asarray([1, 2], device=device)
    with pytest.raises(ValueError, match="read-only"):
        sw.broadcast_to(x, (2, 2))[0, 0] = 5
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("n", SIZES)
def test_flipped_stepped_broadcast_and_size_one_axes_act_as_a_copy_does(device, n):
    x = guarded((3, 1, 2, n), "float32", device, Arrangement(steps=(0, -1, 2, -1))).tensor
    for op in (sw.abs, sw.sum, sw.argmax, lambda x: x.cumsum(-1), lambda x: x @ x.mT, lambda x: x[x > 0]):
        assert_same(op(x), read(op(x.contiguous())))


def test_the_mean_of_a_long_float32_column_is_exact(device):
    assert sw.ones((20_000_000, 2), device=device).mean(0).tolist() == [1, 1]


@pytest.mark.parametrize("rows", [10, 1_000_000])
def test_constant_columns_have_no_deviation(device, rows):
    x = sw.asarray([100.0, -100.0], device=device).expand(rows, 2).contiguous()
    assert x.std(0).tolist() == [0, 0]


@pytest.mark.parametrize("repeats", [1, 50_000])
def test_a_small_variance_about_a_large_mean_is_as_in_float64(device, repeats):
    values = np.tile((100 + 0.001 * np.arange(16)).astype("float32"), repeats)
    assert_close(sw.asarray(values, device=device).var(), wide(values).var(), "float32")


@pytest.mark.parametrize("repeats", [1, 200_000])
def test_argmax_takes_the_first_tie_and_the_first_nan(device, repeats):
    for values, expected in [([2, 3, 0, 3, 3], 1), ([2, 3, np.nan], 2), ([-np.inf], 0), ([-0.0, 0.0], 0)]:
        assert sw.tile(sw.asarray(values, device=device), (repeats,)).argmax().item() == expected


def test_empty_axes(device):
    assert sw.ones((0, 4), device=device).max(1).shape == (0,)
    with pytest.raises(ValueError, match="no max"):
        sw.ones((0, 3), device=device).max()
    assert sw.asarray([1.0, 2.0], device=device).sum(()).tolist() == [1, 2]
    assert_same(sw.ones((2, 0), device=device) @ sw.ones((0, 3), device=device), np.zeros((2, 3), "float32"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("size", [1, 67, 100_003])
def test_integer_division_never_traps(device, dtype, size):
    least = np.iinfo(dtype).min
    x = sw.full(size, least, dtype, device=device)
    for divisor, quotient in [(-1, least), (0, 0)]:
        for y in (divisor, sw.full_like(x, divisor)):
            assert set((x // y).tolist()) == {quotient}
            assert set((x % y).tolist()) == {0}


@pytest.mark.parametrize("n", [1, 2, 70])
def test_int64_matmul_is_exact(device, n):
    a = sw.full((n, n), 2**53 + 1, device=device)
    assert (read(a @ sw.eye(n, dtype=sw.int64, device=device)) == 2**53 + 1).all()


@pytest.mark.huge
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_more_than_2_to_the_31_broadcast_ones_sum_exactly(device, dtype):
    assert sw.ones(1, dtype, device=device).expand(2**31 + 5).sum().item() == 2**31 + 5


@pytest.mark.huge
def test_argmax_counts_past_2_to_the_31(device):
    x = sw.asarray([0, 0, 1], sw.uint8, device=device)[:, None].expand(3, 2**30 + 1)
    assert x.argmax().item() == 2**31 + 2


@pytest.mark.parametrize("position", range(3))
def test_an_axis_of_65536_or_more_works_in_any_position(device, position):
    x = guarded(tuple(np.roll([65_537, 2, 2], position).tolist()), "float32", device)
    assert_same(x.tensor.T.contiguous(), x.array.T)
    assert_same(x.tensor.sum(1), x.array.sum(1))


def test_half_types_accumulate_in_a_wider_type(device):
    assert sw.ones(100_000, sw.float16, device=device).mean().item() == 1
    assert sw.ones(4096, sw.float16, device=device).cumsum()[-1].item() == 4096
    a = sw.ones((1024, 1024), sw.bfloat16, device=device)
    assert_same(a @ a, np.full((1024, 1024), 1024, "bfloat16"))


@pytest.mark.parametrize(("shape", "axis"), [((4097,), 0), ((4097, 5), 0)])
def test_softmax_after_a_long_run_of_minus_infinity_is_one_hot(device, shape, axis):
    x = sw.full(shape, -np.inf, device=device)
    x[-1] = 0
    assert_same(x.softmax(axis), (read(x) == 0).astype("float32"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_thread_count_changes_no_bit(device, dtype, set_threads):
    x = sw.random.default_rng(0).standard_normal((1031, 701), dtype, device=device)

    def results():
        sums = [x.sum(), x.sum(0), x.sum(1), x.var(), x.flatten().cumsum(), x.softmax(0)]
        return [read(y).tobytes() for y in (*sums, x.T @ x, x[:, :9].T @ x, x[:, 0] @ x)]

    set_threads(1)
    expected = results()
    for count in (2, 3, 7):
        set_threads(count)
        assert results() == expected


def test_a_float32_buffer_that_starts_at_byte_one(device):
    values = np.arange(67, dtype="float32")
    misaligned = np.frombuffer(b"\0" + values.tobytes(), "float32", offset=1)
    assert_same(sw.asarray(misaligned, device=device) * 2, values * 2)


def test_a_read_only_memory_map_refuses_writes(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(67, "float32"))
    x = sw.asarray(np.load(tmp_path / "ones.npy", mmap_mode="r"))
    sw.ones(67).add_(1)  # caches the plan, for memory that is writeable
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    assert x.sum().item() == 67

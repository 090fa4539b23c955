"""Each elementwise kernel variant, at its edges and on both sides of the sizes where it changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise_kernels import registry
from stridewise_kernels.cpu import caches
from stridewise_kernels.cpu.elementwise import rows, short
from support.arrays import (
    DTYPES,
    ONE_OF_EACH_SIZE,
    PLAIN,
    TRANSPOSED,
    Arrangement,
    assert_same,
    guarded,
    launched,
    read,
)
from support.strategies import broadcastable_to, operands, shapes


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=25)
@given(data=st.data())
def test_a_copy_of_any_layout_keeps_the_values(device, dtype, data):
    x = data.draw(operands(dtype, device))
    out = data.draw(operands(dtype, device, x.array.shape, writeable=True))
    assert_same(x.tensor.clone(), x.array)
    assert x.tensor.contiguous().is_contiguous()
    out.tensor.copy_(x.tensor)
    out.check_holds(x.array)
    x.check()


@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "int16"), ("float16", "complex64")])
@given(data=st.data())
def test_operands_of_any_layout_broadcast_as_in_numpy(device, dtypes, data):
    shape = data.draw(shapes())
    a, b = (data.draw(operands(dtype, device, data.draw(broadcastable_to(shape)))) for dtype in dtypes)
    expected = a.array - b.array
    assert_same(a.tensor - b.tensor, expected)
    out = data.draw(operands(expected.dtype, device, shape, writeable=True))
    assert sw.subtract(a.tensor, b.tensor, out=out.tensor) is out.tensor
    out.check_holds(expected)
    a.check()
    b.check()


def check_subtraction(device, dtype, variant, shape, other_shape, arrangement):
    a, out = guarded(shape, dtype, device), guarded(shape, dtype, device, seed=1)
    b = guarded(other_shape, dtype, device, arrangement, seed=2)
    assert launched(sw.subtract, a.tensor, b.tensor, out=out.tensor)[1] == [f"elementwise.{variant}"]
    out.check_holds(a.array - b.array)
    a.tensor -= b.tensor
    a.check_holds(out.array)
    b.check()


VARIANTS = [
    *[("contiguous", (n,), (n,), PLAIN) for n in (1, 15, 16, 17, 63, 64, 65, 1000)],
    ("scalar", (131,), (), PLAIN),
    ("row", (5, 67), (67,), PLAIN),
    ("row", (63, 3), (3,), PLAIN),
    *[("row", (257, n), (n,), PLAIN) for n in (13, 64, 67)],
    ("general", (257, 11), (11,), Arrangement(steps=(-3,))),
    ("row", (3, 5, 33), (3, 5, 33), Arrangement(gap=2)),
    ("column", (5, 67), (5, 1), PLAIN),
    ("short", (173, 3), (3,), PLAIN),
    ("short", (257, 2), (257, 1), PLAIN),
    ("short", (173, 3), (173, 3), TRANSPOSED),
    ("general", (7, 9), (7, 9), TRANSPOSED),
    *[("transposed", shape, shape, TRANSPOSED) for shape in [(16, 32), (17, 33), (5, 131), (67, 9)]],
    ("transposed", (3, 19, 21), (3, 19, 21), Arrangement(order=(2, 0, 1))),
    ("general", (131,), (131,), Arrangement(steps=(2,))),
    ("general", (531,), (531,), Arrangement(steps=(-1,))),
    ("general", (531,), (531,), Arrangement(steps=(3,))),
]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("case", VARIANTS, ids=lambda case: f"{case[0]}{case[1]}")
def test_each_variant_is_reached_and_right_at_its_edges(device, dtype, case):
    check_subtraction(device, dtype, *case)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(
    ("shape", "other_shape", "arrangement"),
    [
        ((1031, 3, 3), (1031, 3, 3), Arrangement(order=(0, 2, 1))),
        ((1031, 2, 5), (2, 1), PLAIN),
        ((7, 301, 2, 2, 3), (301, 2, 1, 3), Arrangement(steps=(-1, 1, 1, -2))),
    ],
)
def test_several_short_axes_make_one_vector(device, dtype, shape, other_shape, arrangement):
    check_subtraction(device, dtype, "cells", shape, other_shape, arrangement)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "imag"])
def test_constant_functions_of_integers_are_plain_fills(device, name):
    x = guarded((37, 45), "int32", device, Arrangement(steps=(2, -3)))
    result, kernels = launched(getattr(sw, name), x.tensor)
    assert kernels == ["elementwise.scalar"]
    assert_same(result, getattr(np, name)(x.array))


@pytest.mark.parametrize("width", range(2, 9))
def test_every_short_width_broadcasts(device, width):
    check_subtraction(device, "float32", "short", (301, width), (width,), PLAIN)


@pytest.mark.parametrize("step", [-3, -2, 2, 4, 8, 9])
def test_small_steps_read_the_right_elements(device, step):
    x = guarded((777,), "int16", device, Arrangement(steps=(step,)))
    assert_same(x.tensor.clone(), x.array)


@pytest.mark.parametrize(
    "case",
    [
        ("contiguous", (300_007,), (300_007,), PLAIN),
        ("scalar", (300_007,), (), PLAIN),
        ("row", (523, 1031), (1031,), PLAIN),
        ("column", (3, 100_003), (3, 1), PLAIN),
        ("short", (100_003, 3), (3,), PLAIN),
        ("transposed", (523, 1031), (523, 1031), TRANSPOSED),
        ("transposed", (100_003, 9), (100_003, 9), TRANSPOSED),
        ("general", (300_007,), (300_007,), Arrangement(steps=(-1,))),
    ],
    ids=lambda case: f"{case[0]}{case[1]}",
)
def test_each_variant_is_right_when_cut_into_tasks(device, case):
    check_subtraction(device, "float32", *case)


@pytest.fixture
def streamed(monkeypatch):
    """Pretends that the shared cache is small, and lists whether each new kernel streams its stores."""
    decisions, decide = [], rows.streams
    monkeypatch.setattr(caches, "shared_bytes", lambda: 256 << 10)
    for form in (rows, short):
        monkeypatch.setattr(form, "streams", lambda *plan: decisions.append(decide(*plan)) or decisions[-1])
    registry.notify()
    yield decisions
    registry.notify()


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("variant", "other_shape", "arrangement"),
    [("contiguous", (523, 2051), PLAIN), ("row", (2051,), PLAIN), ("transposed", (523, 2051), TRANSPOSED)],
)
def test_outputs_large_enough_to_stream_are_right(device, streamed, variant, other_shape, arrangement):
    check_subtraction(device, "float32", variant, (523, 2051), other_shape, arrangement)
    assert any(streamed)


@pytest.mark.cpu_only
@pytest.mark.parametrize("skipped_rows", [0, 1])
def test_short_rows_stream_to_aligned_and_other_outputs(device, streamed, skipped_rows):
    x, row = guarded((100_003, 3), "float32", device), guarded((3,), "float32", device, seed=1)
    whole = sw.zeros((100_005, 3), device=device)
    out = whole[skipped_rows : skipped_rows + 100_003]
    assert launched(sw.subtract, x.tensor, row.tensor, out=out)[1] == ["elementwise.short"]
    assert streamed[-1]
    assert_same(whole, np.pad(x.array - row.array, ((skipped_rows, 2 - skipped_rows), (0, 0))))


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [5, 1000, 1_000_000])
def test_a_view_that_starts_between_elements_can_be_read_and_written(device, streamed, size):
    raw = sw.zeros(4 * size + 2, sw.uint8, device=device)
    x = raw[1:-1].view(sw.float32)
    sw.add(sw.arange(size, dtype=sw.float32, device=device), 1, out=x)
    assert_same(x * 2, np.arange(1, size + 1, dtype="float32") * 2)
    assert x.max().item() == size
    assert read(raw)[0] == read(raw)[-1] == 0
    assert any(streamed) == (size > 1000)


def test_more_transposed_inputs_than_one_are_tiled(device):
    mask, a, b = (
        guarded((37, 45), dtype, device, TRANSPOSED, seed)
        for seed, dtype in enumerate(["bool", "float32", "float64"])
    )
    out = guarded((37, 45), "float64", device)
    kernels = launched(sw.where, mask.tensor, a.tensor, b.tensor, out=out.tensor)[1]
    assert kernels == ["elementwise.transposed"]
    out.check_holds(np.where(mask.array, a.array, b.array))


def test_a_result_inherits_its_inputs_memory_order(device):
    x = sw.ones((4, 5, 6), device=device).permute(2, 0, 1)
    result, kernels = launched(sw.subtract, x, x)
    assert result.stride() == x.stride()
    assert kernels == ["elementwise.contiguous"]


def test_many_axes_that_cannot_merge_are_walked(device):
    x = guarded((2,) * 10, "float32", device, Arrangement(tuple(range(9, -1, -1)), (1, -1) * 5))
    assert_same(x.tensor.contiguous(), x.array)
    assert_same(sw.ones((1,) * 64, device=device) - 1, np.zeros((1,) * 64, "float32"))

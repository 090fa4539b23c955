"""Every way in which a GPU thread moves elements, with each operand aligned and not."""

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.cuda import records
from support.arrays import ONE_OF_EACH_SIZE, assert_same, launched, read, small, wide
from support.gpu import placed, replanned

pytestmark = pytest.mark.gpu_only

VIEWS = {
    "flat": ((5003,), lambda x: x),
    "flipped": ((4096,), lambda x: x[::-1]),
    "flipped, with a tail": ((4099,), lambda x: x[::-1]),
    "stepped": ((4099,), lambda x: x[::2]),
    "rows with gaps": ((37, 80), lambda x: x[:, :64]),
    "flipped rows": ((37, 64), lambda x: x[:, ::-1]),
    "odd rows": ((37, 80), lambda x: x[:, :67]),
    "five axes": ((3, 4, 5, 6, 32), lambda x: x[:2, 1:, ::2, :5, :16]),
}
TRANSPOSES = [
    ((128, 192), (1, 0)),
    ((132, 68), (1, 0)),
    ((67, 131), (1, 0)),
    ((3, 20, 200), (0, 2, 1)),
    ((2, 2100, 3), (0, 2, 1)),
    ((2, 2100, 4), (0, 2, 1)),
    ((2, 12, 2100), (0, 2, 1)),
    ((2, 40, 3, 36), (2, 0, 3, 1)),
]


@pytest.fixture(params=["int32", "int64"])
def index_width(request):
    """Spans of a gigabyte switch kernels to 64-bit indices. Here any span does."""
    with replanned(records, NARROW_REACH=records.NARROW_REACH if request.param == "int32" else 0):
        yield


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("layout", VIEWS)
def test_each_layout_is_read_and_written_at_any_alignment(device, dtype, layout):
    shape, view = VIEWS[layout]
    values = small(shape, dtype)
    for offset in (0, 1):
        x = placed(values, device, offset)
        other = placed(small(view(values).shape, dtype, seed=1), device)
        assert_same(view(x) + other, view(values) + read(other))
        expected = values.copy()
        view(expected)[...] = read(other)
        view(x).copy_(other)
        assert_same(x, expected)


@pytest.mark.parametrize("other_shape", [(), (64,), (33, 1), (5, 1, 1), (5, 1, 64)])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "float64"), ("bool", "int16")])
def test_broadcast_operands_of_other_sizes_join_a_packet(device, dtypes, other_shape, index_width):
    a, b = small((5, 33, 64), dtypes[0]), small(other_shape, dtypes[1], seed=1)
    assert_same(placed(a, device) * placed(b, device), a * b)


def test_positions_and_short_rows_span_packets(device, index_width):
    values = small((1001, 3))
    assert_same(placed(values, device) + placed(values[0], device), values + values[0])
    assert_same(sw.arange(5, 5008, device=device), np.arange(5, 5008))
    assert_same(sw.tril(placed(small((67, 64)), device), 3), np.tril(small((67, 64)), 3))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(("shape", "order"), TRANSPOSES, ids=str)
def test_whole_tiles_edge_tiles_and_narrow_tiles_transpose(device, dtype, shape, order):
    values = small(shape, dtype)
    for offset in (0, 1):
        result, kernels = launched(placed(values, device, offset).permute(order).contiguous)
        assert kernels == ["elementwise.transposed"]
        assert_same(result, values.transpose(order))


def test_staged_and_direct_inputs_meet_in_a_tile(device, index_width):
    a, b, c = small((132, 68), "bool"), small((132, 68), "int16", 1), small((68, 132), "float32", 2)
    result, kernels = launched(sw.where, *(placed(x, device).T for x in (a, b)), placed(c, device)[::-1])
    assert kernels == ["elementwise.transposed"]
    assert_same(result, np.where(a.T, b.T, c[::-1]))


def test_a_batch_of_tiny_matrices_is_not_tiled(device):
    values = small((500, 9, 10))
    result, kernels = launched(placed(values, device).mT.contiguous)
    assert kernels == ["elementwise.general"]
    assert_same(result, values.swapaxes(1, 2))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("columns", [48, 6, 7])
def test_rows_are_gathered_and_scattered_with_the_last_write_winning(device, dtype, columns):
    values, rows = small((50, columns), dtype), small((300, columns), dtype, seed=1)
    index = np.random.default_rng(0).integers(-50, 50, 300)
    for offset in (0, 1):
        x, expected = placed(values, device, offset), values.copy()
        assert_same(x[index], values[index])
        x[index], expected[index] = placed(rows, device), rows
        assert_same(x, expected)


def test_collisions_are_settled_for_several_indices_and_broadcast_ones(device, index_width):
    rng, values = np.random.default_rng(0), np.arange(6000.0).reshape(20, 300)
    x, expected = sw.zeros((20, 7, 5), sw.float64, device=device), np.zeros((20, 7, 5))
    key = np.arange(20)[:, None], rng.integers(7, size=(20, 300)), rng.integers(5, size=300)
    x[key], expected[key] = placed(values, device), values
    assert_same(x, expected)
    x[sw.asarray(3, device=device).expand(20), 0] = placed(values[:, :5], device)
    assert_same(x[3, 0], values[-1, :5])


def test_the_other_families_work_with_either_index_width(device, index_width):
    values = small((70, 132))
    x = placed(values, device)
    for axis in (0, 1):
        assert_same(x.sum(axis), values.sum(axis))
        assert_same(x.argmax(axis), values.argmax(axis))
        assert_same(x.cumsum(axis), values.cumsum(axis))
        assert_same((x * 1000).softmax(axis) > 0, values == values.max(axis, keepdims=True))
    assert_same(x[x > 0], values[values > 0])
    assert_same(x @ x.T, values @ values.T)
    assert_same(x.T @ x[:, :4], values.T @ values[:, :4])
    half = x.astype(sw.float16)
    assert_same(half @ half.T, (wide(values) @ wide(values).T).astype("float16"))


@pytest.mark.huge
def test_a_tensor_of_over_four_gigabytes_is_indexed_in_64_bits(device):
    x = sw.zeros((2**16 + 1, 2**16), sw.uint8, device=device)
    x[-1, -1] = 7
    assert (x + 1)[-1, -2:].tolist() == [1, 8]
    assert x.argmax().item() == x.size - 1
    assert x.T.contiguous()[-1, -1].item() == x.sum(0)[-1].item() == 7

"""The GPU's tiled products: each size of tile, orientation, alignment and edge."""

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.cuda.matmul import direct, tiles
from support.arrays import assert_same, launched, read, small, wide
from support.gpu import matmul_options, placed, replanned

pytestmark = pytest.mark.gpu_only

KINDS = [
    ("float32", "tiled"),
    ("float16", "tensor_cores"),
    ("bfloat16", "tensor_cores"),
    ("tf32", "tensor_cores"),
]


@pytest.fixture(autouse=True)
def own_kernels():
    with matmul_options(cublas=False):
        yield


@pytest.fixture(params=[tiles.SMALL_SIDE, tiles.LARGE_SIDE])
def side(request):
    """Large tiles are for products that would take the emulator long."""
    with replanned(tiles, side_for=lambda plan: request.param):
        yield


def check(a, b, variant):
    dtype = sw.result_type(a, b)
    result, kernels = launched(sw.matmul, a, b)
    assert kernels == [f"matmul.{variant}"]
    assert_same(result, (wide(read(a)) @ wide(read(b))).astype(dtype))


def matrix(shape, dtype, device, is_transposed=False, offset=0, seed=0):
    values = small(shape, "float32" if dtype == "tf32" else dtype, seed)
    return (
        placed(values.swapaxes(-1, -2), device, offset).mT
        if is_transposed
        else placed(values, device, offset)
    )


@pytest.mark.parametrize(("dtype", "variant"), KINDS)
@pytest.mark.parametrize("turns", [(False, False), (False, True), (True, False), (True, True)], ids=str)
def test_aligned_operands_multiply_in_each_orientation(device, side, dtype, variant, turns):
    a, b = matrix((136, 264), dtype, device, turns[0]), matrix((264, 200), dtype, device, turns[1], seed=1)
    with matmul_options(tf32=dtype == "tf32"):
        check(a, b, variant)
        check(a[:131, :203], b[:203, :195], variant)  # the lines stay aligned, but end inside a packet


@pytest.mark.parametrize(("dtype", "variant"), KINDS)
def test_misaligned_stepped_and_broadcast_operands_multiply(device, side, dtype, variant):
    a, b = matrix((2, 72, 80), dtype, device), matrix((2, 80, 136), dtype, device, seed=1)
    with matmul_options(tf32=dtype == "tf32"):
        check(matrix((72, 80), dtype, device, offset=1), b[0], variant)
        check(a[0], matrix((80, 136), dtype, device, offset=1), variant)
        check(a[:, ::-1, ::2], b[:, ::-2, 1::3], variant)
        check(a[:, None, :, :33], b[:, :33, :67], variant)
        check(a[0, :, :1], matrix((1, 70), dtype, device), variant)
        check(a[0, :1].expand(40, 80), b[0, :, :1].expand(80, 40), variant)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_misaligned_or_stepped_output_is_written_and_nothing_beside_it(device, dtype):
    a, b = matrix((70, 32), dtype, device), matrix((32, 68), dtype, device, seed=1)
    for key in [np.s_[:70, 1:69], np.s_[:70, :136:2], np.s_[1:71, :68], np.s_[:70, 67::-1]]:
        whole, expected = sw.ones((72, 136), dtype, device=device), np.ones((72, 136), dtype)
        sw.matmul(a, b, out=whole[key])
        expected[key] = wide(read(a)) @ wide(read(b))
        assert_same(whole, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "bfloat16", "float32", "complex64"])
def test_a_long_k_is_split_among_blocks(device, dtype):
    a, b = matrix((2, 20, 1096), dtype, device), matrix((2, 1096, 24), dtype, device, seed=1)
    check(a, b, "tensor_cores" if dtype == "bfloat16" else "tiled")


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex64"])
def test_few_results_of_a_long_k_are_a_reduction(device, dtype):
    x = matrix((2051, 3), dtype, device)
    check(x.T, x, "thin")
    check(matrix((5, 4, 256), dtype, device), matrix((5, 256, 16), dtype, device, offset=1), "thin")


def test_a_batch_that_fills_the_gpu_is_not_tiled_however_long_k_is(device):
    a, b = matrix((67, 4, 259), "float32", device), matrix((67, 259, 4), "float32", device, seed=1)
    with replanned(direct, ENOUGH_THREADS=67 * 4):
        check(a, b, "batched")
        check(a[1:], b[1:], "thin")


def test_an_integer_operand_is_converted_for_the_tensor_cores(device):
    check(matrix((40, 48), "int8", device), matrix((48, 56), "float16", device), "tensor_cores")


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("sizes", [(3, 3, 3), (8, 16, 8), (20, 7, 22)], ids=str)
def test_small_batches_multiply_at_any_alignment(device, dtype, sizes):
    m, k, n = sizes
    for offset in (0, 1):
        check(matrix((67, m, k), dtype, device), matrix((67, k, n), dtype, device, offset=offset), "batched")


def test_tf32_is_used_only_on_request_and_rounds_to_nearest(device):
    values = np.array([1 + 2**-12, 1 + 3 * 2**-12, -1 - 3 * 2**-12, np.inf, np.nan], "float32")
    a, b = sw.zeros((5, 32), device=device), sw.ones((32, 32), device=device)
    a[:, 0] = placed(values, device)
    assert_same((a @ b)[:, 0], values)
    with matmul_options(tf32=True):
        assert_same((a @ b)[:, 0], np.array([1, 1 + 2**-10, -1 - 2**-10, np.inf, np.nan], "float32"))
    assert_same((a @ b)[:, 0], values)


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("turns", [(False, False), (False, True), (True, False), (True, True)], ids=str)
def test_cublas_takes_large_plain_products(device, dtype, turns):
    a, b = (
        matrix((3, 200, 300), dtype, device, turns[0]),
        matrix((3, 300, 260), dtype, device, turns[1], seed=1),
    )
    with matmul_options(cublas=True):
        check(a, b, "cublas")

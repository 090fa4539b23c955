"""The matrix product. Small whole numbers make every order of summation exact."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.matmul import packed
from support.arrays import (
    DTYPES,
    HALVES,
    PLAIN,
    TRANSPOSED,
    Arrangement,
    Guarded,
    assert_same,
    guarded,
    kind,
    launched,
    read,
    wide,
)
from support.gpu import matmul_options, replanned
from support.strategies import broadcastable_to, operands, shapes


@pytest.fixture(autouse=True)
def own_kernels():
    with matmul_options(cublas=False):
        yield


def check(a, b, out=None):
    """Returns the kernels that ran."""
    dtype = sw.result_type(a.tensor, b.tensor)
    exact = np.matmul(*(x.array.astype(complex if kind(dtype) == "c" else float) for x in (a, b)))
    expected = np.asarray(exact.astype("int64") if kind(dtype) in "iu" else exact).astype(dtype)
    result, kernels = launched(sw.matmul, a.tensor, b.tensor, out=out and out.tensor)
    if out:
        assert result is out.tensor
        out.check_holds(expected.astype(out.array.dtype))
    else:
        assert_same(result, expected)
    a.check()
    b.check()
    return kernels


def kernel_on(device, variant, dtype="float32"):
    """A GPU has one kernel for all the large shapes that the CPU tells apart."""
    on_gpu = "tensor_cores" if dtype in HALVES else "tiled"
    return [f"matmul.{on_gpu if variant in ('packed', 'deep', 'narrow') and device != 'cpu' else variant}"]


def check_shapes(device, dtype, a_shape, b_shape):
    a, b = guarded(a_shape, dtype, device), guarded(b_shape, dtype, device, seed=1)
    shape = (*np.broadcast_shapes(a_shape[:-2], b_shape[:-2]), *a_shape[-2:-1], *b_shape[1:][-1:])
    return check(a, b, guarded(shape, dtype, device))


@settings(max_examples=60)
@given(data=st.data())
def test_any_batches_and_layouts_multiply_as_in_numpy(device, data):
    batch, (m, k, n) = data.draw(shapes(most_axes=2)), data.draw(shapes(3, 3))
    a_shape = data.draw(st.sampled_from([(*data.draw(broadcastable_to(batch)), m, k)] * 4 + [(k,)]))
    b_shape = data.draw(st.sampled_from([(*data.draw(broadcastable_to(batch)), k, n)] * 4 + [(k,)]))
    a, b = data.draw(operands("float32", device, a_shape)), data.draw(operands("float32", device, b_shape))
    check(a, b, data.draw(st.none() | operands("float32", device, (a.array @ b.array).shape, writeable=True)))


@pytest.mark.parametrize(
    ("variant", "a_shape", "b_shape"),
    [
        ("matrix_vector", (67,), (67,)),
        ("matrix_vector", (33, 67), (67,)),
        ("matrix_vector", (67,), (67, 33)),
        ("matrix_vector", (3, 33, 67), (3, 67, 1)),
        *[("small", (m, 5), (5, 8)) for m in (2, 4, 7, 8, 9, 17)],
        ("small", (5, 1), (1, 8)),
        ("batched", (5, 7, 9), (5, 9, 8)),
        ("batched", (131, 3, 3), (131, 3, 3)),
        ("batched", (2, 1, 4, 4), (3, 4, 8)),
        *[("packed", (m, 19), (19, n)) for m, n in [(2, 65), (9, 127), (12, 128), (13, 129), (49, 70)]],
        ("packed", (13, 1), (1, 70)),
        ("packed", (3, 13, 9), (3, 9, 70)),
        ("packed", (3, 13, 9), (9, 70)),
        ("matrix_vector", (500_003,), (500_003,)),
        ("matrix_vector", (1031, 523), (523,)),
        ("matrix_vector", (1031,), (1031, 523)),
        ("matrix_vector", (3, 1, 131), (3, 131, 259)),
        ("small", (20_011, 8), (8, 8)),
        ("batched", (20_011, 3, 3), (20_011, 3, 3)),
        *[("packed", (13, k), (k, 70)) for k in (255, 256, 257, 512, 513, 1024, 1025, 1537)],
        ("packed", (523, 1031), (1031, 601)),
        ("narrow", (3, 20_011), (20_011, 3)),
        ("deep", (3, 40_011), (40_011, 3)),
        ("deep", (2, 300_007), (300_007, 2)),
        ("deep", (33, 8192), (8192, 70)),
        *[("narrow", (m, 1031), (1031, n)) for m, n in [(8, 2), (523, 3), (13, 4), (67, 5)]],
        ("narrow", (5, 37, 211), (5, 211, 2)),
        ("packed", (5, 131, 67), (5, 67, 131)),
    ],
)
def test_each_variant_is_reached_and_right_at_its_edges(device, variant, a_shape, b_shape):
    if device != "cpu" and variant in ("deep", "narrow") and a_shape[-2] * b_shape[-1] <= 64:
        variant = "thin"
    assert check_shapes(device, "float32", a_shape, b_shape) == kernel_on(device, variant)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_multiplies_over_several_blocks_of_k(device, dtype):
    assert check_shapes(device, dtype, (19, 1101), (1101, 70)) == kernel_on(device, "packed", dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_multiplies_tall_deep_and_narrow_shapes(device, dtype):
    assert check_shapes(device, dtype, (55, 1101), (1101, 70)) == kernel_on(device, "packed", dtype)
    check_shapes(device, dtype, (3, 4101), (4101, 19))
    check_shapes(device, dtype, (21, 301), (301, 2))
    check_shapes(device, dtype, (21, 301), (301,))


@pytest.mark.parametrize(
    ("variant", "m", "n", "arrangements"),
    [
        ("narrow", 3, 67, (PLAIN, TRANSPOSED, PLAIN)),
        ("narrow", 7, 67, (TRANSPOSED, TRANSPOSED, Arrangement(steps=(-1, 2)))),
        ("narrow", 67, 3, (PLAIN, Arrangement(steps=(-3, 2)), TRANSPOSED)),
        ("packed", 67, 3, (TRANSPOSED, PLAIN, PLAIN)),
    ],
)
def test_a_few_vectors_may_lie_any_way_on_either_side(device, variant, m, n, arrangements):
    sizes = zip([(m, 601), (601, n), (m, n)], arrangements, strict=True)
    assert check(*(guarded(size, "float32", device, way) for size, way in sizes)) == kernel_on(
        device, variant
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize(("variant", "k"), [("narrow", 601), ("deep", 70_001)])
def test_a_few_long_rows_meet_each_other(device, variant, k):
    a, b = guarded((3, k), "float32", device), guarded((k, 2), "float32", device, TRANSPOSED, seed=1)
    assert check(a, b) == [f"matmul.{variant}"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_multiplies_small_matrices_and_vectors(device, dtype):
    check_shapes(device, dtype, (2, 5, 3), (2, 3, 4))
    check_shapes(device, dtype, (5, 35), (35,))


@pytest.mark.parametrize(
    "dtypes", [("uint8", "float32"), ("bfloat16", "float16"), ("int8", "uint8"), ("float64", "complex64")]
)
def test_mixed_dtypes_are_converted_without_a_copy(device, dtypes):
    a, b = guarded((19, 21), dtypes[0], device), guarded((21, 70), dtypes[1], device, TRANSPOSED)
    assert check(a, b) == kernel_on(device, "packed")


@pytest.mark.parametrize(
    "arrangements",
    [
        (TRANSPOSED, PLAIN, PLAIN),
        (PLAIN, TRANSPOSED, PLAIN),
        (PLAIN, PLAIN, TRANSPOSED),
        (Arrangement(steps=(-1, 2)), Arrangement(steps=(3, -1)), Arrangement(steps=(-1, 2))),
    ],
)
def test_strided_operands_are_packed_without_a_copy(device, arrangements):
    sizes = [(67, 601), (601, 131), (67, 131)]
    matrices = [
        guarded(*pair[:1], "float32", device, pair[1]) for pair in zip(sizes, arrangements, strict=True)
    ]
    assert check(*matrices) == kernel_on(device, "packed")


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "bool", "bfloat16", "complex128"])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 1), (1, 16, 8)])
def test_batches_of_tiny_matrices_meet_vectors(device, dtype, m, k, n):
    assert check_shapes(device, dtype, (1031, m, k), (1031, k, n)) == ["matmul.batched_vectors"]


def test_out_may_have_another_dtype_and_k_may_be_empty(device):
    a, b = guarded((3, 4), "float32", device), guarded((4, 8), "float32", device)
    check(a, b, guarded((3, 8), "float64", device))
    check_shapes(device, "float32", (3, 0), (0, 8))


def test_the_in_place_operator_multiplies(device):
    a = guarded((8, 8), "float32", device)
    a.tensor @= a.tensor.T
    a.check_holds(a.array @ a.array.T)


@pytest.mark.parametrize("n", [8, 70])
def test_nan_and_infinity_reach_only_their_own_row_and_column(device, n):
    a, b = np.ones((7, 5), "float32"), np.ones((5, n), "float32")
    a[6, 4], b[4, n - 1], a[0, 4] = np.nan, np.inf, 0
    out = Guarded(np.full((7, n), np.nan, "float32"), device)
    with np.errstate(invalid="ignore"):
        sw.matmul(sw.asarray(a, device=device), sw.asarray(b, device=device), out=out.tensor)
        out.check_holds((a[:, :, None] * b).sum(1))


def test_a_bool_product_does_not_wrap_at_256_terms(device):
    a, b = sw.ones((19, 512), sw.bool, device=device), sw.ones((512, 70), sw.bool, device=device)
    assert (read(a @ b).view("uint8") == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_random_floats_are_accurate(device, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((37, 1500)).astype(dtype), rng.standard_normal((1500, 70)).astype(dtype)
    error = read(sw.asarray(a, device=device) @ sw.asarray(b, device=device)) - wide(a) @ wide(b)
    assert (abs(error) <= 4 * np.finfo(dtype).eps * (abs(a) @ abs(b))).all()


def test_a_long_k_makes_tasks_smaller_for_ctrl_c_which_changes_no_bit():
    a, b = (sw.asarray(x) for x in np.random.default_rng(0).standard_normal((2, 300, 300), "float32"))
    whole, blocks, launcher = (a @ b).numpy(), [], packed.product_launcher
    with (
        replanned(threads, SLICE_TIME=1),
        replanned(packed, product_launcher=lambda *x: blocks.append(x[3]) or launcher(*x)),
    ):
        assert_same(a @ b, whole)
    assert blocks[0][0] * blocks[0][1] <= 1024

"""The kernel shapes of other CPUs, in code that this one can run."""

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels import registry
from stridewise_kernels.jit import target
from support.arrays import HALVES, PLAIN, TRANSPOSED, assert_same, guarded, launched, small, wide
from support.convolutions import channels_last, check_all, forced


@pytest.fixture(autouse=True, params=target.NAMES, scope="module")
def imitated_cpu(request):
    target.choose(target.imitation(request.param))
    registry.notify()
    yield
    target.choose(None)
    registry.notify()


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        ("float32", [(13, 19, 70), (24, 7, 128), (49, 1101, 131), (5, 7, 8), (5, 7, 7)]),
        ("float64", [(19, 601, 70)]),
        ("bfloat16", [(19, 601, 70)]),
        ("complex64", [(19, 21, 70)]),
    ],
)
def test_matmul_tiles_and_their_edges(dtype, sizes):
    for m, k, n in sizes:
        a, b, out = (guarded(shape, dtype, "cpu") for shape in [(m, k), (k, n), (m, n)])
        sw.matmul(a.tensor, b.tensor, out=out.tensor)
        out.check_holds((wide(a.array) @ wide(b.array)).astype(dtype))


@pytest.mark.parametrize("method", ["planes", "pixels", "winograd4", "depthwise", "depthwise_planes"])
def test_convolutions(method):
    groups, arrange = (
        19 if "depthwise" in method else 1,
        channels_last if method == "depthwise" else lambda _: PLAIN,
    )
    with forced(method):
        check_all((2, 19, 9, 21), (19, 19 // groups, 3, 3), {"padding": 1, "groups": groups}, "cpu", arrange)


def test_matmul_packs_transposed_operands():
    a, b = (guarded(shape, "float32", "cpu", TRANSPOSED) for shape in [(19, 37), (37, 70)])
    assert_same(a.tensor @ b.tensor, a.array @ b.array)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_transposing_tiles_and_their_edges(dtype):
    for shape in [(32, 32), (33, 47), (263, 31)]:
        x, out = guarded(shape, dtype, "cpu", TRANSPOSED), guarded(shape, dtype, "cpu", seed=1)
        assert launched(out.tensor.copy_, x.tensor)[1] == ["elementwise.transposed"]
        out.check_holds(x.array)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
def test_tails_of_every_length(dtype):
    for size in range(1, 131):
        x, y = guarded((size,), dtype, "cpu"), guarded((size,), dtype, "cpu", seed=1)
        x.tensor -= y.tensor
        x.check_holds(x.array - y.array)


@pytest.mark.parametrize(("name", "dtype"), [("sum", "float32"), ("argmax", "float32"), ("max", "uint8")])
def test_reductions_in_each_direction(name, dtype):
    for shape, axis in [((37, 131), 0), ((37, 131), 1), ((301, 3), 0), ((301, 3), 1)]:
        x = guarded(shape, dtype, "cpu")
        assert_same(getattr(sw, name)(x.tensor, axis), getattr(np, name)(x.array, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_extreme_factors(dtype):
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    rows = np.array([[huge] * 70 + [1 / huge] * 70 + [last] for last in (-3, 0, np.inf, np.nan)], dtype)
    assert_same(sw.asarray(rows).prod(1), rows[:, -1])


def test_draws_small_matrices_extremes_and_transforms():
    values = sw.random.default_rng(0).standard_normal((130, 36)).numpy()
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.05)
    matrices = values.reshape(130, 6, 6)
    np.testing.assert_allclose(sw.linalg.det(matrices).numpy(), np.linalg.det(matrices), 1e-6)
    assert_same(sw.asarray(values).argpartition(-2)[:, -2:], values.argsort()[:, -2:])
    np.testing.assert_allclose(sw.fft.rfft(values[:3]).numpy(), np.fft.rfft(values[:3]), atol=1e-5)


def test_scans_short_rows_gathers_and_masks():
    values, index = small((301, 3)), np.arange(-67, 67) * 5
    x = sw.asarray(values)
    assert_same(x - x[0], values - values[0])
    assert_same(x.cumsum(), values.cumsum())
    assert_same(x.take(index), values.take(index))
    assert_same(x[sw.asarray(values > 0)], values[values > 0])


@pytest.mark.parametrize("half", HALVES)
def test_half_casts_of_every_value_and_midpoint(half):
    with np.errstate(all="ignore"):
        halves = np.arange(65536, dtype="uint16").view(half)
        singles = halves.astype("float32")
        assert_same(sw.asarray(halves).astype(sw.float32), singles)
        midpoints = singles[1:] / 2 + singles[:-1] / 2
        values = np.concatenate([singles, midpoints, np.nextafter(midpoints, np.inf), singles * 1.001])
        assert_same(sw.asarray(values).astype(half), values.astype(half))


def test_determinant_panels():
    a = np.random.default_rng(0).standard_normal((70, 70))
    np.testing.assert_allclose(sw.linalg.det(a).item(), np.linalg.det(a), rtol=1e-11)

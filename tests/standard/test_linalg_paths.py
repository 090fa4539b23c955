"""The CPU's quicker ways to decompositions: NumPy's ufuncs in single precision, and the batch kernel."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.ops import sharing
from support.arrays import assert_same, launched

pytestmark = pytest.mark.cpu_only
BATCHED = ["cholesky", "det", "inv", "slogdet", "solve"]


def matrices(shape, dtype, is_definite=False):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if "complex" in dtype else 0)
    return (x @ x.conj().mT / shape[-1] + np.eye(shape[-2]) if is_definite else x).astype(dtype)


def parts(result):
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def assert_near(found, expected, dtype, epsilons):
    for ours, theirs in zip(parts(found), parts(expected), strict=True):
        assert ours.shape == theirs.shape and ours.real.dtype == np.finfo(dtype).dtype
        assert abs(ours - theirs).max() <= epsilons * np.finfo(dtype).eps * abs(theirs).max()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("size", [5, 40])
def test_decompositions_hold_in_the_operands_precision(size, dtype):
    a = matrices((2, 3, size, size), dtype, is_definite=True).transpose(1, 0, 3, 2)
    tall, exact = matrices((2, size + 3, size), dtype), a.astype(np.result_type(a, "float64"))
    for name in ("cholesky", "det", "slogdet", "inv", "pinv", "eigvalsh", "svdvals"):
        assert_near(getattr(sw.linalg, name)(a), getattr(np.linalg, name)(exact), dtype, 200)
    assert_near(sw.linalg.solve(a, a[0, 0, :, :2]), np.linalg.solve(exact, exact[0, 0, :, :2]), dtype, 200)
    for values, vectors in (parts(sw.linalg.eig(a)), parts(sw.linalg.eigh(a))):
        assert_near(vectors * values[..., None, :], exact @ vectors, dtype, 200)
    for x in (tall, tall.mT):
        u, values, vh = parts(sw.linalg.svd(x, full_matrices=False))
        assert_near(u * values[..., None, :] @ vh, x, dtype, 200)
        assert_near(x @ sw.linalg.pinv(x).numpy() @ x, x, dtype, 200)
        for mode in ("reduced", "complete"):
            assert_near(sw.linalg.qr(x, mode=mode), np.linalg.qr(x, mode), dtype, 200 if size > 31 else 2)


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("name", ["cholesky", "det", "eig", "eigvals", "eigh", "inv", "qr", "slogdet", "svd"])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_failures_and_nans_are_numpys(name, size, fill):
    x = np.full((size, size), fill, "float32")
    try:
        with np.errstate(all="ignore"):
            expected = parts(getattr(np.linalg, name)(x))
    except np.linalg.LinAlgError as error:
        with pytest.raises(np.linalg.LinAlgError, match=f"{name}: {error}"):
            getattr(sw.linalg, name)(x)
    else:
        for ours, theirs in zip(parts(getattr(sw.linalg, name)(x)), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_batches_that_threads_share(name, monkeypatch):
    monkeypatch.setattr(sharing, "_WORK_PER_HELPER", 1 << 16)
    monkeypatch.setattr(sharing, "_SHARED_PIECE", 1 << 15)
    a = matrices((1501, 2, 3, 3), "float32", is_definite=True)
    assert_near(getattr(sw.linalg, name)(a), getattr(np.linalg, name)(a), "float32", 0)
    a[-1] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="svd: SVD did not converge"):
        sw.linalg.svd(a)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("size", [90, 300])
def test_the_determinant_of_many_pivots_keeps_its_digits(size, dtype):
    rng = np.random.default_rng(0)
    x = np.stack([rng.permutation(np.diag(rng.choice([-1.21, 1.21], size))) for _ in range(4)]).astype(dtype)
    x[0, 0] = 0
    for view in (x[1:], x[1:].mT, x[3, ::-1], x[0]):
        for name in ("det", "slogdet"):
            found, expected = (parts(getattr(xp.linalg, name)(view)) for xp in (sw, np))
            np.testing.assert_allclose(found, expected, rtol=2 * np.finfo(dtype).eps)


def test_what_is_singular_only_in_single_precision_is_done_in_double():
    x = np.eye(40, dtype="float32")
    x[:2, :2] = [[1 + 2**-23, 1], [1, 1 - 2**-23]]
    assert_same(sw.linalg.inv(x), np.linalg.inv(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BATCHED)
def test_batches_of_small_matrices(name, dtype):
    ours, theirs = getattr(sw.linalg, name), getattr(np.linalg, name)
    for size in (1, 2, 3, 4, 7, 32):
        a = matrices((3, 67, size, size), dtype, is_definite=True)
        if name == "cholesky":
            a += np.triu(a, 1)  # which must not be read
        else:
            a = a[..., np.random.default_rng(size).permutation(size), :]  # so that pivots must be sought
        views = [a, a[1, ::-1], a.transpose(1, 0, 2, 3), np.broadcast_to(a[0, 0], (70, size, size))]
        for view in [*views, a[2, 5] if size < 32 else a[2, :4]]:
            operands = [view, matrices((size, 5), dtype)[:, ::2]] if name == "solve" else [view]
            found, kernels = launched(ours, *map(sw.asarray, operands))
            assert kernels == ["matrices.lanes"]
            assert_near(found, theirs(*operands), dtype, 1 if dtype == "float32" else 50)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_batches_of_small_qr(mode, dtype):
    for shape in [(1, 1), (1, 4), (4, 1), (3, 3), (7, 4), (4, 7), (32, 31)]:
        a = matrices((3, 19, *shape), dtype)
        a[0, 0], a[0, 1], a[0, 2, :, 0] = 0, np.triu(a[0, 1]), 0  # columns that need no reflection
        extreme = np.finfo(dtype).max ** 0.9
        for view in (a, a[1, ::-1].mT, a * extreme, a / extreme):
            found, kernels = launched(sw.linalg.qr, sw.asarray(view), mode=mode)
            assert kernels == ["matrices.lanes"]
            assert_near(found, np.linalg.qr(view, mode), dtype, 1 if dtype == "float32" else 500)
    a[1, 5, -1, 0] = np.nan
    for factor in sw.linalg.qr(a[1], mode=mode):
        assert np.flatnonzero(np.isnan(factor.numpy()).any((1, 2))).tolist() == [5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [64, 97, 301])
def test_large_determinants(size, dtype):
    a = matrices((size, size), dtype, is_definite=True)[np.random.default_rng(size).permutation(size)] / 1.75
    for view in (a, a.T, a[None, ::-1], -a):
        for name in ("det", "slogdet"):
            found, kernels = launched(getattr(sw.linalg, name), sw.asarray(view))
            assert kernels == ["determinant.panels"]
            assert_near(found, getattr(np.linalg, name)(view.astype("float64")), dtype, 200)
    a[-1] = a[3]
    assert [x.item() for x in (sw.linalg.det(a), *sw.linalg.slogdet(a))] == [0, 0, -np.inf]
    for place in [(0, 0), (-1, 0), (0, -1), (40, 50)]:
        b = np.eye(size, dtype=dtype)
        b[place] = np.nan
        assert np.isnan(sw.linalg.det(b).item())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 801, 150), (150, 801), (3001, 40)])
def test_large_qr(shape, dtype):
    x = matrices(shape, dtype)[..., ::-1, :]
    for mode in ("reduced", "complete")[: 1 + (shape[-2] < 1000)]:
        assert_near(sw.linalg.qr(x, mode=mode), np.linalg.qr(x, mode), dtype, 200)


@pytest.mark.parametrize("place", [0, 41, 66])
def test_one_bad_matrix_in_a_batch(place):
    a = matrices((67, 3, 3), "float64", is_definite=True)
    a[place] = [[3, 6, 0], [1, 2, 0], [0, 0, -1]]
    for name in ("cholesky", "inv", "solve"):
        with pytest.raises(np.linalg.LinAlgError, match=rf"{name}: .* for float64\[67, 3, 3\]"):
            getattr(sw.linalg, name)(*[a] * (1 + (name == "solve")))
    assert [x[place].item() for x in (sw.linalg.det(a), *sw.linalg.slogdet(a))] == [0, 0, -np.inf]
    a[place] = np.nan
    for name in ("det", "inv"):
        assert np.unique(np.isnan(getattr(sw.linalg, name)(a).numpy()).nonzero()[0]).tolist() == [place]


@pytest.mark.parametrize("count", [1, 20])
def test_a_determinant_in_range_survives_pivots_whose_partial_products_are_not(count):
    diagonals = [1e200, 1e200, 1e-300], [1e-200, -1e-200, 1e300], [1e200, 1e200, 0], [1e200, -1e200, 1]
    for diagonal, expected in zip(diagonals, [1e100, -1e-100, 0, -np.inf], strict=True):
        found = sw.linalg.det(np.stack([np.diag(diagonal)] * count))
        np.testing.assert_allclose(found, [expected] * count, rtol=1e-12)


def test_pinv_and_rank_take_a_tolerance_for_each_matrix():
    x, rtol = np.diag([1, 1e-2, 1e-4]), np.array([1e-1, 1e-3, 0])
    assert sw.linalg.matrix_rank(x, rtol=rtol).tolist() == [1, 2, 3]
    assert_near(sw.linalg.pinv(x, rtol=rtol), np.linalg.pinv(np.stack([x] * 3), rtol=rtol), "float64", 2)

"""The same source, run on Stridewise and on the standard's reference library, array-api-strict."""

import inspect
from operator import attrgetter

import array_api_strict as strict
import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from support.arrays import read

_rng = np.random.default_rng(0)
_square = _rng.normal(size=(2, 4, 4))
_complex = _square + 1j * _rng.normal(size=(2, 4, 4))
DATA = {
    "a": _square.astype("float32"),
    "d": _square,
    "z": _complex,
    "tall": _rng.normal(size=(2, 5, 3)),
    "v": _rng.normal(size=4),
    "hermitian": _complex @ _complex.conj().mT + np.eye(4),
    "singular": np.outer([1.0, 2, 3], [1.0, 1, 2, 4]),
    "i": _rng.integers(0, 4, (3, 40)).astype("int16"),
    "odd": np.array([0.0, 2, np.nan, -0.0, -np.inf, 2, np.nan, 0.0]),
    "counts": np.array([0, 3, 0, 2]),
    "none": np.zeros((2, 0, 3)),
}

SOURCES = """
xp.sort(a, axis=1)
xp.sort(xp.flip(a.mT)[:, ::2, :], descending=True)
xp.sort(xp.broadcast_to(v, (3, 4)), stable=False)
xp.signbit(xp.sort(xp.tile(odd, (20,))))
xp.sort(odd, descending=True), xp.sort(none)
xp.argsort(i), xp.argsort(i.T, axis=0, descending=True), xp.argsort(odd)
xp.searchsorted(xp.sort(v), a), xp.searchsorted(xp.sort(v), 0.25)
xp.searchsorted(i[0, :], i, side="right", sorter=xp.argsort(i[0, :]))
xp.isin(i, counts), xp.isin(i, 2), xp.isin(3, i), xp.isin(i, counts[:0])
xp.unique_all(i.T), xp.unique_all(none), xp.unique_all(v[0])
xp.unique_counts(odd), xp.unique_inverse(i > 1), xp.unique_values(odd), xp.sort(xp.unique_values(i))
xp.repeat(a, 2), xp.repeat(a, 0, axis=0), xp.repeat(a, counts, axis=1), xp.repeat(v, counts[1:2])
xp.repeat(v, xp.flip(counts)), xp.repeat(none, counts[:0], axis=1)
xp.diff(i), xp.diff(d, axis=1, n=2, prepend=d, append=d[:, :1, :]), xp.diff(v, n=0), xp.diff(v, n=9)
xp.tensordot(d, tall, axes=([0], [0])), xp.tensordot(d, d, axes=([2, 0], [1, 0])), xp.tensordot(v, v, axes=0)
xp.tensordot(d, d[0, ...]), xp.tensordot(i, i.T, axes=1)
xp.vecdot(z, v), xp.vecdot(z, hermitian, axis=-2), xp.vecdot(none, none, axis=-2)
xp.linalg.cholesky(hermitian), xp.linalg.cholesky(hermitian, upper=True)
xp.linalg.det(a), xp.linalg.det(z), xp.linalg.det(none[..., :0]), xp.linalg.slogdet(z), xp.linalg.inv(a.mT)
xp.linalg.eigvalsh(hermitian), xp.linalg.svdvals(z)
(e := xp.linalg.eigh(hermitian)).eigenvalues, abs(e.eigenvectors)
xp.sort(abs(xp.linalg.eigvals(d))), xp.linalg.eigvals(xp.eye(2, dtype=a.dtype, device=a.device))
(e := xp.linalg.eig(d)).eigenvectors * e.eigenvalues[:, None, :] @ xp.linalg.inv(e.eigenvectors)
(f := xp.linalg.qr(tall)).Q @ f.R, abs(f.R), abs(xp.linalg.qr(tall, mode="complete").R)
(f := xp.linalg.svd(tall, full_matrices=False)).U * f.S[:, None, :] @ f.Vh, f.S
(f := xp.linalg.svd(tall)).U @ f.U.mT, abs(f.Vh)
xp.linalg.solve(d, v), xp.linalg.solve(d[0, ...], z), xp.linalg.solve(d, d[0, ...])
xp.linalg.pinv(z), xp.linalg.pinv(tall, rtol=0.5), xp.linalg.pinv(singular), xp.linalg.pinv(none)
xp.linalg.matrix_rank(singular), xp.linalg.matrix_rank(d, rtol=abs(v[:2]) / 4)
tuple(xp.linalg.matrix_power(d, n) for n in (-3, 0, 1, 2, 5))
xp.linalg.cross(tall, v[:3]), xp.linalg.cross(tall.mT, tall[0, :1, :].mT, axis=-2), xp.linalg.outer(v, odd)
xp.linalg.diagonal(tall, offset=-1), xp.linalg.trace(i, offset=2), xp.linalg.trace(a, dtype=xp.float64)
tuple(xp.linalg.vector_norm(z, axis=(2, 0), ord=p) for p in (2, 1, 0, -1, 3.5, xp.inf, -xp.inf))
xp.linalg.vector_norm(a, keepdims=True), xp.linalg.vector_norm(v[0]), xp.linalg.vector_norm(none, axis=1)
tuple(xp.linalg.matrix_norm(tall, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, xp.inf, -xp.inf))
xp.linalg.matrix_norm(z, keepdims=True)
xp.fft.fft(z, n=7, axis=1), xp.fft.ifft(z, norm="ortho"), xp.fft.fftn(z)
xp.fft.ifftn(z, s=(3, -1), axes=(2, 0))
xp.fft.rfft(a), xp.fft.irfft(z), xp.fft.irfft(z, n=5, axis=0), xp.fft.hfft(z), xp.fft.ihfft(a, norm="forward")
xp.fft.rfftn(tall, axes=(2, 1)), xp.fft.irfftn(z), xp.fft.irfftn(z, s=(3, -1), axes=(0, 2))
xp.fft.fftshift(tall), xp.fft.ifftshift(tall, axes=1)
tuple(f(n, d=0.3, dtype=d.dtype, device=d.device) for f in (xp.fft.fftfreq, xp.fft.rfftfreq) for n in (5, 6))
xp.where(a > 0, xp.exp(a), 2.0), xp.clip(i, 1, 2), xp.mean(d, axis=(0, 2))
xp.var(d, correction=1), xp.argmax(i)
xp.cumulative_sum(i, axis=1, include_initial=True), xp.take_along_axis(d, xp.argsort(d)), xp.nonzero(i)
i // 2, i % 3, -i << 1, a**2, xp.abs(z), xp.atan2(d, v), xp.maximum(i, 2), xp.logaddexp(a, d)
xp.stack(xp.unstack(d), axis=-1), xp.roll(d, 1, axis=1), xp.tril(d), xp.meshgrid(v, odd), d @ v, d[d > 0]
""".strip().splitlines()


def evaluate(source, xp, **where):
    return eval(source, {"xp": xp} | {name: xp.asarray(array, **where) for name, array in DATA.items()})


def assert_alike(found, expected, device):
    if isinstance(expected, tuple):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, device)
        return
    assert found.device == device
    expected = np.from_dlpack(expected)
    tolerance = 200 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(read(found), expected, tolerance, tolerance, strict=True)


def check_inference(call, proceed):
    inferred, result = call.infer(), proceed()
    if inferred is not None and call.primitive.name not in ("unique", "select"):
        pairs = zip(inferred, result, strict=True) if isinstance(result, tuple) else [(inferred, result)]
        for layout, x in pairs:
            assert (layout.shape, layout.strides, layout.dtype) == (x.shape, x._layout.strides, x.dtype)
    return result


@pytest.mark.parametrize("source", SOURCES)
def test_results_match_and_are_inferred_without_data(source, device):
    with dispatch.hook(check_inference):
        found = evaluate(source, sw, device=device)
    assert_alike(found, evaluate(source, strict), device)


def standard_names():
    own = ("array_api_strict", "ArrayAPIStrict", "Device", "ModuleType", "__version__")
    yield from (name for name in strict.__all__ if not any(part in name for part in own))
    yield from (f"{part}.{name}" for part in ("linalg", "fft") for name in getattr(strict, part).__all__)


def test_every_name_of_the_standard_is_there_and_takes_its_keywords():
    for name in standard_names():
        ours, theirs = attrgetter(name)(sw), attrgetter(name)(strict)
        if inspect.isfunction(theirs):
            parameters = inspect.signature(theirs).parameters.values()
            keywords = {
                p.name: None for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
            }
            positional = [None for p in parameters if p.kind is p.POSITIONAL_ONLY]
            inspect.signature(ours).bind(*positional, **keywords)


def test_a_tensor_names_its_namespace(device):
    x = sw.empty(1, device=device)
    assert x.__array_namespace__() is x.__array_namespace__(api_version=sw.__array_api_version__) is sw
    with pytest.raises(ValueError, match=r"2025\.12, not '2020\.10'"):
        x.__array_namespace__(api_version="2020.10")


def test_inspection_describes_what_the_factories_do(device):
    info, theirs = sw.__array_namespace_info__(), strict.__array_namespace_info__()
    assert device in info.devices() and info.default_device() == sw.empty(1).device
    assert info.capabilities() == theirs.capabilities()
    for kind in (None, "integral", ("bool", "real floating")):
        assert info.dtypes(device=device, kind=kind) == {x: np.dtype(x) for x in theirs.dtypes(kind=kind)}
    assert info.default_dtypes(device=device) == {
        "real floating": sw.asarray(1.0).dtype,
        "complex floating": sw.asarray(1j).dtype,
        "integral": sw.asarray(1).dtype,
        "indexing": sw.argsort([1]).dtype,
    }
    with pytest.raises(ValueError, match="unknown device"):
        info.dtypes(device="tpu")


def test_finfo_gives_pythons_floats():
    assert type(sw.finfo(sw.float32).eps) is float and sw.finfo(sw.complex64).dtype == sw.float32

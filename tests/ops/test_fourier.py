"""The CPU's own Fourier kernel, against NumPy in double precision."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import launched

pytestmark = pytest.mark.cpu_only


def signal(shape, dtype):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if "complex" in dtype else values).astype(dtype)


def check(name, array, *arguments, kernel="fourier.lines", **options):
    function, x = getattr(sw.fft, name), sw.asarray(array)
    found = function(x, *arguments, **options).numpy()
    exact = getattr(np.fft, name)(array.astype(np.result_type(array, "float64")), *arguments, **options)
    assert kernel in launched(function, x, *arguments, **options)[1]
    assert (found.shape, found.dtype.kind) == (exact.shape, exact.dtype.kind)
    assert found.real.dtype == array.real.dtype
    assert np.linalg.norm(found - exact) <= 4 * np.finfo(array.dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 7, 8, 11, 13, 49, 60, 77, 256, 2 * 251, 1155, 8000])
def test_every_radix(length):
    lines = max(20_000 // length, 5) | 1
    check("fft", signal((lines, length), "complex64"))
    check("ifft", signal((length, lines), "complex128"), axis=0)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_cut_padded_and_scaled(name):
    array = signal((1301, 45), "complex64" if name in ("irfft", "hfft") else "float32")
    for n, norm in [(None, "backward"), (30, "ortho"), (33, "forward"), (99, "backward"), (120, "ortho")]:
        check(name, array, n, norm=norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_several_axes(name):
    array = signal((35, 30, 33), "complex64" if name == "irfftn" else "float32")
    check(name, array)
    check(name, array, (40, 39), (2, 0), "ortho")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_long_lines_are_folded(name):
    array = signal((30_000, 2), "complex64" if name in ("irfft", "hfft") else "float32")
    check(name, array[:, 0].copy(), 2**15)
    for length in (3 * 251, 1024):
        check(name, array[:700], length, 0)
    check(name, array, 3**5 * 7 * 11, 0, "ortho")
    check(name, array.T, 70_000, norm="forward")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_a_few_lines_are_folded_whatever_the_parity_of_their_matrix(name):
    array = signal((2, 1, 5000), "complex64" if name in ("irfft", "hfft") else "float32")
    for length in (2 * 251, 16 * 32, 19 * 21, 20 * 21, 21 * 22, 64 * 64, 65 * 67, 66 * 67, 65 * 66):
        for given in (1, 2, length // 2, length // 2 + 1, 5000):
            check(name, array[::-1, :, :given], length)


def test_folding_ignores_the_imaginary_parts_that_a_real_signal_cannot_have():
    array = signal(257, "complex64")
    array.imag[[0, -1]] = 1e30
    found = sw.fft.irfft(array).numpy()
    array.imag[[0, -1]] = 0
    assert np.array_equal(found, sw.fft.irfft(array).numpy())


@pytest.mark.parametrize("name", ["fft", "irfft", "rfft", "ifftn", "rfftn", "irfftn"])
def test_a_few_short_lines(name):
    for shape in [(2,), (65,), (1, 7), (3, 2), (2, 1, 9), (6, 7)]:
        check(name, signal(shape, "complex64" if name.startswith("ir") else "float32"))


def test_any_strides():
    array = signal((3, 400, 90), "complex64")
    for view in (array[:, ::-1, ::2], array.T, array[0].T, np.broadcast_to(array[0, 0], (300, 90))):
        check("fft", view, axis=1)


def test_a_nan_stays_in_its_line():
    array = signal((300, 64), "float32")
    array[17, 5] = np.nan
    assert np.flatnonzero(np.isnan(sw.fft.fft(array).numpy()).any(1)).tolist() == [17]


def test_a_hermitian_line_has_real_ends():
    array = signal((300, 33), "complex64")
    expected = sw.fft.irfft(array).numpy()
    array.imag[:, [0, -1]] = np.nan
    assert np.array_equal(sw.fft.irfft(array).numpy(), expected)


@pytest.mark.parametrize("shape", [(100, 257), (5, 257 * 64), (1, 257)])
def test_numpy_takes_the_rest(shape):
    check("fft", signal(shape, "complex128"), kernel="numpy.fft")

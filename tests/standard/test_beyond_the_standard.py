"""What the standard leaves open: other dtypes, errors, and how borrowed ops show and share memory."""

import numpy as np
import pytest

import stridewise as sw
from support import processes
from support.arrays import HALVES, assert_close, assert_same, launched


def test_a_borrowed_op_shows_alone_with_no_copy(device):
    x = sw.eye(3, device=device).T
    library = "cupy" if device.startswith("cuda") else "numpy"
    prime = sw.ones((257, 2), device=device).T  # too long a factor for the CPU's kernel
    for function, operand in [(sw.sort, x), (sw.linalg.svd, x), (sw.fft.rfft, prime)]:
        (launch,) = sw.explain(function, operand).launches
        assert (launch.kernel, launch.device) == (f"{library}.{function.__name__}", device)
    assert launched(sw.sort, x[:0])[1] == []


@pytest.mark.parametrize(
    "function",
    [
        sw.sort,
        sw.unique_values,
        sw.fft.fftshift,
        lambda x: sw.diff(x, n=0),
        lambda x: sw.repeat(x, 1),
        lambda x: sw.linalg.matrix_power(x, 1),
    ],
)
def test_a_result_is_writeable_and_shares_nothing(function, device):
    x = sw.ones((1, 1), device=device)
    function(x)[...] = 5
    assert x.item() == 1


@pytest.mark.parametrize("dtype", HALVES)
def test_half_types_compute_in_float32(dtype, device):
    x = sw.asarray(np.array([3, np.nan, -1, 3], dtype), device=device)
    assert_same(sw.sort(x), np.array([-1, 3, 3, np.nan], dtype))
    assert_same(sw.unique_values(x), np.array([-1, 3, np.nan], dtype))
    matrix = sw.asarray(np.diag([256, 512]).astype(dtype), device=device)
    assert_same(sw.linalg.inv(matrix), np.diag([1 / 256, 1 / 512]).astype(dtype))
    assert_close(sw.linalg.vector_norm(matrix), 256 * 5**0.5, dtype)
    assert_same(sw.fft.fft(matrix[0]), np.full(2, 256, "complex64"))


def test_integers_become_floats_where_they_must(device):
    x = sw.asarray([[2, 0], [0, 4]], device=device)
    assert_same(sw.linalg.inv(x), np.diag([0.5, 0.25]))
    assert_same(sw.linalg.matrix_power(x, 3), np.diag([8, 64]))
    assert_same(sw.fft.rfft(x.astype(sw.uint8)), np.array([[2, 2], [4, -4]], "complex64"))
    assert sw.linalg.vector_norm(sw.asarray([-128], sw.int8, device=device), ord=1).item() == 128


def test_searches_compare_integers_exactly(device):
    unsigned = sw.asarray([2**62 + 1, 2**64 - 1, 7], sw.uint64, device=device)
    signed = sw.asarray([2**62, -1, 7], device=device)
    assert sw.isin(unsigned, signed).tolist() == sw.isin(signed, unsigned).tolist() == [False, False, True]
    assert sw.isin(signed, [-1, 7], invert=True).tolist() == [True, False, False]
    assert sw.isin(signed, 7, invert=True).tolist() == [True, True, False]
    assert sw.searchsorted(sw.arange(3, dtype=sw.uint8, device=device), 1000).item() == 3


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "float16", "complex64"])
def test_cross_products_along_any_axis(dtype, device):
    a, b = (np.random.default_rng(0).integers(0, 9, x).astype(dtype) for x in [(3, 1, 3), (3, 70, 3)])
    x, y = (sw.asarray(array, device=device) for array in (a, b))
    for axis in (0, -1):
        assert_same(sw.linalg.cross(x, y[::-1], axis=axis) + 0, np.cross(a, b[::-1], axis=axis) + 0)
    assert_same(sw.linalg.cross(x[0, 0], x[1, 0]) + 0, np.cross(a[0, 0], a[1, 0]) + 0)


def test_numpys_wider_forms(device):
    x = sw.asarray([1, 1, 4], device=device)
    assert sw.diff(x, prepend=0, append=[9]).tolist() == [1, 0, 3, 5]
    assert sw.linalg.eigvalsh(np.array([[0.0, 1], [5, 0]]), UPLO="U").tolist() == [-1, 1]
    assert sw.diff(x > 1).tolist() == [False, True]
    assert sw.repeat(x, [1, 0, 2]).tolist() == [1, 4, 4]
    assert_same(sw.fft.irfft(x[:0], 4), np.zeros(4))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("sw.sort(v * 1j)", TypeError, "sort: complex64 has no order"),
        ("sw.argsort(v, axis=1)", np.exceptions.AxisError, "argsort"),
        ("sw.searchsorted(m, v)", ValueError, "one axis"),
        ("sw.searchsorted(v, v, side='up')", ValueError, "'left' or 'right'"),
        ("sw.searchsorted(v, v, sorter=[0])", ValueError, "sorter has shape"),
        ("sw.searchsorted(v, v, sorter=[0, 1, 3])", IndexError, "index 3"),
        ("sw.repeat(v, [1, -1, 1])", ValueError, "not -1 to 1"),
        ("sw.repeat(v, [2**62, 2**62, 1])", ValueError, "can hold"),
        ("sw.repeat(v, [1, 2])", ValueError, "one count or 3"),
        ("sw.repeat(v, 1.5)", TypeError, "integers"),
        ("sw.diff(v, n=-1)", ValueError, "0 or more"),
        ("sw.tensordot(m, m[:1], 1)", ValueError, "tensordot: .* same sizes"),
        ("sw.tensordot(m, v, 2)", ValueError, "from 0 to 1"),
        ("sw.vecdot(v, v[:1])", ValueError, "vecdot: .* same size"),
        ("sw.vecdot(m, v, axis=0)", ValueError, "from the last"),
        ("sw.vecdot(m, m[:2])", ValueError, "vecdot: .* don't broadcast"),
        ("sw.linalg.inv(m)", np.linalg.LinAlgError, r"inv: .*float32\[3, 3\]; use pinv"),
        ("sw.linalg.cholesky(-m)", np.linalg.LinAlgError, "cholesky: .* diagonal"),
        ("sw.linalg.det(m[:2])", np.linalg.LinAlgError, r"det: .*\(2, 3\)"),
        ("sw.linalg.svd(v)", np.linalg.LinAlgError, "svd: .* no matrix"),
        ("sw.linalg.solve(m, v[:2])", ValueError, "right side"),
        ("sw.linalg.qr(m, mode='r')", ValueError, "'reduced' or 'complete'"),
        ("sw.linalg.cross(v[:2], v[:2])", ValueError, "size 3"),
        ("sw.linalg.outer(m, v)", ValueError, "one axis"),
        ("sw.linalg.matrix_norm(m, ord=3)", ValueError, "'fro'"),
        ("sw.fft.rfft(v * 1j)", TypeError, "must be real"),
        ("sw.fft.irfft(v[:1])", ValueError, "n of 1 or more"),
        ("sw.fft.fft(v, n=-1)", ValueError, "n of 1 or more"),
        ("sw.fft.fft(v, norm='unit')", ValueError, "'ortho'"),
        ("sw.fft.fftn(m, s=[2], axes=[0, 1])", ValueError, "as long as"),
        ("sw.fft.fftfreq(0)", ValueError, "1 or more"),
    ],
)
def test_errors_name_the_op_and_the_fix(source, error, message, device):
    with pytest.raises(error, match=message):
        eval(source, {"sw": sw, "v": sw.ones(3, device=device), "m": sw.ones((3, 3), device=device)})


def test_operands_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="solve: the operands are on cpu and emulator"):
        sw.linalg.solve(sw.eye(2), sw.ones(2, device="emulator"))


def test_the_extensions_load_at_first_use():
    def loaded():
        import sys

        import stridewise as sw

        names = {"opt_einsum", "numpy.fft", "stridewise.fft", "stridewise.linalg", "stridewise.ops.borrowed"}
        print(sorted(names & sys.modules.keys()), sw.fft.__name__)

    assert processes.run(loaded) == "[] stridewise.fft"

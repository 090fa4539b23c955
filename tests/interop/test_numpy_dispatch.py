"""NumPy's functions on tensors. Each case is source that runs on arrays and on tensors, and must agree."""

import collections

import numpy as np
import pytest

import stridewise as sw
from stridewise.interop import functions, ufuncs
from support.arrays import assert_close, assert_same, small

ARRAYS = {
    "x": small((3, 4)),
    "y": small((3, 4), seed=1),
    "d": small((3, 4), "float64", 2) / 7,
    "u": small((3, 4), "uint8") * 25,
    "i": small((3, 4), "int64"),
    "many": abs(small(4100, "int64")),
    "wave": small(66_000, "float64") / 4,
    "gaps": np.resize(
        np.array([1, np.nan, -2, 0.5, np.inf, 3, -np.inf, np.nan, 0, 4, 0.25], "float32"), 66_000
    ),
    "m": small((3, 4), "bool"),
    "c": small((3, 4), "complex64"),
    "h": small((3, 4), "bfloat16"),
}

ON_OUR_KERNELS = """
np.sort(x); np.sort(i, None); np.argsort(i, 0, 'stable'); np.argsort(x, stable=True); np.argpartition(x, 1)
np.add(x, y); np.add(x, [0.1] * 4); np.add(x, np.float64(0.1)); np.add(x, 0.1); np.add(u, u, dtype='int64')
np.divide(u, 255.0); np.sqrt(u); np.less(u, 300); np.logical_and(x, i); np.power(x, 2); np.fabs(i)
np.add(x, y, out=x); np.add(x, y, out=d); np.add(x[:, :3], x[:, :3].T, x[:, :3]); np.add(x, y, where=True)
np.multiply.outer(x[0], y); np.add.reduce(x); np.add.reduce(u, None, keepdims=True); np.maximum.reduce(x, 1)
np.logical_or.reduce(x); np.add.accumulate(x); np.matmul(x, y.T); np.matmul(x, y.T, dtype='float64')
np.float32(2) * x; np.float32(2) < x; np.add(h, h); np.sum(x, keepdims=np._NoValue)
np.sum(x); np.sum(u, 0); np.sum(u, 0, 'uint8'); np.sum(x, 0, None, y[0]); np.sum(a=x, keepdims=True)
np.prod(x, 0); np.mean(u); np.mean(x, 0, 'float64'); np.var(u, ddof=1); np.var(c)
np.std(x, 0, None, None, 1); np.std(x, axis=0, correction=1); np.max(x, 1); np.amax(x); np.min(x); np.amin(x)
np.any(x); np.all(x); np.count_nonzero(x, axis=0); np.argmax(x); np.argmin(x, 1, keepdims=True); np.cumsum(x)
np.cumprod(x, 0); np.cumulative_sum(x, axis=0, include_initial=True); np.cumulative_prod(x, axis=0)
np.reshape(x, (2, -1)); np.ravel(x.T); np.transpose(x); np.transpose(x, (0, 1)); np.swapaxes(x, 0, 1)
np.moveaxis(x, 0, -1); np.matrix_transpose(x); np.squeeze(x[:1]); np.expand_dims(x, (0, 2)); np.flip(x, 1)
np.diagonal(x, 1); np.broadcast_to(x, (2, 3, 4)); np.broadcast_arrays(x, y[0]); np.unstack(x, axis=1)
np.real(c); np.imag(c); np.copy(x); np.astype(x, 'float64'); np.copyto(x, y[0]); np.copyto(x, 2)
np.concatenate([x, d], 1); np.concatenate((x, y), None); np.stack([x, y], -1); np.vstack([x, y[0]])
np.hstack([x, y]); np.hstack([x[0], y[0, 0]]); np.roll(x, 1); np.tile(x, 2); np.tril(x); np.triu(x, k=1)
np.take(x, [5, 0]); np.take(x, 1, axis=1); np.take_along_axis(x, np.argmax(x, 1, keepdims=True), 1)
np.nonzero(m); np.where(m); np.where(m, x, 0); np.where(m, 0.1, 0); np.where(m, u, 0.1)
np.clip(x, -1, 2); np.clip(u, 0.1, None); np.clip(x, max=2); np.clip(x, a_min=2, a_max=1, out=y)
np.put(x, [1], 5); np.round(x / 2); np.around(x / 2); np.zeros_like(x); np.ones_like(x, 'int64', shape=(2,))
np.full_like(x, 0.1); np.empty_like(x, shape=(0, 2))
np.dot(x, y.T); np.dot(x, y[0]); np.dot(x[0, 0], y); np.outer(x, y[0])
np.dot(x, np.stack([y.T, y.T])); np.inner(x, y); np.vdot(c, c); np.tensordot(x, y, (0, 0)); np.trace(x, 1)
np.einsum('ij,kj', x, y, optimize=True); np.einsum(x, [0, 1], y, [0, 1], [1]); np.vecdot(x, y, axis=0)
np.linalg.norm(x, axis=1); np.linalg.norm(u); np.linalg.matmul(x, y.T); np.linalg.vecdot(x, y)
np.linalg.tensordot(x, y); np.repeat(x, 2, axis=0); np.diff(x); np.diff(x, 2, 0); np.divmod(x, 2)
np.shape(x); np.ndim(x); np.size(x, 1); np.result_type(u, 1.0); np.iscomplexobj(c)
np.pad(x, 1); np.pad(x, ((0, 2), (3, 1)), constant_values=0.5); np.pad(u, (4, 1), 'edge'); np.round(d, 2)
np.pad(x, (2, 1), 'wrap'); np.pad(x, ((1, 2), (3, 0)), mode='reflect'); np.linalg.norm(x, 1, axis=0)
np.split(x, 2, 1); np.split(x, [1, -1, 9]); np.array_split(x, 3, -1); np.array_split(x, 5); np.diag(x, 1)
np.diag(x[0], -2); np.fill_diagonal(x, 7); np.column_stack([x[:, 0], d]); np.flipud(x); np.fliplr(x)
np.argwhere(m); np.flatnonzero(x.T); np.array_equal(x, y); np.array_equal(x, x); np.array_equal(x, x[0])
np.average(x); np.average(x, 0, y[:, 0] + 10); np.average(x, -1, y[0] + 10, keepdims=True); np.deg2rad(x)
np.average(x, weights=y + 10); np.cov(x); np.cov(i.T, rowvar=False, bias=True); np.cov(x, ddof=2)
np.degrees(d); np.add.at(x, ([0, 0], [1, -3]), 1); np.subtract.at(x, [[2], [2]], y[0]); np.bincount(many)
np.bincount(many, many / 4, 20); np.histogram(many, 4); np.histogram(many / 8, 5, (0.25, 0.875))
np.histogram(many / 8, 5, (many.min(), many.max())); np.bincount(many, minlength=many.max() + 3)
np.convolve(wave, x[0]); np.convolve(x[0], wave, 'same'); np.convolve(wave[::-1], i[:, 0], mode='valid')
np.correlate(wave, y[0]); np.correlate(wave, y[0], 'same'); np.correlate(wave, y[:, 0], 'full')
np.convolve(gaps, x[0], 'same'); np.convolve(wave, wave[:9]); np.corrcoef(d); np.corrcoef(x, rowvar=False)
np.interp(wave, np.cumsum(abs(x[0]) + 1) - 3, y[0]); np.interp(gaps, np.cumsum(abs(i[0]) + 1) - 2, i[1])
np.digitize(wave, np.cumsum(abs(x[0]))); np.digitize(gaps, np.cumsum(abs(x[0])), right=True)
np.gradient(wave); np.gradient(wave.reshape(-1, 4), 0.5); np.gradient(wave.reshape(-1, 4), 2, 0.25)
np.gradient(gaps.reshape(-1, 2), 4, axis=-1); np.trapezoid(wave); np.trapezoid(wave, wave[::-1])
np.trapezoid(wave.reshape(-1, 4), dx=0.5, axis=0); np.trapezoid(wave.reshape(-1, 4), x[0])
np.trapezoid(wave.reshape(-1, 4), u[0]); np.trapezoid(wave.reshape(-1, 4), m[0])
np.polyval(x[0], wave); np.polyval(i[0], gaps); np.sinc(wave / 3); np.angle(wave + 1j, deg=True)
np.cross(wave.reshape(-1, 3), wave[::-1].reshape(-1, 3)); np.angle(wave * (1 - 2j))
np.cross(x[0, :3], wave.reshape(3, -1).T); np.ptp(wave); np.ptp(gaps.reshape(-1, 4), 1, keepdims=True)
np.nansum(gaps.reshape(-1, 2), 1); np.nanmean(gaps.reshape(-1, 2), axis=1, keepdims=True); np.nanvar(wave)
np.nanvar(gaps.reshape(-1, 4), 1, ddof=3); np.nanstd(gaps.reshape(-1, 4), axis=1); np.nan_to_num(gaps)
np.nan_to_num(gaps, nan=np.inf, posinf=1, neginf=-7.5); np.isclose(gaps, gaps[::-1]); np.isclose(gaps, 3, 0.5)
np.isclose(gaps, gaps, equal_nan=True); np.allclose(wave, wave + 1e-9); np.allclose(gaps, gaps)
np.select([wave < 0, wave < 1], [wave, gaps]); np.select([gaps > 0, wave > 0], [gaps, 2], default=-1.5)
"""

FALLING_BACK = """
np.cbrt(x); np.reciprocal(i | 1); np.maximum(c, 1); np.modf(d); np.frexp(d, out=(d, None))
np.add(x, y, out=x, where=m); np.add(x, 0.5, out=i, casting='unsafe'); np.add(x, y, order='F')
np.add(x, y, signature='dd->d'); np.matmul(x, y, axes=[(1, 0), (0, 1), (0, 1)]); np.subtract.reduce(x)
np.maximum.at(x, ([0, 0], [1, 1]), 1); np.add.reduceat(x, [0, 2]); np.maximum.accumulate(x)
np.add.reduce(x, initial=5); np.sum(x, where=m); np.sum(d, dtype='int64'); np.sum(u, 0, out=d[0])
np.max(x, initial=99); np.max(x[:0], initial=1); np.max(c); np.mean(x, where=m); np.mean(i, dtype='int64')
np.var(x, mean=np.float32(1)); np.var(c, dtype='complex128'); np.var(x, ddof=12); np.argmax(c)
np.reshape(x, (4, 3), order='F'); np.ravel(x, 'F'); np.take(x, [99], mode='wrap'); np.round(d, -1)
np.concatenate([x, y], dtype='float64'); np.astype(d * 200, 'uint8'); np.full_like(i, 2.5); np.tril(x[0])
np.copyto(x, y, where=m); np.fill_diagonal(x, [1, 2]); np.median(x); np.nanmean(x, 0)
np.linalg.svd(d); np.fft.rfft(d); np.unique(i, return_counts=True); np.hsplit(x, 2); np.block([[x], [y]])
np.einsum('ij->i', x, dtype='float64'); np.linalg.norm(d, 2); np.sort(x, kind='heapsort')
np.sum(x, None, None, None, np._NoValue); np.meshgrid(x[0], y[0], copy=False)
np.clip(u, 0, h)
np.allclose(x, y); np.histogram(d, [0, 1]); np.arange(3.0, like=x); np.asarray([0.1], like=x)
np.pad(x, 5, 'reflect'); np.pad(x, 1, 'mean'); np.add.at(x, m, 1); np.add.at(x, (slice(2), [0, 0]), 1)
np.cov(x, y); np.average(i); np.deg2rad(i); np.linalg.norm(x, 1)
np.convolve(wave, gaps[:5]); np.correlate(x[0], wave); np.interp(wave, [0, 0, 1], [1, 2, 3]); np.sinc(x)
np.interp(np.cumsum(abs(wave)), [0, 1], [1, 2]); np.trapezoid(wave > 0, wave)
np.interp(wave, [0, 1], [1, np.inf]); np.digitize(wave, [1, 0]); np.gradient(wave, edge_order=2)
np.nan_to_num(gaps, copy=False); np.nansum(many); np.gradient(wave, np.arange(66_000))
"""

ERRORS = """
np.add(x, y.T); np.add(x, 0.5, out=i); np.add(u, 300); np.add(x, d, out=x, casting='safe'); np.power(i, -1)
np.sum(x, 2); np.max(x[:0]); np.argmax(x, (0, 1)); np.add.accumulate(x, None); np.subtract(m, m)
np.copyto(i, x); np.copyto(i, 0.5); np.clip(x, 1); np.var(x, ddof=1, correction=1); np.concatenate([x, y.T])
np.add(x, 1, out=np.broadcast_to(y[0], (3, 4))); np.where(m, x); np.dot(x, y); np.sum(x, 0, out=y)
np.take(x, 99); np.add.at(x, [3], 1); np.bincount(many - 5); np.bincount(many / 2); np.split(x, 3, 1)
np.histogram(many * np.inf); np.histogram(many, 0); np.pad(x, -1); np.histogram(many / 2, 2, (1, 0))
np.convolve(wave, wave[:0]); np.convolve(wave, x); np.interp(wave, x[0], x[:, 0]); np.gradient(wave[None])
np.select([wave], [wave]); np.select([wave > 0], []); np.digitize(wave, [0, 2, 1]); np.gradient(wave, 1, 2)
"""


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.split("; ")]


def operands(convert):
    return {name: convert(array.copy()) for name, array in ARRAYS.items()}


def assert_alike(ours, theirs):
    if isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif not isinstance(theirs, np.ndarray | np.generic):
        assert type(ours) is type(theirs) and ours == theirs
    elif theirs.dtype.kind in "fc":
        assert_close(ours, theirs, theirs.dtype, ulps=4)
    else:
        assert_same(ours, theirs)


def falls_back(source, device="cpu"):
    """Checks the result, every operand afterwards, and that `out` is what comes back."""
    arrays, tensors = operands(np.asarray), operands(lambda array: sw.asarray(array, device=device))
    expected = eval(source, {"np": np}, arrays)
    report = sw.explain(eval, source, {"np": np}, tensors)
    assert_alike(report.result, expected)
    for name, array in arrays.items():
        assert_alike(tensors[name], array)
        assert report.result is tensors[name] or expected is not array
    return any(launch.kernel == "fallback.numpy" for launch in report.launches)


@pytest.mark.filterwarnings("ignore:(invalid value|Degrees of freedom|Mean of empty):RuntimeWarning")
@pytest.mark.parametrize("source", cases(ON_OUR_KERNELS))
def test_our_kernels_give_numpys_answer(device, source):
    if device != "cpu":
        source = source.replace("many", "abs(i).ravel()")  # only the CPU leaves a few to NumPy
        source = source.replace("wave", "wave[:12]").replace("gaps", "gaps[:12]")
        source = source.replace("[0.1] * 4", "d")  # a list is a CPU array to NumPy
    assert not falls_back(source, device)


def test_every_translation_has_a_case():
    assert [f.__name__ for f in functions.TRANSLATIONS if f"{f.__name__}(" not in ON_OUR_KERNELS] == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", cases(FALLING_BACK))
def test_the_rest_falls_back_and_explain_says_so(source):
    assert falls_back(source)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", cases(ERRORS))
def test_numpys_errors_are_kept(source):
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)) as expected:
        eval(source, {"np": np}, operands(np.asarray))
    with pytest.raises(expected.type):
        eval(source, {"np": np}, operands(sw.asarray))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", ufuncs.NAMES, ids=lambda ufunc: ufunc.__name__)
def test_each_ufunc_runs_the_kernel_of_the_same_meaning(ufunc):
    arguments = ["x[:, :3] / 4", "y[:, :3]"] if "f" in "".join(ufunc.types) else ["i", "abs(i)"]
    assert not falls_back(f"np.{ufunc.__name__}({', '.join(arguments[: ufunc.nin])})")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bounds", [None, (-1, 2), (0.25, 0.5), (0.1, 0.7), (1000, 1001)])
def test_a_histogram_puts_values_at_and_beside_each_edge_in_numpys_bin(dtype, bounds):
    edges = np.linspace(*bounds or (-3, 3), 38).astype(dtype)
    parts = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), small(5000, dtype) / 3]
    values = np.concatenate(parts + ([np.array([np.nan, np.inf, -np.inf], dtype)] if bounds else []))
    for ours, theirs in zip(
        *(np.histogram(x, 37, bounds) for x in (sw.asarray(values), values)), strict=True
    ):
        assert_same(ours, theirs)


def test_an_array_on_the_left_gives_a_tensor_and_an_array_in_place_stays_one():
    array, x = small(4), sw.ones(4)
    assert_same(array + x, small(4) + 1)
    same = array
    array += x
    assert array is same and np.array_equal(array, small(4) + 1)


def test_what_a_tensor_cannot_hold_stays_numpys():
    x, masked = sw.asarray(small(3)), np.ma.array(small(3), mask=[0, 1, 0])
    assert np.add(x, masked).mask.tolist() == [False, True, False]
    assert np.astype(x, "U5").dtype == "U5"
    assert_same(np.column_stack(collections.deque([x, x])), np.column_stack([small(3)] * 2))


def test_another_librarys_class_gets_its_turn():
    class Wrapper:
        def __array_ufunc__(self, *_, **__):
            return "theirs"

        __array_function__ = __array_ufunc__

    assert np.add(sw.ones(2), Wrapper()) == np.concatenate([sw.ones(2), Wrapper()]) == "theirs"


def test_a_fallback_says_why():
    x = sw.empty((0, 2))
    assert "takes no where=" in str(sw.explain(np.sum, x, where=False))
    assert "our version got an unexpected keyword argument 'dtype'" in str(
        sw.explain(np.vstack, [x], dtype="f8")
    )


def test_errstate_still_traps():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        np.divide(sw.ones(2), 0)


def test_a_fallback_counts_its_writes_and_respects_read_only_memory():
    x = sw.asarray(small(4))
    np.add.at(x, [0], 1)
    np.cbrt(x, out=x)
    np.put(x, [0], 1)
    assert x._storage.writes == 3
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(sw.asarray(np.frombuffer(bytes(16), "float32")), [0], 1)


def test_nothing_leaves_its_device_silently():
    x = sw.empty(3, device="emulator")
    with pytest.raises(TypeError, match=r"numpy.median.*emulator.*\.cpu\(\)"):
        np.median(x)
    with pytest.raises(ValueError, match="cpu and emulator"):
        np.add(x, np.ones(3, "float32"))
    assert np.asarray([1.0], like=x).device == "emulator"

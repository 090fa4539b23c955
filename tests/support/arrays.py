"""Test data, tensors in awkward layouts with guard bytes around them, and strict comparisons."""

import math
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

import stridewise as sw

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REALS = ["bool", *INTEGERS, *FLOATS]
DTYPES = [*REALS, *COMPLEX]
ONE_OF_EACH_SIZE = ["uint8", "float16", "float32", "int64", "complex128"]

GUARD_ELEMENTS = 67  # more than any vector holds, and odd so that nothing starts on a vector's boundary
_GUARD_BYTE = 0x5B


def kind(dtype):
    return "f" if np.dtype(dtype).name == "bfloat16" else np.dtype(dtype).kind


def wide(array):
    """The same values in the widest dtype of their kind. Bools count as signed."""
    return array.astype({"u": "uint64", "f": "float64", "c": "complex128"}.get(kind(array.dtype), "int64"))


def float_for(dtype):
    """The dtype of a result that has to be a float."""
    dtype = np.dtype(dtype)
    return dtype if kind(dtype) in "fc" else np.dtype("float32" if dtype.itemsize <= 2 else "float64")


def small(shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    rng = np.random.default_rng(seed)
    low, high = {"b": (0, 2), "u": (0, 10)}.get(kind(dtype), (-9, 10))
    values = rng.integers(low, high, shape, "int8")
    if kind(dtype) == "c":
        values = values + 1j * rng.integers(low, high, shape, "int8")
    return np.asarray(values).astype(dtype)


def extremes(dtype):
    """The values at which an op on this dtype is most likely to go wrong."""
    if kind(dtype) == "b":
        return np.array([False, True])
    if kind(dtype) in "iu":
        info = np.iinfo(dtype)
        values = [
            info.min,
            info.min + 1,
            -7,
            -1,
            0,
            1,
            2,
            7,
            info.bits - 1,
            info.bits,
            info.max - 1,
            info.max,
        ]
        return np.array([value for value in values if value >= info.min], dtype)
    if kind(dtype) == "c":
        return np.array([0, 1, -2j, 1.5 - 2.5j, -3 + 4j, 0.5 + 0.25j], dtype)
    info = sw.finfo(dtype)
    sizes = [0.0, float(info.smallest_subnormal), 0.5, 1, 1.5, 2.5, 7, float(info.max), np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)


def read(tensor):
    assert isinstance(tensor, sw.Tensor)
    return tensor.cpu().numpy()


def assert_same(tensor, expected):
    """The same shape, dtype and values. Any NaN equals any other."""
    actual, expected = read(tensor), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    with np.errstate(invalid="ignore"):
        if not np.array_equal(actual, expected):
            np.testing.assert_array_equal(wide(actual), wide(expected))


def assert_close(tensor, exact, dtype, ulps=2, scale=0):
    """Within some epsilons of `dtype`, relative to each exact value plus `scale`."""
    actual, info = read(tensor), sw.finfo(dtype)
    assert (actual.shape, actual.dtype) == (np.shape(exact), np.dtype(dtype))
    relative = ulps * float(info.eps)
    absolute = relative * scale + float(info.smallest_subnormal)
    np.testing.assert_allclose(wide(actual), exact, rtol=relative, atol=absolute)


def launched(function, *arguments, **keywords):
    """The result of a call, and the names of the kernels that it ran."""
    report = sw.explain(function, *arguments, **keywords)
    return report.result, [launch.kernel for launch in report.launches]


class Arrangement(NamedTuple):
    """`order` lists the axes from slowest to fastest. A step of 0 broadcasts, and `gap` pads each row."""

    order: tuple[int, ...] | None = None
    steps: tuple[int, ...] | None = None
    gap: int = 0


PLAIN = Arrangement()
TRANSPOSED = Arrangement(order=(1, 0))


class Guarded:
    """A `tensor` inside a larger buffer, and `array`, its twin in NumPy, which shares no memory with it."""

    def __init__(self, values, device, arrangement=PLAIN):
        self._shape, ndim = values.shape, values.ndim
        self._order = arrangement.order or tuple(range(ndim))
        self._steps = arrangement.steps or (1,) * ndim
        self._spans = [
            size * abs(step) if step else 1 for size, step in zip(values.shape, self._steps, strict=True)
        ]
        self._stored = [self._spans[axis] for axis in self._order]
        if ndim:
            self._stored[-1] += arrangement.gap
        length = math.prod(self._stored) + 2 * GUARD_ELEMENTS
        fill = 1 if values.dtype == bool else _GUARD_BYTE
        self._twin = np.full(length * values.itemsize, fill, "uint8").view(values.dtype)
        if values.size:
            self._view(self._twin)[...] = values[tuple(slice(None if s else 1) for s in self._steps)]
        self._buffer = sw.asarray(self._twin, device=device, copy=True)
        self.array, self.tensor = self._view(self._twin), self._view(self._buffer)
        if 0 in self._steps:
            self.array = np.broadcast_to(self.array, self._shape)
            self.tensor = sw.broadcast_to(self.tensor, self._shape)

    def _view(self, buffer):
        stored = buffer[GUARD_ELEMENTS : buffer.size - GUARD_ELEMENTS].reshape(self._stored)
        ordered = stored.transpose(tuple(map(self._order.index, range(len(self._shape)))))
        spans = ordered[(*map(slice, self._spans), ...)]
        return spans[(*(slice(None, None, step or 1) for step in self._steps), ...)]

    def check(self):
        """The whole buffer, guards and gaps included, equals the twin's."""
        assert_same(self._buffer, self._twin)

    def check_holds(self, expected):
        assert np.asarray(expected).dtype == self.array.dtype
        self.array[...] = expected
        self.check()


def guarded(shape, dtype, device, arrangement=PLAIN, seed=0):
    return Guarded(small(shape, dtype, seed), device, arrangement)

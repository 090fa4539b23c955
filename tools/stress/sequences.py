"""Random sequences of eager ops. NumPy does each step on the same memory, and must get the same.

A step is a function of the library and its operands. Floats are kept to small whole numbers between steps,
so sums are exact in any order.
"""

import math
import random

import numpy as np

import stridewise as sw
from support.arrays import small

from .fences import TooManyKernels, odd_shape, over_seeds, placed

_DTYPES = ["float32"] * 10 + ["uint8", "int64"] * 3 + ["float64", "float16", "int16", "bool", "complex64"]
_STEPS = 6
_MOST_ELEMENTS = 400_000


def _wide(xp, x):
    """NumPy would sum half types in their own precision."""
    return x.astype("float64") if xp is np and x.dtype == "float16" else x


def _slices(rng, shape):
    def cut(size):
        ends = [rng.choice([None, None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2)]
        return rng.randrange(-size, size) if size and rng.random() < 0.1 else slice(*ends, step)

    step = rng.choice([1, 1, 1, -1, 2, -2, 3])
    return (*(cut(size) if rng.random() < 0.6 else slice(None) for size in shape), ...)


class Sequence:
    """Each public method draws a step: its function, and its operands."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.most = 200_000 if rng.random() < 0.02 else 3000
        self.values = []
        self._fresh(
            odd_shape(rng, rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5]), self.most), rng.choice(_DTYPES)
        )

    def _fresh(self, shape, dtype):
        self.values.append(placed(self.rng, small(shape, dtype, self.rng.getrandbits(30))))
        return self.values[-1]

    def _partner(self, x, shape=None):
        """Broadcasts to the shape. It may share memory with `x`."""
        rng, shape = self.rng, x.shape if shape is None else shape
        if rng.random() < 0.4 and (
            alike := [
                y for y in (*self.values, x.mT if x.ndim > 1 else x) if (y.shape, y.dtype) == (shape, x.dtype)
            ]
        ):
            y = rng.choice(alike)
            return sw.flip(y, axis=rng.randrange(y.ndim)) if y.ndim and rng.random() < 0.3 else y
        if rng.random() < 0.3:
            shape = [rng.choice([1, size]) for size in shape][rng.randint(0, 1) :]
        return self._fresh(shape, x.dtype)

    def _key(self, x):
        """An index array or a mask, and a function that puts it in its place."""
        rng, axis = self.rng, self.rng.randrange(x.ndim)
        draws, size = np.random.default_rng(rng.getrandbits(30)), x.shape[axis]
        if rng.random() < 0.5 or not size:
            key = draws.random(x.shape[axis : rng.randint(axis + 1, x.ndim)]) < rng.choice([0.1, 0.5, 1])
        else:
            key = draws.integers(-size, size, odd_shape(rng, rng.randint(1, 2), 70))
        return placed(rng, key), lambda key: (*[slice(None)] * axis, key)

    def elementwise(self, x):
        names = ["add", "add", "multiply", "equal"] + ["maximum", "subtract"] * (x.dtype.kind in "fiu")
        name = self.rng.choice(names + ["floor_divide"] * (x.dtype.kind in "iu"))
        other = 3 if self.rng.random() < 0.2 else self._partner(x)
        return self.rng.choice(
            [(lambda xp, a, b: getattr(xp, name)(a, b), x, other)] * 6
            + [(lambda xp, a, b: xp.where(a == b, b, a), x, other), (lambda xp, a: xp.square(a * 1), x)]
        )

    def cast(self, x):
        dtype = self.rng.choice([d for d in _DTYPES if d != "uint8" or x.dtype.kind not in "fc"])
        return lambda xp, a: a.astype(dtype), x.real if x.dtype.kind == "c" else x

    def view(self, x):
        rng = self.rng
        order, key = rng.sample(range(x.ndim), x.ndim), _slices(rng, x.shape)
        part = rng.choice([n for n in range(1, 17) if x.size % n == 0])
        views = [
            lambda xp, a: xp.permute_dims(a, order),
            lambda xp, a: a[key],
            lambda xp, a: a[key].copy(),
            lambda xp, a: a.reshape(x.size // part, part),
            lambda xp, a: xp.broadcast_to(a, (3, *a.shape)),
        ]
        return rng.choice(views + [lambda xp, a: xp.linalg.diagonal(a)] * (x.ndim > 1)), x

    def index(self, x):
        key, place = self._key(x)
        return lambda xp, a, key: a[place(key)], x, key

    def reduce(self, x):
        rng = self.rng
        axes, keepdims = tuple(rng.sample(range(x.ndim), rng.randint(0, x.ndim))), rng.random() < 0.3
        names = ["sum", "sum", "any"] + ["max", "argmin"] * (x.dtype.kind != "c" and x.size > 0)
        name = rng.choice(names + ["var"] * (x.dtype == "float32" and x.size > 0))
        axis = (axes[0] if axes else None) if name == "argmin" else axes

        def reduce(xp, a):
            if name == "var" and xp is np:
                return _Approximately(a.astype(float).var(axis, keepdims=keepdims))
            result = getattr(xp, name)(_wide(xp, a), axis=axis, keepdims=keepdims)
            return result.astype(a.dtype) if xp is np and result.dtype.kind == "f" else result

        return reduce, x

    def scan(self, x):
        options = {"axis": self.rng.randrange(x.ndim), "include_initial": self.rng.random() < 0.2}

        def scan(xp, a):
            result = xp.cumulative_sum(_wide(xp, a), **options)
            return result.astype(a.dtype) if xp is np and result.dtype.kind == "f" else result

        return scan, x

    def matmul(self, x):
        rng = self.rng
        columns = odd_shape(rng, rng.random() < 0.85, 130)
        batch = [rng.choice([1, size]) for size in x.shape[:-2]] if columns and rng.random() < 0.5 else []
        y = (
            x.mT
            if x.ndim > 1 and rng.random() < 0.1
            else self._fresh((*batch, x.shape[-1], *columns), x.dtype)
        )
        return (lambda xp, a, b: a @ b, x, y) if x.size * y.size < 1 << 28 else self.view(x)

    def join(self, x):
        rng, axis, shift = self.rng, self.rng.randrange(x.ndim), self.rng.randint(-9, 9)
        other = self._fresh((*x.shape[:axis], rng.randint(0, 9), *x.shape[axis + 1 :]), x.dtype)
        return rng.choice(
            [
                (lambda xp, a, b: xp.concat([b, a, b], axis=axis), x, other),
                (lambda xp, a: xp.stack([a, a], axis=axis + (shift > 0)), x),
                (lambda xp, a: xp.roll(a, shift, axis=axis), x),
                (lambda xp, a: xp.repeat(a, shift % 4, axis=axis), x),
            ]
        )

    def write(self, x):
        """Into the first operand. NumPy is given copies of the others, as overlap must change nothing."""
        rng, draw = self.rng, self.rng.random()
        if draw < 0.3:
            key, place = self._key(x)
            value = self._partner(x, x.numpy()[place(key.numpy())].shape)
            return lambda xp, a, key, b: a.__setitem__(place(key), b), x, key, value
        if draw < 0.4 and x.ndim > 1 and x.size * x.shape[-1] < 1 << 22 and x.shape[-1] < 600:
            square = self._partner(x, x.shape[-1:] * 2)
            if square.shape == x.shape[-1:] * 2:
                return lambda xp, a, b, c: xp.matmul(b, c, out=a), x, x, square
        if draw < 0.7:
            axis, shift = rng.randrange(x.ndim), rng.randint(1, 3)
            halves = [x[(*[slice(None)] * axis, cut)] for cut in (slice(shift, None), slice(-shift))]
            x, source = rng.sample(halves, 2)
        else:
            x = x[_slices(rng, x.shape)]
            source = self._partner(x)
        if rng.random() < 0.5:
            return lambda xp, a, b: a.__setitem__(..., b), x, source
        return lambda xp, a, b, c: xp.add(b, c, out=a), x, x, source


class _Approximately:
    def __init__(self, values):
        self.values = values


def _as_array(x):
    return x.numpy() if isinstance(x, sw.Tensor) else x


def _whole_buffer(x):
    return (x if x.base is None else x.base).numpy()


def _assert_equal(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (actual.dtype, expected.dtype)
    if not (actual == expected).all():
        np.testing.assert_array_equal(actual, expected)


def _tame(x):
    buffer = _whole_buffer(x)
    if buffer.dtype.kind in "fc" and buffer.flags.writeable:
        for part in (buffer.real, buffer.imag) if buffer.dtype.kind == "c" else [buffer]:
            part[...] = np.clip(np.rint(part), -9, 9)


def _check_write(step, x, *sources):
    buffer = _whole_buffer(x)
    before = buffer.copy()
    step(np, x.numpy(), *[source.numpy().copy() for source in sources])
    expected, buffer[...] = buffer.copy(), before
    step(sw, x, *sources)
    _assert_equal(buffer, expected)
    return x


def _check_result(step, *operands):
    arrays = list(map(_as_array, operands))
    before = [np.asarray(array).tobytes() for array in arrays]
    expected, result = step(np, *arrays), step(sw, *operands)
    if isinstance(expected, _Approximately):
        np.testing.assert_allclose(result.numpy(), expected.values, rtol=1e-5, atol=1e-6)
    else:
        _assert_equal(result.numpy(), np.asarray(expected))
    assert before == [np.asarray(array).tobytes() for array in arrays], "an operand changed"
    return result


_OF_ANY_SHAPE = ["elementwise", "elementwise", "cast", "view", "view", "view", "reduce", "reduce"]
_KINDS = [*_OF_ANY_SHAPE, "index", "index", "scan", "matmul", "matmul", "join", "write", "write", "write"]


def check(seed, tally):
    sequence = Sequence(seed)
    rng, x = sequence.rng, sequence.values[0]
    for _ in range(_STEPS):
        kind = rng.choice(_KINDS if x.ndim else _OF_ANY_SHAPE)
        if kind == "write" and not x.numpy().flags.writeable:
            kind = "view"
        step, *operands = getattr(sequence, kind)(x)
        try:
            result = (_check_write if kind == "write" else _check_result)(step, *operands)
        except TooManyKernels:
            tally["skipped"] += 1
            continue
        except Exception as error:
            layouts = [(y.dtype.name, y.shape, y.strides) for y in map(np.asarray, operands)]
            error.add_note(f"{kind}, line {step.__code__.co_firstlineno}, of {layouts}")
            raise
        tally[kind] += 1
        _tame(result)
        if (
            math.prod(n or 1 for n in result.shape) <= min(4 * sequence.most, _MOST_ELEMENTS)
            and result.ndim < 7
        ):
            sequence.values.append(result)
        x = sequence.values[-1] if rng.random() < 0.7 else rng.choice(sequence.values)


def run(count, seed, kernels):
    with np.errstate(all="ignore"):
        yield from over_seeds(check, seed, count, kernels)

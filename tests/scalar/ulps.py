"""Samples, references and errors in ulp. As a script, it prints the tables of docs/accuracy.md."""

from contextlib import contextmanager
from functools import cache

import mpmath
import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels import registry
from stridewise_kernels.jit import target
from stridewise_kernels.scalar.table import OPS

CORE = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "pow")
OTHERS = (
    *("log2", "log10", "logaddexp", "sigmoid", "sqrt", "rsqrt", "hypot"),
    *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
)
COMPLEX = (
    *("abs", "sign", "divide", "reciprocal", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
WIDER = {
    "float32": "float64",
    "float64": "longdouble",
    "complex64": "complex128",
    "complex128": "clongdouble",
}
MPMATH_SHARE = 20  # references from mpmath are slow, so they get one sample in this many


def run(name, *arrays):
    return getattr(sw, name)(*map(sw.asarray, arrays)).numpy()


@contextmanager
def compiling_for(name):
    target.choose(target.imitation(name))
    registry.notify()
    try:
        yield
    finally:
        target.choose(None)
        registry.notify()


def _to_longdouble(x):
    return np.longdouble(mpmath.nstr(x, 25))


def _erf(x):
    with mpmath.workprec(80):
        return np.copysign([_to_longdouble(mpmath.erf(float(item))) for item in x], x)


def _complex_log1p(z):
    """NumPy's rounds 1 + z first, and so loses a small real part."""
    x, y = z.real, z.imag
    result = np.log(z - -1)  # unlike a sum, this keeps an imaginary part of -0
    result.real = np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, result.real)
    return result


REFERENCES = {"erf": _erf, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "rsqrt": lambda x: 1 / np.sqrt(x)}


@np.errstate(all="ignore")
def reference(name, *arrays):
    """The result in the next wider dtype."""
    wider = np.dtype(WIDER[arrays[0].dtype.name])
    if np.finfo(wider).nmant <= np.finfo(arrays[0].dtype).nmant:
        pytest.skip("longdouble is no wider than float64 here")
    function = REFERENCES.get(name) or getattr(np, name)
    return (_complex_log1p if (name, wider.kind) == ("log1p", "c") else function)(
        *(x.astype(wider) for x in arrays)
    )


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        2.5,
        3,
        2.0**info.nmant + 1,
        1e30,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


@np.errstate(all="ignore")
def real_samples(dtype, count, rng):
    """Every exponent, the ranges where the functions bend or overflow, and the points where they cancel."""
    info, sign = np.finfo(dtype), rng.choice([-1, 1], count)
    groups = [
        sign * np.ldexp(rng.uniform(1, 2, count), rng.integers(info.minexp - info.nmant, info.maxexp, count)),
        sign * 2 ** rng.uniform(-30, 30, count),
        sign * (1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count)),
        sign * np.rint(2 ** rng.uniform(0, 30, count)) * (np.pi / 2),
        sign * np.log(info.max) + rng.uniform(-40, 40, count),
        *(rng.uniform(-limit, limit, count) for limit in (1, 3, 12, 1.2 * np.log(info.max))),
    ]
    return rng.permutation(np.concatenate(groups).astype(dtype))


@cache
@np.errstate(all="ignore")
def samples(name, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)

    def draw():
        x = np.zeros(9 * count, dtype)
        x.real = real_samples(info.dtype, count, rng)
        if x.dtype.kind == "c":
            x.imag = real_samples(info.dtype, count, rng)
        return x[:: MPMATH_SHARE if name == "erf" else 1].copy()

    operands = [draw() for _ in range(OPS[name].arity)]
    if name == "pow":  # most random pairs overflow, so aim half of them across the finite results
        x, y = (operand[::2] for operand in operands)
        x[:] = abs(x)
        y[:] = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, x.size) / np.log2(x)
        operands[1][1::4] = np.rint(operands[1][1::4])
    if name == "divide":  # Smith's method adds the parts of each operand, and subnormal sums lose bits
        is_safe = np.all([(abs(x) < info.max / 2) & (abs(x) > info.tiny) for x in operands], axis=0)
        operands = [x[is_safe] for x in operands]
    return operands


@np.errstate(all="ignore")
def ulp_errors(result, exact, size=None):
    """In units of the last place of `size`, by default the result's. A wrong NaN or infinity is infinite."""
    info = np.finfo(result.dtype)
    if result.dtype.kind == "c":
        size = np.maximum(abs(exact.real), abs(exact.imag))
        return np.maximum(
            ulp_errors(result.real, exact.real, size), ulp_errors(result.imag, exact.imag, size)
        )
    size = np.clip(abs(exact if size is None else size), info.tiny, info.max)
    unit = np.ldexp(exact.dtype.type(1), np.frexp(size)[1] - 1 - info.nmant)
    # An infinity counts as the float after the largest, so that an overflow one ulp early is one ulp wrong.
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    errors = (
        abs(np.clip(result.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond)) / unit
    )
    return np.where(np.isnan(result) & np.isnan(exact), 0, np.where(np.isnan(errors), np.inf, errors))


@cache
def _expected(name, dtype, count):
    return reference(name, *samples(name, dtype, count))


def worst_error(name, dtype, count=10_000):
    """The largest error over nine groups of `count` samples, and the operands that gave it."""
    operands, exact = samples(name, dtype, count), _expected(name, dtype, count)
    # logaddexp cancels where its result is near zero, in NumPy as here.
    size = np.maximum(abs(exact), abs(np.maximum(*operands))) if name == "logaddexp" else None
    errors = ulp_errors(run(name, *operands), exact, size)
    return float(errors.max()), [x[errors.argmax()] for x in operands]


def assert_same_special_values(result, expected, operands, tolerance=0.0, has_sign=True):
    """NaN, infinities and zeros must match exactly, with their signs where `has_sign` holds."""
    is_right = np.isclose(result, expected, rtol=tolerance, atol=0, equal_nan=True)
    is_right &= np.isnan(expected) | (np.signbit(result) == np.signbit(expected))
    is_right |= np.logical_not(has_sign) & (abs(result) == abs(expected))
    assert is_right.all(), [
        row for row, ok in zip(zip(*operands, result, expected, strict=True), is_right, strict=True) if not ok
    ]


def _worst_on_any_target(name, dtype, count):
    errors = []
    for cpu in target.NAMES:
        with compiling_for(cpu):
            errors.append(worst_error(name, dtype, count)[0])
    return max(errors)


if __name__ == "__main__":
    for names, dtypes, count in (
        (CORE + OTHERS, ("float32", "float64"), 100_000),
        (COMPLEX, ("complex64", "complex128"), 10_000),
    ):
        print(f"\n| Function | {' | '.join(dtypes)} |\n|---|---:|---:|")
        for name in names:
            errors = (f"{_worst_on_any_target(name, dtype, count):.2f}" for dtype in dtypes)
            print(f"| `{name}` | {' | '.join(errors)} |", flush=True)

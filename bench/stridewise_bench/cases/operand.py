"""Descriptions of input arrays, and the arrays drawn from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Operand:
    """An array that is uniform over [low, high). A bool array is true with probability `high`."""

    dtype: str
    shape: tuple[int, ...]
    low: float
    high: float
    fortran: bool = False
    # Set on an index list: the axis of the case's first operand that it points into.
    indexes_axis: int | None = None
    gap: int = 0  # if any: it is transposed or channels-last, with this many unused elements after each run
    is_definite: bool = False  # symmetric, with a heavy diagonal


def _of_dtype(dtype: str, default_low: float, default_high: float) -> Callable[..., Operand]:
    def describe(
        *shape: int, low: float = default_low, high: float = default_high, fortran: bool = False
    ) -> Operand:
        return Operand(dtype, shape, low, high, fortran)

    return describe


f16 = _of_dtype("float16", -1, 1)
bf16 = _of_dtype("bfloat16", -1, 1)
f32 = _of_dtype("float32", -1, 1)
f64 = _of_dtype("float64", -1, 1)
c64 = _of_dtype("complex64", -1, 1)
c128 = _of_dtype("complex128", -1, 1)
u8 = _of_dtype("uint8", 0, 256)
i8 = _of_dtype("int8", -128, 128)
i16 = _of_dtype("int16", -1000, 1000)
i32 = _of_dtype("int32", -1000, 1000)
i64 = _of_dtype("int64", -1000, 1000)
mask = _of_dtype("bool", 0, 0.5)
# Sums of positive values do not cancel, so their relative error means something.
positive = _of_dtype("float32", 0.05, 2)


def indices(count: int, axis: int = 0) -> Operand:
    return Operand("int64", (count,), 0, 0, indexes_axis=axis)


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def draw_arrays(operands: Sequence[Operand], seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [_draw(operand, operands[0].shape, rng) for operand in operands]


def _draw(operand: Operand, indexed_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    dtype = numpy_dtype(operand.dtype)
    values: np.ndarray
    if operand.indexes_axis is not None:
        values = rng.integers(indexed_shape[operand.indexes_axis], size=operand.shape)
    elif dtype.kind == "b":
        values = rng.random(operand.shape, np.float32) < operand.high
    elif dtype.kind in "iu":
        values = rng.integers(int(operand.low), int(operand.high), operand.shape, dtype)
    elif dtype.kind == "c":
        values = _uniform(operand, rng) + 1j * _uniform(operand, rng)
    else:
        values = _uniform(operand, rng)
    if operand.is_definite:
        values = (values + values.T) / len(values) + 2 * np.eye(len(values))
    return laid_out(np.asarray(values, dtype), operand)


def laid_out(values: np.ndarray, operand: Operand) -> np.ndarray:
    """A copy in the operand's layout. A vector's gaps lie between its elements."""
    if not operand.gap:
        return np.array(values, order="F" if operand.fortran else "C")
    if values.ndim == 1:
        return np.repeat(values, 1 + operand.gap)[:: 1 + operand.gap]
    # The second axis of a batch of images holds the channels.
    rows = np.moveaxis(values, int(values.ndim > 2), -1)
    padded = np.zeros((*rows.shape[:-1], rows.shape[-1] + operand.gap), values.dtype)[..., : -operand.gap]
    padded[...] = rows
    return np.moveaxis(padded, -1, int(values.ndim > 2))


def _uniform(operand: Operand, rng: np.random.Generator) -> np.ndarray:
    is_double = operand.dtype in ("float64", "complex128")
    values = rng.random(operand.shape) if is_double else rng.random(operand.shape, np.float32)
    values *= operand.high - operand.low
    values += operand.low
    return values

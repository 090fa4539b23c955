"""Fourier transforms on the CPU's kernel, which takes lines of moderate length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan
from stridewise.dtypes import promote
from stridewise.layout import Layout, dense
from stridewise.ops import creation, joining, views
from stridewise.ops.host import as_tensor_on
from stridewise_kernels import registry
from stridewise_kernels.plan.fourier import LONGEST_LINE, LONGEST_LONE_LINE, plan_fourier, radices

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# A real signal of n points has n // 2 + 1 distinct frequencies, along the last axis that is transformed.
FROM_REAL, TO_REAL = ("rfft", "rfftn", "ihfft"), ("irfft", "irfftn", "hfft")
_LONGEST_TWIDDLE_TABLE = 1 << 14


def kernel_plan(
    op: str, x: Layout, out: Layout, lengths: Sequence[int], axes: Sequence[int], norm: str
) -> Plan | None:
    """One launch for each axis, or None if the kernel doesn't suit them all."""
    if x.device != CPU:
        return None
    is_inverse, source, steps = op.startswith("i"), x, []
    power = 0.5 if norm == "ortho" else int(is_inverse == (norm == "backward"))
    for axis, length in list(zip(axes, lengths, strict=True))[:: 1 if op in TO_REAL else -1]:
        shape = (*source.shape[:axis], out.shape[axis], *source.shape[axis + 1 :])
        result = dense(shape, out.element if axis == axes[-1] else promote([x.element], "c"), CPU)
        pairs = (result.element, source.element), (shape, source.shape), (result.strides, source.strides)
        if (problem := plan_fourier(*pairs, axis, length, is_inverse, length**-power)) is None:
            return None
        steps.append((result, source, problem))
        source = result

    def bind() -> Bound:
        kernels = [registry.choose("fourier", CPU, problem) for _, _, problem in steps]
        stages = [runners.allocating(y, k.run, [x]) for (y, x, _), k in zip(steps, kernels, strict=True)]

        def run(signal: Tensor) -> Tensor:
            for stage in stages:
                signal = stage(signal)
            return signal

        return Bound(run, kernels)

    return Plan(out, bind)


@lru_cache(maxsize=256)
def _middle_factor(n: int) -> int:
    return next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)


def folds(x: Layout, length: int) -> bool:
    """Whether lines are too long or few for the kernel, which takes the rows and columns of `by_folding`."""
    is_long = LONGEST_LONE_LINE < length <= LONGEST_LINE**2 and x.device == CPU
    return is_long and radices(length) is not None and length // _middle_factor(length) <= LONGEST_LINE


@lru_cache(maxsize=16)
def _twiddles(rows: int, columns: int, is_inverse: bool, dtype: Any) -> list[np.ndarray[Any, Any]]:
    """Tables whose product is the matrix of the roots of unity to the power row * column.

    Its rows are in groups. A large matrix has a small table for the groups, and one for the rows in a group.
    """
    group, turn = _middle_factor(rows), (2j if is_inverse else -2j) * np.pi / (rows * columns)
    powers = [np.arange(0, rows, group)[:, None, None], np.arange(group)[:, None]]
    if rows * columns <= _LONGEST_TWIDDLE_TABLE:
        powers = [powers[0] + powers[1]]
    return [np.exp(turn * (row * np.arange(columns))).astype(dtype) for row in powers]


def _resized(x: Tensor, length: int) -> Tensor:
    if x.shape[-1] >= length:
        return x if x.shape[-1] == length else x[..., :length]
    return joining.concat([x, creation.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype, device=CPU)], -1)


def _whole_hermitian(x: Tensor, length: int) -> Tensor:
    x, middle = _resized(x, length // 2 + 1), (length + 1) // 2
    return joining.concat(
        [x[..., :1].real, x[..., 1:middle], x[..., middle:].real, x[..., middle - 1 : 0 : -1].conj()], -1
    )


def by_folding(op: str, x: Tensor, length: int, axis: int, transform: Callable[..., Tensor]) -> Tensor:
    """Each line as a matrix: transform its columns, twiddle, and transform its rows.

    `transform(x, axis=)` is the complex one in the direction of `op`, with its scaling.
    """
    is_last, columns = axis == x.ndim - 1, _middle_factor(length)
    x = x if is_last else views.moveaxis(x, axis, -1)
    x = _whole_hermitian(x, length) if op in TO_REAL else _resized(x, length)
    batch, rows = x.shape[:-1], length // columns
    y = transform(x.reshape(*batch, columns, rows).mT, axis=-1)
    y = y.reshape(*batch, -1, _middle_factor(rows), columns)
    for table in _twiddles(rows, columns, op.startswith("i"), y.dtype):
        y *= as_tensor_on(table, CPU)
    y = transform(y.reshape(*batch, rows, columns), axis=-2).reshape(*batch, length)
    y = y.real if op in TO_REAL else y[..., : length // 2 + 1] if op in FROM_REAL else y
    y = y if is_last else views.moveaxis(y, -1, axis)
    return y.copy() if op in FROM_REAL else y.contiguous()

"""Pooling, resizing and their gradients as one problem: combine the taps along up to three axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stridewise_kernels.dtypes import DType, float32, float64, int32, raw
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, size_of
from stridewise_kernels.plan.taps import Taps, identity
from stridewise_kernels.scalar.blends import COPY, MAX, PEAK, Blend

SPATIAL_AXES = 3
_MOST_SINGLE_PRECISION_TAPS = 1024


class Resampling(NamedTuple):
    """The operands are the result and the source. `PEAK` has its indices between them, `ROUTE` after them.

    `taps` and `strides` run from depth to width. The result is dense, with those three axes in that order.
    """

    blend: Blend
    channels: Axis
    batches: list[Axis]
    taps: tuple[Taps, ...]
    strides: tuple[Strides, ...]

    @property
    def size(self) -> int:
        return size_of([self.channels, *self.batches]) * math.prod(taps.length for taps in self.taps)

    def __repr__(self) -> str:
        return f"{self.blend.kind} of {[taps.size for taps in self.taps]} {self.blend.stored}"


def _blend_for(kind: str, dtype: DType, index: DType, taps: Sequence[Taps]) -> Blend:
    if kind in (COPY, MAX, PEAK):
        stored = raw(dtype) if kind == COPY else dtype
        return Blend(kind, stored, stored.arithmetic if stored.arithmetic.size >= 4 else int32, index)
    is_long = math.prod(int(np.diff(each.bounds).max()) for each in taps) > _MOST_SINGLE_PRECISION_TAPS
    is_wide = is_long or dtype.size > (4 if dtype.kind == "f" else 2)
    return Blend(kind, dtype, float64 if is_wide else float32, index)


def plan_resampling(
    kind: str,
    dtype: DType,
    index: DType,
    leading: Shape,
    taps: Sequence[Taps],
    operand_strides: Sequence[Strides],
) -> Resampling:
    """`taps` are for the last axes. The axis before them is the channels, and any others are batches."""
    count, missing = len(operand_strides), SPATIAL_AXES - len(taps)
    by_axis, still = list(zip(*operand_strides, strict=True)), (0,) * count
    channels = Axis(leading[-1], by_axis[len(leading) - 1]) if leading else Axis(1, still)
    batches = axes_of(leading[:-1], [strides[: len(leading[:-1])] for strides in operand_strides])
    return Resampling(
        _blend_for(kind, dtype, index, taps),
        channels,
        padded(coalesce(batches), 1, count),
        (*[identity(1)] * missing, *taps),
        (*[still] * missing, *by_axis[len(leading) :]),
    )


def any_strides(plan: Resampling) -> str:
    return f"{plan.size} results each combine their own taps, over any strides"

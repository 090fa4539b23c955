"""The arithmetic of a softmax that meets its scores a block at a time, for every device."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import DType, bool_
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.exponential import moderate_exp
from stridewise_kernels.scalar.floats import largest_exponent
from stridewise_kernels.scalar.value import Value, lesser, select


def masked(score: Value, mask: Value, kind: DType) -> Value:
    """`kind` is the mask's own dtype. Its values may have been converted to another."""
    if kind is bool_:
        return select(cast(mask, bool_), score, -math.inf)
    return score + cast(mask, score.dtype)


def weight(x: Value) -> Value:
    """exp of an x that is not positive. Where that would be subnormal, and so slow to multiply, it is 0."""
    return select(x < (3 - largest_exponent(x.dtype)) * math.log(2), 0, moderate_exp(x))


def origin(peak: Value) -> Value:
    """What to subtract from scores whose greatest is `peak`. Where all are masked, all weights are 0."""
    return select(peak == -math.inf, 0, peak)


def normaliser(total: Value) -> Value:
    return select(total == 0, 0, 1 / total)


def probability(score: Value, saved_origin: Value, saved_normaliser: Value) -> Value:
    """The score may be rounded otherwise than it was when the statistics were saved."""
    return weight(lesser(0, score - saved_origin)) * saved_normaliser

"""The steps of cumulative sums and products, for every device."""

from __future__ import annotations

import operator

from stridewise_kernels.dtypes import DType
from stridewise_kernels.scalar.value import Number, constant

COMBINE = {"cumulative_sum": operator.add, "cumulative_prod": operator.mul}


def identity_of(name: str, dtype: DType, lanes: int = 1) -> Number:
    """A sum starts from -0.0, the zero that leaves both zeros as they are."""
    return constant(1, dtype, lanes) if name == "cumulative_prod" else -constant(0, dtype, lanes)

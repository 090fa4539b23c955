"""Every reduction, as a state that absorbs values and merges with other states, lane by lane.

A kernel may cut the input anywhere and merge the pieces in any fixed order. It offers values several at a
time, so that a reducer can combine them cheaply before it pays for its wide or compensated state.
"""

from __future__ import annotations

from typing import Any

from stridewise_kernels.dtypes import DType, int32, int64
from stridewise_kernels.scalar.reducers.base import Reducer, State, tree, widest_of_kind
from stridewise_kernels.scalar.reducers.extremes import ArgMax, ArgMin, LogSumExp, Max, Min
from stridewise_kernels.scalar.reducers.spreads import Deviation, Variance
from stridewise_kernels.scalar.reducers.totals import FEW, ComplexProduct, FloatProduct, Mean, Product, Sum

__all__ = ["FEW", "Reducer", "State", "reducer_for", "tree", "widest_of_kind"]

_REDUCERS: dict[str, type[Reducer]] = {
    "var": Variance,
    "std": Deviation,
    "max": Max,
    "min": Min,
    "logsumexp": LogSumExp,
}
_SUMS = {"sum": Sum, "mean": Mean}
_SEARCHES = {"argmax": ArgMax, "argmin": ArgMin}


def reducer_for(
    name: Any, dtype: DType, is_huge: bool = False, is_few: bool = False, may_regroup: bool = False
) -> Reducer:
    """Halves come widened. `is_huge` allows for 2**30 values or more, and `is_few` promises under `FEW`.

    `may_regroup` frees a complex product from NumPy's order, which decides what an infinite factor gives.
    """
    if not isinstance(name, str):  # a `scalar.fold.Fold`
        return name.reducer()
    if name in _SUMS:
        return _SUMS[name](dtype, is_few)
    if name in _SEARCHES:
        return _SEARCHES[name](dtype, int64 if is_huge else int32)
    if name == "prod" and dtype.kind == "c" and may_regroup:
        return ComplexProduct(dtype)
    if name == "prod":
        return FloatProduct(dtype) if dtype.kind == "f" else Product(dtype)
    return _REDUCERS[name](dtype)

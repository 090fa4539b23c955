"""The variance and the standard deviation."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from stridewise_kernels.dtypes import DType, complex128, float64
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.reducers.base import Reducer, State, tree
from stridewise_kernels.scalar.value import (
    Complex,
    Number,
    Value,
    fma,
    greater,
    select,
    sqrt,
)


def _norm(x: Number, total: Value | int = 0) -> Value:
    return fma(x.re, x.re, fma(x.im, x.im, total)) if isinstance(x, Complex) else fma(x, x, total)


class Variance(Reducer):
    """One pass in float64, by Chan's update: the count, a fixed origin, the mean from it and the squares.

    The origin is the lane's first value, so data far from zero loses no digits and constant data gives 0.
    """

    cost = 10

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.wide = complex128 if dtype.kind == "c" else float64
        self.start = ((float64, 0), (self.wide, 0), (self.wide, 0), (float64, 0))

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        count, origin, mean, squares = state
        values = [cast(x, self.wide) for x in values]
        origin = select(count == 0, values[0], origin)
        deviations = [x - origin - mean for x in values]
        count, total, fresh = count + len(values), tree(operator.add, deviations), _norm(deviations[0])
        for deviation in deviations[1:]:
            fresh = _norm(deviation, fresh)
        shift = total * (1 / count)
        return count, origin, mean + shift, squares + (fresh - _norm(shift) * count)

    def merge(self, a: State, b: State) -> State:
        count = a[0] + b[0]
        gap, share = (b[1] - a[1]) + (b[2] - a[2]), b[0] / count
        merged = count, a[1], a[2] + gap * share, a[3] + b[3] + _norm(gap) * share * a[0]
        chosen: State = select(b[0] == 0, a, select(a[0] == 0, b, merged))
        return chosen

    def finish(self, state: State, divisor: Value) -> Number:
        return greater(0, state[3]) / divisor


class Deviation(Variance):
    def finish(self, state: State, divisor: Value) -> Number:
        return sqrt(super().finish(state, divisor))

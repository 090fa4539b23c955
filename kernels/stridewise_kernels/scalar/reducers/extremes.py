"""The greatest and least values, their positions, and the smooth maximum."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from stridewise_kernels.dtypes import DType, bool_, float64
from stridewise_kernels.scalar import arithmetic
from stridewise_kernels.scalar.exponential import exp
from stridewise_kernels.scalar.logarithm import log
from stridewise_kernels.scalar.reducers.base import Reducer, State, tree
from stridewise_kernels.scalar.value import (
    Number,
    Value,
    greater,
    lesser,
    select,
)


class Max(Reducer):
    combine, combine_numbers = staticmethod(arithmetic.maximum), staticmethod(greater)
    end = 0  # of the dtype's range, from which the search starts

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.start = ((self.dtype, ((-math.inf, math.inf) if dtype.kind == "f" else dtype.bounds)[self.end]),)

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        extreme = tree(self.combine_numbers, values)
        if self.dtype.kind == "f" and len(values) > 1:  # two tests for NaN make one instruction
            extreme = select(tree(operator.or_, [x != x for x in values]), math.nan, extreme)
        return self.merge(state, (extreme,))

    def merge(self, a: State, b: State) -> State:
        return (self.combine(a[0], b[0]),)

    def settles(self, state: State) -> Value | None:
        return state[0] != self.end if self.dtype is bool_ else None


class Min(Max):
    combine, combine_numbers = staticmethod(arithmetic.minimum), staticmethod(lesser)
    end = 1


class ArgMax(Reducer):
    """The first NaN, else the first greatest value."""

    cost = 5
    needs_positions = True
    extreme: type[Max] = Max
    holds = staticmethod(operator.ge)

    def __init__(self, dtype: DType, position_dtype: DType) -> None:
        super().__init__(dtype)
        self.start = (*self.extreme(dtype).start, (position_dtype, 0))

    def _keeps(self, held: Value, challenger: Value) -> Value:
        kept: Value = self.holds(held, challenger) | (held != held)
        return kept

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        def earlier_on_ties(a: State, b: State) -> State:
            chosen: State = select(self._keeps(a[0], b[0]), a, b)
            return chosen

        return earlier_on_ties(state, tree(earlier_on_ties, list(zip(values, positions, strict=True))))

    def merge(self, a: State, b: State) -> State:
        chosen: State = select(self._keeps(a[0], b[0]) & ((a[1] < b[1]) | ~self._keeps(b[0], a[0])), a, b)
        return chosen

    def finish(self, state: State, divisor: Value) -> Number:
        return state[1]


class ArgMin(ArgMax):
    extreme = Min
    holds = staticmethod(operator.le)


class LogSumExp(Reducer):
    """One pass: the greatest value so far, and the sum of the exponentials of all values less that."""

    cost = 20

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.start = ((self.dtype, -math.inf), (float64, 0))

    @staticmethod
    def _origin(peak: Value) -> Value:
        return select(abs(peak) < math.inf, peak, 0)

    def _rescaled(self, state: State, origin: Value) -> Value:
        rescaled: Value = state[1] * exp(state[0] - origin).to(float64)
        return rescaled

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        peak = greater(tree(greater, values), state[0])
        origin = self._origin(peak)
        fresh = tree(operator.add, [exp(x - origin) for x in values])
        return peak, self._rescaled(state, origin) + fresh.to(float64)

    def merge(self, a: State, b: State) -> State:
        peak = greater(a[0], b[0])
        return peak, self._rescaled(a, self._origin(peak)) + self._rescaled(b, self._origin(peak))

    def finish(self, state: State, divisor: Value) -> Number:
        return self._origin(state[0]).to(float64) + log(state[1])

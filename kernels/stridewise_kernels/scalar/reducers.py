"""Every reduction, as a state that absorbs values and merges with other states, lane by lane.

A kernel may cut the input anywhere and merge the pieces in any fixed order. It offers values several at a
time, so that a reducer can combine them cheaply before it pays for its wide or compensated state.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.dtypes import DType, bool_, complex128, float64, int32, int64, signed, uint64
from stridewise_kernels.scalar import arithmetic
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.exponential import exp
from stridewise_kernels.scalar.logarithm import log
from stridewise_kernels.scalar.value import (
    Complex,
    Number,
    Value,
    by_part,
    constant,
    fma,
    greater,
    lesser,
    rarely,
    select,
    sqrt,
)

State = tuple[Any, ...]
FEW = 1 << 15  # 16-bit integers whose sum fits int32


def tree(combine: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """Combine neighbours pairwise, earlier items on the left."""
    middle = len(items) // 2
    return combine(tree(combine, items[:middle]), tree(combine, items[middle:])) if middle else items[0]


def widest_of_kind(dtype: DType) -> DType:
    return {"c": complex128, "f": float64, "u": uint64}.get(dtype.kind, int64)


class Reducer:
    """`start` lists the dtype and first value of each part of the state."""

    start: tuple[tuple[DType, Any], ...]
    cost = 1  # vector instructions for each register of input
    needs_positions = False
    adds_up = False  # whether a few values may be absorbed as their plain sum
    is_in_order = False  # whether the values must be absorbed one by one, first to last

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype.arithmetic

    def identity(self, lanes: int) -> State:
        return tuple(constant(first, dtype, lanes) for dtype, first in self.start)

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        return self.merge(state, tree(self.merge, [(x,) for x in values]))

    def merge(self, a: State, b: State) -> State:
        raise NotImplementedError

    def finish(self, state: State, divisor: Value) -> Number:
        """`divisor` is a float64: the count of values, less any correction."""
        return state[0]

    def settles(self, state: State) -> Value | None:
        """True in a lane that decides the result, whatever else comes."""
        return None


class Sum(Reducer):
    """Narrow types add up in 64 bits. Float64 carries the rounding error of its sum in a second part."""

    def __init__(self, dtype: DType, is_few: bool = False) -> None:
        super().__init__(dtype)
        self.wide = int32 if is_few and dtype.kind in "biu" and dtype.size <= 2 else widest_of_kind(dtype)
        self.adds_up = dtype.kind in "fc"
        self.is_compensated = dtype.real is float64
        self.start = ((self.wide, 0),) * (1 + self.is_compensated)

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        if self.dtype.kind in "biu" and self.dtype.size < 8:
            roomy = signed(1 if self.dtype is bool_ else 2 * self.dtype.size)
            values = [x.to(roomy) for x in values]
        return self._add(state, cast(tree(operator.add, values), self.wide))

    def _add(self, state: State, x: Number) -> State:
        total = state[0] + x
        if not self.is_compensated:
            return (total,)
        taken = total - state[0]
        return total, state[1] + ((state[0] - (total - taken)) + (x - taken))

    def merge(self, a: State, b: State) -> State:
        return tuple(map(operator.add, a, b))  # few enough to need no compensation

    def finish(self, state: State, divisor: Value) -> Number:
        if not self.is_compensated:
            return state[0]
        return by_part(lambda total, error: select(abs(error) < math.inf, total + error, total), *state)


class Mean(Sum):
    def __init__(self, dtype: DType, is_few: bool = False) -> None:
        super().__init__(float64 if dtype.is_integer and dtype.size == 8 else dtype, is_few)
        self.adds_up = dtype.kind in "fc"

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        return super().absorb(state, [cast(x, self.dtype) for x in values], positions)

    def finish(self, state: State, divisor: Value) -> Number:
        return by_part(lambda total: total.to(float64) / divisor, super().finish(state, divisor))


class Product(Reducer):
    """Integers wrap, so their order is free. Complex numbers multiply in order, in complex128."""

    cost = 4

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.start = ((widest_of_kind(dtype), 1),)
        self.is_in_order = dtype.kind == "c"

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        return super().absorb(state, [cast(x, self.start[0][0]) for x in values], positions)

    def merge(self, a: State, b: State) -> State:
        return (a[0] * b[0],)


class FloatProduct(Reducer):
    """Keeps the exponent apart. Otherwise one lane could overflow while another holds a zero, giving NaN."""

    start = ((float64, 1), (int64, 0))
    cost = 8

    @staticmethod
    def _normalised(x: Value, exponent: Value | int = 0) -> State:
        """Of a value that is not subnormal."""
        bits = x.bits_as(int64)
        mantissa = (bits & ~(0x7FF << 52) | 1023 << 52).bits_as(float64)
        return select((x != 0) & (abs(x) < math.inf), mantissa, x), (bits >> 52 & 0x7FF) - 1023 + exponent

    def _factor(self, x: Value) -> State:
        is_tiny = abs(x) < 2.0**-1000
        return self._normalised(select(is_tiny, x * 2.0**100, x), -100 * is_tiny.to(int64))

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        """Factors of moderate size are simply multiplied."""
        values = [x.to(float64) for x in values]
        run = 2 if self.dtype is float64 else 4  # factors that can't pass through a subnormal unnoticed
        parts = [tree(operator.mul, values[i : i + run]) for i in range(0, len(values), run)]
        limit = 2.0 ** (1000 // len(parts))
        is_moderate = tree(operator.and_, [(abs(x) < limit) & (abs(x) > 1 / limit) for x in parts])
        plain = self._normalised(state[0] * tree(operator.mul, parts), state[1])
        absorbed: State = rarely(~is_moderate, lambda: self._absorb_carefully(state, values), plain)
        return absorbed

    def _absorb_carefully(self, state: State, values: Sequence[Number]) -> State:
        if self.dtype is float64:
            mantissas, exponents = zip(*map(self._factor, values), strict=True)
            return self.merge(state, (tree(operator.mul, mantissas), tree(operator.add, exponents)))
        for i in range(0, len(values), 4):  # four float32 factors stay within float64's range
            state = self._normalised(state[0] * tree(operator.mul, values[i : i + 4]), state[1])
        return state

    def merge(self, a: State, b: State) -> State:
        return self._normalised(a[0] * b[0], a[1] + b[1])

    def finish(self, state: State, divisor: Value) -> Number:
        exponent = greater(lesser(state[1], 2000), -2000)
        first, second = (((e + 1023) << 52).bits_as(float64) for e in (exponent >> 1, exponent + 1 >> 1))
        return state[0] * first * second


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


_REDUCERS: dict[str, type[Reducer]] = {
    "var": Variance,
    "std": Deviation,
    "max": Max,
    "min": Min,
    "logsumexp": LogSumExp,
}
_SUMS = {"sum": Sum, "mean": Mean}
_SEARCHES = {"argmax": ArgMax, "argmin": ArgMin}


def reducer_for(name: Any, dtype: DType, is_huge: bool = False, is_few: bool = False) -> Reducer:
    """`is_huge` allows for 2**30 values or more, and `is_few` promises under `FEW`. Halves come widened."""
    if not isinstance(name, str):  # a `scalar.fold.Fold`
        return name.reducer()
    if name in _SUMS:
        return _SUMS[name](dtype, is_few)
    if name in _SEARCHES:
        return _SEARCHES[name](dtype, int64 if is_huge else int32)
    if name == "prod":
        return FloatProduct(dtype) if dtype.kind == "f" else Product(dtype)
    return _REDUCERS[name](dtype)

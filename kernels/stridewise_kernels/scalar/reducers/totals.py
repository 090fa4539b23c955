"""Sums, means and products."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from stridewise_kernels.dtypes import DType, bool_, complex128, float64, int32, signed
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.exponential import clamp
from stridewise_kernels.scalar.reducers.base import Reducer, State, tree, widest_of_kind
from stridewise_kernels.scalar.value import (
    Number,
    Value,
    by_part,
    greater,
    lesser,
    rarely,
    scale,
    select,
    split_signed,
)

FEW = 1 << 15  # 16-bit integers whose sum fits int32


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
    """A mantissa and an exponent, or else one lane could overflow while another holds a zero, giving NaN.

    Both are float64, and the exponent is infinite after a zero or an infinity.
    """

    start: tuple[tuple[DType, Any], ...] = ((float64, 1), (float64, 0))
    cost = 6

    def _size(self, x: Number) -> Value:
        size: Value = abs(x)
        return size

    def _split(self, x: Number) -> State:
        return split_signed(x)

    def _normalised(self, mantissa: Number, exponent: Value) -> State:
        mantissa, excess = self._split(mantissa)
        return mantissa, exponent + excess

    def absorb(self, state: State, values: Sequence[Number], positions: Sequence[Value]) -> State:
        if self.dtype.real is float64:
            return self._absorb_wide(state, values)
        widened = [cast(x, widest_of_kind(self.dtype)) for x in values]
        for factor in _products(widened, 4):  # which stay within float64's range
            state = self._normalised(state[0] * factor, state[1])
        return state

    def _absorb_wide(self, state: State, values: Sequence[Number]) -> State:
        """Factors of moderate size are simply multiplied. A pair can't pass through a subnormal unnoticed."""
        pairs = _products(values, 2)
        limit = 2.0 ** (1000 // len(pairs))
        is_moderate = tree(operator.and_, [(x < limit) & (x > 1 / limit) for x in map(self._size, pairs)])
        absorbed: State = rarely(
            ~is_moderate,
            lambda: self.merge(state, tree(self.merge_lanes, list(map(self._split, values)))),
            self._normalised(state[0] * tree(operator.mul, pairs), state[1]),
        )
        return absorbed

    def merge(self, a: State, b: State) -> State:
        return self._normalised(*self.merge_lanes(a, b))

    def merge_lanes(self, a: State, b: State) -> State:
        return a[0] * b[0], a[1] + b[1]

    def finish(self, state: State, divisor: Value) -> Number:
        mantissa, exponent = state
        product = by_part(lambda part: scale(part, clamp(exponent, 2000)), mantissa)
        return select(exponent == exponent, product, math.nan)


class ComplexProduct(FloatProduct):
    """The two parts share an exponent. Zeros, infinities and NaN stay in the mantissa."""

    start = ((complex128, 1), (float64, 0))
    cost = 24

    def _size(self, x: Number) -> Value:
        size: Value = abs(x.re) + abs(x.im)
        return size

    def _split(self, x: Number) -> State:
        exponent = lesser(greater(split_signed(self._size(x))[1], -1100), 1025)
        return by_part(lambda part: scale(part, -exponent), x), exponent


def _products(factors: Sequence[Number], run: int) -> list[Number]:
    return [tree(operator.mul, factors[i : i + run]) for i in range(0, len(factors), run)]

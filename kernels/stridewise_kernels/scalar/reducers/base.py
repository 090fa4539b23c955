"""What every reducer offers to a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.dtypes import DType, complex128, float64, int64, uint64
from stridewise_kernels.scalar.value import (
    Number,
    Value,
    constant,
)

State = tuple[Any, ...]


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

    def merge_lanes(self, a: State, b: State) -> State:
        """`merge`, for the few rounds that fold one vector. The result can be merged or finished."""
        return self.merge(a, b)

    def finish(self, state: State, divisor: Value) -> Number:
        """`divisor` is a float64: the count of values, less any correction."""
        return state[0]

    def settles(self, state: State) -> Value | None:
        """True in a lane that decides the result, whatever else comes."""
        return None

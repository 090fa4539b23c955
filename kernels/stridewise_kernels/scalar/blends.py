"""How pooling and resizing combine the taps of one result, on every device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.dtypes import DType, signed
from stridewise_kernels.scalar.arithmetic import maximum
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value, constant, fma, lesser, rint, select, splat

SUM = "sum"  # weighted
COPY = "copy"  # of the only tap
MAX = "max"
PEAK = "peak"  # the maximum and its position: as in PyTorch, the first of a tie and the last NaN
ROUTE = "route"  # PEAK's gradient: the sum of the taps whose index is the result's own position

State = Sequence[Value]


class Blend(NamedTuple):
    """Values are `stored` in memory and `held` in registers, in 4 or 8 bytes."""

    kind: str
    stored: DType
    held: DType
    index_dtype: DType  # as stored, for PEAK and ROUTE

    @property
    def position(self) -> DType:
        return signed(self.held.size)

    @property
    def parts(self) -> tuple[DType, ...]:
        """The dtypes of a state."""
        return (self.held, self.position) if self.kind == PEAK else (self.held,)

    @property
    def results(self) -> tuple[DType, ...]:
        return (self.stored, self.index_dtype) if self.kind == PEAK else (self.stored,)

    @property
    def sources(self) -> tuple[DType, ...]:
        return (self.stored, self.index_dtype) if self.kind == ROUTE else (self.stored,)

    def start(self, lanes: int) -> State:
        if self.kind not in (MAX, PEAK):
            return (constant(0, self.held, lanes),)
        least = constant(-math.inf if self.held.kind == "f" else self.stored.bounds[0], self.held, lanes)
        return (least, constant(self.position.bounds[1], self.position, lanes))[: len(self.parts)]

    def lift(self, x: Value, position: Value, lanes: int) -> State:
        """The state of one source element."""
        parts = cast(x, self.held), position.to(self.position)
        return tuple(splat(part, lanes) for part in parts[: len(self.parts)])

    def absorb(self, state: State, tap: State, weight: Value) -> State:
        """Taps come in the order of their positions."""
        if self.kind == COPY:
            return tap
        if self.kind == MAX:
            return (maximum(tap[0], state[0]),)
        if self.kind != PEAK:
            return (fma(tap[0], weight, state[0]),)
        (best, best_at), (x, at) = state, tap
        wins = (x > best) | (x != x)
        return select(wins, x, best), select(wins, at, lesser(at, best_at))

    def merge(self, state: State, tap: State, weight: Value) -> State:
        """`absorb`, for taps in any order."""
        if self.kind != PEAK:
            return self.absorb(state, tap, weight)
        (best, best_at), (x, at) = state, tap
        is_earlier = at < best_at
        wins = (x > best) | ((x == best) & is_earlier) | ((x != x) & ((best == best) | ~is_earlier))
        return select(wins, x, best), select(wins, at, best_at)

    def route(self, state: State, gradient: Value, index: Value, position: Value) -> State:
        return (state[0] + select(index == position.to(self.index_dtype), cast(gradient, self.held), 0),)

    def finish(self, state: State) -> State:
        """A value for each of `results`. A window that holds nothing has the index -1."""
        is_rounded = self.held.kind == "f" and self.stored.kind != "f"
        value = cast(rint(state[0]) if is_rounded else state[0], self.stored)
        return value, *(
            select(at == self.position.bounds[1], -1, at).to(self.index_dtype) for at in state[1:]
        )

"""The reductions of one pass of a fused expression, as one reducer whose state is theirs end to end."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stridewise_kernels.dtypes import float64
from stridewise_kernels.expr import Expr
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.reducers import State, reducer_for, tree
from stridewise_kernels.scalar.value import Number, Value, constant, greater

HUGE = 1 << 30  # from this many values on, positions take 64 bits

Terms = Mapping[int, Sequence[Number]]  # some values of each reduction's input, by the input's node


class Bundle:
    """Between `open` and `close`, sums run in their own dtype. That is cheap, and safe for a few terms."""

    def __init__(self, expr: Expr, nodes: Sequence[int], is_huge: bool) -> None:
        self.nodes = {i: expr[i] for i in nodes}
        self.inputs = [expr[i].inputs[0] for i in nodes]
        self.reducers = [
            reducer_for(expr[i].literal.partition(" ")[0], expr[expr[i].inputs[0]].dtype, is_huge)
            for i in nodes
        ]
        self.dtypes = [dtype for reducer in self.reducers for dtype, _ in reducer.start]
        self.cost = sum(reducer.cost for reducer in self.reducers)
        self.adds_up = any(reducer.adds_up for reducer in self.reducers)
        self.needs_positions = any(reducer.needs_positions for reducer in self.reducers)
        self.is_in_order = any(reducer.is_in_order for reducer in self.reducers)

    def _apart(self, state: Sequence[Any], is_open: bool = False) -> Iterator[State]:
        start = 0
        for reducer in self.reducers:
            stop = start + (1 if is_open and reducer.adds_up else len(reducer.start))
            yield tuple(state[start:stop])
            start = stop

    def identity(self, lanes: int) -> State:
        return tuple(part for reducer in self.reducers for part in reducer.identity(lanes))

    def open(self, state: Sequence[Any]) -> State:
        running: list[Number] = []
        for reducer, own in zip(self.reducers, self._apart(state), strict=True):
            running += [-constant(0, reducer.dtype, own[0].lanes)] if reducer.adds_up else own
        return tuple(running)

    def feed(self, running: Sequence[Any], terms: Terms, positions: Sequence[Value]) -> State:
        fed: list[Number] = []
        for reducer, node, own in zip(self.reducers, self.inputs, self._apart(running, True), strict=True):
            values = list(map(widen, terms[node]))
            if reducer.adds_up:
                fed.append(own[0] + tree(operator.add, values))
            else:
                places = [at.to(reducer.start[-1][0]) for at in positions if reducer.needs_positions]
                fed += reducer.absorb(own, values, places)
        return tuple(fed)

    def close(self, state: Sequence[Any], running: Sequence[Any]) -> State:
        closed: list[Number] = []
        for reducer, own, run in zip(
            self.reducers, self._apart(state), self._apart(running, True), strict=True
        ):
            closed += reducer.absorb(own, run, []) if reducer.adds_up else run
        return tuple(closed)

    def absorb(self, state: Sequence[Any], terms: Terms, positions: Sequence[Value]) -> State:
        return self.close(state, self.feed(self.open(state), terms, positions))

    def merge(self, a: Sequence[Any], b: Sequence[Any]) -> State:
        pairs = zip(self.reducers, self._apart(a), self._apart(b), strict=True)
        return tuple(part for reducer, left, right in pairs for part in reducer.merge(left, right))

    def finish(self, state: Sequence[Any], count: Value) -> dict[int, Number]:
        """Each reduction's value, by its node."""
        results = {}
        for (i, node), reducer, own in zip(
            self.nodes.items(), self.reducers, self._apart(state), strict=True
        ):
            correction = float(node.literal.partition(" ")[2] or 0)
            results[i] = cast(reducer.finish(own, greater(count.to(float64) - correction, 0)), node.dtype)
        return results

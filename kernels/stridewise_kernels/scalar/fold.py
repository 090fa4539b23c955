"""A reduction whose step is an expression, as users define them."""

from __future__ import annotations

from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.expr import CARRY, Expr, Node
from stridewise_kernels.scalar.reducers import Reducer, State
from stridewise_kernels.scalar.value import splat


class Fold(NamedTuple):
    """Takes the place of a reducer's name. `combine` maps two values of the identity's dtype to a third."""

    combine: Expr
    identity: Node

    def reducer(self) -> Reducer:
        return _FoldReducer(self)


class _FoldReducer(Reducer):
    def __init__(self, fold: Fold) -> None:
        super().__init__(fold.identity.dtype)
        self.combine, self.cost = fold.combine, expressions.cost(fold.combine)
        self.start = ((self.dtype, expressions.parse_literal(fold.identity)),)
        # Vectors would offer a loop the lanes that hold no elements, on which it might never finish.
        self.is_in_order = any(node.op == CARRY for node in fold.combine)

    def merge(self, a: State, b: State) -> State:
        combined = expressions.evaluate(self.combine, (a[0], b[0]).__getitem__)
        return (splat(combined, max(a[0].lanes, b[0].lanes)),)

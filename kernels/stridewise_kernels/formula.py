"""Expressions written with Python's operators, for ops that are one fused kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import CONSTANT, Builder, Expr


def _operator(op: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.like(other).apply(op, self) if reflected else self.apply(op, other)


class Term:
    """A node of a builder. Python numbers that it meets become constants of its dtype."""

    def __init__(self, builder: Builder, node: int) -> None:
        self.builder, self.node, self.dtype = builder, node, builder.nodes[node].dtype

    __add__, __sub__, __rsub__ = _operator("add"), _operator("subtract"), _operator("subtract", True)
    __mul__, __truediv__, __rtruediv__ = _operator("multiply"), _operator("divide"), _operator("divide", True)

    def like(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        nodes = self.builder.nodes
        nodes.append(nodes[self.node]._replace(op=CONSTANT, inputs=(), literal=repr(float(other))))
        return Term(self.builder, len(nodes) - 1)

    def apply(self, op: str, *others: Term | float, dtype: DType | None = None) -> Term:
        """`dtype` is the result's, where that is not this term's."""
        inputs = [self.like(other).node for other in others]
        return Term(self.builder, self.builder.apply(op, dtype or self.dtype, self.node, *inputs))

    def reduce(self, name: str) -> Term:
        return Term(self.builder, self.builder.reduce(name, self.dtype, self.node))

    def to(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.node, dtype))


def softmax(x: Term) -> Term:
    powers = (x - x.reduce("max")).apply("exp")
    return powers * (1 / powers.reduce("sum"))


@lru_cache(maxsize=64)
def softmax_expr(source: DType, result: DType) -> Expr:
    builder = Builder()
    builder.store(softmax(Term(builder, builder.memory(source)).to(result.arithmetic)).to(result).node)
    return builder.finish()

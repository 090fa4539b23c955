"""Elementwise expressions: what one kernel computes for each element, before any reduction."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from stridewise_kernels.dtypes import DType, int64
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.table import OPS
from stridewise_kernels.scalar.value import Complex, Number

# The three kinds of operand. Each takes one run-time argument, and has a stride along every axis.
MEMORY = "memory"  # the argument is an address, and strides are in bytes
SCALAR = "scalar"  # the argument is a Python bool, int or float, and strides are zero
POSITION = "position"  # the argument is an int64, to which each step along an axis adds the stride
LEAVES = (MEMORY, SCALAR, POSITION)


class Node(NamedTuple):
    """`op` is a leaf's kind, "cast", "complex" or a name in `OPS`. `inputs` index earlier nodes."""

    op: str
    dtype: DType
    inputs: tuple[int, ...] = ()


# Nodes in the order of evaluation. The last is the result; leaves take the kernel's operands in turn.
Expr = tuple[Node, ...]


class Builder:
    """Collects the nodes of an expression. Each method returns the index of a node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def memory(self, dtype: DType) -> int:
        return self._add(Node(MEMORY, dtype))

    def scalar(self, dtype: DType) -> int:
        """`dtype` is int64, uint64 or float64; complex128 takes two operands, the real part first."""
        if dtype.kind == "c":
            return self._add(Node("complex", dtype, (self.scalar(dtype.real), self.scalar(dtype.real))))
        return self._add(Node(SCALAR, dtype))

    def position(self) -> int:
        return self._add(Node(POSITION, int64))

    def cast(self, node: int, dtype: DType) -> int:
        return node if self.nodes[node].dtype is dtype else self._add(Node("cast", dtype, (node,)))

    def apply(self, op: str, dtype: DType, *inputs: int) -> int:
        """`dtype` is the result's; the inputs already have the dtypes that the op computes on."""
        return self._add(Node(op, dtype, inputs))

    def finish(self) -> Expr:
        return tuple(self.nodes)


@lru_cache(maxsize=256)
def conversion(source: DType, result: DType) -> Expr:
    builder = Builder()
    builder.cast(builder.memory(source), result)
    return builder.finish()


@lru_cache(maxsize=4096)
def leaves(expr: Expr) -> tuple[Node, ...]:
    return tuple(node for node in expr if node.op in LEAVES)


@lru_cache(maxsize=4096)
def cost(expr: Expr) -> int:
    """Rough vector instructions for each register of results."""
    return sum(OPS[node.op].cost if node.op in OPS else 1 for node in expr)


def widest(expr: Expr) -> DType:
    """The largest dtype that the expression holds in vectors, which sets how many lanes fit a register."""
    varies: list[bool] = []
    for node in expr:
        varies.append(node.op in (MEMORY, POSITION) or any(varies[i] for i in node.inputs))
    held = [n.dtype.arithmetic for n, vector in zip(expr, varies, strict=True) if vector] or [expr[-1].dtype]
    return max(held, key=lambda dtype: dtype.real.size)


def evaluate(expr: Expr, operand: Callable[[int], Number]) -> Number:
    """Emit the expression's code. Each node is rounded to its dtype, as if it were a kernel of its own."""
    values: list[Number] = []
    operands_taken = 0
    for op, dtype, inputs in expr:
        arguments = [values[i] for i in inputs]
        if op in LEAVES:
            value = operand(operands_taken)
            operands_taken += 1
        elif op == "cast":
            value = arguments[0]
        elif op == "complex":
            value = Complex(*arguments)
        else:
            value = OPS[op].emit(*(arguments if OPS[op].takes_half else map(widen, arguments)))
        values.append(cast(value, dtype))
    return values[-1]

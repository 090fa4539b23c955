"""Elementwise expressions: what one kernel computes for each element, before any reduction."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from typing import NamedTuple

from stridewise_kernels.dtypes import DType, float32, int32, int64
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.division import divide_byte
from stridewise_kernels.scalar.table import CONSTANT_ON, OPS
from stridewise_kernels.scalar.value import Complex, Number, Value, constant, emitter, repeat_while, splat

# The three kinds of operand. Each takes one run-time argument, and has a stride along every axis.
MEMORY = "memory"  # the argument is an address, and strides are in bytes
SCALAR = "scalar"  # the argument is a Python bool, int or float, and strides are zero
POSITION = "position"  # the argument is an int64, to which each step along an axis adds the stride
LEAVES = (MEMORY, SCALAR, POSITION)

CONSTANT = "constant"
# A loop is its carries, its body and a repeat, whose input tells whether a lane wants another pass. A carry's
# inputs are its first value and, looking ahead, its next one and the repeat. Later nodes see the last pass.
CARRY, REPEAT = "carry", "repeat"
_ASSUMED_PASSES = 16

# Only the "fused" family takes these two. A store takes an operand in turn, as a leaf does: the address to
# which it writes its input. A reduction's literal names its reducer, then any correction, as in "var 1".
STORE, REDUCE = "store", "reduce"


class Node(NamedTuple):
    """`op` is one of the kinds above, "cast", "complex" or a name in `OPS`. `inputs` index earlier nodes."""

    op: str
    dtype: DType
    inputs: tuple[int, ...] = ()
    literal: str = ""  # a constant's repr, since as numbers 0.0 equals -0.0 and NaN equals nothing


# Nodes in the order of evaluation. The last is the result; leaves take the kernel's operands in turn.
Expr = tuple[Node, ...]
# Emits a node that only one kind of device knows, given its inputs' values.
OtherOp = Callable[[Node, list[Number]], Number]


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

    def store(self, node: int) -> int:
        return self._add(Node(STORE, self.nodes[node].dtype, (node,)))

    def reduce(self, name: str, dtype: DType, node: int, correction: float | None = None) -> int:
        """`dtype` is the result's. Later nodes see it broadcast back along the reduced axes."""
        return self._add(
            Node(REDUCE, dtype, (node,), name if correction is None else f"{name} {correction!r}")
        )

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
def operands(expr: Expr) -> tuple[Node, ...]:
    """The leaves and the stores."""
    return tuple(node for node in expr if node.op in LEAVES or node.op == STORE)


@lru_cache(maxsize=4096)
def node_costs(expr: Expr) -> tuple[int, ...]:
    """Rough vector instructions for each register of a node's values."""
    costs = [OPS[node.op].cost if node.op in OPS else int(node.op != CONSTANT) for node in expr]
    looped = {j for i, node in enumerate(expr) if node.op == CARRY for j in range(i, node.inputs[2])}
    return tuple([each * _ASSUMED_PASSES if i in looped else each for i, each in enumerate(costs)])


@lru_cache(maxsize=4096)
def cost(expr: Expr) -> int:
    return sum(node_costs(expr))


def _varying(expr: Expr, sources: set[int]) -> set[int]:
    """The sources, and all nodes whose values depend on them."""
    while True:
        known = len(sources)
        for i, node in enumerate(expr):
            if not sources.isdisjoint(node.inputs[:2] if node.op == CARRY else node.inputs):
                sources.add(i)
        if len(sources) == known:
            return sources


def is_constant(expr: Expr) -> bool:
    """Whether the result is the same whatever the operands hold, as `isnan` of integers is."""
    last = expr[-1]
    return last.op in CONSTANT_ON and expr[last.inputs[0]].dtype.kind in CONSTANT_ON[last.op]


@lru_cache(maxsize=4096)
def widest(expr: Expr) -> DType:
    """The largest dtype that the expression holds in vectors, which sets how many lanes fit a register."""
    if is_constant(expr):
        return expr[-1].dtype.arithmetic
    varying = _varying(expr, {i for i, node in enumerate(expr) if node.op in (MEMORY, POSITION)})
    held = [expr[i].dtype.arithmetic for i in sorted(varying)] or [expr[-1].dtype]
    return max(held, key=lambda dtype: dtype.real.size)


def parse_literal(node: Node) -> complex:
    return {"f": float, "c": complex}.get(node.dtype.kind, int)(node.literal)


class _Evaluation:
    def __init__(
        self,
        expr: Expr,
        wanted: Container[int],
        operand: Callable[[int], Number],
        count: Value | None,
        other: OtherOp | None = None,
    ) -> None:
        self.expr, self.wanted, self.operand, self.count, self.other = expr, wanted, operand, count, other
        self.values: dict[int, Number] = {}
        self.operands_taken = 0

    def run(self, start: int, stop: int) -> None:
        while start < stop:
            node = self.expr[start]
            if start in self.wanted and node.op == CARRY:
                self._loop(start, node.inputs[2])
                start = node.inputs[2]
            elif start in self.wanted:
                self.values[start] = cast(self._value(node), node.dtype)
            start += 1

    def _value(self, node: Node) -> Number:
        op, arguments = node.op, [self.values[i] for i in node.inputs]
        if op in LEAVES:
            self.operands_taken += 1
            return self.operand(self.operands_taken - 1)
        if op == CONSTANT:
            return constant(parse_literal(node), node.dtype)
        if op == "cast":
            return arguments[0]
        if op == "complex":
            return Complex(*arguments)
        if self.other and op not in OPS:
            return self.other(node, arguments)
        if op == "divide" and self._is_widened_byte(node.inputs[0]):
            return divide_byte(*arguments)
        return OPS[op].emit(*(arguments if OPS[op].takes_half else map(widen, arguments)))

    def _is_widened_byte(self, i: int) -> bool:
        node = self.expr[i]
        return node.op == "cast" and node.dtype is float32 and self.expr[node.inputs[0]].dtype.size == 1

    def _loop(self, start: int, end: int) -> None:
        expr, values = self.expr, self.values
        carries = [i for i in range(start, end) if expr[i].op == CARRY and expr[i].inputs[2] == end]
        lanes = max(value.lanes for value in values.values())
        varying = _varying(expr, {i for i, value in values.items() if value.lanes > 1})

        def state(which: int) -> tuple[Number, ...]:
            return tuple(splat(values[expr[i].inputs[which]], lanes if i in varying else 1) for i in carries)

        def step(*current: Number) -> tuple[Number, ...]:
            values.update(zip(carries, current, strict=True))
            self.run(carries[-1] + 1, end)
            return state(1)

        def goes_on(*_: Number) -> Value:
            again: Value = values[expr[end].inputs[0]]
            if self.count is None:
                return again
            return again & (emitter().constants(range(again.lanes), int32) < self.count.to(int32))

        repeat_while(goes_on, step, state(0))


def evaluate(
    expr: Expr, operand: Callable[[int], Number], count: Value | None = None, other: OtherOp | None = None
) -> Number:
    """Emit the expression's code. Each node is rounded to its dtype, as if it were a kernel of its own.

    Lanes from `count` on hold no elements, and a loop must not wait for them: they might never finish.
    """
    evaluation = _Evaluation(expr, range(len(expr)), operand, count, other)
    evaluation.run(0, len(expr))
    return evaluation.values[len(expr) - 1]


def evaluate_part(
    expr: Expr, nodes: Container[int], given: Mapping[int, Number], count: Value | None = None
) -> dict[int, Number]:
    """The values of some nodes, and of the `given` ones that they need. Loops are wanted whole."""
    evaluation = _Evaluation(expr, nodes, given.__getitem__, count)
    evaluation.values.update(given)
    evaluation.run(0, len(expr))
    return evaluation.values

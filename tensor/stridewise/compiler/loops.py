"""Puts the expressions of loops together, and picks the kernel for the outcome."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from stridewise.compiler.graph import Loop, Node, Ref, operand_key
from stridewise_kernels import expr as expressions
from stridewise_kernels import registry
from stridewise_kernels.dtypes import raw
from stridewise_kernels.expr import CARRY, LEAVES, MEMORY, REDUCE, STORE, Expr, conversion
from stridewise_kernels.plan.elementwise import plan_elementwise
from stridewise_kernels.plan.fused import plan_fused
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel

# Past these a kernel runs out of registers, or takes too long to compile.
_MOST_REFS, _MOST_OPERANDS, _MOST_NODES = 24, 48, 240


class Merger:
    """Builds one expression from several. What they share, they compute once."""

    def __init__(self) -> None:
        self.nodes: list[expressions.Node] = []
        self.inputs: list[Any] = []
        self._known: dict[Hashable, int] = {}

    def _add(self, node: expressions.Node, key: Hashable) -> int:
        if key not in self._known:
            self._known[key] = len(self.nodes)
            self.nodes.append(node)
        return self._known[key]

    def leaf(self, node: expressions.Node, operand: Any) -> int:
        key = node, operand_key(operand)
        if key not in self._known:
            self.inputs.append(operand)
        return self._add(node, key)

    def add(
        self, expr: Expr, inputs: Sequence[Any], supply: Callable[[int, Any], int | None] = lambda *_: None
    ) -> list[int]:
        """Gives each node's new index. `supply(i, operand)` may give the node that replaces the i-th leaf."""
        places: list[int] = []
        operands, loop_end = enumerate(inputs), -1
        for index, node in enumerate(expr):
            loop_end = max(loop_end, node.inputs[2]) if node.op == CARRY else loop_end
            if node.op in LEAVES:
                i, operand = next(operands)
                place = supply(i, operand)
                places.append(self.leaf(node, operand) if place is None else place)
            elif index <= loop_end:  # a user's loop stays whole, and its carries look ahead
                shift = len(self.nodes) - index
                moved = [places[i] if i < index else i + shift for i in node.inputs]
                places.append(self._add(node._replace(inputs=tuple(moved)), object()))
            else:
                node = node._replace(inputs=tuple([places[i] for i in node.inputs]))
                places.append(self._add(node, node))
        return places

    def finish(self, ops: tuple[str, ...], stores: Iterable[tuple[Ref, int]], axes: frozenset[int]) -> Node:
        return pruned(ops, tuple(self.nodes), self.inputs, stores, axes)


def pruned(
    ops: tuple[str, ...],
    expr: Expr,
    inputs: Sequence[Any],
    stores: Iterable[tuple[Ref, int]],
    axes: frozenset[int],
) -> Node:
    """The loop that computes only what it stores."""
    outputs, stored = zip(*stores, strict=True)
    needed, pending = set(), list(stored)
    while pending:
        if (index := pending.pop()) not in needed:
            needed.add(index)
            pending += expr[index].inputs
    places = {old: new for new, old in enumerate(sorted(needed))}
    kept = tuple([expr[old]._replace(inputs=tuple([places[i] for i in expr[old].inputs])) for old in places])
    leaves = [index for index, node in enumerate(expr) if node.op in LEAVES]
    used = tuple([operand for index, operand in zip(leaves, inputs, strict=True) if index in needed])
    if all(node.op != REDUCE for node in kept) and all(x.strides[axis] for x in outputs for axis in axes):
        axes = frozenset()
    return Node(ops, Loop(kept, tuple([places[i] for i in stored]), axes), used, outputs)


def fits_a_kernel(node: Node) -> bool:
    loop: Any = node.work
    operands = len(node.inputs) + len(node.outputs)
    return len(node.refs) <= _MOST_REFS and operands <= _MOST_OPERANDS and len(loop.expr) <= _MOST_NODES


def is_elementwise(node: Node) -> bool:
    """Whether it is a loop with one store, of its last node, and no reduction."""
    loop = node.work
    return isinstance(loop, Loop) and not loop.axes and loop.stored == (len(loop.expr) - 1,)


def kernel_of(node: Node) -> tuple[Kernel, list[Any]]:
    """With its arguments."""
    loop: Any = node.work
    expr, out, arguments = loop.expr, node.outputs[0], [*node.outputs, *node.inputs]
    if loop.kernel:
        return loop.kernel(), arguments

    def strides(operands: list[Any]) -> list[tuple[int, ...]]:
        return [x.strides if type(x) is Ref else (0,) * len(out.shape) for x in operands]

    device, last = out.buffer.device, expr[-1]
    if is_elementwise(node):
        expr = (
            conversion(raw(out.element), raw(out.element)) if len(expr) == 1 and last.op == MEMORY else expr
        )
        return registry.choose(
            "elementwise", device, plan_elementwise(expr, out.shape, strides(arguments))
        ), arguments
    is_one_reduction = loop.stored == (len(expr) - 1,) and [x for x in expr if x.op == REDUCE] == [last]
    if is_one_reduction and last.inputs == (len(expr) - 2,) and len(node.inputs) == 1:
        name, *correction = last.literal.split()
        plan = plan_reduction(
            name, expr[:-1], last.dtype, out.shape, strides(arguments), loop.axes, *map(float, correction)
        )
        return registry.choose("reduce", device, plan), arguments
    expr += tuple([expressions.Node(STORE, expr[i].dtype, (i,)) for i in loop.stored])
    arguments = [*node.inputs, *node.outputs]
    return registry.choose(
        "fused", device, plan_fused(expr, out.shape, strides(arguments), loop.axes)
    ), arguments

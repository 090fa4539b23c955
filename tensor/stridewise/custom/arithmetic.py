"""The built-in ops on symbols and constants, with the dtypes that they have on tensors."""

from __future__ import annotations

from typing import Any

from stridewise.custom.errors import CompileError
from stridewise.custom.graph import BOOL, Graph, Symbol, Type, common_type, strong, type_of
from stridewise.custom.values import Range
from stridewise.dtypes import Element
from stridewise.ops.promotion import POWER_SHORTCUTS, operand_elements
from stridewise_kernels.dtypes import bool_, uint64
from stridewise_kernels.scalar import table
from stridewise_kernels.scalar.table import OPS

# The lanes that a statement applies to.
Mask = Symbol | bool


def apply(graph: Graph, name: str, *operands: Any) -> Symbol:
    op, types = OPS[name], [type_of(x) for x in operands]
    if len(operands) != op.arity:
        raise CompileError(f"{name} takes {op.arity} argument(s) here, not {len(operands)}")
    is_weak = all(not t.element or t == BOOL for t in types) and any(t != BOOL for t in types)
    if is_weak and op.rule != table.COMPARISON and common_type(types).signature.carrier is uint64:
        is_weak, types = False, [strong(uint64)] * len(types)
    elif is_weak:  # as in Python, in 64 bits
        types = [t if t.element else strong(t.signature.carrier) for t in types]
    elif op.rule != table.COMPARISON and (common := common_type(types)).kind in "iu":
        types = [common] * len(types)
    elements, result = operand_elements(op, [t.signature for t in types])
    if name == "pow" and result.is_integer and _may_be_negative(operands[1]):
        raise CompileError("this integer exponent may be negative; use a float base, or an unsigned exponent")
    if not op.takes_half:
        elements = [element.arithmetic for element in elements]
    nodes = [graph.node_of(x, element) for x, element in zip(operands, elements, strict=True)]
    if name == "pow" and type(operands[1]) in (int, float) and operands[1] in POWER_SHORTCUTS:
        node = nodes[0]
        for step in POWER_SHORTCUTS[operands[1]]:
            node = graph.apply(step, result.arithmetic, *(node, nodes[0])[: OPS[step].arity])
    else:
        node = graph.apply(name, result if op.takes_half else result.arithmetic, *nodes)
    return Symbol(node, Type(result.kind) if is_weak and result.kind in "ifc" else strong(result))


def _may_be_negative(x: Any) -> bool:
    if not isinstance(x, Symbol):
        return bool(x < 0)
    return x.type.kind == "i" and x.type.bounds[0] < 0


def convert(graph: Graph, x: Any, element: Element) -> Symbol:
    """As `astype`."""
    exact = graph.node_of(x, type_of(x).signature.carrier) if not isinstance(x, Symbol) else x.node
    return Symbol(graph.cast(exact, element), strong(element))


def as_integer(graph: Graph, x: Any) -> Any:
    """Python's `int`. A float's whole part stays a float until an integer is needed, so it loses no range."""
    kind = type_of(x).kind
    if kind == "c":
        raise CompileError("can't convert a complex number to an integer")
    if kind == "b" and isinstance(x, Symbol):
        return Symbol(x.node, Type("i", None, (0, 1)))
    if not isinstance(x, Symbol):
        return int(x)
    if kind == "f":
        # Adding zero turns -0.0, which no integer is, into 0.0.
        return Symbol(apply(graph, "add", apply(graph, "trunc", x), 0.0).node, Type("i"))
    return (
        Symbol(x.node, Type("i", None, x.type.element.bounds)) if x.type.element not in (None, uint64) else x
    )


def truth(graph: Graph, x: Any) -> Mask:
    if isinstance(x, Range):
        return apply(graph, "greater", x.left, 0) if isinstance(x.left, Symbol) else bool(x.left > 0)
    if not isinstance(x, Symbol):
        return bool(x)
    return x if x.type == BOOL else Symbol(graph.cast(x.node, bool_), BOOL)


def negated(graph: Graph, mask: Mask) -> Mask:
    return not mask if isinstance(mask, bool) else apply(graph, "logical_not", mask)


def both(graph: Graph, a: Mask, b: Mask) -> Mask:
    if isinstance(a, bool) or isinstance(b, bool):
        return False if a is False or b is False else b if a is True else a
    return apply(graph, "logical_and", a, b)


def either(graph: Graph, a: Mask, b: Mask) -> Mask:
    if isinstance(a, bool) or isinstance(b, bool):
        return True if a is True or b is True else b if a is False else a
    return apply(graph, "logical_or", a, b)


def choose(graph: Graph, condition: Mask, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two numbers."""
    if isinstance(condition, bool):
        return a if condition else b
    common = common_type([type_of(a), type_of(b)])
    held = common.held_as
    return Symbol(
        graph.apply("where", held, condition.node, graph.node_of(a, held), graph.node_of(b, held)), common
    )

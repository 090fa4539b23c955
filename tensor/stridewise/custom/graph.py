"""An expression under construction, and the typed symbols that stand for its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise.custom.errors import CompileError
from stridewise.dispatch import Signature
from stridewise.dtypes import Element, promote
from stridewise.layout import Layout
from stridewise.scalars import FLOAT, ScalarType, scalar_type
from stridewise_kernels.dtypes import bool_, complex128, float64, int32, int64, uint64
from stridewise_kernels.expr import CARRY, CONSTANT, LEAVES, Builder, Expr, Node, parse_literal
from stridewise_kernels.scalar.table import OPS


class Type(NamedTuple):
    """With no `element` it is weak, as Python's numbers are: it takes the dtype of whatever it meets."""

    kind: str
    element: Element | None = None
    bounds: tuple[int, int] = int64.bounds  # of a weak integer

    @property
    def held_as(self) -> Element:
        if self.element:
            return self.element.arithmetic
        if self.kind == "i" and int32.bounds[0] <= self.bounds[0] and self.bounds[1] <= int32.bounds[1]:
            return int32
        return self.signature.carrier

    @property
    def signature(self) -> Signature:
        is_unsigned = self.kind == "u" or self.bounds[1] > int64.bounds[1]
        carrier = {"f": float64, "c": complex128}.get(self.kind, uint64 if is_unsigned else int64)
        return ScalarType(self.kind, carrier, self.element, self.bounds) if self != REAL else FLOAT


BOOL, INTEGER, REAL = Type("b", bool_), Type("i"), Type("f")


def strong(element: Element) -> Type:
    return Type(element.kind, element)


class Symbol:
    """A number that is known only when the kernel runs. Its node may have any dtype that holds it exactly."""

    __slots__ = ("node", "type")

    def __init__(self, node: int, type: Type) -> None:
        self.node, self.type = node, type


def is_number(x: Any) -> bool:
    return isinstance(x, Symbol) or scalar_type(x) is not None


def describe(x: Any) -> str:
    if is_number(x) or x is None:
        return "None" if x is None else "a number"
    name = type(x).__name__.replace("ListDisplay", "list")
    return str(getattr(x, "_described_as", f"a value of type {name}"))


def type_of(x: Any) -> Type:
    if isinstance(x, Symbol):
        return x.type
    found = scalar_type(x)
    if found is None:
        raise CompileError(f"expected a number, not {describe(x)}")
    if found.kind == "b" or found.element:
        return strong(found.element or bool_)
    if found.kind == "i" and not int64.bounds[0] <= x < 1 << 64:
        return REAL
    return Type("i", None, (x, x)) if found.kind == "i" else Type(found.kind)


def common_type(types: Sequence[Type]) -> Type:
    """One that holds them all. Unlike a dtype's own values, a weak integer never wraps to fit."""
    weak = [t for t in types if not t.element]
    elements = [t.element for t in types if t.element and (t != BOOL or not weak)]
    if elements:
        element = promote(elements, "".join(t.kind for t in weak))
        unfit = [t.signature.carrier for t in weak if not t.signature.fits(element)]
        return strong(element if element is uint64 else promote([element, *unfit]))
    kind = max((t.kind for t in weak), key="ifc".index)
    lows, highs = zip(*[t.bounds if t != BOOL else (0, 1) for t in types], strict=True)
    return Type(kind, None, (min(lows), max(highs))) if kind == "i" else Type(kind)


class Graph(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Node, int] = {}

    def _add(self, node: Node) -> int:
        if node.op not in OPS and node.op not in ("cast", "complex", CONSTANT):
            return super()._add(node)
        if node not in self._known:
            self._known[node] = super()._add(node)
        return self._known[node]

    def rewind(self, length: int) -> None:
        del self.nodes[length:]
        self._known = {node: i for node, i in self._known.items() if i < length}

    def operand(self, signature: Signature) -> Symbol:
        """The next leaf. Half values are widened here, and rounded only once, in the result."""
        node = (
            self.memory(signature.element)
            if isinstance(signature, Layout)
            else self.scalar(signature.carrier)
        )
        if signature.element or signature.kind == "b":
            element = signature.element or bool_
            return Symbol(self.cast(self.cast(node, element), element.arithmetic), strong(element))
        is_integer = signature.carrier.is_integer
        return Symbol(node, Type("i", None, signature.bounds) if is_integer else Type(signature.carrier.kind))

    def constant(self, number: Any, element: Element) -> int:
        if element.kind == "f":
            with np.errstate(over="ignore"):
                number = float(np.dtype(element.name).type(float(number)))
        elif element.kind == "c":
            number = complex(number)
        else:
            number = int(bool(number) if element is bool_ else number)
        return self._add(Node(CONSTANT, element, (), repr(number)))

    def node_of(self, x: Any, element: Element) -> int:
        if not isinstance(x, Symbol):
            kind = type_of(x).kind
            if (
                element.is_half
                or (kind == "c" and element.kind != "c")
                or (kind == "f" and element.is_integer)
            ):
                return self.cast(self.constant(x, complex128 if kind == "c" else float64), element)
            return self.constant(x, element)
        node = self.nodes[x.node]
        if node.dtype is not element and not x.type.element:
            # A choice between literals is made in the dtype that it meets, with no 64-bit lanes on the way.
            if node.op == CONSTANT:
                return self.node_of(parse_literal(node), element)
            if node.op == "where":
                choices = [self.node_of(Symbol(i, x.type), element) for i in node.inputs[1:]]
                return self.apply("where", element, node.inputs[0], *choices)
        return self.cast(x.node, element)

    def as_type(self, x: Any, type: Type) -> Symbol:
        return Symbol(self.node_of(x, type.held_as), type)

    def finish_with(self, result: int, *elements: Element, keeps_all: bool = False) -> Expr:
        """The expression of `result`, cast to each dtype in turn, less the nodes that it does not need."""
        nodes = list(self.nodes)
        for element in elements:
            nodes.append(Node("cast", element, (result,)))
            result = len(nodes) - 1
        wanted = [i for i, node in enumerate(nodes) if keeps_all or node.op in LEAVES] + [len(nodes) - 1]
        needed: set[int] = set()
        while wanted:
            if (i := wanted.pop()) not in needed:
                needed.add(i)
                wanted += nodes[i].inputs
        places = {old: new for new, old in enumerate(sorted(needed))}
        return tuple(nodes[i]._replace(inputs=tuple(places[j] for j in nodes[i].inputs)) for i in places)

    def open_carry(self, first: int) -> int:
        return self.apply(CARRY, self.nodes[first].dtype, first)

    def close_carry(self, carry: int, following: int, end: int) -> None:
        node = self.nodes[carry]
        self.nodes[carry] = node._replace(inputs=(node.inputs[0], following, end))

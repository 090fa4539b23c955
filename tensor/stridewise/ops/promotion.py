"""From an elementwise op and its operands' types to the expression that computes it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from stridewise.dispatch import Signature
from stridewise.dtypes import Element, can_cast, promote
from stridewise.layout import Layout, dense
from stridewise.ops.mapping import leaf
from stridewise.scalars import ScalarType
from stridewise_kernels import dtypes as elements
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.scalar import table
from stridewise_kernels.scalar.table import OPS, Op

_KIND_NAMES = {"b": "bool", "i": "signed integer", "u": "unsigned integer", "f": "real float", "c": "complex"}

# Powers that are quicker by other ops. Each is within one unit in the last place.
POWER_SHORTCUTS = {
    2: ("square",),
    3: ("square", "multiply"),
    0.5: ("sqrt",),
    -1: ("reciprocal",),
    1: ("positive",),
}


def common_element(signatures: Sequence[Signature], op: str, least_kind: str = "") -> Element:
    for signature in signatures:
        if not isinstance(signature, Layout | ScalarType):
            raise TypeError(f"{op}: expected tensors or numbers, not {signature.__name__}")
    kinds = least_kind + "".join(s.kind for s in signatures if not s.element)
    return promote([s.element for s in signatures if s.element], kinds)


def _compared_as(signatures: Sequence[Signature], common: Element) -> list[Element]:
    """Integers compare exactly, even where no dtype holds both, and with a Python float as float64."""
    if any(s.element and s.element.kind in "fc" for s in signatures):
        return [common] * 2
    carriers = [s.element or s.carrier for s in signatures]
    if common.kind == "c" or any(carrier.kind == "f" for carrier in carriers):
        return [elements.complex128 if common.kind == "c" else elements.float64] * 2
    if common.kind != "f" and all(s.element or s.fits(common) for s in signatures):
        return [common] * 2
    return [carrier if carrier is elements.uint64 else elements.int64 for carrier in carriers]


def operand_elements(op: Op, signatures: Sequence[Signature]) -> tuple[list[Element], Element]:
    """The dtypes that the op computes on, and its result's."""
    common = common_element(signatures[op.rule == table.CHOICE :], op.name)
    if op.rule == table.LOGICAL:
        common = elements.bool_
    elif op.rule == table.FLOAT or (op.kinds == "f" and common.kind != "c"):
        common = common_element(signatures, op.name, "f")
    elif op.rule == table.NUMERIC and common.kind == "b":
        common = elements.int8
    if common.kind not in op.kinds:
        allowed = ", ".join(_KIND_NAMES[kind] for kind in op.kinds)
        raise TypeError(
            f"{op.name}: {common} is not supported; cast with .astype() to a dtype that is {allowed}"
        )
    if op.rule == table.COMPARISON:
        return _compared_as(signatures, common), elements.bool_
    if op.rule == table.CHOICE:
        return [elements.bool_, common, common], common
    return [common] * op.arity, {table.TEST: elements.bool_, table.MAGNITUDE: common.real}.get(
        op.rule, common
    )


def _build(builder: Builder, name: str, shortcut: float | None, signatures: Sequence[Signature]) -> int:
    if name == "clip":
        return _build_clip(builder, shortcut, signatures)
    inputs, result = operand_elements(OPS[name], signatures)
    if (
        name == "pow"
        and result.is_integer
        and isinstance(signatures[1], ScalarType)
        and signatures[1].bounds[0] < 0
    ):
        raise negative_power_error()
    nodes = [leaf(builder, *pair, name) for pair in zip(signatures, inputs, strict=True)]
    if OPS[name].rule == table.COMPARISON and common_element(signatures, name).is_integer:
        nodes = _past_any_integer(builder, nodes, signatures)
    if shortcut is None:
        return builder.apply(name, result, *nodes)
    node = base = builder.cast(nodes[0], result.arithmetic)
    for step in POWER_SHORTCUTS[shortcut]:
        node = builder.apply(step, result.arithmetic, *(node, base)[: OPS[step].arity])
    return builder.cast(node, result)


def _past_any_integer(builder: Builder, nodes: list[int], signatures: Sequence[Signature]) -> list[int]:
    """Doubles each Python integer of over 64 bits: as a float it could tie with a dtype's own extreme."""
    return [
        builder.apply("add", elements.float64, node, node)
        if isinstance(s, ScalarType) and s.carrier is elements.float64
        else node
        for node, s in zip(nodes, signatures, strict=True)
    ]


def negative_power_error() -> ValueError:
    return ValueError(
        "pow: integers can't be raised to negative integer powers; cast the base to a float dtype"
    )


def _build_clip(builder: Builder, steps: object, signatures: Sequence[Signature]) -> int:
    common = common_element(signatures, "clip")
    if common.kind == "c":
        raise TypeError(f"clip: {common} has no order; clip its .real and .imag")
    node, *bounds = (leaf(builder, signature, common, "clip") for signature in signatures)
    for step, bound in zip(str(steps).split(), bounds, strict=True):
        node = builder.apply(step, common, node, bound)
    return node


def expression(
    name: str, variant: object, signatures: Sequence[Signature], out: Element | None = None
) -> Expr:
    """`variant` is a key of `POWER_SHORTCUTS` for pow, and for clip names the op of each bound."""
    types = tuple([s.element if isinstance(s, Layout) else s for s in signatures])
    return _expression(name, variant, types, out)


@lru_cache(maxsize=2048)
def _expression(name: str, variant: float | None, types: tuple[object, ...], out: Element | None) -> Expr:
    builder = Builder()
    node = _build(
        builder, name, variant, [dense((), t, "cpu") if isinstance(t, Element) else t for t in types]
    )
    result = builder.nodes[node].dtype
    if out is not None:
        if not can_cast(result, out, "same_kind"):
            raise TypeError(
                f"{name}: can't store a {result} result in a {out} tensor; cast with .astype() first"
            )
        builder.cast(node, out)
    return builder.finish()

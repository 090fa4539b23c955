"""Plans of ops that are one formula with reductions in it, which the fused kernel runs on any device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from stridewise import forms
from stridewise.device import CPU
from stridewise.dispatch import Plan, Primitive, Signature
from stridewise.dtypes import Element
from stridewise.layout import Layout, as_axes, common_device, dense
from stridewise.ops import mapping
from stridewise.ops.launching import launched, launched_together
from stridewise_kernels import registry
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.fused import plan_fused
from stridewise_kernels.registry import Kernel


class Placed(NamedTuple):
    """An operand or a result, and its strides along the problem's axes."""

    signature: Signature
    strides: Strides


def broadcast(signature: Signature, shape: Shape) -> Placed:
    return Placed(
        signature, signature.strides_for(shape) if isinstance(signature, Layout) else (0,) * len(shape)
    )


def check_floats(op: str, signatures: Sequence[Signature]) -> None:
    layouts = mapping.layouts_in(signatures)
    common_device(layouts, op, CPU)
    for layout in layouts:
        if layout.element.kind != "f":
            raise TypeError(f"{op}: expected real floats, not {layout.element}; convert with .astype()")


@lru_cache(maxsize=256)
def _expression(
    op: str, formula: Callable[..., Sequence[Term]], kinds: tuple[Any, ...], results: tuple[Element, ...]
) -> Expr:
    """`kinds` has each tensor's element and each number's signature."""
    signatures = [dense((), x, CPU) if isinstance(x, Element) else x for x in kinds]
    builder, element = Builder(), signatures[0].element.arithmetic
    terms = formula(*(Term(builder, mapping.leaf(builder, x, element, op)) for x in signatures))
    for term, result in zip(terms, results, strict=True):
        builder.store(term.to(result).node)
    return builder.finish()


def formula_plan(
    op: str,
    formula: Callable[..., Sequence[Term]],
    shape: Shape,
    axes: Collection[int],
    operands: Sequence[Placed],
    results: Sequence[Placed],
) -> Plan:
    """`formula` maps the operands to the results, in the first operand's dtype, or float32 for halves."""
    signatures, outs = [x.signature for x in operands], tuple(x.signature for x in results)
    check_floats(op, signatures)
    kinds = [x.element if isinstance(x, Layout) else x for x in signatures]
    expr = _expression(op, formula, tuple(kinds), tuple([out.element for out in outs]))
    strides = [x.strides for x in (*operands, *results)]

    def kernel() -> Kernel:
        return registry.choose(
            "fused", outs[0].device, plan_fused(expr, shape, strides, axes, stores_first=True)
        )

    form = forms.Staged(kernel, expr, shape, strides, axes)
    if len(outs) == 1:
        return launched(outs[0], signatures, kernel, form)
    return launched_together(outs, signatures, kernel, form)


def row_plan(
    op: str, formula: Callable[..., Term], axes: Collection[int], x: Layout, *others: Signature
) -> Plan:
    """For one result like `x`, to whose shape the other operands broadcast."""
    out = broadcast(mapping.like_inputs(x.shape, x.element, [x], op), x.shape)
    operands = [broadcast(each, x.shape) for each in (x, *others)]
    return formula_plan(op, lambda *terms: [formula(*terms)], x.shape, axes, operands, [out])


def on_rows(name: str, formula: Callable[..., Term]) -> Primitive:
    """A primitive of tensors of one shape. Its parameters are the axes, and then any for the formula."""

    def rule(parameters: tuple[Any, ...], x: Layout, *others: Layout) -> Plan:
        axes = as_axes(parameters[0], max(x.ndim, 1), name)
        if any(other.shape != x.shape for other in others):
            raise ValueError(f"{name}: expected a gradient of shape {x.shape}, not {others[0].shape}")
        return row_plan(name, lambda *terms: formula(*parameters[1:], *terms), axes[: x.ndim], x, *others)

    return Primitive(name, rule)

"""The primitives of losses that add their terms up as they go, and so store none."""

from __future__ import annotations

from stridewise import forms
from stridewise.dispatch import Plan, Primitive, Signature
from stridewise.layout import Layout, dense
from stridewise.ops import mapping
from stridewise.ops.launching import launched
from stridewise.ops.promotion import expression
from stridewise.ops.staging import Placed, broadcast, formula_plan
from stridewise_kernels import registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel


def _pointwise_rule(parameters: tuple[str, str], x: Layout, *others: Signature) -> Plan:
    (name, reducer), signatures, axes = parameters, (x, *others), range(x.ndim)
    terms = expression(name, None, signatures)
    out = dense((), terms[-1].dtype, mapping.broadcast_result(x.element, signatures, name).device)
    strides, still = [broadcast(each, x.shape).strides for each in signatures], (0,) * x.ndim

    def kernel_for() -> Kernel:
        plan = plan_reduction(reducer, terms, out.element, x.shape, [still, *strides], axes)
        return registry.choose("reduce", out.device, plan)

    builder = Builder()
    builder.nodes.extend(terms)
    builder.store(builder.reduce(reducer, out.element, len(terms) - 1))
    form = forms.Staged(kernel_for, builder.finish(), x.shape, [*strides, still], axes)
    return launched(out, signatures, kernel_for, form)


def _dice_rule(axes: Shape, x: Layout, *others: Signature) -> Plan:
    def formula(x: Term, y: Term, weight: Term, smooth: Term) -> list[Term]:
        total = ((x + y) * weight).reduce("sum") + smooth
        score = ((x * y * weight).reduce("sum") * 2 + smooth) / total
        return [1 - score, score, total]

    kept = [axis for axis in range(x.ndim) if axis not in axes]
    out = dense(tuple([x.shape[axis] for axis in kept]), x.element.arithmetic, x.device)
    strides = tuple([out.strides[kept.index(axis)] if axis in kept else 0 for axis in range(x.ndim)])
    operands = [broadcast(each, x.shape) for each in (x, *others)]
    return formula_plan("dice_loss", formula, x.shape, axes, operands, [Placed(out, strides)] * 3)


# The parameters are an elementwise op, whose operands it takes, and "sum" or "mean".
pointwise = Primitive("loss_total", _pointwise_rule)
# Sums over its parameter's axes. For the gradient, it also gives 1 minus the loss, and the denominator.
dice = Primitive("dice_loss", _dice_rule)

"""Primitives over scores with one class id for each line along axis 1, for the classification losses.

A line's loss is minus the sum of its scores times their shares: `hit` at its class, `spread` at every class,
each times that class's weight. So one pass serves plain, weighted and smoothed labels, with no gather.
Where only the class's own score counts, `picked_loss` reads no others.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from stridewise import runners
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.forms import Plain, Staged
from stridewise.layout import Layout, common_device, dense, strided
from stridewise.ops import gathering, mapping
from stridewise.ops.launching import launched
from stridewise_kernels import registry
from stridewise_kernels.dtypes import DType, bool_, float64, int64, uint64
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.fused import plan_fused
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _shared_out(result: DType, x: Layout, ids: Layout, *others: Signature) -> Expr:
    """-x times its share. A share of zero gives zero, even of an infinite score."""
    builder, wide = Builder(), result.arithmetic
    value, target = mapping.leaf(builder, x, wide, "nll_loss"), mapping.leaf(builder, ids, int64, "nll_loss")
    weight, ignored = mapping.leaf(builder, others[0], wide, "nll_loss"), builder.scalar(int64)
    hit, spread, zero = (builder.cast(builder.scalar(float64), wide) for _ in range(3))
    share = builder.apply(
        "where", wide, builder.apply("equal", bool_, builder.position(), target), hit, spread
    )
    counts = (
        builder.apply("not_equal", bool_, target, ignored),
        builder.apply("not_equal", bool_, share, zero),
    )
    term = builder.apply("multiply", wide, value, builder.apply("multiply", wide, weight, share))
    kept = builder.apply("logical_and", bool_, *counts)
    builder.cast(builder.apply("where", wide, kept, builder.apply("negative", wide, term), zero), result)
    return builder.finish()


def _class_position(ndim: int) -> Strides:
    return (0, 1, *[0] * (ndim - 2))


def _loss_rule(is_total: bool, x: Layout, *others: Signature) -> Plan:
    device = common_device(mapping.layouts_in([x, *others]), "nll_loss", "")
    axes, still = range(x.ndim) if is_total else [1], (0,) * x.ndim
    out = dense(() if is_total else (x.shape[0], 1, *x.shape[2:]), x.element.arithmetic, device)

    def kernel_for() -> Kernel:
        strides = [s.strides_for(x.shape) if isinstance(s, Layout) else still for s in (out, x, *others[:-1])]
        expr, position = _shared_out(out.element, x, *others), _class_position(x.ndim)
        plan = plan_reduction("sum", expr, out.element, x.shape, [*strides, position], axes)
        return registry.choose("reduce", device, plan)

    return launched(out, (x, *others), kernel_for)


def _gradient_rule(x: Layout, gradient: Layout, *others: Signature) -> Plan:
    out = mapping.like_inputs(x.shape, x.element, [x], "nll_loss")
    expr = _shared_out(x.element, gradient, *others)
    return mapping.fresh(expr, out, (gradient, *others), _class_position(x.ndim))


# Both take ids with an axis 1 of size 1, weights, the ignored id, hit + spread, spread, 0.0 and 0. The loss
# is kept in float32 or wider; its parameter tells whether to add up all lines. The gradient's is x's layout.
class_loss = Primitive("class_loss", _loss_rule)
class_loss_gradient = Primitive("class_loss_gradient", _gradient_rule)


def _is_used(builder: Builder, ids: Layout) -> tuple[int, int]:
    """The nodes of an id, and of whether it differs from the next operand, the ignored one."""
    target = builder.cast(builder.memory(ids.element), int64)
    return target, builder.apply("not_equal", bool_, target, builder.scalar(int64))


def _unknown_class(op: str, ids: Tensor, classes: int) -> IndexError:
    found = ids[(ids < 0) | (ids >= classes)][0].item()
    return IndexError(f"{op}: class id {found} is not from 0 to {classes - 1}, nor ignore_index")


def _check_rule(parameters: tuple[str, int, int], ids: Layout) -> Plan:
    op, classes, ignored = parameters

    def bind() -> Bound:
        builder, still = Builder(), (0,) * ids.ndim
        target, is_used = _is_used(builder, ids)
        is_outside = builder.apply(
            "greater_equal", bool_, builder.cast(target, uint64), builder.scalar(uint64)
        )
        builder.apply("logical_and", bool_, is_used, is_outside)
        strides = [still, ids.strides, still, still]
        plan = plan_reduction("max", builder.finish(), bool_, ids.shape, strides, range(ids.ndim))
        kernel, allocate = (
            registry.choose("reduce", ids.device, plan),
            runners.allocator(dense((), bool_, ids.device)),
        )

        def run(target: Tensor) -> None:
            is_wrong = allocate()
            kernel.run(is_wrong._address, target._address, ignored, classes)
            if is_wrong.item():
                raise _unknown_class(op, target[target != ignored], classes)

        return Bound(run, [kernel])

    return Plan(None, bind, Plain.EFFECT)


check_classes = Primitive("check_classes", _check_rule)


def _positions_rule(_: None, ids: Layout, ignored: Signature) -> Plan:
    """An ignored line picks class 0."""
    builder = Builder()
    target, is_used = _is_used(builder, ids)
    builder.apply("multiply", int64, target, builder.cast(is_used, int64))
    return mapping.fresh(builder.finish(), dense(ids.shape, int64, ids.device), (ids, ignored))


def _pick_rule(op: str, x: Layout, positions: Layout) -> Plan:
    """Gives the scores in the ids' shape. Read as unsigned, a negative id is out of range."""
    (batch, *rest), (batch_stride, *strides) = positions.shape, positions.strides
    lines = strided((batch, 1, *rest), (batch_stride, 0, *strides), uint64, positions.device)
    out = dense(positions.shape, x.element, common_device([x, positions], op, ""))
    picked = dense(lines.shape, x.element, x.device)

    def refuse(_: Tensor, ids: Tensor) -> None:
        raise _unknown_class(op, ids, x.shape[1])

    def bind() -> Bound:
        kernel = gathering.indexed_kernel("gather", gathering.Picks((1,), None), picked, x, [lines])
        return Bound(runners.allocating(out, kernel.run, (x, positions), refuse), [kernel])

    return Plan(out, bind)


def _picked_loss_rule(reduction: str, picked: Layout, ids: Layout, ignored: Signature) -> Plan:
    builder, wide, shape = Builder(), picked.element.arithmetic, picked.shape
    score = Term(builder, builder.memory(picked.element)).to(wide)
    is_used = Term(builder, _is_used(builder, ids)[1])
    loss = is_used.apply("where", score.apply("negative"), score.like(0), dtype=wide)
    if reduction != "none":
        loss = (
            loss.reduce("sum") if reduction == "sum" else loss.reduce("sum") / is_used.to(wide).reduce("sum")
        )
    out = dense(shape if reduction == "none" else (), picked.element, picked.device)
    builder.store(loss.to(out.element).node)
    expr, axes = builder.finish(), () if reduction == "none" else range(len(shape))
    strides = [picked.strides, ids.strides, (0,) * len(shape), out.strides_for(shape)]

    def kernel_for() -> Kernel:
        return registry.choose("fused", out.device, plan_fused(expr, shape, strides, axes, stores_first=True))

    return launched(out, (picked, ids, ignored), kernel_for, Staged(kernel_for, expr, shape, strides, axes))


_positions = Primitive("class_positions", _positions_rule)
_pick = Primitive("class_scores", _pick_rule)
_picked_loss = Primitive("picked_loss", _picked_loss_rule)


def picked_loss(op: str, scores: Tensor, ids: Tensor, ignored: int, reduction: str) -> Tensor:
    """The loss without weights, smoothing or a gradient, of scores that are not empty. It checks the ids."""
    loss: Tensor = _picked_loss(reduction, _pick(op, scores, _positions(None, ids, ignored)), ids, ignored)
    return loss

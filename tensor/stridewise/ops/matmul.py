"""The matrix product, and a linear layer as one of those with a bias."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from stridewise import dispatch, forms
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, hooked
from stridewise.dtypes import Element, can_cast, promote
from stridewise.layout import Layout, check_broadcasts, common_device, dense, strided
from stridewise.ops import mapping
from stridewise.ops.elementwise import check_destination
from stridewise.ops.host import as_tensor_beside
from stridewise.ops.launching import launched
from stridewise.ops.reductions import constant_plan
from stridewise_kernels import registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, broadcast_strides
from stridewise_kernels.plan.epilogue import Epilogue, chained
from stridewise_kernels.plan.matmul import Matmul, UnfusableError, plan_matmul
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _result(a: Layout, b: Layout) -> Layout:
    shapes = f"matmul: shapes {a.shape} and {b.shape}"
    if not a.ndim or not b.ndim:
        raise ValueError(f"{shapes} each need an axis; use * to multiply by a scalar")
    if a.shape[-1] != (depth := b.shape[-min(b.ndim, 2)]):
        raise ValueError(
            f"{shapes} don't align: the inner sizes {a.shape[-1]} and {depth} differ. Transpose one?"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ValueError(f"{shapes} have batch axes that don't broadcast; their sizes must be equal or 1")
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:][: b.ndim - 1])
    return dense(shape, promote([a.element, b.element]), common_device([a, b], "matmul", ""))


def _plan(out: Layout, element: Element, a: Layout, b: Layout, epilogue: Epilogue | None) -> Matmul:
    has_m, has_n = a.ndim > 1, b.ndim > 1
    batch = out.shape[: out.ndim - has_m - has_n]

    def strides(shape: Shape, steps: Strides, *has_axes: bool) -> Strides:
        """Along the batch axes, m, n and k in an operand's own order, with zero for those that it lacks."""
        split = len(shape) - sum(has_axes)
        own = iter(steps[split:])
        return (
            *broadcast_strides(shape[:split], steps[:split], batch),
            *[next(own) if has else 0 for has in has_axes],
        )

    results = [out.strides, *(epilogue.strides if epilogue else ())]
    c, *leaves = (strides(out.shape, steps, has_m, has_n, False) for steps in results)
    *b_batch, b_k, b_n = strides(b.shape, b.strides, True, has_n)
    all_strides = [c, strides(a.shape, a.strides, has_m, False, True), (*b_batch, 0, b_n, b_k), *leaves]
    shape = (*batch, a.shape[-2] if has_m else 1, b.shape[-1] if has_n else 1, a.shape[-1])
    return plan_matmul(
        (element, a.element, b.element), shape, all_strides, epilogue.expr if epilogue else None
    )


def _kernel(out: Layout, a: Layout, b: Layout) -> Kernel:
    return registry.choose("matmul", out.device, _plan(out, out.element, a, b, None))


def _product_plan(out: Layout, a: Layout, b: Layout, *bias: Layout) -> Plan:
    """A bias is the start of every epilogue."""
    own = None
    if bias:
        builder = Builder()
        unbiased = builder.memory(out.element)
        builder.apply("add", out.element, unbiased, mapping.leaf(builder, bias[0], out.element, "linear"))
        own = Epilogue(builder.finish(), (bias[0].strides_for(out.shape),))

    def in_two_steps(layout: Layout, adding: Epilogue) -> Kernel:
        multiply, add = _kernel(layout, a, b), mapping.choose_kernel(adding.expr, layout, [layout, *bias])
        reason = f"{multiply.reason}; a second pass adds the bias"
        return Kernel(multiply.name, reason, lambda c, x, y, z: multiply.run(c, x, y) | add.run(c, c, z))

    def kernel(layout: Layout, epilogue: Epilogue | None) -> Kernel | None:
        plan = _plan(layout, out.element, a, b, chained(own, epilogue))
        try:
            return registry.choose("matmul", out.device, plan)
        except UnfusableError:
            return in_two_steps(layout, own) if own and not epilogue else None

    def packed(layout: Layout, epilogue: Epilogue | None) -> forms.Packed | None:
        # A variant with a priority above those of the table is one that the user has asked for.
        if out.device != CPU or registry.variants("matmul", CPU)[0].priority > 0:
            return None
        from stridewise_kernels.cpu.matmul import constant

        plan = _plan(layout, out.element, a, b, chained(own, epilogue))
        return (
            forms.Packed(constant.kernel_for(plan), *constant.packing(plan)) if constant.suits(plan) else None
        )

    plain: Any = partial(kernel, out, None)
    return launched(out, [a, b, *bias], plain, forms.Product(kernel, packed, out))


def _rule(_: None, a: Layout, b: Layout) -> Plan:
    out = _result(a, b)
    return _product_plan(out, a, b) if a.size and b.size else constant_plan(out, 0)


def _linear_rule(_: None, x: Layout, weight: Layout, *bias: Layout) -> Plan:
    if not x.ndim or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"linear: an input of shape {x.shape} doesn't fit a weight of shape {weight.shape}; "
            "they must be (..., in_features) and (out_features, in_features)"
        )
    operands = x, weight, *bias
    element = promote([layout.element for layout in operands])
    out = dense((*x.shape[:-1], *weight.shape[:-1]), element, common_device(operands, "linear", ""))
    for layout in bias:
        check_broadcasts(layout.shape, out.shape, "linear's bias")
    if x.size and weight.size:
        turned = strided(weight.shape[::-1], weight.strides[::-1], weight.element, weight.device)
        return _product_plan(out, x, turned, *bias)
    if not bias:
        return constant_plan(out, 0)

    def bind() -> Bound:
        copy, kernels = mapping.fresh(mapping.copy_expr(bias[0], element, "linear"), out, bias).bind()
        return Bound(lambda *given: copy(given[-1]), kernels)

    return Plan(out, bind)


def _into_rule(_: None, out: Layout, a: Layout, b: Layout) -> Plan:
    result = _result(a, b)
    if result.shape != out.shape:
        raise ValueError(f"matmul: the product has shape {result.shape}, but out has shape {out.shape}")
    if not can_cast(result.element, out.element, "same_kind"):
        raise TypeError(
            f"matmul: can't store a {result.element} result in a {out.element} tensor; cast it first"
        )
    if out.element is not result.element or not a.shape[-1]:
        return Plan(
            out,
            lambda: Bound(lambda destination, x, y: mapping.assign(None, destination, product(None, x, y))),
        )
    return mapping.into(_matmul_into, None, out, (a, b), lambda: _kernel(out, a, b))


product, _matmul_into = Primitive("matmul", _rule), Primitive("matmul", _into_rule, writes_first=True)
_runners = product.runners
linear = Primitive("linear", _linear_rule)  # takes (x, weight) or (x, weight, bias)


def matmul(x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
    """The product of the matrices in the last two axes; the others broadcast. A 1-D operand is a vector."""
    if not type(x1) is type(x2) is dispatch.tensor_class:
        x1, x2 = as_tensor_beside(x1, [x2]), as_tensor_beside(x2, [x1])
    if out is not None:
        check_destination(out, "matmul")
        return _matmul_into(None, out, x1, x2)
    run = None if hooked else _runners.get((None, x1._layout, x2._layout))
    return product(None, x1, x2) if run is None else run(x1, x2)

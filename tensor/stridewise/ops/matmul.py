"""The matrix product."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stridewise import dispatch, runners
from stridewise.dispatch import Bound, Plan, Primitive, hooked
from stridewise.dtypes import can_cast, promote
from stridewise.layout import Layout, common_device, dense
from stridewise.ops import mapping
from stridewise.ops.elementwise import check_destination
from stridewise.ops.host import as_tensor_beside
from stridewise.ops.reductions import constant_plan
from stridewise_kernels import registry
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, broadcast_strides
from stridewise_kernels.plan.matmul import plan_matmul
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


def _kernel(out: Layout, a: Layout, b: Layout) -> Kernel:
    has_m, has_n = a.ndim > 1, b.ndim > 1
    batch = out.shape[: out.ndim - has_m - has_n]

    def strides(x: Layout, *has_axes: bool) -> Strides:
        """Along the batch axes, m, n and k in x's own order, with zero for those that it lacks."""
        split = x.ndim - sum(has_axes)
        own = iter(x.strides[split:])
        return (
            *broadcast_strides(x.shape[:split], x.strides[:split], batch),
            *[next(own) if has else 0 for has in has_axes],
        )

    *b_batch, b_k, b_n = strides(b, True, has_n)
    all_strides = [strides(out, has_m, has_n, False), strides(a, has_m, False, True), (*b_batch, 0, b_n, b_k)]
    shape = (*batch, a.shape[-2] if has_m else 1, b.shape[-1] if has_n else 1, a.shape[-1])
    plan = plan_matmul((out.element, a.element, b.element), shape, all_strides)
    kernel = registry.choose("matmul", out.device, plan)
    return kernel._replace(run=lambda c, x, y: kernel.run(c, y, x)) if plan.is_swapped else kernel


def _rule(_: None, a: Layout, b: Layout) -> Plan:
    out = _result(a, b)
    if not (a.size and b.size):
        return constant_plan(out, 0)

    def bind() -> Bound:
        kernel = _kernel(out, a, b)
        return Bound(runners.allocating(out, kernel.run, [a, b]), [kernel])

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
            lambda: Bound(lambda destination, x, y: mapping.assign(None, destination, _matmul(None, x, y))),
        )
    return mapping.into(_matmul_into, None, out, (a, b), lambda: _kernel(out, a, b))


_matmul, _matmul_into = Primitive("matmul", _rule), Primitive("matmul", _into_rule, writes_first=True)
_runners = _matmul.runners


def matmul(x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
    """The product of the matrices in the last two axes; the others broadcast. A 1-D operand is a vector."""
    if not type(x1) is type(x2) is dispatch.tensor_class:
        x1, x2 = as_tensor_beside(x1, [x2]), as_tensor_beside(x2, [x1])
    if out is not None:
        check_destination(out, "matmul")
        return _matmul_into(None, out, x1, x2)
    run = None if hooked else _runners.get((None, x1._layout, x2._layout))
    return _matmul(None, x1, x2) if run is None else run(x1, x2)

"""Ops that transform each line along one axis: cumulative sums and products, and softmax."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

from stridewise import forms, runners
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import Element, as_float, element_of
from stridewise.layout import Layout, as_axis, dense, strided
from stridewise.ops import mapping, shapes
from stridewise.ops.launching import launched
from stridewise.ops.reductions import summed_as
from stridewise.ops.staging import on_rows
from stridewise.scalars import FLOAT
from stridewise_kernels import registry
from stridewise_kernels.formula import softmax_expr
from stridewise_kernels.plan.lines import plan_lines
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _line_kernel(family: str, name: str, out: Layout, x: Layout, axis: int) -> Kernel:
    return registry.choose(
        family, x.device, plan_lines(name, out.element, x.element, x.shape, [out.strides, x.strides], axis)
    )


def _scan_rule(name: str, identity: float, parameters: tuple[int, Element | None, bool], x: Layout) -> Plan:
    axis, dtype, include_initial = parameters
    axis, element = as_axis(axis, x.ndim, name), dtype or summed_as(x.element)
    if not include_initial:
        like = mapping.like_inputs(x.shape, element, [x], name)
        kernel = partial(_line_kernel, "scan", name, like, x, axis)
        plan = launched(like, [x], kernel, forms.Launch(kernel, may_overwrite=True))
        return mapping.warning_of_lost_parts(plan, x, element)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = dense((*before, x.shape[axis] + 1, *after), element, x.device)

    def bind() -> Bound:
        allocate = runners.allocator(out)
        if not out.size:
            return Bound(allocate)
        first = strided((*before, 1, *after), out.strides, element, x.device)
        kernels = [mapping.choose_kernel(mapping.copy_expr(FLOAT, element, name), first, [FLOAT])]
        kernels += [_line_kernel("scan", name, out, x, axis)] if x.size else []

        def run(source: Tensor) -> Tensor:
            result = allocate()
            kernels[0].run(result._address, identity)
            for scan in kernels[1:]:
                scan.run(result._address + out.strides[axis], source._address)
            return result

        return Bound(run, kernels)

    return mapping.warning_of_lost_parts(Plan(out, bind), x, element)


def _scan(name: str, identity: float, summary: str) -> Any:
    primitive = Primitive(name, partial(_scan_rule, name, identity))

    def function(
        x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
    ) -> Tensor:
        x = as_tensor(x)
        if axis is None and x._layout.ndim > 1:
            raise ValueError(
                f"{name}: shape {x._layout.shape} has several axes; give `axis`, or flatten first"
            )
        parameters = (
            operator.index(axis or 0),
            dtype if dtype is None else element_of(dtype, name),
            include_initial,
        )
        return primitive.unary(parameters, x if x._layout.ndim else shapes.reshape(x, 1))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


cumulative_sum = _scan("cumulative_sum", 0.0, "The running sum along an axis, kept in 64 bits as it grows.")
cumulative_prod = _scan(
    "cumulative_prod", 1.0, "The running product along an axis, kept in 64 bits as it grows."
)


def cumsum(x: Any, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """`cumulative_sum`, over the flattened tensor if no axis is given."""
    return cumulative_sum(shapes.reshape(x, -1) if axis is None else x, axis, dtype=dtype)


def cumprod(x: Any, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """`cumulative_prod`, over the flattened tensor if no axis is given."""
    return cumulative_prod(shapes.reshape(x, -1) if axis is None else x, axis, dtype=dtype)


def _softmax_rule(axis: int, x: Layout) -> Plan:
    if x.element.kind == "c":
        raise TypeError(f"softmax: {x.element} is not supported; take its abs() or .real")
    axis = as_axis(axis, x.ndim, "softmax")
    out = mapping.like_inputs(x.shape, as_float(x.element), [x], "softmax")
    kernel, expr = (
        partial(_line_kernel, "softmax", "softmax", out, x, axis),
        softmax_expr(x.element, out.element),
    )
    return launched(out, [x], kernel, forms.Staged(kernel, expr, x.shape, [x.strides, out.strides], (axis,)))


_softmax = Primitive("softmax", _softmax_rule)
softmax_gradient = on_rows("softmax_gradient", lambda out, g: out * (g - (g * out).reduce("sum")))


def softmax(x: Any, /, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along an axis, without overflow."""
    return _softmax.unary(operator.index(axis), x)

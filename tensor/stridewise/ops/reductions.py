"""Reductions over any set of axes."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise import dispatch
from stridewise.dispatch import Bound, Plan, Primitive, hooked
from stridewise.dtypes import Element, as_float, element_of
from stridewise.forms import Staged
from stridewise.layout import Layout, as_axes, dense, integers
from stridewise.ops import mapping
from stridewise.ops.launching import launched
from stridewise.scalars import FLOAT
from stridewise_kernels import dtypes as elements
from stridewise_kernels import registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.broadcast import memory_order
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Axes = int | tuple[int, ...] | None
_SPREADS = ("var", "std")


def summed_as(element: Element) -> Element:
    return {"b": elements.int64, "i": elements.int64, "u": elements.uint64}.get(element.kind, element)


class Kind(NamedTuple):
    """`empty` is the result for no values, or None if there is none."""

    reducer: Any  # a name, or a user's `Fold`
    result: Any  # from the input's dtype to the result's
    empty: float | None
    takes_complex: bool = True
    reads_as: Any = None  # from the input's dtype to the one that the reducer sees


_KINDS = {
    "sum": Kind("sum", summed_as, 0),
    "prod": Kind("prod", summed_as, 1),
    "mean": Kind("mean", as_float, math.nan),
    "var": Kind("var", lambda element: as_float(element).real, math.nan),
    "std": Kind("std", lambda element: as_float(element).real, math.nan),
    "max": Kind("max", lambda element: element, None, False),
    "min": Kind("min", lambda element: element, None, False),
    "argmax": Kind("argmax", lambda _: elements.int64, None, False),
    "argmin": Kind("argmin", lambda _: elements.int64, None, False),
    "any": Kind("max", lambda _: elements.bool_, 0, True, lambda _: elements.bool_),
    "all": Kind("min", lambda _: elements.bool_, 1, True, lambda _: elements.bool_),
    "count_nonzero": Kind("sum", lambda _: elements.int64, 0, True, lambda _: elements.bool_),
    "logsumexp": Kind("logsumexp", as_float, -math.inf, False, as_float),
}


def constant_plan(out: Layout, value: float) -> Plan:
    """The plan of an op whose result is `value` everywhere, whatever its operands hold."""
    plan = mapping.fresh(mapping.copy_expr(FLOAT, out.element, "fill"), out, [FLOAT])

    def bind() -> Bound:
        fill, kernels = plan.bind()
        return Bound(lambda *_: fill(float(value)), kernels)

    return Plan(out, bind)


def reduction_rule(
    name: str, kind: Kind, parameters: tuple[Axes, bool, Element | None, float], x: Layout
) -> Plan:
    axis, keepdims, dtype, correction = parameters
    axes = range(x.ndim) if axis is None else as_axes(integers(axis, name), x.ndim, name)
    source = dtype or x.element
    if source.kind == "c" and not kind.takes_complex:
        raise TypeError(f"{name}: {source} has no order; take its abs() or .real")
    result = kind.result(source)
    if dtype is not None:
        result = source.real if name in _SPREADS else source
        # The half types' sums are float32 or wider, so rounding the terms first would only lose digits.
        source = x.element if source.is_half and x.element.kind == "f" else source
    kept = [i for i in range(x.ndim) if keepdims or i not in axes]
    shape = tuple([1 if i in axes else x.shape[i] for i in kept])
    out = dense(
        shape,
        result,
        x.device,
        None if x.is_contiguous else memory_order(shape, [tuple(x.strides[i] for i in kept)]),
    )
    if any(x.shape[i] == 0 for i in axes):
        if kind.empty is None:
            raise ValueError(
                f"{name}: shape {x.shape} has no values along the reduced axes, so there is no {name}"
            )
        return constant_plan(out, kind.empty)

    builder = Builder()
    value = builder.cast(builder.memory(x.element), source)
    value = builder.cast(value, kind.reads_as(source) if kind.reads_as else source)
    expr = builder.finish()
    strides = tuple([0 if i in axes else out.strides[kept.index(i)] for i in range(x.ndim)])

    def kernel_for() -> Kernel:
        plan = plan_reduction(kind.reducer, expr, result, x.shape, [strides, x.strides], axes, correction)
        return registry.choose("reduce", x.device, plan)

    form = None
    if isinstance(kind.reducer, str):
        builder.store(builder.reduce(kind.reducer, result, value, correction if name in _SPREADS else None))
        form = Staged(kernel_for, builder.finish(), x.shape, [x.strides, strides], axes)
    return mapping.warning_of_lost_parts(launched(out, [x], kernel_for, form), x, source)


def _reduction(name: str) -> Any:
    primitive = Primitive(name, partial(reduction_rule, name, _KINDS[name]))
    runners = primitive.runners

    def reduce(x: Any, axis: Any, keepdims: bool, dtype: Any = None, correction: float = 0) -> Tensor:
        if axis is not None and type(axis) is not int:
            axis = integers(axis, name)
        parameters = axis, keepdims, dtype if dtype is None else element_of(dtype, name), correction
        run = None if hooked or type(x) is not dispatch.tensor_class else runners.get((parameters, x._layout))
        return primitive.unary(parameters, x) if run is None else run(x)

    return reduce


_REDUCE = {name: _reduction(name) for name in _KINDS}


def sum(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum, kept in 64 bits as it grows. Narrow integers give int64 or uint64."""
    return _REDUCE["sum"](x, axis, keepdims, dtype)


def prod(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product. A real one overflows only if the exact result does."""
    return _REDUCE["prod"](x, axis, keepdims, dtype)


def mean(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean; NaN if there are no values."""
    return _REDUCE["mean"](x, axis, keepdims, dtype)


def var(
    x: Any, /, axis: Axes = None, *, correction: float = 0, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The sum of squared deviations over the count less `correction`."""
    return _REDUCE["var"](x, axis, keepdims, dtype, float(correction))


def std(
    x: Any, /, axis: Axes = None, *, correction: float = 0, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _REDUCE["std"](x, axis, keepdims, dtype, float(correction))


def _plain(name: str, summary: str) -> Any:
    reduce = _REDUCE[name]

    def function(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reduce(x, axis, keepdims)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


max = _plain("max", "The greatest value; NaN if any value is.")
min = _plain("min", "The least value; NaN if any value is.")
argmax = _plain("argmax", "The position of the first NaN, else of the first greatest value, in C's order.")
argmin = _plain("argmin", "The position of the first NaN, else of the first least value, in C's order.")
count_nonzero = _plain("count_nonzero", "How many values are not zero.")
logsumexp = _plain("logsumexp", "log(sum(exp(x))), without overflow.")
any_ = _plain("any", "Whether any value is nonzero.")
all_ = _plain("all", "Whether every value is nonzero.")

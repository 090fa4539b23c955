"""`sw.elementwise`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, update_wrapper
from typing import TYPE_CHECKING, Any

from stridewise.custom.tracing import Edition, name_of
from stridewise.dispatch import Plan, Primitive, Signature
from stridewise.dtypes import can_cast
from stridewise.layout import Layout
from stridewise.ops import mapping
from stridewise.ops.elementwise import as_operand, check_destination

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Parameters = tuple[Edition, tuple[str, ...]]


@cache
def _primitives(name: str) -> tuple[Primitive, Primitive]:
    """Shared by the functions of one name, so that running a cell again adds none."""

    def fresh_rule(parameters: Parameters, *signatures: Signature) -> Plan:
        graph, result, element = parameters[0].trace(signatures, parameters[1])
        out = mapping.broadcast_result(element, signatures, name)
        return mapping.fresh(graph.finish_with(result, element), out, signatures)

    def into_rule(parameters: Parameters, out: Layout, *signatures: Signature) -> Plan:
        graph, result, element = parameters[0].trace(signatures, parameters[1])
        if not can_cast(element, out.element, "same_kind"):
            raise TypeError(
                f"{name}: can't store a {element} result in a {out.element} tensor; cast it first"
            )
        expr = graph.finish_with(result, element, out.element)
        return mapping.map_into(into, parameters, expr, out, signatures)

    into = Primitive(name, into_rule, writes_first=True, family="custom_elementwise")
    return Primitive(name, fresh_rule, family="custom_elementwise"), into


def check_callable(function: Any, op: str) -> None:
    if not callable(function):
        raise TypeError(f"{op}: expected a function, not {type(function).__name__}")


def elementwise(function: Callable[..., Any], /) -> Callable[..., Tensor]:
    """Turn a function of numbers into an op on tensors, with broadcasting and `out=`, for every device.

    Values that the function reads from outside are constants of the kernel, which is compiled again when
    they change; pass a value that changes often as an argument. The op's `py_func` is the function.
    To differentiate it, decorate with `@op.gradient` a function of the result's gradient and the operands,
    which returns a gradient for each operand.
    """
    check_callable(function, "elementwise")
    name = name_of(function)
    given: list[Callable[..., Any]] = []
    (fresh, into), current = _primitives(name), (Edition(function, given), ())

    def op(*operands: Any, out: Tensor | None = None, **keywords: Any) -> Tensor:
        nonlocal current
        parameters: Parameters = current
        if not parameters[0].hold():
            parameters = current = Edition(function, given), ()
        if keywords:
            parameters, operands = (parameters[0], tuple(keywords)), (*operands, *keywords.values())
        primitive, target = (fresh, ()) if out is None else (into, (out,))
        run = primitive.planned(parameters, target + operands)
        if run is not None:
            return run(*target, *operands)
        if out is not None:
            check_destination(out, name)
        return primitive(parameters, *target, *[as_operand(x, operands) for x in operands])

    def gradient(formula: Callable[..., Any], /) -> Callable[..., Any]:
        check_callable(formula, "gradient")
        given[:] = [formula]
        return formula

    update_wrapper(op, function, updated=())
    vars(op).update(py_func=function, gradient=gradient)
    return op

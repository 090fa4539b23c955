"""A public function for each row of the table of elementwise ops, and the operators behind `Tensor`'s."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.dispatch import (
    Plan,
    Primitive,
    Runner,
    Signature,
    as_tensor,
    effect,
    hooked,
    signature,
)
from stridewise.layout import Layout
from stridewise.ops import mapping, reductions
from stridewise.ops.host import as_tensor_beside
from stridewise.ops.promotion import POWER_SHORTCUTS, common_element, expression, negative_power_error
from stridewise.scalars import FLOAT, scalar_type
from stridewise_kernels.scalar.table import OPS, PUBLIC_OPS

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Function = Callable[..., "Tensor"]
_SHORT_POWERS = tuple(POWER_SHORTCUTS)


def as_operand(x: Any, beside: Sequence[Any] = ()) -> Any:
    """A tensor, or a number, which stays a run-time argument."""
    return x if isinstance(x, TensorBase) or scalar_type(x) else as_tensor_beside(x, beside)


def is_operand(x: Any) -> bool:
    """Whether an operator should take `x`, rather than leave the operation to x's own class."""
    return scalar_type(x) is not None or isinstance(x, (TensorBase, np.ndarray, list, tuple))


def check_destination(out: Any, op: str) -> None:
    if not isinstance(out, TensorBase):
        raise TypeError(f"{op}: out must be a Tensor, not {type(out).__name__}; wrap it with sw.asarray()")


class Elementwise:
    """An op's two primitives: one returns a new tensor, and the other writes to its first operand."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.fresh = Primitive(name, self._fresh_rule)
        self.into = Primitive(name, self._into_rule, writes_first=True)

    def _fresh_rule(self, variant: Hashable, *signatures: Signature) -> Plan:
        expr = expression(self.name, variant, signatures)
        return mapping.fresh(
            expr, mapping.broadcast_result(expr[-1].dtype, signatures, self.name), signatures
        )

    def _into_rule(self, variant: Hashable, out: Layout, *signatures: Signature) -> Plan:
        expr = expression(self.name, variant, signatures, out.element)
        return mapping.map_into(self.into, variant, expr, out, signatures)

    def apply(self, out: Tensor | None, *operands: Any, variant: Hashable = None) -> Tensor:
        if self.name == "pow":
            operands = as_operand(operands[0], operands), as_operand(operands[1], operands)
            variant = _power_variant(*operands)
        primitive, given = (self.fresh, operands) if out is None else (self.into, (out, *operands))
        run = primitive.planned(variant, given)
        if run is not None:
            return run(*given)
        target = () if out is None else (out,)
        if out is not None:
            check_destination(out, self.name)
        result: Tensor = primitive(variant, *target, *[as_operand(x, operands) for x in operands])
        return result

    def _caches(self) -> tuple[dict[Hashable, Runner], dict[Hashable, Runner]]:
        """Where a call may find its runner at once. That must not skip pow's look at the exponent."""
        return ({}, {}) if self.name == "pow" else (self.fresh.runners, self.into.runners)

    def unary_function(self) -> Function:
        apply, (runners, writers) = self.apply, self._caches()

        def function(x: Any, /, *, out: Tensor | None = None) -> Tensor:
            if type(x) is dispatch.tensor_class and not hooked:
                if out is None:
                    if (run := runners.get((None, x._layout))) is not None:
                        return run(x)
                elif type(out) is type(x) and (run := writers.get((None, out._layout, x._layout))):
                    return run(out, x)
            return apply(out, x)

        return function

    def binary_function(self) -> Function:
        apply, (runners, writers) = self.apply, self._caches()

        def function(x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
            if not hooked:
                tensor = dispatch.tensor_class
                first = x1._layout if type(x1) is tensor else FLOAT if type(x1) is float else signature(x1)
                second = x2._layout if type(x2) is tensor else FLOAT if type(x2) is float else signature(x2)
                if out is None:
                    if (run := runners.get((None, first, second))) is not None:
                        return run(x1, x2)
                elif type(out) is tensor and (run := writers.get((None, out._layout, first, second))):
                    return run(out, x1, x2)
            return apply(out, x1, x2)

        return function

    def operators(self) -> tuple[Function, Function, Function]:
        """`x + y`, `y + x` and `x += y`, for example."""
        apply, (runners, writers) = self.apply, self._caches()

        def forward(x: Tensor, other: Any) -> Tensor:
            kind = (
                other._layout
                if type(other) is type(x)
                else FLOAT
                if type(other) is float
                else signature(other)
            )
            run = None if hooked else runners.get((None, x._layout, kind))
            if run is not None:
                return run(x, other)
            return apply(None, x, other) if is_operand(other) else NotImplemented

        def reflected(x: Tensor, other: Any) -> Tensor:
            run = None if hooked else runners.get((None, signature(other), x._layout))
            if run is not None:
                return run(other, x)
            return apply(None, other, x) if is_operand(other) else NotImplemented

        def in_place(x: Tensor, other: Any) -> Tensor:
            kind = other._layout if type(other) is type(x) else signature(other)
            run = None if hooked else writers.get((None, x._layout, x._layout, kind))
            if run is not None:
                return run(x, x, other)
            return apply(x, x, other) if is_operand(other) else NotImplemented

        return forward, reflected, in_place


def _refuse_negative(exponent: Tensor) -> None:
    if exponent._layout.size and reductions.min(exponent).item() < 0:
        raise negative_power_error()


_check_exponent = effect("check_exponent", _refuse_negative)


def _power_variant(base: Any, exponent: Any) -> float | None:
    if exponent.__class__ in (int, float):  # a traced float passes for a float, and is only compared
        return exponent if exponent in _SHORT_POWERS and isinstance(base, TensorBase) else None
    kind = signature(exponent).element
    if kind and kind.kind == "i" and common_element([signature(base), signature(exponent)], "pow").is_integer:
        _check_exponent.unary(None, exponent)
    return None


ELEMENTWISE = {name: Elementwise(name) for name in (*OPS, "clip")}


def _public_function(name: str) -> Function:
    op = OPS[name]
    function = ELEMENTWISE[name].unary_function() if op.arity == 1 else ELEMENTWISE[name].binary_function()
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "stridewise", f"{op.summary}, element by element."
    return function


FUNCTIONS = {name: _public_function(name) for name, op in PUBLIC_OPS.items() if op.arity <= 2}


def where(condition: Any, x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
    """`x1` where the condition is nonzero, else `x2`."""
    return ELEMENTWISE["where"].apply(out, condition, x1, x2)


def clip(x: Any, /, min: Any = None, max: Any = None, *, out: Tensor | None = None) -> Tensor:
    """`x` limited to the bounds that are given. NaN in any operand gives NaN."""
    x = as_tensor(x)
    if x._layout.element.is_integer:  # a bound beyond the dtype's range limits nothing
        low, high = x._layout.element.bounds
        min = None if type(min) is int and min <= low else min
        max = None if type(max) is int and max >= high else max
    if min is not None and max is not None:
        return ELEMENTWISE["clip"].apply(out, x, min, max, variant="maximum minimum")
    bounds = {step: bound for step, bound in (("maximum", min), ("minimum", max)) if bound is not None}
    return ELEMENTWISE["clip"].apply(out, x, *bounds.values(), variant=" ".join(bounds))

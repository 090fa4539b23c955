"""A public function for each row of the table of elementwise ops, and the operators behind `Tensor`'s."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase, is_scalar
from stridewise.dispatch import Plan, Primitive, Signature, as_tensor, effect, signature
from stridewise.layout import Layout
from stridewise.ops import mapping, reductions
from stridewise.ops.host import as_tensor_beside
from stridewise.ops.promotion import POWER_SHORTCUTS, common_element, expression, negative_power_error
from stridewise.scalars import scalar_type
from stridewise.shortcuts import Shortcut, lessons
from stridewise.shortcuts.lessons import Lesson
from stridewise_kernels.scalar.table import OPS, PUBLIC_OPS

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Function = Callable[..., "Tensor"]
_OPERANDS = TensorBase, float, int, np.ndarray, list, tuple
_SHORT_POWERS = tuple(POWER_SHORTCUTS)


def as_operand(x: Any, beside: Sequence[Any] = ()) -> Any:
    """A tensor, or a number, which stays a run-time argument."""
    return x if isinstance(x, TensorBase) or scalar_type(x) else as_tensor_beside(x, beside)


def is_operand(x: Any) -> bool:
    """Whether an operator should take `x`, rather than leave the operation to x's own class."""
    return isinstance(x, _OPERANDS) or scalar_type(x) is not None


def check_destination(out: Any, op: str) -> None:
    if not isinstance(out, TensorBase):
        raise TypeError(f"{op}: out must be a Tensor, not {type(out).__name__}; wrap it with sw.asarray()")


def _are_scalars(operands: Sequence[Any]) -> bool:
    """Whether the result is a scalar too: the tensors all are, and have no axes."""
    found = False
    for x in operands:
        if isinstance(x, TensorBase):
            if x._layout.shape or not is_scalar(x):
                return False
            found = True
        elif not scalar_type(x):
            return False
    return found


class Elementwise:
    """An op's two primitives: one returns a new tensor, and the other writes to its first operand."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.fresh = Primitive(name, self._fresh_rule)
        self.into = Primitive(name, self._into_rule, writes_first=True)
        # `apply` without a variant: of the operands alone, and of a destination and the operands.
        self.quick = Shortcut("run", partial(self.apply, None), self._fresh_lesson)
        self.quick_into = Shortcut("run", self.apply, self._into_lesson)

    def _fresh_rule(self, variant: Hashable, *signatures: Signature) -> Plan:
        expr = expression(self.name, variant, signatures)
        return mapping.fresh(
            expr, mapping.broadcast_result(expr[-1].dtype, signatures, self.name), signatures
        )

    def _into_rule(self, variant: Hashable, out: Layout, *signatures: Signature) -> Plan:
        expr = expression(self.name, variant, signatures, out.element)
        return mapping.map_into(self.into, variant, expr, out, signatures)

    def apply(self, out: Tensor | None, *operands: Any, variant: Hashable = None) -> Tensor:
        primitive, given = (self.fresh, operands) if out is None else (self.into, (out, *operands))
        if (run := primitive.planned(variant, given)) is not None:
            result: Tensor = run(*given)
        elif out is None:
            result = primitive(variant, *[as_operand(x, operands) for x in operands])
        else:
            check_destination(out, self.name)
            result = primitive(variant, out, *[as_operand(x, operands) for x in operands])
        if out is None and _are_scalars(operands):
            result._is_scalar = True
        return result

    def _lesson(
        self, primitive: Primitive, arguments: Sequence[Any], order: Sequence[int], gives_scalar: bool = False
    ) -> Lesson:
        return lessons.running(primitive, None, arguments, order, gives_scalar)

    def _fresh_lesson(self, *operands: Any) -> Lesson:
        return self._lesson(self.fresh, operands, range(len(operands)), _are_scalars(operands))

    def _into_lesson(self, *arguments: Any) -> Lesson:
        return self._lesson(self.into, arguments, range(len(arguments)))

    def unary_function(self) -> Function:
        fresh, into = self.quick, self.quick_into

        def function(x: Any, /, *, out: Tensor | None = None) -> Tensor:
            return fresh.call(x) if out is None else into.call(out, x)

        return function

    def binary_function(self) -> Function:
        fresh, into = self.quick, self.quick_into

        def function(x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
            return fresh.call(x1, x2) if out is None else into.call(out, x1, x2)

        return function

    def _forward(self, x: Tensor, other: Any) -> Tensor:
        return self.apply(None, x, other) if is_operand(other) else NotImplemented

    def _reflected(self, x: Tensor, other: Any) -> Tensor:
        return self.apply(None, other, x) if is_operand(other) else NotImplemented

    def _reflected_lesson(self, *operands: Any) -> Lesson:
        return self._lesson(self.fresh, operands, (1, 0), _are_scalars(operands))

    def _in_place(self, x: Tensor, other: Any) -> Tensor:
        if not is_operand(other):
            return NotImplemented
        if not is_scalar(x):
            return self.apply(x, x, other)
        if x._layout.shape:  # a row that a tensor picked
            storage: Any = x._storage
            return storage.update(lambda row: self.apply(row, row, other))
        result = self.apply(None, x, other)
        if not result._layout.shape:
            result._is_scalar = True
        return result

    def _in_place_lesson(self, x: Tensor, other: Any) -> Lesson:
        if not is_scalar(x):
            return self._lesson(self.into, (x, other), (0, 0, 1))
        has_axes = x._layout.shape or (isinstance(other, TensorBase) and other._layout.shape)
        return None if has_axes else self._lesson(self.fresh, (x, other), (0, 1), gives_scalar=True)

    def operators(self) -> tuple[Function, Function, Function]:
        """`x + y`, `y + x` and `x += y`, for example, which become methods in the body of a class."""
        methods: Any = (
            Shortcut("run", self._forward, self._fresh_lesson),
            Shortcut("run", self._reflected, self._reflected_lesson),
            Shortcut("run", self._in_place, self._in_place_lesson),
        )
        return methods


def _refuse_negative(exponent: Tensor) -> None:
    if exponent._layout.size and reductions.min(exponent).item() < 0:
        raise negative_power_error()


_check_exponent = effect("check_exponent", _refuse_negative)


@lru_cache(maxsize=256)
def _may_be_negative(base: Signature, exponent: Signature) -> bool:
    """Whether only the exponent's values tell if a power of integers is allowed."""
    kind = exponent.element
    return bool(kind and kind.kind == "i" and common_element([base, exponent], "pow").is_integer)


class _Power(Elementwise):
    """Its plan may depend on the exponent's value, which a shortcut's key doesn't hold."""

    def apply(self, out: Tensor | None, *operands: Any, variant: Hashable = None) -> Tensor:
        base, exponent = as_operand(operands[0], operands), as_operand(operands[1], operands)
        if exponent.__class__ in (int, float):  # a traced float passes for a float, and is only compared
            variant = exponent if exponent in _SHORT_POWERS and isinstance(base, TensorBase) else None
        elif _may_be_negative(signature(base), signature(exponent)):
            _check_exponent.unary(None, exponent)
        return super().apply(out, base, exponent, variant=variant)

    def _lesson(
        self, primitive: Primitive, arguments: Sequence[Any], order: Sequence[int], gives_scalar: bool = False
    ) -> Lesson:
        base, exponent = arguments[order[-2]], arguments[order[-1]]
        is_plain = lessons.is_known_by_key(base) and isinstance(exponent, TensorBase)
        if not is_plain or _may_be_negative(signature(base), exponent._layout):
            return None
        return super()._lesson(primitive, arguments, order, gives_scalar)

    def _number_lesson(self, variant: float | None, *operands: Any) -> Lesson:
        return lessons.running(self.fresh, variant, operands, (0, 1), _are_scalars(operands))

    def operators(self) -> tuple[Function, Function, Function]:
        general: Any
        general, reflected, in_place = super().operators()
        by_variant = {
            variant: Shortcut("run", self._forward, partial(self._number_lesson, variant))
            for variant in (None, *_SHORT_POWERS)
        }

        def forward(x: Tensor, exponent: Any) -> Tensor:
            if type(exponent) is int or type(exponent) is float:
                return (by_variant.get(exponent) or by_variant[None]).call(x, exponent)
            return general.call(x, exponent)

        return forward, reflected, in_place


ELEMENTWISE = {name: (_Power if name == "pow" else Elementwise)(name) for name in (*OPS, "clip")}


def _public_function(name: str) -> Function:
    op = OPS[name]
    function = ELEMENTWISE[name].unary_function() if op.arity == 1 else ELEMENTWISE[name].binary_function()
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "stridewise", f"{op.summary}, element by element."
    return function


FUNCTIONS = {name: _public_function(name) for name, op in PUBLIC_OPS.items() if op.arity <= 2}


def where(condition: Any, x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
    """`x1` where the condition is nonzero, else `x2`."""
    op = ELEMENTWISE["where"]
    return op.quick.call(condition, x1, x2) if out is None else op.quick_into.call(out, condition, x1, x2)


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

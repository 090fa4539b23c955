"""Python floats among the arguments. Their arithmetic is replayed, so that a new value needs no new trace."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import numpy as np

from stridewise.base import TensorBase
from stridewise.compiler.graph import Symbol

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Arithmetic:
    """What a trace did with its floats: new floats that it worked out, and answers that it relied on."""

    def __init__(self) -> None:
        self.count = 0
        self.is_open = True
        self._made: list[ref[TracedFloat]] = []
        self._steps: list[tuple[Callable[..., Any], tuple[Any, ...], Any]] = []

    def __bool__(self) -> bool:
        return bool(self._steps)

    def new(self, value: float) -> TracedFloat:
        self.count += 1
        made = TracedFloat(self, Symbol(self.count - 1), value)
        self._made.append(ref(made))
        return made

    @property
    def has_survivors(self) -> bool:
        return any(made() is not None for made in self._made)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A float stays traced. Any other result is relied on."""
        try:
            result = function(*[x.value if type(x) is TracedFloat else x for x in operands])
        except (ArithmeticError, ValueError):  # the function may catch it, so rely on the values
            untraced(operands)
            raise
        if not self.is_open:
            return result
        recorded = tuple([self.operand(x) for x in operands])
        self._steps.append((function, recorded, None if type(result) is float else result))
        return self.new(result) if type(result) is float else result

    def operand(self, x: Any) -> Any:
        if type(x) is not TracedFloat:
            return x
        return x.symbol if x.arithmetic is self else float(x)

    def replay(self, given: Sequence[float]) -> list[float] | None:
        """All the floats, or None if the trace doesn't hold for those given."""
        values = list(given)
        for function, operands, relied_on in self._steps:
            try:
                result = function(*[values[x.index] if type(x) is Symbol else x for x in operands])
            except (ArithmeticError, ValueError):  # a new trace raises it from the user's line
                return None
            if relied_on is None and type(result) is float:
                values.append(result)
            elif result != relied_on:
                return None
        return values


class TracedFloat:
    """Passes for a float. It is no subclass, or C code such as `math.sqrt` would read it unseen."""

    __slots__ = ("__weakref__", "arithmetic", "symbol", "value")

    def __init__(self, arithmetic: Arithmetic, symbol: Symbol, value: float) -> None:
        self.arithmetic, self.symbol, self.value = arithmetic, symbol, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        self.arithmetic.apply(float.hex, self)
        return self.value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        """As an array it would be a float64, where a float takes the other operands' dtype."""
        return getattr(ufunc, method)(*untraced(operands), **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(float(self), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (float(self),)


def _binary(name: str, is_reflected: bool) -> Callable[[TracedFloat, Any], Any]:
    function = getattr(operator, name)

    def method(self: TracedFloat, other: Any) -> Any:
        if isinstance(other, TensorBase):
            return NotImplemented
        is_plain = type(other) in (bool, int, float, TracedFloat)
        operands = (self if is_plain else float(self), other)[:: -1 if is_reflected else 1]
        return self.arithmetic.apply(function, *operands) if is_plain else function(*operands)

    return method


def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self.arithmetic.apply(function, self)


def _by_value(name: str) -> Callable[..., Any]:
    return lambda self, *rest: getattr(float(self), name)(*rest)


for _name in _ARITHMETIC + _COMPARISONS:
    setattr(TracedFloat, f"__{_name}__", _binary(_name, False))
for _name in _ARITHMETIC:
    setattr(TracedFloat, f"__r{_name}__", _binary(_name, True))
_UNARY: dict[str, Any] = {"neg": operator.neg, "pos": operator.pos, "abs": abs, "bool": bool, "int": int}
for _name, _function in _UNARY.items():
    setattr(TracedFloat, f"__{_name}__", _traced(_function))
for _name in ("ceil", "divmod", "floor", "format", "hash", "rdivmod", "repr", "round", "str", "trunc"):
    setattr(TracedFloat, f"__{_name}__", _by_value(f"__{_name}__"))


def untraced(parameters: Any) -> Any:
    """A primitive's parameters shape its plan, so the trace relies on any float among them."""
    if type(parameters) is TracedFloat:
        return float(parameters)
    if not isinstance(parameters, tuple):
        return parameters
    return getattr(parameters, "_make", tuple)(map(untraced, parameters))

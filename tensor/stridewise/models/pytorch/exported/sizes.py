"""The sizes that a graph was exported for.

The file gives them as Python source. That is parsed, and only its arithmetic on sizes is worked out.
"""

from __future__ import annotations

import ast
import math
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stridewise.models.contracts import Size
from stridewise.tensor import Tensor

_OPERATORS: dict[Any, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
_OPERATORS |= {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le}
_OPERATORS |= {ast.Gt: operator.gt, ast.GtE: operator.ge, ast.USub: operator.neg, ast.Not: operator.not_}
_OPERATORS |= {ast.And: lambda *x: all(x), ast.Or: lambda *x: any(x), "min": min, "max": max, "abs": abs}
_OPERATORS |= {"Add": lambda *x: sum(x), "Mul": lambda *x: math.prod(x), "Integer": int, "sym_float": float}
_OPERATORS |= {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
_MOST_CHARACTERS = 4096
# What is raised for source that is more than such arithmetic, which then demands nothing.
_OPAQUE = LookupError, TypeError, ValueError, ArithmeticError, RecursionError


def _parsed(text: str) -> ast.expr | None:
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text, mode="eval").body if len(text) <= _MOST_CHARACTERS else None
    return None


def _worked_out(node: ast.expr, names: Mapping[str, Any]) -> Any:
    key: Any
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return names[name]
        case ast.Subscript(container, ast.Constant(key)):
            return _worked_out(container, names)[key]
        case ast.Call(ast.Attribute(owner, "size"), []) if isinstance(x := _worked_out(owner, names), Tensor):
            return x.shape
        case ast.Call(ast.Name(key) | ast.Attribute(_, key), operands):
            pass
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            key, operands = type(op), [left, right]
        case ast.BoolOp(op, operands):
            key = type(op)
        case ast.UnaryOp(op, operand):
            key, operands = type(op), [operand]
        case ast.IfExp(test, then, otherwise):
            return _worked_out(then if _worked_out(test, names) is True else otherwise, names)
        case _:
            raise TypeError
    function, numbers = _OPERATORS[key], [_worked_out(operand, names) for operand in operands]
    if not all(isinstance(x, int | float) for x in numbers):
        raise TypeError
    return function(*numbers)


class OpenSize:
    """`factor * symbol + offset`, the only form that an input's size can be given."""

    def __init__(self, node: ast.expr, symbol: str) -> None:
        self.symbol = symbol
        self.offset, next_size, far = (_worked_out(node, {symbol: n}) for n in (0, 1, 1009))
        self.factor = next_size - self.offset
        if type(far) is not int or self.factor < 1 or far != self.at(1009):
            raise ValueError

    def at(self, value: int) -> int:
        return self.factor * value + self.offset

    def __str__(self) -> str:
        return (f"{self.factor} * n" if self.factor > 1 else "n") + (
            f" {self.offset:+}" if self.offset else ""
        )


def read_size(size: Any) -> int | OpenSize | None:
    if "as_int" in size:
        return operator.index(size["as_int"])
    if node := _parsed(size["as_expr"]["expr_str"]):
        with suppress(*_OPAQUE):
            try:
                return operator.index(_worked_out(node, {}))
            except KeyError as missing:
                return OpenSize(node, missing.args[0])
    return None


def contract_size(size: int | OpenSize | None, ranges: Any) -> Size:
    if not isinstance(size, OpenSize):
        return size
    bounds = ranges.get(size.symbol, {})
    low, high = bounds.get("min_val"), bounds.get("max_val")
    # The exporter assumes that every size is at least 2, but PyTorch too then runs the graph on 0 and 1.
    ends = size.at(low) if low is not None and low > 2 else None, None if high is None else size.at(high)
    return None if ends == (None, None) else ends


def check_symbols(tensors: Sequence[tuple[str, Tensor, Sequence[int | OpenSize | None]]]) -> None:
    """Axes with one symbol must agree."""
    found: dict[str, tuple[int, str]] = {}
    for name, x, sizes in tensors:
        for axis, (actual, size) in enumerate(zip(x.shape, sizes, strict=True)):
            if not isinstance(size, OpenSize):
                continue
            where = f"axis {axis} of input {name!r}"
            value, spare = divmod(actual - size.offset, size.factor)
            if spare:
                raise ValueError(f"{where} must have a size of the form {size}, not {actual}")
            value, origin = found.setdefault(size.symbol, (value, where))
            if size.at(value) != actual:
                raise ValueError(f"{where} must have size {size.at(value)} to go with {origin}, not {actual}")


def read_guards(texts: Sequence[str]) -> list[ast.expr]:
    """Those of the form `size != 1` are dropped, for the same reason as the least size of 2."""
    guards = []
    for node in map(_parsed, texts):
        match node:
            case None | ast.Compare(_, [ast.NotEq()], [ast.Constant(1)]):
                pass
            case _:
                guards.append(node)
    return guards


class _Parameters(dict[Any, Any]):
    """Guards may know the inputs `args_0` and `mask` as `args[0]` and `kwargs["mask"]`."""

    def __missing__(self, name: str) -> dict[Any, Any]:
        return self | {i: self[key] for i in range(len(self)) if (key := f"{name}_{i}") in self}


def check_guards(guards: Sequence[ast.expr], inputs: Mapping[str, Any]) -> None:
    for guard in guards:
        holds = True
        with suppress(*_OPAQUE):
            holds = _worked_out(guard, {"L": _Parameters(inputs)}) is not False
        if not holds:
            condition = re.sub(r"L\['(\w+)'\]", r"\1", ast.unparse(guard)).replace(".size()", ".shape")
            raise ValueError(f"the model was exported only for inputs where {condition}")

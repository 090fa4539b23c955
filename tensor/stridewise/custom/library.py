"""The functions that users' code may call, in terms of the built-in ops."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from stridewise.custom import arithmetic
from stridewise.custom.arithmetic import apply, as_integer, choose, convert, truth
from stridewise.custom.errors import ONE_ELEMENT, CompileError, NeedsConstant
from stridewise.custom.graph import (
    BOOL,
    Graph,
    Symbol,
    Type,
    common_type,
    describe,
    is_number,
    strong,
    type_of,
)
from stridewise.custom.values import Range
from stridewise.dtypes import element_of, promote
from stridewise.ops.elementwise import FUNCTIONS, clip, where
from stridewise_kernels.dtypes import BY_NAME, complex128, int64

# Takes the graph and then the call's arguments.
Translation = Callable[..., Any]

_MOST_ITEMS = 1024


def _op(name: str) -> Translation:
    return lambda graph, *operands: apply(graph, name, *operands)


def _counting(name: str) -> Translation:
    """Python's arithmetic counts a bool as 0 or 1, where NumPy's would be logic."""
    return lambda graph, *operands: apply(
        graph, name, *[as_integer(graph, x) if type_of(x) == BOOL else x for x in operands]
    )


def _as_float(graph: Graph, x: Any, kind: str = "f") -> Any:
    own = type_of(x)
    if own.kind == "c" and kind == "f":
        raise CompileError("expected a real number, not a complex one; use cmath or NumPy")
    if own.element and own != BOOL:
        return graph.as_type(x, strong(promote([own.element], kind)))
    return Symbol(x.node, Type(kind)) if isinstance(x, Symbol) else float(x) if kind == "f" else complex(x)


def _int(graph: Graph, x: Any) -> Any:
    """It claims all 64 bits, or the next narrow operand would bring it back to its own dtype."""
    whole = as_integer(graph, x)
    if type_of(x).kind not in "iu" or whole.type.element:
        return whole
    low, high = whole.type.bounds
    return Symbol(
        whole.node, Type("i", None, (int64.bounds[0] if low < 0 else 0, max(high, int64.bounds[1])))
    )


def _on_floats(name: str, kind: str) -> Translation:
    return lambda graph, *operands: apply(graph, name, *[_as_float(graph, x, kind) for x in operands])


def _rounding(name: str) -> Translation:
    return lambda graph, x: as_integer(graph, apply(graph, name, x))


def _complex(graph: Graph, real: Any, imag: Any = None) -> Symbol:
    if imag is None:
        return graph.as_type(_as_float(graph, real, "c"), common_type([type_of(real), Type("c")]))
    common = common_type([type_of(_as_float(graph, real)), type_of(_as_float(graph, imag)), Type("c")])
    element = common.element or complex128
    parts = [graph.node_of(x, element.real) for x in (real, imag)]
    return Symbol(graph.apply("complex", element, *parts), common)


def _logarithm(kind: str) -> Translation:
    log = _on_floats("log", kind)
    return lambda g, x, base=None: log(g, x) if base is None else apply(g, "divide", log(g, x), log(g, base))


def items_of(x: Any) -> tuple[Any, ...]:
    if isinstance(x, Range):
        if not x.is_constant or x.left > _MOST_ITEMS:
            raise NeedsConstant(f"here a range must have constant bounds and at most {_MOST_ITEMS} items")
        return tuple(x.start + i * x.step for i in range(x.left))
    if not isinstance(x, tuple | list | set | frozenset | dict | range | np.ndarray):
        raise CompileError(f"can't iterate over {describe(x)}")
    if len(x) > _MOST_ITEMS:
        raise CompileError(f"loops over a sequence are unrolled, so it may have at most {_MOST_ITEMS} items")
    return tuple(x)


def _extreme(beats: str) -> Translation:
    """Python's rule: the first of the values, unless a later one compares better."""

    def extreme(graph: Graph, *values: Any) -> Any:
        values = items_of(values[0]) if len(values) == 1 else values
        return reduce(lambda best, x: choose(graph, apply(graph, beats, x, best), x, best), values)

    return extreme


def _range(graph: Graph, *limits: Any) -> Range:
    if not 1 <= len(limits) <= 3 or any(type_of(x).kind not in "biu" for x in limits):
        raise CompileError("range takes one to three integers")
    limits = tuple(as_integer(graph, x) for x in limits)
    start, stop, step = (0, limits[0], 1) if len(limits) == 1 else (*limits, 1)[:3]
    if not any(isinstance(x, Symbol) for x in limits):
        left: Any = len(range(start, stop, step))
    elif not isinstance(step, Symbol) and step in (0, 1):
        left = len(range(0, 1, step)) and apply(graph, "subtract", stop, start)
    else:
        left = apply(
            graph, "negative", apply(graph, "floor_divide", apply(graph, "subtract", start, stop), step)
        )
    ends = type_of(start).bounds, type_of(stop).bounds
    low = ends[0][0] if type_of(step).bounds[0] >= 0 else min(ends[0][0], ends[1][0])
    return Range(start, left, step, (low, min(max(ends[0][1], ends[1][1]), int64.bounds[1])))


def _clip(graph: Graph, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else apply(graph, "maximum", x, min)
    return x if max is None else apply(graph, "minimum", x, max)


def _contains(graph: Graph, container: Any, x: Any) -> Any:
    tests: list[Any] = [apply(graph, "equal", x, item) for item in items_of(container)]
    return reduce(partial(arithmetic.either, graph), [False, *tests])


def _is(graph: Graph, a: Any, b: Any) -> bool:
    if a is not None and b is not None and Symbol in (type(a), type(b)):
        raise CompileError("`is` can't compare numbers; use ==")
    return a is b


def _fmod(graph: Graph, x: Any, y: Any) -> Symbol:
    size = apply(graph, "remainder", *[apply(graph, "abs", _as_float(graph, z)) for z in (x, y)])
    return apply(graph, "copysign", size, x)


def _angle(graph: Graph, z: Any) -> Symbol:
    return apply(graph, "atan2", apply(graph, "imag", z), apply(graph, "real", z))


def _scaled(factor: float) -> Translation:
    return lambda graph, x: apply(graph, "multiply", x, factor)


def _length(graph: Graph, x: Any) -> Any:
    if isinstance(x, Range):
        return x.left if x.is_constant else apply(graph, "maximum", x.left, 0)
    if is_number(x):
        raise CompileError(f"a number has no len(): {ONE_ELEMENT}")
    return x.shape[0] if hasattr(x, "shape") else len(x)


_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "mod": "remainder"}
_ARITHMETIC |= {"floordiv": "floor_divide", "pow": "pow", "neg": "negative", "pos": "positive", "abs": "abs"}
_ARITHMETIC |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_LOGIC = {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_invert"}
_LOGIC |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_LOGIC |= {"gt": "greater", "ge": "greater_equal"}

# When no argument is a symbol these are simply called, at compile time.
NUMERIC: dict[Any, Translation] = {
    **{function: _op(name) for name, function in FUNCTIONS.items()},
    **{getattr(np, name): _op(name) for name in FUNCTIONS if hasattr(np, name)},
    **{getattr(math, name): _on_floats(name, "f") for name in FUNCTIONS if hasattr(math, name)},
    **{getattr(cmath, name): _on_floats(name, "c") for name in FUNCTIONS if hasattr(cmath, name)},
    **{getattr(math, name): _rounding(name) for name in ("floor", "ceil", "trunc")},
    **{getattr(operator, name): _counting(op) for name, op in _ARITHMETIC.items()},
    **{getattr(operator, name): _op(op) for name, op in _LOGIC.items()},
    **dict.fromkeys((where, np.where), lambda g, test, a, b: choose(g, truth(g, test), a, b)),
    **dict.fromkeys((clip, np.clip), _clip),
    **dict.fromkeys((math.fabs, np.fabs), _on_floats("abs", "f")),
    **dict.fromkeys((math.degrees, np.degrees, np.rad2deg), _scaled(180 / math.pi)),
    **dict.fromkeys((math.radians, np.radians, np.deg2rad), _scaled(math.pi / 180)),
    **dict.fromkeys((math.exp2, np.exp2), lambda g, x: apply(g, "pow", 2.0, x)),
    **dict.fromkeys((cmath.phase, np.angle), _angle),
    **dict.fromkeys(
        (divmod, np.divmod), lambda g, a, b: (apply(g, "floor_divide", a, b), apply(g, "remainder", a, b))
    ),
    math.log: _logarithm("f"),
    cmath.log: _logarithm("c"),
    math.fmod: _fmod,
    np.rint: _op("round"),
    operator.not_: lambda g, x: arithmetic.negated(g, truth(g, x)),
    operator.contains: _contains,
    operator.is_: _is,
    operator.is_not: lambda g, a, b: not _is(g, a, b),
    abs: _counting("abs"),
    pow: _counting("pow"),
    round: _rounding("round"),
    min: _extreme("less"),
    max: _extreme("greater"),
    sum: lambda g, items, start=0: reduce(partial(_counting("add"), g), items_of(items), start),
    bool: truth,
    int: _int,
    float: _as_float,
    complex: _complex,
}
del NUMERIC[math.remainder]  # rounds to nearest, unlike ours

# These are translated whatever their arguments.
STRUCTURAL: dict[Any, Any] = {
    range: _range,
    len: _length,
    slice: lambda g, *limits: slice(*limits),
    tuple: lambda g, items=(): items_of(items),
    reversed: lambda g, items: items_of(items)[::-1],
    enumerate: lambda g, items, start=0: tuple(enumerate(items_of(items), start)),
    zip: lambda g, *sequences, strict=False: tuple(zip(*map(items_of, sequences), strict=strict)),
}
OURS = {*FUNCTIONS.values(), where, clip}  # called on constants, they would give tensors


def conversion_for(function: Any) -> Translation | None:
    """For `np.float32(x)` and its kin, Numba's `float32(x)` and `x.dtype.type(y)`."""
    is_numpys = isinstance(function, type) and issubclass(function, np.generic)
    if is_numpys or (type(function).__module__.startswith("numba.") and str(function) in BY_NAME):
        element = element_of(function if is_numpys else str(function))
        return lambda graph, x: convert(graph, x, element)
    return None

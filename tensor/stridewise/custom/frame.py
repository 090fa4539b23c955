"""Steps through the statements of one call."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.custom import arithmetic, library, loops
from stridewise.custom.arithmetic import Mask
from stridewise.custom.bytecode import flow_of
from stridewise.custom.errors import ONE_ELEMENT, CompileError, NeedsConstant
from stridewise.custom.graph import Symbol, Type, is_number
from stridewise.custom.guards import MISSING
from stridewise.custom.loops import Path, Paths
from stridewise.custom.values import (
    UNASSIGNED,
    Items,
    ListDisplay,
    Range,
    Special,
    Unusable,
    constant_index,
    has_symbols,
)

if TYPE_CHECKING:
    from stridewise.custom.interpreter import Interpreter

_RETURN = -1  # the label of the caller
_MOST_NODES = 100_000
_ALWAYS_UNROLLED, _MOST_UNROLLED = 4, 1024
_UNSUPPORTED = {
    "make_function": "a kernel has no inner functions or comprehensions; use an outer helper or a loop",
    "build_map": "a kernel can't build a dict",
    "SetAttr": "a kernel can't change an object; return the value",
    "Raise": "a kernel can't raise or assert; return a value such as math.nan",
}


class Frame:
    """One call of one function."""

    def __init__(self, interpreter: Interpreter, function: FunctionType, arguments: dict[str, Any]) -> None:
        self.interpreter, self.graph, self.function = interpreter, interpreter.graph, function
        self.arguments, self.flow = arguments, flow_of(function.__code__)

    def result(self, mask: Mask) -> Any:
        paths = self._run({self.flow.order[0]: Path(mask, {})}, self.flow.statements, None)
        value, code = paths[_RETURN].variables["the result"], self.function.__code__
        if isinstance(value, Unusable):
            raise CompileError(f"the result {value.reason}").at(code, code.co_firstlineno)
        return value

    def _run(self, paths: Paths, region: Collection[int], header: int | None) -> Paths:
        """Follow the paths until they leave the region, or come back to its header."""
        for label in self.flow.order:
            if label in region and label in paths:
                path = paths.pop(label)
                is_loop = label in self.flow.loops and label != header
                for target, onward in self._loop(label, path) if is_loop else self._block(label, path):
                    loops.arrive(self.graph, paths, target, onward)
        return paths

    def _loop(self, header: int, entry: Path) -> list[tuple[int, Path]]:
        def run_pass(path: Path) -> Paths:
            return self._run({header: path}, self.flow.loops[header], header)

        steps = [
            s.value
            for s in self.flow.statements[header]
            if getattr(getattr(s, "value", 0), "op", "") == "iternext"
        ]
        iterator = entry.variables.get(steps[0].value.name) if steps else None
        count = len(iterator.left) if isinstance(iterator, Items) else None
        count = iterator.left if isinstance(iterator, Range) and iterator.is_constant else count
        exits: list[tuple[int, Path]] = []

        def unroll(path: Path | None, passes: int) -> Path | None:
            for _ in range(passes):
                if path:
                    reached = run_pass(path)
                    path = reached.pop(header, None)
                    exits.extend(reached.items())
            return path

        if count is not None and (isinstance(iterator, Items) or count <= _ALWAYS_UNROLLED):
            unroll(entry, count + 1)
            return exits
        # After a first pass that is sure to happen, the variables that the loop brings in have values.
        needs_first = (count or not steps) and any(x is UNASSIGNED for x in entry.variables.values())
        rest = unroll(entry, 1) if needs_first else entry
        if rest is None:
            return exits
        start = len(self.graph.nodes)
        try:
            return [*exits, *loops.repeat(self.graph, header, rest, run_pass).items()]
        except NeedsConstant:
            if count is None or count > _MOST_UNROLLED:
                raise
            self.graph.rewind(start)
            unroll(rest, count + 1)
            return exits
        except CompileError as error:
            raise error.at(self.function.__code__, self.flow.statements[header][-1].loc.line) from None

    def _block(self, label: int, path: Path) -> list[tuple[int, Path]]:
        variables = dict(path.variables)
        try:
            for statement in self.flow.statements[label]:
                self.interpreter.mask = path.mask
                if len(self.graph.nodes) > _MOST_NODES:
                    raise CompileError("the unrolled loops and calls come to too much code")
                if statement.is_terminator:
                    return self._leave(statement, Path(path.mask, variables))
                self._execute(statement, variables)
        except (TypeError, ValueError, ArithmeticError, LookupError) as error:
            located = error if isinstance(error, CompileError) else CompileError(str(error))
            raise located.at(self.function.__code__, statement.loc.line) from None
        raise AssertionError("every block ends in a jump")

    def _leave(self, statement: Any, path: Path) -> list[tuple[int, Path]]:
        kind, (mask, variables) = type(statement).__name__, path
        if kind == "Return":
            return [(_RETURN, Path(mask, {"the result": variables[statement.value.name]}))]
        if kind == "Jump":
            targets = [(statement.target, mask)]
        elif kind == "Branch":
            holds = arithmetic.truth(self.graph, variables[statement.cond.name])
            sides = (statement.truebr, holds), (statement.falsebr, arithmetic.negated(self.graph, holds))
            targets = [(target, arithmetic.both(self.graph, mask, side)) for target, side in sides]
        else:
            raise CompileError(_UNSUPPORTED["Raise"])
        return [
            (
                target,
                Path(
                    lanes, {name: variables.get(name, UNASSIGNED) for name in sorted(self.flow.live[target])}
                ),
            )
            for target, lanes in targets
        ]

    def _execute(self, statement: Any, variables: dict[str, Any]) -> None:
        kind, read = type(statement).__name__, partial(_read, variables)
        if (
            kind == "Assign"
            and re.fullmatch(r"\$bool\d+", statement.target.name)
            and getattr(statement.value, "value", 0) is bool
        ):
            variables[statement.target.name] = (
                bool  # Numba's own, for a branch, whatever the user's `bool` is
            )
        elif kind == "Assign":
            variables[statement.target.name] = self._value(statement.value, variables)
        elif kind == "SetItem" and isinstance(target := read(statement.target), Special):
            target.set(self.interpreter, read(statement.index), read(statement.value))
        elif kind == "SetItem" and is_number(target):
            raise CompileError(f"can't index a number: {ONE_ELEMENT}. Use `if`, and return the new value")
        else:
            raise CompileError(_UNSUPPORTED.get(kind, _UNSUPPORTED["SetAttr"]))

    def _value(self, source: Any, variables: dict[str, Any]) -> Any:
        kind, guards = type(source).__name__, self.interpreter.guards
        if kind == "Var":
            return _read(variables, source)
        if kind == "Arg":
            return self.arguments[source.name]
        if kind == "Expr":
            return self._expression(source, variables)
        # Numba spells some instructions as calls to globals of its own, such as `slice`.
        if kind == "Const" or (kind == "Global" and source.name not in self.function.__code__.co_names):
            return source.value
        value = (guards.global_ if kind == "Global" else guards.closed_over)(self.function, source.name)
        if value is MISSING:
            raise CompileError(f"the name {source.name!r} is not defined")
        return value

    def _expression(self, e: Any, variables: dict[str, Any]) -> Any:
        interpreter, read = self.interpreter, partial(_read, variables)
        match e.op:
            case "binop" | "inplace_binop":
                function, a, b = e.fn if e.op == "binop" else e.immutable_fn, read(e.lhs), read(e.rhs)
                if e.op == "inplace_binop" and isinstance(a, ListDisplay | list | set | dict | np.ndarray):
                    raise CompileError("a kernel can't change a list or an array in place; write `a = a + b`")
                if function is operator.add and {type(a), type(b)} <= {tuple, ListDisplay}:
                    return type(a)(a + b)
                return interpreter.call(function, a, b)
            case "unary":
                return interpreter.call(e.fn, read(e.value))
            case "call" if not getattr(e, "varkwarg", None):
                more = library.items_of(interpreter.outside(read(e.vararg))) if e.vararg else ()
                return interpreter.call(
                    read(e.func), *map(read, e.args), *more, **{k: read(v) for k, v in e.kws}
                )
            case "getattr":
                return interpreter.attribute(read(e.value), e.attr)
            case "cast":
                return read(e.value)
            case "build_tuple":
                return tuple(map(read, e.items))
            case "build_list":
                return ListDisplay(map(read, e.items))
            case "build_set":
                if has_symbols(items := tuple(map(read, e.items))):
                    raise CompileError("a set may hold only constants; use a tuple")
                return frozenset(items)
            case "getitem" | "static_getitem":
                container, index = read(e.value), read(e.index) if e.op == "getitem" else e.index
                if isinstance(container, Special):
                    return container.get(interpreter, index)
                if is_number(container):
                    raise CompileError(f"can't index a number: {ONE_ELEMENT}")
                return interpreter.outside(container)[constant_index(index)]
            case "exhaust_iter":
                items = library.items_of(interpreter.outside(read(e.value)))
                if len(items) != e.count:
                    raise CompileError(f"can't unpack {len(items)} values into {e.count}")
                return items
            case "getiter":
                items = interpreter.outside(read(e.value))
                return items if isinstance(items, Range) else Items(library.items_of(items))
            case "iternext":
                variables[e.value.name], pair = self._advanced(read(e.value))
                return pair
            case "pair_first" | "pair_second":
                return read(e.value)[e.op == "pair_second"]
            case "null" | "undef":
                return UNASSIGNED
        raise CompileError(_UNSUPPORTED.get(e.op, "this kind of expression can't be compiled"))

    def _advanced(self, iterator: Items | Range) -> tuple[Any, tuple[Any, Any]]:
        """The iterator a step on, and the item with whether there was one."""
        if isinstance(iterator, Items):
            return Items(iterator.left[1:]), ((iterator.left[0], True) if iterator.left else (None, False))
        call, item = self.interpreter.call, iterator.start
        onward = replace(
            iterator, start=call(operator.add, item, iterator.step), left=call(operator.sub, iterator.left, 1)
        )
        item = Symbol(item.node, Type("i", None, iterator.bounds)) if isinstance(item, Symbol) else item
        return onward, (item, call(operator.gt, iterator.left, 0))


def _read(variables: dict[str, Any], variable: Any) -> Any:
    value = variables.get(variable.name, UNASSIGNED)
    if isinstance(value, Unusable):
        name = "a value here" if variable.name.startswith("$") else repr(variable.name.partition(".")[0])
        raise CompileError(f"{name} {value.reason}")
    return value

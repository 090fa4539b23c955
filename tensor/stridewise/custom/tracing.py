"""A user's function, and the expressions that it stands for until something that it reads changes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from stridewise.custom.errors import CompileError
from stridewise.custom.graph import Graph, describe, is_number, type_of
from stridewise.custom.guards import Guards
from stridewise.custom.interpreter import Interpreter, python_function
from stridewise.dispatch import Signature
from stridewise.dtypes import Element, default_for, promote
from stridewise.layout import Layout
from stridewise_kernels.dtypes import int64


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def blame(function: Any, message: str) -> CompileError:
    code = getattr(python_function(function), "__code__", None)
    return CompileError(message).at(code, code.co_firstlineno) if code else CompileError(message)


class Edition(Guards):
    """A function as it is now. Plans are keyed by this object, so a new one leaves them all behind."""

    def __init__(self, function: Any, gradient: Sequence[Any] = ()) -> None:
        super().__init__()
        self.function, self.gradient = function, gradient  # which holds one function, once it is given
        self._traces: dict[Any, tuple[Graph, int, Element]] = {}

    def run(self, interpreter: Interpreter, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        try:
            return interpreter.call(self.function, *arguments, **keywords)
        except TypeError as error:  # without the interpreter's frames, which would bury the user's line
            if getattr(error, "is_located", False):
                raise error.with_traceback(None) from None
            raise blame(self.function, f"{name_of(self.function)}: {error}") from None

    def trace(
        self, signatures: Sequence[Signature], names: tuple[str, ...] = ()
    ) -> tuple[Graph, int, Element]:
        """The graph, its result and the result's dtype. `names` are those of the last operands."""
        key = names, *[s.element if isinstance(s, Layout) else s for s in signatures]
        if key not in self._traces:
            interpreter = Interpreter(self)
            graph, split = interpreter.graph, len(signatures) - len(names)
            operands = [graph.operand(s) for s in signatures]
            result = self.run(interpreter, operands[:split], dict(zip(names, operands[split:], strict=True)))
            if not is_number(result):
                raise blame(self.function, f"the function must return a number, not {describe(result)}")
            element = type_of(result).element or _settled(type_of(result).kind, signatures)
            self._traces[key] = graph, graph.node_of(result, element.arithmetic), element
        return self._traces[key]


def _settled(kind: str, signatures: Sequence[Signature]) -> Element:
    """The dtype of a result that is as weak as a Python number: a float is as precise as the operands."""
    elements = [s.element for s in signatures if s.element]
    if kind == "i" or not elements:
        return int64 if kind == "i" else default_for(kind)
    element = promote(elements, kind)
    return element.real if kind == "f" else element

"""How a call's result is put together from what the program gives."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from enum import Enum
from typing import Any

import numpy as np

from stridewise.compiler import trees
from stridewise.compiler.errors import is_library
from stridewise.compiler.floats import TracedFloat
from stridewise.compiler.replay import Program
from stridewise.compiler.tracing import Tracer
from stridewise.compiler.trees import Template
from stridewise.dispatch import NO_DATA
from stridewise.tensor import Tensor

TRACED = {Tensor, TracedFloat}
_RESULT, _ARGUMENT, _ITSELF = range(3)  # where an output is found


def _is_mutable(value: Any) -> bool:
    if isinstance(value, type | Enum | np.generic):
        return False
    return (
        type(value).__hash__ is None or hasattr(value, "__dict__") or not is_library(type(value).__module__)
    )


class Outputs:
    """The leaves of the function's result, and then the gradients that it left. Sets the graph's results."""

    def __init__(self, tracer: Tracer, result: Any, gradients: list[Tensor], known: Container[Any]) -> None:
        leaves: list[Any] = []
        others: list[Any] = []
        self.template: Template = trees.flatten(result, TRACED, leaves, others)
        self.count = len(leaves)
        leaves += gradients
        # Each replay would hand out the same object, where the function may have made a new one.
        self.has_new_objects = any(_is_mutable(x) and x not in known for x in others)
        # One tensor that is given twice stays one.
        tensors = {id(x): x for x in leaves if type(x) is Tensor and x._address >= NO_DATA}
        tracer.graph.results = list(map(tracer.own_ref, tensors.values()))
        places = {key: i for i, key in enumerate(tensors)}
        self._sources: list[tuple[int, Any]] = []
        for x in leaves:
            if id(x) in places:
                self._sources.append((_RESULT, places[id(x)]))
            elif type(x) is TracedFloat and x.arithmetic is tracer.arithmetic:
                self._sources.append((_ARGUMENT, tracer.graph.arguments.index(x.symbol)))
            else:
                self._sources.append((_ITSELF, x))
                self.has_new_objects |= type(x) is Tensor and tracer.ref(x).buffer in tracer.shared

    def found(self, results: Sequence[Tensor], arguments: Sequence[Any]) -> list[Any]:
        return [x if source == _ITSELF else (results, arguments)[source][x] for source, x in self._sources]

    def direct_call(self, program: Program) -> Callable[..., Any] | None:
        """From arguments to the result, where the program's results are just its leaves."""
        if self._sources != [(_RESULT, i) for i in range(len(self._sources))]:
            return None
        run, template = program.run, self.template
        if template is trees.LEAF:
            return program.as_one_launch() or (lambda *leaves: run(*leaves)[0])
        if template == (tuple, None, (trees.LEAF,) * len(self._sources)):
            return lambda *leaves: tuple(run(*leaves))
        return lambda *leaves: trees.rebuild(template, iter(run(*leaves)))

"""Shortens an ONNX graph for the calls that run step by step, by what its first trace showed.

The compiler drops repeated work from a trace, and `patterns` finds the layers that were written out as many
ops. Here the same is done to the steps themselves. A layer raises `ValueError` for inputs that make it differ
from its ops, and the caller must then run the file's own steps.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stridewise.dispatch import unhooked
from stridewise.models.interpreter import Values
from stridewise.models.patterns.origins import Origins
from stridewise.models.products import linear
from stridewise.models.program import Block, Name, Program, Step, reads
from stridewise.tensor import Tensor

# A pattern may also span a reshape or a slice, which did nothing only for the shapes that were traced.
_LAYER_OPS = {
    "Add",
    "Div",
    "Erf",
    "IsNaN",
    "MatMul",
    "Mul",
    "Pow",
    "ReduceMean",
    "Softmax",
    "Sqrt",
    "Sub",
    "Where",
}


def _outline(x: Any) -> Hashable:
    """What a pattern relies on and its layer can't check, such as a scale that came from a shape."""
    if type(x) is Tensor:
        return x._layout.ndim, x._layout.element, x._layout.size > 0
    return x.shape, x.dtype, x.tobytes()


def _guarded(layer: Callable[..., Any], count: int, outlines: list[Hashable], *inputs: Any) -> Any:
    if list(map(_outline, inputs)) != outlines:
        raise ValueError("the layer's inputs are unlike those that were traced")
    return layer(*inputs[:count])


class _Streamliner:
    def __init__(self, program: Program, traced: Values, origins: Origins) -> None:
        body, self._traced, self._origins = program.body, traced, origins
        self.constants = dict(program.constants)
        self.renamed: dict[Any, Any] = {}
        self._uses = Counter([*body.outputs, *(name for step in body.steps for name in reads(step))])
        self._makers: dict[Name, Step] = {}  # as they were before any became a layer
        self._earlier: dict[Hashable, Step] = {}
        self._twins: dict[int, Any] = {}  # by the id of a repeated step's result

    def shortened(self, step: Step) -> Step | None:
        """None if its results are constants, or those of an earlier step."""
        step = replace(step, inputs=[self.renamed.get(name, name) for name in step.inputs])
        results = {name: self._traced[name] for name in step.outputs}
        if all(type(x) is np.ndarray for x in results.values()) and self.constants.keys() >= set(reads(step)):
            self.constants.update(results)
            return None
        inputs = [id(self.constants[name]) if name in self.constants else name for name in step.inputs]
        if (twin := self._earlier.setdefault((step.run, *inputs), step)) is not step:
            for name, earlier in zip(step.outputs, twin.outputs, strict=True):
                self.renamed[name], self._twins[id(results[name])] = earlier, self._traced[earlier]
            return None
        self._makers.update(dict.fromkeys(step.outputs, step))
        return (self._as_pattern(step) or self._as_linear(step) or step) if step.op in _LAYER_OPS else step

    def _as_layer(
        self, step: Step, layer: Callable[..., Any], operands: Sequence[Name], relied_on: Sequence[Name] = ()
    ) -> Step:
        inputs = [*operands, *relied_on]
        outlines = [_outline(self._traced[name]) for name in inputs]
        return replace(step, run=partial(_guarded, layer, len(operands), outlines), inputs=inputs)

    def _as_pattern(self, last: Step) -> Step | None:
        """Walks back from the step to the names of the layer's operands."""
        if (found := self._origins.layer_of(self._traced[last.outputs[0]])) is None:
            return None
        layer, operands = found[0], [self._twins.get(id(x), x) for x in found[1]]
        names: dict[int, Name] = {}
        on_host, seen, waiting = [], set(), reads(last)
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            value = self._traced[name]
            if any(value is x for x in operands):
                if names.setdefault(id(value), name) != name:
                    return None
            elif name in self.constants:
                continue
            elif type(value) is np.ndarray:
                on_host.append(name)
            elif name in self._makers and self._makers[name].op in _LAYER_OPS:
                waiting += reads(self._makers[name])
            else:
                return None
        if any(id(x) not in names for x in operands):
            return None
        return self._as_layer(last, layer, [names[id(x)] for x in operands], on_host)

    def _as_linear(self, step: Step) -> Step | None:
        for product, row in (reads(step), reads(step)[::-1]) if step.op == "Add" else ():
            maker = self._makers.get(product)
            if maker is None or maker.op != "MatMul" or self._uses[product] > 1:
                continue
            source, matrix = reads(maker)
            x, weights, bias = self._traced[source], self.constants.get(matrix), self.constants.get(row)
            if not type(x) is type(weights) is type(bias) is Tensor or weights.ndim != 2:
                continue
            if bias.shape == weights.shape[1:] and x.dtype == weights.dtype == bias.dtype:
                with unhooked():
                    return self._as_layer(step, partial(linear, weight=weights.mT, bias=bias), [source])
        return None


def _needed(steps: Sequence[Step], outputs: Sequence[Name]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(reads(step))
            kept.append(step)
    return kept[::-1]


def suits(program: Program) -> bool:
    """PyTorch's steps may write in place, and its files keep layers whole."""
    return program.format == "ONNX" and all(type(node) is Step for node in program.body.steps)


def streamlined(program: Program, traced: Values, origins: Origins) -> Program:
    """`traced` holds every value of a trace. The result shares the program's packed weights."""
    streamliner, body = _Streamliner(program, traced, origins), program.body
    steps = [new for step in body.steps if type(step) is Step and (new := streamliner.shortened(step))]
    outputs = [streamliner.renamed.get(name, name) for name in body.outputs]
    result = replace(
        program, constants=streamliner.constants, body=Block(body.inputs, _needed(steps, outputs), outputs)
    )
    result.packings = program.packings
    return result

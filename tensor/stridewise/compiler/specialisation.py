"""One trace of a function: when it holds, and how a call goes in and out of its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from stridewise import dispatch
from stridewise.compiler import showing, trees
from stridewise.compiler.aliasing import write_guard
from stridewise.compiler.floats import TracedFloat
from stridewise.compiler.gradients import Gradients, awaits_backward
from stridewise.compiler.graph import Symbol
from stridewise.compiler.passes import optimise
from stridewise.compiler.replay import Program
from stridewise.compiler.surroundings import Surroundings
from stridewise.compiler.tracing import Tracer
from stridewise.compiler.trees import Template
from stridewise.custom.errors import CompileError
from stridewise.custom.tracing import name_of
from stridewise.dispatch import NO_DATA
from stridewise.tape import modes
from stridewise.tape.leaves import requires_grad
from stridewise.tensor import Tensor
from stridewise_kernels.jit import loader

MISSED: Any = object()  # the trace doesn't hold for this call
OVERLAPS: Any = object()  # it holds, but what the program writes is read-only or shares memory
_RESULT, _ARGUMENT, _ITSELF = range(3)  # where an output is found
_TRACED = {Tensor, TracedFloat}
_place = attrgetter("_layout", "_address")  # a layout changes with `requires_grad_`


class Specialisation:
    """Made by `first_call`, which also says whether it is fit to be kept."""

    def __init__(self, function: Callable[..., Any], roots: Sequence[Any], is_model: bool) -> None:
        self._function, self._is_model = function, is_model
        self._surroundings = Surroundings([] if is_model else [function, *roots])
        self._gradients = Gradients()
        self._pinned: list[tuple[int, Tensor]] = []  # arguments that require gradients, which are captured
        self.hold: Callable[[], bool] = self._surroundings.hold
        self.is_reusable = False
        self.needs_tape = False

    def _stand_ins(self, tracer: Tracer, leaves: Sequence[Any]) -> list[Any]:
        stand_ins: list[Any] = []
        for i, x in enumerate(leaves):
            if type(x) is float:
                stand_ins.append(traced := tracer.arithmetic.new(x))
                tracer.graph.arguments.append(traced.symbol)
                continue
            buffer, stand_in = tracer.argument(x._layout.plain)
            tracer.graph.arguments.append(buffer)
            if requires_grad(x) and modes.is_grad_enabled():
                self._pinned.append((i, stand_in := x))
            stand_ins.append(stand_in)
        return stand_ins

    def _trace(self, tracer: Tracer, template: Template, leaves: Sequence[Any]) -> list[Any]:
        """Gives the leaves of the function's result, and then the gradients that it left."""
        arguments, keywords = given = trees.rebuild(template, iter(self._stand_ins(tracer, leaves)))
        before = trees.identities(given, _TRACED)
        try:
            with dispatch.hook(tracer), modes.observing(partial(self._gradients.observe, tracer)):
                result = self._function(*arguments, **keywords)
        finally:
            tracer.arithmetic.is_open = False
            gradients = self._gradients.take_back()
        if trees.identities(given, _TRACED) != before:
            raise CompileError(
                f"{name_of(self._function)} changes a list or dict that it was given, which a replay would "
                "not. Return the new values, or update the tensors in place"
            )
        outputs: list[Any] = []
        fixed: list[Any] = []
        self._template = trees.flatten(result, _TRACED, outputs, fixed)
        # Each replay would hand out the same arrays, where the function may have made new ones.
        self._returns_arrays = np.ndarray in map(type, fixed)
        self._output_count = len(outputs)
        return outputs + gradients

    def first_call(self, template: Template, leaves: Sequence[Any]) -> Any:
        tracer, values = Tracer(self._is_model), {}
        try:
            outputs = self._trace(tracer, template, leaves)
            self.needs_tape = any(type(x) is Tensor and awaits_backward(x) for x in outputs)
            # Such results keep their history, so they get their data as any tensors that were left behind do.
            tracked = outputs[: self._output_count] * self.needs_tape
            self._note_outputs(tracer, outputs)
            del outputs
            survivors = tracer.survivors()
            count = len(tracer.graph.results)
            tracer.graph.results += map(tracer.make_own, survivors)
            self._build(tracer, bool(survivors))
            arguments = self._arguments(leaves)
            if self._may_run and not self._may_run(arguments):
                return OVERLAPS
            results = self._run(arguments)
            values = dict(zip(survivors, results[count:], strict=True))
        finally:
            tracer.settle(values)
        result = self._delivered(results, arguments)
        if tracked:
            return trees.rebuild(self._template, iter([x if type(x) is Tensor else x.value for x in tracked]))
        return result

    def _note_outputs(self, tracer: Tracer, outputs: list[Any]) -> None:
        """One tensor that is given twice stays one."""
        graph, floats = tracer.graph, sum(type(x) is Symbol for x in tracer.graph.arguments)
        graph.arguments += map(Symbol, range(floats, tracer.arithmetic.count))
        graph.arguments += self._gradients.buffers
        tensors = {id(x): x for x in outputs if type(x) is Tensor and x._address >= NO_DATA}
        graph.results = list(map(tracer.own_ref, tensors.values()))
        places = {key: i for i, key in enumerate(tensors)}
        self._outputs: list[tuple[int, Any]] = []
        for x in outputs:
            if id(x) in places:
                self._outputs.append((_RESULT, places[id(x)]))
            elif type(x) is TracedFloat and x.arithmetic is tracer.arithmetic:
                self._outputs.append((_ARGUMENT, graph.arguments.index(x.symbol)))
            else:
                self._outputs.append((_ITSELF, x))
                self._returns_arrays |= type(x) is Tensor and tracer.ref(x).buffer in tracer.shared

    def _build(self, tracer: Tracer, has_survivors: bool) -> None:
        graph, self._arithmetic = tracer.graph, tracer.arithmetic
        self._has_arithmetic, self._has_gradients = bool(self._arithmetic), bool(self._gradients)
        written = {x.buffer for node in graph.nodes for x in node.outputs}
        self.is_reusable = self._is_model or (
            not (has_survivors or tracer.arithmetic.has_survivors or self._returns_arrays)
            and written.isdisjoint(tracer.shared)  # the function may make such an array anew at each call
            and self._surroundings.are_unchanged()
        )
        if captured := list(tracer.captured.values()):
            places, hold = list(map(_place, captured)), self._surroundings.hold
            self.hold = lambda: hold() and list(map(_place, captured)) == places
        with loader.lock:  # so that threads which start together pack the weights once
            optimise(graph)
            self._program = Program(graph)
        self._may_run = write_guard(graph)

    def _arguments(self, leaves: Sequence[Any]) -> Any:
        """None if the trace doesn't hold for them."""
        if self._pinned and any(leaves[i] is not x for i, x in self._pinned):
            return None
        if self._has_arithmetic:
            given = [x for x in leaves if type(x) is float]
            if (floats := self._arithmetic.replay(given)) is None:
                return None
            leaves = [*leaves, *floats[len(given) :]]
        if not self._has_gradients:
            return leaves
        found = self._gradients.found()
        return None if found is None else [*leaves, *found]

    @cached_property
    def _shown(self) -> Callable[..., Any]:
        return showing.shown_runner(name_of(self._function), self._program)

    def _run(self, arguments: Sequence[Any]) -> Any:
        return (self._shown if dispatch.hooked and dispatch.current_hooks() else self._program.run)(
            *arguments
        )

    def _delivered(self, results: Sequence[Tensor], arguments: Sequence[Any]) -> Any:
        outputs = [x if source == _ITSELF else (results, arguments)[source][x] for source, x in self._outputs]
        if self._has_gradients:
            self._gradients.leave(outputs[self._output_count :])
        return trees.rebuild(self._template, iter(outputs))

    def call(self, *leaves: Any) -> Any:
        arguments = self._arguments(leaves)
        if arguments is None:
            return MISSED
        if self._may_run and not self._may_run(arguments):
            return OVERLAPS
        self._gradients.drop()
        return self._delivered(self._run(arguments), arguments)

    @cached_property
    def quick_call(self) -> Callable[..., Any]:
        """`call`, for when no thread has a hook."""
        has_steps = self._pinned or self._has_arithmetic or self._has_gradients or self._may_run
        if has_steps or self._outputs != [(_RESULT, i) for i in range(len(self._outputs))]:
            return self.call
        run, template = self._program.run, self._template
        if template is trees.LEAF:
            return self._program.as_one_launch() or (lambda *leaves: run(*leaves)[0])
        if template == (tuple, None, (trees.LEAF,) * len(self._outputs)):
            return lambda *leaves: tuple(run(*leaves))
        return lambda *leaves: trees.rebuild(template, iter(run(*leaves)))

"""One trace of a function: when it holds, and how a call goes in and out of its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from stridewise import dispatch
from stridewise.compiler import lowering, showing, trees
from stridewise.compiler.aliasing import write_guard, writes_read_only
from stridewise.compiler.gradients import Gradients, awaits_backward, lend_history
from stridewise.compiler.graph import Graph, Symbol
from stridewise.compiler.outputs import TRACED, Outputs
from stridewise.compiler.passes import optimise
from stridewise.compiler.replay import Program
from stridewise.compiler.surroundings import Surroundings
from stridewise.compiler.tracing import TracedStorage, Tracer
from stridewise.compiler.trees import Template
from stridewise.custom.errors import CompileError
from stridewise.custom.tracing import name_of
from stridewise.dispatch import NO_DATA
from stridewise.tape import modes
from stridewise.tape.leaves import history_of, is_leaf, requires_grad
from stridewise.tensor import Tensor
from stridewise_kernels.jit import loader

MISSED: Any = object()  # the trace doesn't hold for this call
OVERLAPS: Any = object()  # it holds, but what the program writes is read-only or shares memory
_place = attrgetter("_layout", "_address")  # a layout changes with `requires_grad_`
_watch = attrgetter("watch")


class Specialisation:
    """`first_call` traces and builds it. Unless that finds a reason against, `call` serves later calls."""

    def __init__(self, function: Callable[..., Any], roots: Sequence[Any], is_model: bool) -> None:
        self._function, self._is_model = function, is_model
        self._surroundings = Surroundings([] if is_model else [function, *roots])
        self._gradients = Gradients()
        self._pinned: list[tuple[int, Tensor]] = []  # arguments that require gradients, which are captured
        self._additions = self._surroundings.tallies.additions
        self.hold: Callable[[], bool] = self._surroundings.hold
        self.why_not_reusable = ""
        self.needs_tape = False
        self.gradient_hooks: list[Any] = []  # no name leads to them, so the next trace is given them as roots

    def first_call(self, template: Template, leaves: Sequence[Any]) -> Any:
        """Tensors that the function stored somewhere are extra results, and get their data afterwards."""
        tracer, values = Tracer(self._is_model), dict[TracedStorage, Tensor]()
        try:
            try:
                tracked = self._trace(tracer, template, leaves)
            except Exception:
                values = {} if self._is_model else tracer.constant_values()
                raise
            graph, stored = tracer.graph, self._judge(tracer)
            count = len(graph.results)
            graph.results += map(tracer.make_own, stored)
            as_traced = replace(graph)
            self._build(tracer)
            arguments = self._arguments(leaves)
            has_had_effects = self.why_not_reusable or self._additions or self.needs_tape
            with tracer.writes_counted():
                if not self._may_run or self._may_run(arguments):
                    results = self._run(arguments)
                elif has_had_effects and not writes_read_only(graph, arguments):
                    results = _run_unfused(as_traced, arguments)
                else:
                    return OVERLAPS
            values = dict(zip(stored, results[count:], strict=True))
        finally:
            tracer.settle(values)
        result = self._delivered(results, arguments)
        if tracked:
            plain = [x if type(x) is Tensor else x.value for x in tracked]
            return trees.rebuild(self._outputs.template, iter(plain))
        return result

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
            elif requires_grad(x):  # the function may read its gradient, or turn recording back on
                lend_history(x, stand_in)
            stand_ins.append(stand_in)
        return stand_ins

    def _trace(self, tracer: Tracer, template: Template, leaves: Sequence[Any]) -> list[Any]:
        """Gives the result's leaves if they must keep their history, for which they count as stored."""
        stand_ins = self._stand_ins(tracer, leaves)
        arguments, keywords = given = trees.rebuild(template, iter(stand_ins))
        before, given_floats = trees.identities(given, TRACED), tracer.arithmetic.count
        histories = [(x, history_of(x)) for x in stand_ins if type(x) is Tensor and x._address >= NO_DATA]
        try:
            with dispatch.hook(tracer), modes.observing(partial(self._gradients.observe, tracer)):
                result = self._function(*arguments, **keywords)
        finally:
            tracer.arithmetic.is_open = False
            gradients = self._gradients.take_back()
        self._check_effects(tracer, histories, trees.identities(given, TRACED) != before)
        tracer.graph.arguments += map(Symbol, range(given_floats, tracer.arithmetic.count))
        tracer.graph.arguments += self._gradients.buffers
        self._outputs = Outputs(tracer, result, gradients, self._surroundings)
        trees.flatten(result, TRACED, outputs := list[Any](), [])
        given_ids = set(map(id, stand_ins))  # a replay gives back the argument itself, history and all
        made = [x for x in outputs + gradients if type(x) is Tensor and id(x) not in given_ids]
        self.needs_tape = tracer.has_recorded_write() or any(map(awaits_backward, made))
        if self._gradients:
            self._pinned = [(i, x) for i, x in enumerate(leaves) if type(x) is Tensor and requires_grad(x)]
        return outputs if self.needs_tape else []

    def _check_effects(self, tracer: Tracer, histories: list[Any], has_changed_container: bool) -> None:
        """Refuses those that not even a trace at every call would get right."""
        if has_changed_container:
            raise CompileError(
                f"{name_of(self._function)} changes a list, dict or dataclass that it was given, which a "
                "replay would not. Return the new values, or update the tensors in place"
            )
        changed = [x for x, before in histories if history_of(x) is not before]
        if any(map(is_leaf, changed)):
            raise CompileError(
                f"{name_of(self._function)} calls requires_grad_() on an argument, which a replay would not. "
                "Call it outside the function, or on the argument's .detach()"
            )
        if any(map(awaits_backward, changed)):
            raise CompileError(
                f"{name_of(self._function)} writes a value that requires a gradient into an argument, which "
                "would lose its history. Return the value instead, or call it under sw.no_grad()"
            )
        if tracer.has_changed_array():
            raise CompileError(
                f"{name_of(self._function)} changes a NumPy array after using it as a tensor, but sw.compile "
                "reads the array later. Use a copy of it, or make it a tensor from the start"
            )

    def _judge(self, tracer: Tracer) -> list[TracedStorage]:
        """Sets `why_not_reusable`, and gives the tensors that outlive the trace."""
        why = self._surroundings.why_not_repeatable()
        written = {x.buffer for node in tracer.graph.nodes for x in node.outputs}
        if not why and (self._outputs.has_new_objects or not written.isdisjoint(tracer.shared)):
            why = "it returns or writes an array or object that it may have made; use tensors, in a dict"
        self.gradient_hooks = [hook for x in self._gradients.leaves if x.watch for hook in x.watch.hooks]
        if not why and not all(hook in self._surroundings for hook in self.gradient_hooks):
            why = "a parameter keeps getting new gradient hooks; register them outside it"
        if not why and self._gradients.has_frozen_or_thawed():
            why = "it changes which tensors require gradients; do that outside it"
        stored = tracer.survivors(must_be_exact=not why)
        if not why and (stored or tracer.arithmetic.has_survivors):
            why = "it stores a tensor or float that it was given or made; return that instead"
        self.why_not_reusable = "" if self._is_model else why
        return stored

    def why_missed(self) -> str:
        if name := self._surroundings.changed():
            return f"it reads {name}, which keeps changing; pass that as a float or tensor argument"
        if self._pinned:
            return "it is given new tensors that require gradients; call .detach().requires_grad_() inside it"
        return (
            "it needs the value of a float that keeps changing, as math.exp and float() do; pass their result"
        )

    def _build(self, tracer: Tracer) -> None:
        graph, self._arithmetic = tracer.graph, tracer.arithmetic
        self._has_arithmetic, self._has_gradients = bool(self._arithmetic), bool(self._gradients)
        if captured := list(tracer.captured.values()):
            places, hold = list(map(_place, captured)), self._surroundings.hold
            self.hold = lambda: hold() and list(map(_place, captured)) == places
        if leaves := self._gradients.leaves:
            watches, others_hold = list(map(_watch, leaves)), self.hold
            self.hold = lambda: others_hold() and list(map(_watch, leaves)) == watches
        with loader.lock:  # so that threads which start together pack the weights once
            optimise(graph)
            self._program = Program(graph)
        self._may_run = write_guard(graph)

    def _arguments(self, leaves: Sequence[Any]) -> Any:
        """The leaves, the floats worked out from them, and gradients. None if the trace doesn't hold."""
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
        run = self._shown if dispatch.hooked and dispatch.current_hooks() else self._program.run
        return run(*arguments)

    def _delivered(self, results: Sequence[Tensor], arguments: Sequence[Any]) -> Any:
        outputs = self._outputs.found(results, arguments)
        if self._has_gradients:
            self._gradients.leave(outputs[self._outputs.count :])
        return trees.rebuild(self._outputs.template, iter(outputs))

    def call(self, *leaves: Any) -> Any:
        arguments = self._arguments(leaves)
        if arguments is None:
            return MISSED
        if self._may_run and not self._may_run(arguments):
            return OVERLAPS
        self._gradients.drop()
        result = self._delivered(self._run(arguments), arguments)
        for add in self._additions:
            add()
        return result

    @cached_property
    def quick_call(self) -> Callable[..., Any]:
        """`call`, for when no thread has a hook."""
        has_steps = self._pinned or self._has_arithmetic or self._has_gradients or self._may_run
        direct = None if has_steps or self._additions else self._outputs.direct_call(self._program)
        return direct or self.call


def _run_unfused(graph: Graph, arguments: Sequence[Any]) -> list[Tensor]:
    """Right whatever memory the arguments share."""
    for buffer in {x.buffer for node in graph.nodes for x in node.outputs if x.buffer.is_external}:
        (buffer.storage or arguments[graph.arguments.index(buffer)]._storage).writes += 1
    return Program(replace(graph, nodes=lowering.with_staged_writes(graph.nodes))).run(*arguments)

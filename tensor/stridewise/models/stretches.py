"""Runs a program that can't be compiled whole, because a branch or a shape depends on data.

Each block starts as one stretch. Where tracing it needs a value, it is cut around that step, which is then
interpreted; the steps on either side are stretches again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.compiler.errors import ValueNeeded
from stridewise.compiler.function import Compiled
from stridewise.models.interpreter import Interpreter, Values
from stridewise.models.pacing import Pacing
from stridewise.models.patterns import recognising
from stridewise.models.program import Block, Loop, Program
from stridewise.tensor import Tensor

MOST_UNROLLED_TRIPS = 64
MOST_UNROLLED_STEPS = 10_000  # in a whole trace, since the trips of nested loops multiply
MOST_SIGNATURES = 16  # of a stretch. Further ones, as where a loop's counter is an input, are interpreted


class Tracing(Interpreter):
    """The interpreter to run under the tracer. Each trace has its own."""

    _unrolled_steps = 0

    def begin_trip(self, loop: Loop, trip: int) -> None:
        self._unrolled_steps += 1 + sum(1 for _ in loop.body.walk()) if trip else 0
        if trip == MOST_UNROLLED_TRIPS or self._unrolled_steps > MOST_UNROLLED_STEPS:
            raise ValueNeeded("a long loop is not unrolled")


class Recording(Tracing):
    """Keeps every value, for as long as the trace lasts."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.seen: Values = {}

    def run_range(self, block: Block, values: Values, start: int, stop: int) -> None:
        self.seen.update(values)
        for node in block.steps[start:stop]:
            results = dict(zip(node.outputs, self.run_node(node, values), strict=True))
            values.update(results)
            self.seen.update(results)


class _Unkeyable(Exception):
    """The values can't be taken apart and put together again."""


class _CutAt(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


def _outline(value: Any, tensors: list[Tensor], containers: set[int]) -> Hashable:
    """All of a value but its tensors' data, as a key. The tensors are added to the list."""
    kind: Any = type(value)
    if kind is Tensor:
        tensors.append(value)
        return kind, value._layout
    if kind is np.ndarray:
        return kind, value.shape, value.dtype, value.tobytes()
    if kind in (list, dict):
        if id(value) in containers:  # a change made through one name must show through the other
            raise _Unkeyable
        containers.add(id(value))
    if kind in (list, tuple, dict):
        return kind, *[
            _outline(item, tensors, containers) for item in (value.items() if kind is dict else value)
        ]
    if not isinstance(value, Hashable) or isinstance(value, tuple):
        raise _Unkeyable
    return kind, value, repr(value) if kind is float else None  # 0.0 equals -0.0


def _filled(outline: Any, tensors: Iterator[Tensor]) -> Any:
    kind, *parts = outline
    if kind is Tensor:
        return next(tensors)
    if kind is np.ndarray:
        return np.ndarray(*parts)
    return kind([_filled(part, tensors) for part in parts]) if kind in (list, tuple, dict) else parts[0]


class _Stretch:
    """The steps of a block from `start` to `stop`."""

    def __init__(self, program: Program, block: Block, start: int, stop: int) -> None:
        self.start, self.stop, self.steps = start, stop, block.steps[start:stop]
        self.spent = {name for names in block.spent[start:stop] for name in names}
        self.outputs = [name for node in self.steps for name in node.outputs if name not in self.spent]
        own = Block((), self.steps, ())
        captured, self._pacing = own.captured, Pacing(own)
        self.inputs = [name for name in captured if name not in program.constants]
        self.constants = {name: program.constants[name] for name in captured if name in program.constants}
        self._program = program
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def run(self, values: Values) -> Sequence[Any] | None:
        """None if it must be interpreted."""
        tensors: list[Tensor] = []
        try:
            outline = _outline([values[name] for name in self.inputs], tensors, set())
            if outline not in self._compiled:
                if len(self._compiled) >= MOST_SIGNATURES or self._pacing.can_wait(outline, tensors):
                    return None
                self._compiled[outline] = self._specialised(outline)
            results: Sequence[Any] = self._compiled[outline](*tensors)
        except _Unkeyable:
            return None
        return results

    def _specialised(self, outline: Hashable) -> Callable[..., Any]:
        results: list[Any] = [None]  # their outline, which tracing finds

        def traced(*tensors: Tensor) -> list[Tensor]:
            inputs, tracing = _filled(outline, iter(tensors)), Tracing(self._program)
            values = self.constants | dict(zip(self.inputs, inputs, strict=True))
            with self._pacing.surveying(tensors), recognising():
                for position, node in enumerate(self.steps, self.start):
                    try:
                        values.update(zip(node.outputs, tracing.run_node(node, values), strict=True))
                    except ValueNeeded:
                        raise _CutAt(position) from None
            containers: set[int] = set()
            held: list[Tensor] = []
            if _outline(inputs, held, containers) != outline or any(map(operator.is_not, held, tensors)):
                raise _Unkeyable  # a step changed a list
            found: list[Tensor] = []
            results[0] = _outline([values[name] for name in self.outputs], found, containers)
            return found

        compiled = Compiled(traced, is_model=True)

        def run(*tensors: Tensor) -> Any:
            try:
                found = compiled(*tensors)
            except _Unkeyable:
                self._compiled[outline] = lambda *_: None
                raise
            return _filled(results[0], iter(found))

        return run


class Piecewise(Interpreter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        # By where each starts. Threads may race to cut a stretch: every entry is right whenever it is read.
        self._stretches: dict[tuple[Block, int], _Stretch | None] = {}

    def run_steps(self, block: Block, values: Values) -> None:
        position = 0
        while position < len(block.steps):
            if (block, position) not in self._stretches:
                self._stretches[block, position] = _Stretch(self.program, block, position, len(block.steps))
            stretch = self._stretches[block, position]
            try:
                results = stretch.run(values) if stretch else None
            except _CutAt as cut:
                self._cut(block, position, cut.position, stretch.stop)  # type: ignore[union-attr]
                continue
            stop = stretch.stop if stretch else position + 1
            if stretch and results is not None:
                values.update(zip(stretch.outputs, results, strict=True))
                for name in stretch.spent:
                    values.pop(name, None)
            else:
                self.run_range(block, values, position, stop)
            position = stop

    def _cut(self, block: Block, start: int, position: int, stop: int) -> None:
        if position + 1 < stop:
            self._stretches[block, position + 1] = _Stretch(self.program, block, position + 1, stop)
        self._stretches[block, position] = None
        if start < position:
            self._stretches[block, start] = _Stretch(self.program, block, start, position)

"""Runs a program step by step. Under the compiler's tracer, that is how a model is compiled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.compiler.errors import ValueNeeded
from stridewise.models.products import packing_into
from stridewise.models.program import Block, Loop, Name, Node, Program, Step
from stridewise.models.results import owned
from stridewise.tensor import Tensor

Values = dict[Name, Any]
# What an op raises for operands that it can't take, be they the caller's fault or the file's.
_OPERAND_FAULTS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, NotImplementedError


def summary(value: Any) -> str:
    if isinstance(value, Tensor):
        return str(value._layout)
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(summary, value[:8]))}{', ...' * (len(value) > 8)}]"
    return repr(value)[:40]


def _explained(error: Exception, step: Step, operands: Sequence[Any]) -> Exception:
    kinds = NotImplementedError, ValueError, IndexError, TypeError
    kind = next((kind for kind in kinds if isinstance(error, kind)), ValueError)
    label = f" {step.label!r}" if step.label else ""
    return kind(f"{error}\n  in the model's {step.op}{label}, given {', '.join(map(summary, operands))}")


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor | np.ndarray) else value


class Interpreter:
    """Holds nothing of a call, so threads may share one."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, *inputs: Any) -> Any:
        # Host values overflow without a warning, as tensors do.
        with packing_into(self.program.packings), np.errstate(all="ignore"):
            outputs = self.run_block(self.program.body, self.program.constants, inputs)
        return owned(self.program.structure(outputs), inputs)

    def run_block(self, block: Block, outer: Values, inputs: Sequence[Any]) -> list[Any]:
        values = {name: outer[name] for name in block.captured}
        values.update(zip(block.inputs, inputs, strict=True))
        self.run_steps(block, values)
        return [values[name] for name in block.outputs]

    def run_steps(self, block: Block, values: Values) -> None:
        self.run_range(block, values, 0, len(block.steps))

    def run_range(self, block: Block, values: Values, start: int, stop: int) -> None:
        for node, fetch, spent in block.schedule[start:stop]:
            if fetch is None:
                values.update(zip(node.outputs, self.run_node(node, values), strict=True))
            else:  # nearly every step, so spelled out
                try:
                    values[node.outputs[0]] = node.run(*fetch(values))
                except ValueNeeded:
                    raise
                except _OPERAND_FAULTS as error:
                    raise _explained(error, node, fetch(values)) from error
            for name in spent:
                del values[name]

    def run_node(self, node: Node, values: Values) -> Sequence[Any]:
        if isinstance(node, Step):
            return self.run_step(node, values)
        if isinstance(node, Loop):
            return self.run_loop(node, values)
        return self.run_block(node.then if _scalar(values[node.condition]) else node.otherwise, values, ())

    def run_step(self, step: Step, values: Values) -> Sequence[Any]:
        operands = [None if name is None else values[name] for name in step.inputs]
        try:
            result = step.run(*operands)
            if len(step.outputs) == 1:
                return (result,)
            results = tuple(result) if step.outputs else ()
            if len(results) != len(step.outputs):
                raise ValueError(f"there are {len(results)} results for {len(step.outputs)} outputs")
        except ValueNeeded:
            raise
        except _OPERAND_FAULTS as error:
            raise _explained(error, step, operands) from error
        return results

    def run_loop(self, loop: Loop, values: Values) -> Sequence[Any]:
        carried = [values[name] for name in loop.carried]
        gathered: list[list[Any]] = [[] for _ in loop.outputs[len(carried) :]]
        condition = True if loop.condition is None else values[loop.condition]
        for trip in itertools.count() if loop.count is None else range(_scalar(values[loop.count])):
            if loop.condition is not None and not _scalar(condition):
                break
            self.begin_trip(loop, trip)
            condition, *results = self.run_block(loop.body, values, (trip, *carried))
            carried = results[: len(carried)]
            for items, item in zip(gathered, results[len(carried) :], strict=True):
                items.append(item)
        return [*carried, *gathered]

    def begin_trip(self, loop: Loop, trip: int) -> None:
        """For subclasses."""

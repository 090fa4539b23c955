"""A program as text, with the shape of each value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from stridewise.compiler.errors import ValueNeeded
from stridewise.compiler.function import Compiled
from stridewise.models.interpreter import summary
from stridewise.models.program import Block, If, Loop, Name, Program
from stridewise.models.stretches import Recording


class _Traced(Exception):
    """Ends a trace before anything is compiled."""


def shapes_for(program: Program, inputs: Sequence[Any]) -> dict[Name, str]:
    """As far as they can be known without data."""
    shapes: dict[Name, str] = {}

    def trace(*inputs: Any) -> None:
        recording = Recording(program)
        with suppress(ValueNeeded):
            recording(*inputs)
        shapes.update({name: summary(value) for name, value in recording.seen.items()})
        raise _Traced

    with suppress(_Traced):
        Compiled(trace, is_model=True)(*inputs)
    return shapes


def listing(program: Program, shapes: dict[Name, str]) -> str:
    def defined(names: Sequence[Name]) -> str:
        return ", ".join(f"{name}: {shapes[name]}" if name in shapes else name for name in names)

    def used(names: Sequence[Name | None]) -> str:
        return ", ".join(summary(program.constants[n]) if n in program.constants else str(n) for n in names)

    def lines(title: str, block: Block) -> Iterator[str]:
        yield f"{title}({defined(block.inputs)}):" if block.inputs else f"{title}:"
        for node in block.steps:
            start = f"{defined(node.outputs)} = " if node.outputs else ""
            if isinstance(node, If):
                inner = [
                    *lines(f"{start}if {used([node.condition])}", node.then),
                    *lines("else", node.otherwise),
                ]
            elif isinstance(node, Loop):
                limits = (
                    f"for {used([node.count])} while {used([node.condition])} from [{used(node.carried)}] "
                )
                inner = list(lines(start + limits, node.body))
            else:
                inner = [f"{start}{node.op}({used(node.inputs)})"]
            yield from (f"  {line}" for line in inner)
        yield f"  return {used(block.outputs)}"

    return "\n".join(lines("graph", program.body))

"""What every reader makes of its format: blocks of steps over named values.

A value is a tensor, or any Python object (a "host value"), such as a size or a list of tensors. Steps run
while a program is traced, so what they work out from shapes and host values costs nothing later. They must
be functions of their arguments, and must not write to a constant or to the caller's input.

A block sees the names of the blocks around it. Each name is defined once, and none hides an outer one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

from stridewise.models.contracts import Contract
from stridewise.models.products import Packings
from stridewise.tensor import Tensor

Name = str
REQUIRED: Any = object()


@dataclass(eq=False)
class Step:
    """`run(*inputs)` gives the one output's value, or else a sequence with an item for each output.

    An input of None passes None. `op` and `label` are the file's names, for errors and printing.
    """

    op: str
    run: Callable[..., Any]
    inputs: Sequence[Name | None]
    outputs: Sequence[Name]
    label: str = ""


@dataclass(eq=False)
class If:
    """Runs one of two blocks, which have no inputs. The condition is a tensor or a host value."""

    condition: Name
    then: Block
    otherwise: Block
    outputs: Sequence[Name]


@dataclass(eq=False)
class Loop:
    """Runs the body at most `count` times, while the condition holds. Either may be None, for no limit.

    The body takes (the trip as an int, *carried) and gives (the next condition, *carried, *gathered).
    The outputs are the last carried values, then a list over the trips for each gathered value.
    """

    count: Name | None
    condition: Name | None
    carried: Sequence[Name]
    body: Block
    outputs: Sequence[Name]


Node = Step | If | Loop


def blocks_of(node: Node) -> tuple[Block, ...]:
    if isinstance(node, Step):
        return ()
    return (node.then, node.otherwise) if isinstance(node, If) else (node.body,)


def reads(node: Node) -> list[Name]:
    """The names that a node needs, those that its blocks take from outside included."""
    if isinstance(node, Step):
        own = node.inputs
    else:
        own = [node.condition] if isinstance(node, If) else [node.count, node.condition, *node.carried]
    return [name for name in own if name is not None] + [n for b in blocks_of(node) for n in b.captured]


def _fetcher(node: Node) -> Callable[[Any], Any] | None:
    if not isinstance(node, Step) or len(node.outputs) != 1 or not node.inputs or None in node.inputs:
        return None
    first, *others = node.inputs
    return itemgetter(first, *others) if others else lambda values: (values[first],)


@dataclass(eq=False)
class Block:
    """Don't change one after it has been put to use: what is worked out from it is kept."""

    inputs: Sequence[Name]
    steps: Sequence[Node]
    outputs: Sequence[Name]

    @cached_property
    def captured(self) -> tuple[Name, ...]:
        """The names that it takes from outside."""
        known, outer = set(self.inputs), []
        for node in self.steps:
            outer += [name for name in reads(node) if name not in known]
            known.update(node.outputs)
        return tuple(dict.fromkeys(outer + [name for name in self.outputs if name not in known]))

    @cached_property
    def spent(self) -> list[list[Name]]:
        """For each step, the names that nothing needs after it."""
        needed, spent = set(self.outputs), []
        for node in reversed(self.steps):
            spent.append([name for name in {*reads(node), *node.outputs} if name not in needed])
            needed.update(spent[-1])
        return spent[::-1]

    @cached_property
    def schedule(self) -> list[tuple[Any, Callable[[Any], Any] | None, list[Name]]]:
        """Each node, what fetches its inputs if it is a plain step, and the names that it spends."""
        return [(node, _fetcher(node), spent) for node, spent in zip(self.steps, self.spent, strict=True)]

    def walk(self) -> Iterator[Node]:
        for node in self.steps:
            yield node
            for block in blocks_of(node):
                yield from block.walk()


@dataclass(frozen=True)
class Input:
    """`name` is the caller's. A contract of None means that it is no tensor, and is passed on as it comes."""

    name: str
    contract: Contract | None = field(default_factory=Contract)
    default: Any = REQUIRED


def bare_or_tuple(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclass(eq=False)
class Program:
    """`inputs` pair with the body's. Tensors among `constants` are `constants.frozen`, and on the device.

    `structure` makes the caller's result of the list of the body's outputs.
    """

    inputs: Sequence[Input]
    constants: dict[Name, Any]
    body: Block
    structure: Callable[[Sequence[Any]], Any] = bare_or_tuple
    format: str = ""
    output_names: Sequence[str] = ()

    @cached_property
    def packings(self) -> Packings:
        return {x._storage: {} for x in self.constants.values() if type(x) is Tensor}

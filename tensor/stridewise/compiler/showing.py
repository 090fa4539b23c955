"""A program as hooks see it: its graph in words, and each launch as a call of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stridewise import dispatch
from stridewise.compiler.graph import POSITIONS, Buffer, Graph, Kind, Node, Ref, Symbol
from stridewise.compiler.replay import Launched, Program, Step, launch_step
from stridewise.dispatch import Bound, Plan
from stridewise.ops import creation
from stridewise_kernels.registry import Kernel

_PREFIXES = {Kind.ARGUMENT: "arg", Kind.CAPTURED: "captured", Kind.CONSTANT: "constant", Kind.TEMPORARY: "t"}
_MOST_NAMES = 12


def _name(node: Node) -> str:
    names = [
        *node.ops[:_MOST_NAMES],
        *[f"{len(node.ops) - _MOST_NAMES} more"] * (len(node.ops) > _MOST_NAMES),
    ]
    return "+".join(names)


def _layouts(operands: Sequence[Any]) -> dict[Buffer, Any]:
    """Each buffer's own shape where it has one, since fusion reshapes the loops."""
    found: dict[Buffer, Any] = {}
    for x in operands:
        if type(x) is Ref and x.buffer is not POSITIONS:
            moving = [i for i, stride in enumerate(x.strides) if stride]
            read = x._replace(
                shape=tuple(x.shape[i] for i in moving), strides=tuple(x.strides[i] for i in moving)
            )
            found[x.buffer] = x.buffer.layout or read.layout
    return found


def listing(name: str, graph: Graph, temporary_bytes: int) -> str:
    counts: Counter[Kind] = Counter()
    names: dict[Any, str] = {}

    def named(x: Buffer | Symbol) -> str:
        if x not in names:
            kind = getattr(x, "kind", Kind.ARGUMENT)
            names[x] = f"{_PREFIXES[kind]}{counts[kind]}"
            counts[kind] += 1
        return names[x]

    arguments = [f"{named(x)}: {getattr(x, 'layout', 'float')}" for x in graph.arguments]
    lines = [f"compiled {name}({', '.join(arguments)})"]
    for node in graph.nodes:
        inputs = [named(x) + f": {layout}" * bool(x.storage) for x, layout in _layouts(node.inputs).items()]
        inputs += [named(x) for x in node.inputs if type(x) is Symbol]
        outputs = ", ".join(f"{named(x)}: {layout}" for x, layout in _layouts(node.outputs).items())
        lines.append(f"  {outputs}{' = ' * bool(outputs)}{_name(node)}({', '.join(inputs)})")
    results = ", ".join(named(x.buffer) for x in graph.results)
    return "\n".join([*lines, f"  return {results}".rstrip(), f"  temporaries: {temporary_bytes:,} bytes"])


class _Shown:
    """Stands for a primitive, in a call that only hooks see."""

    writes_first = False

    def __init__(
        self, name: str, run: Callable[[], Any], kernels: Sequence[Kernel] = (), graph: str = ""
    ) -> None:
        self.name, self.family, self.graph, self._bound = name, name, graph, Bound(run, kernels)

    def bind(self, key: Any) -> Bound:
        return self._bound

    def rule(self, *key: Any) -> Plan:
        return Plan(None, lambda: self._bound)

    def __call__(self, *layouts: Any) -> Any:
        return dispatch.Primitive.past_the_tape(self, (None, *layouts))  # type: ignore[arg-type]


def announce(graph: str) -> None:
    _Shown("compile", lambda: None, graph=graph)()


def _shown_step(launch: Launched) -> Step:
    step, layouts = launch_step(launch), _layouts(launch.node.inputs) or _layouts(launch.node.outputs)
    name = _name(launch.node)
    return lambda slots, holders: _Shown(name, partial(step, slots, holders), [launch.kernel])(
        *layouts.values()
    )


def shown_runner(name: str, program: Program) -> Callable[..., Any]:
    run = program.runner([partial(creation.unfilled, x) for x in program.slots.layouts], _shown_step)
    graph = listing(name, program.graph, program.slots.arena_bytes)

    def run_shown(*arguments: Any) -> Any:
        announce(graph)
        return run(*arguments)

    return run_shown

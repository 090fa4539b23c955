"""A graph made runnable: memory for its buffers, and a step for each node.

A run fills a list of slots: the tensors that it allocates, its arguments, the results of opaque nodes, and
last a zero. Every argument of a launch is one slot's address or value, plus a fixed number.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise import dispatch, runners
from stridewise.compiler import loops
from stridewise.compiler.arena import plan_arena
from stridewise.compiler.graph import Buffer, Graph, Kind, Loop, Node, Opaque, Ref, Symbol
from stridewise.device import CPU
from stridewise.layout import Layout, dense
from stridewise.scalars import FLOAT
from stridewise_kernels.cpu import sequence
from stridewise_kernels.cpu.sequence import NOTHING, STACK, Argument
from stridewise_kernels.cuda.devices import runtime_for
from stridewise_kernels.dtypes import uint8
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# Takes the slots' addresses or values, and what holds them.
Step = Callable[[list[Any], list[Any]], object]
_MOST_IN_A_BATCH = 512


class Launched(NamedTuple):
    node: Node
    kernel: Kernel
    arguments: list[Argument]


def _kernel_of(node: Node) -> tuple[Kernel, list[Any]]:
    work: Any = node.work
    if isinstance(work, Loop):
        return loops.kernel_of(node)
    kernel = work.form.kernel(node.outputs[0].layout, None) if hasattr(work, "form") else work.kernel()
    return kernel, [*node.outputs, *node.inputs]


def launch_step(launch: Launched) -> Step:
    run, arguments = launch.kernel.run, launch.arguments
    return lambda slots, _: run(*[n if slot == NOTHING else slots[slot] + n for slot, n in arguments])


def _batch_kind(part: Launched | Node) -> Hashable:
    """The device, for launches that can be handed to it together."""
    if isinstance(part, Node):
        return None
    device = part.node.outputs[0].buffer.device
    is_fit = sequence.is_brief(part.kernel.run) if device == CPU else part.kernel.name != "matmul.cublas"
    return device if is_fit else None


def _batch_step(device: Any, launches: list[Launched]) -> Step:
    if len(launches) == 1:
        return launch_step(launches[0])
    if device == CPU:
        run = sequence.in_sequence([(x.kernel.run, x.arguments) for x in launches])
        return lambda slots, _: run(*slots)
    steps = list(map(launch_step, launches))
    replay = runtime_for(device).replayer(lambda slots: [step(slots, []) for step in steps])
    return lambda slots, _: replay(slots)


class Program:
    """`run(*arguments)` gives a tensor for each of the graph's results. Threads may call it at once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        made_by_ops = [
            x for node in graph.nodes if isinstance(node.work, Opaque) for x in _allocated_by(node)
        ]
        alone, shared = self._sort_temporaries(set(made_by_ops))
        kernels = [None if isinstance(node.work, Opaque) else _kernel_of(node) for node in graph.nodes]
        self._places: dict[Buffer | Symbol, tuple[int, int]] = {x: (i, 0) for i, x in enumerate(alone)}
        self._layouts: list[Layout] = [buffer.layout for buffer in alone]
        self.temporary_bytes = 0
        for device, buffers in shared.items():
            offsets, nbytes = plan_arena(graph.nodes, buffers)
            self._places.update({x: (len(self._layouts), offsets.get(x, 0)) for x in buffers})
            self._layouts.append(dense((nbytes,), uint8, device))
            self.temporary_bytes += nbytes
        self._alone = len(alone)
        for slot, x in enumerate([*graph.arguments, *made_by_ops], len(self._layouts)):
            self._places[x] = slot, 0
        self._blanks = [0] * (len(made_by_ops) + 1)
        last_uses = {x.buffer: node for node in graph.nodes for x in node.refs}
        self._freed_after: dict[Node, list[int]] = {}
        for buffer in set(made_by_ops) - graph.kept:
            self._freed_after.setdefault(last_uses[buffer], []).append(self._places[buffer][0])
        self.parts: list[Launched | Node] = [
            Launched(node, chosen[0], list(map(self._argument, chosen[1]))) if chosen else node
            for node, chosen in zip(graph.nodes, kernels, strict=True)
        ]
        self._allocators = list(map(runners.allocator, self._layouts))
        self._results = list(map(self._viewer, graph.results))

    def _sort_temporaries(self, made_by_ops: set[Buffer]) -> tuple[list[Buffer], dict[str, set[Buffer]]]:
        """Results, and what a copy between devices may go on using, get memory of their own."""
        graph, shared = self.graph, dict[str, set[Buffer]]()
        moved = [x for node in graph.nodes if node.ops == ("transfer",) for x in node.refs]
        alone = dict.fromkeys(
            x.buffer
            for x in graph.results + moved
            if x.buffer.kind is Kind.TEMPORARY and x.buffer not in made_by_ops
        )
        for buffer in {x.buffer for node in graph.nodes for x in node.refs} - made_by_ops - alone.keys():
            if buffer.kind is Kind.TEMPORARY:
                shared.setdefault(buffer.device, set()).add(buffer)
        return list(alone), shared

    def _argument(self, operand: Any) -> Argument:
        if type(operand) is Symbol:
            return self._places[operand][0], -0.0  # which changes no float, not even 0.0
        if type(operand) is not Ref:
            return NOTHING, operand
        slot, start = self._places.get(operand.buffer, (NOTHING, 0))
        return slot, start + operand.offset

    def _viewer(self, operand: Any) -> Callable[[list[Any]], Any]:
        """Makes an operand or a result from the slots' holders."""
        slot, offset = self._argument(operand)
        if type(operand) is Ref and slot == NOTHING:
            operand = runners.assemble(operand.layout, operand.buffer.storage, int(offset))
        if slot == NOTHING:
            return lambda _: operand
        is_shared = self._alone <= slot < len(self._layouts)
        if type(operand) is Symbol or not (
            is_shared or offset or operand.layout is not operand.buffer.layout
        ):
            return lambda holders: holders[slot]
        view = runners.viewer(operand.buffer.layout, operand.layout, int(offset))
        return lambda holders: view(holders[slot])

    def _opaque_step(self, node: Node) -> Step:
        assert node.call
        (primitive, key), operands = node.call, list(map(self._viewer, node.inputs))
        places = [self._places[buffer][0] for buffer in _allocated_by(node)]

        def step(slots: list[Any], holders: list[Any]) -> None:
            results = primitive.past_the_tape(key, *[operand(holders) for operand in operands])
            for slot, result in zip(places, results if type(results) is tuple else [results], strict=False):
                holders[slot], slots[slot] = result, result._address

        return step

    def steps(self, wrap: Callable[[Launched], Step] | None = None) -> list[Step]:
        """With `wrap`, each launch is a step of its own, made by it."""
        steps: list[Step] = []
        for device, group in groupby(self.parts, (lambda _: None) if wrap else _batch_kind):
            parts: list[Any] = list(group)
            size = _MOST_IN_A_BATCH if device else 1
            for batch in (parts[start : start + size] for start in range(0, len(parts), size)):
                if isinstance(batch[0], Node):
                    steps.append(self._opaque_step(batch[0]))
                else:
                    steps.append(wrap(batch[0]) if wrap else _batch_step(device, batch))
                if freed := [s for x in batch for s in self._freed_after.get(getattr(x, "node", x), ())]:
                    steps.append(_freeing(freed))
        return steps

    def runner(self, steps: Sequence[Step], allocators: Sequence[Callable[[], Tensor]]) -> Callable[..., Any]:
        blanks, results, tensor = self._blanks, self._results, dispatch.tensor_class

        def run(*arguments: Any) -> list[Tensor]:
            holders: list[Any] = [allocate() for allocate in allocators]
            holders += arguments
            slots = [x._address if type(x) is tensor else x for x in holders]
            holders += blanks
            slots += blanks
            for step in steps:
                step(slots, holders)
            return [result(holders) for result in results]

        return run

    @property
    def layouts(self) -> list[Layout]:
        """Of the tensors that a run allocates."""
        return self._layouts

    @cached_property
    def run(self) -> Callable[..., list[Tensor]]:
        return self.runner(self.steps(), self._allocators)

    def as_one_launch(self) -> Callable[..., Tensor] | None:
        """For a small program with one new result: one native call that allocates it and runs all."""
        graph, parts = self.graph, self.parts
        if self._alone != 1 or len(graph.results) != 1 or not 0 < len(parts) <= _MOST_IN_A_BATCH:
            return None
        result = graph.results[0]
        if result.offset or self._places.get(result.buffer) != (0, 0) or not result.layout.is_contiguous:
            return None
        if (
            result.layout.nbytes != result.buffer.layout.nbytes
            or self.temporary_bytes > sequence.MOST_STACK_BYTES
        ):
            return None
        if any(_batch_kind(part) != CPU for part in parts):
            return None
        shared = len(self._layouts) - 1

        def on_stack(slot: int) -> int:
            return slot if slot <= 0 else STACK if slot <= shared else slot - shared

        launches: Any = parts
        run = sequence.in_sequence(
            [(x.kernel.run, [(on_stack(slot), n) for slot, n in x.arguments]) for x in launches],
            self.temporary_bytes,
        )
        signatures = [FLOAT if isinstance(x, Symbol) else x.layout for x in graph.arguments]
        return runners.allocating(result.layout, run, signatures)


def _allocated_by(node: Node) -> list[Buffer]:
    return [x.buffer for x in node.outputs if x.buffer not in node.reads]


def _freeing(places: list[int]) -> Step:
    def step(_: list[Any], holders: list[Any]) -> None:
        for slot in places:
            holders[slot] = None

    return step

"""A graph made runnable: a step for each node, or for each batch of launches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise import dispatch, runners
from stridewise.compiler import loops
from stridewise.compiler.graph import Graph, Loop, Node, Opaque, Symbol
from stridewise.compiler.slots import Slots
from stridewise.device import CPU
from stridewise.scalars import FLOAT
from stridewise_kernels.cpu import sequence
from stridewise_kernels.cpu.sequence import NOTHING, STACK, Argument
from stridewise_kernels.cuda.devices import runtime_for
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


def _launched(node: Node, slots: Slots) -> Launched:
    work: Any = node.work
    operands = [*node.outputs, *node.inputs]
    if isinstance(work, Loop):
        kernel, operands = loops.kernel_of(node)
    else:
        kernel = work.form.kernel(node.outputs[0].layout, None) if hasattr(work, "form") else work.kernel()
    return Launched(node, kernel, list(map(slots.argument, operands)))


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
        self.slots = slots = Slots(graph)
        self.parts: list[Launched | Node] = [
            node if isinstance(node.work, Opaque) else _launched(node, slots) for node in graph.nodes
        ]
        self._allocators = list(map(runners.allocator, slots.layouts))
        self._results = list(map(slots.viewer, graph.results))

    def _opaque_step(self, node: Node) -> Step:
        assert node.call
        (primitive, key), operands = node.call, list(map(self.slots.viewer, node.inputs))
        places = self.slots.filled_by(node)

        def step(slots: list[Any], holders: list[Any]) -> None:
            results = primitive.past_the_tape(key, *[operand(holders) for operand in operands])
            for slot, result in zip(places, results if type(results) is tuple else [results], strict=False):
                holders[slot], slots[slot] = result, result._address

        return step

    def _batches(self, is_batched: bool) -> Iterator[tuple[Any, list[Any]]]:
        """Each with its device, if it is of launches. One ends wherever memory is to be allocated."""
        ends = [i + 1 for i, node in enumerate(self.graph.nodes) if node in self.slots.allocated_after]
        for first, end in pairwise([0, *ends, len(self.parts)]):
            for device, group in groupby(
                self.parts[first:end], _batch_kind if is_batched else lambda _: None
            ):
                parts, size = list(group), _MOST_IN_A_BATCH if device else 1
                yield from ((device, parts[start : start + size]) for start in range(0, len(parts), size))

    def runner(
        self, allocators: Sequence[Callable[[], Tensor]], wrap: Callable[[Launched], Step] | None = None
    ) -> Callable[..., Any]:
        """With `wrap`, each launch is a step of its own, made by it."""
        steps: list[Step] = []
        at_start: list[Callable[[], Any]] = list(allocators)
        for device, batch in self._batches(wrap is None):
            if isinstance(batch[0], Node):
                steps.append(self._opaque_step(batch[0]))
            else:
                steps.append(wrap(batch[0]) if wrap else _batch_step(device, batch))
            nodes = [getattr(x, "node", x) for x in batch]
            if freed := [slot for node in nodes for slot in self.slots.freed_after.get(node, ())]:
                steps.append(_freeing(freed))
            if late := self.slots.allocated_after.get(nodes[-1]):
                steps.append(_allocating([(slot, allocators[slot]) for slot in late]))
                for slot in late:
                    at_start[slot] = int  # gives 0 for an address
        blanks, results, tensor = self.slots.blanks, self._results, dispatch.tensor_class

        def run(*arguments: Any) -> list[Tensor]:
            holders: list[Any] = [allocate() for allocate in at_start]
            holders += arguments
            slots = [x._address if type(x) is tensor else x for x in holders]
            holders += blanks
            slots += blanks
            for step in steps:
                step(slots, holders)
            return [result(holders) for result in results]

        return run

    @cached_property
    def run(self) -> Callable[..., list[Tensor]]:
        return self.runner(self._allocators)

    def as_one_launch(self) -> Callable[..., Tensor] | None:
        """For a small program with one new result: one native call that allocates it and runs all."""
        graph, parts, slots = self.graph, self.parts, self.slots
        if slots.own_count != 1 or len(graph.results) != 1 or not 0 < len(parts) <= _MOST_IN_A_BATCH:
            return None
        result = graph.results[0]
        if slots.argument(result) != (0, 0) or not result.layout.is_contiguous:
            return None
        if (
            result.layout.nbytes != result.buffer.layout.nbytes
            or slots.arena_bytes > sequence.MOST_STACK_BYTES
        ):
            return None
        if any(_batch_kind(part) != CPU for part in parts):
            return None
        shared = len(slots.layouts) - 1  # the arena moves to the stack, and later slots move up

        def on_stack(slot: int) -> int:
            return slot if slot <= 0 else STACK if slot <= shared else slot - shared

        launches: Any = parts
        run = sequence.in_sequence(
            [(x.kernel.run, [(on_stack(slot), n) for slot, n in x.arguments]) for x in launches],
            slots.arena_bytes,
        )
        signatures = [FLOAT if isinstance(x, Symbol) else x.layout for x in graph.arguments]
        return runners.allocating(result.layout, run, signatures)


def _freeing(places: list[int]) -> Step:
    def step(_: list[Any], holders: list[Any]) -> None:
        for slot in places:
            holders[slot] = None

    return step


def _allocating(allocators: list[tuple[int, Callable[[], Tensor]]]) -> Step:
    def step(slots: list[Any], holders: list[Any]) -> None:
        for slot, allocate in allocators:
            holders[slot] = tensor = allocate()
            slots[slot] = tensor._address

    return step

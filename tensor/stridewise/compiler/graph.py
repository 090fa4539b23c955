"""A traced program: nodes in the order of their effects, each reading and writing views of buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

from stridewise.device import CPU, Device
from stridewise.dispatch import Primitive
from stridewise.dtypes import Element
from stridewise.forms import Product
from stridewise.layout import Layout, strided
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.plan.overlap import extent, interleave_apart
from stridewise_kernels.registry import Kernel


class Kind(Enum):
    ARGUMENT = "argument"
    CAPTURED = "captured"  # a tensor that the function found elsewhere, read afresh at each replay
    CONSTANT = "constant"
    TEMPORARY = "temporary"  # made by the program, results included


@dataclass(eq=False, slots=True)
class Buffer:
    """Offsets count from the first element of `layout`, or are addresses where there is a `storage`."""

    kind: Kind
    device: Device
    layout: Any = None
    storage: Any = None
    recipe: Any = None  # keeps a folded constant's value within reach of other programs

    @property
    def is_external(self) -> bool:
        return self.kind in (Kind.ARGUMENT, Kind.CAPTURED)


POSITIONS = Buffer(Kind.CONSTANT, CPU)  # what a position leaf reads: each element's own offset
_WORLD = Buffer(Kind.CAPTURED, CPU)  # stands for all that effects touch, so that they keep their order


class Ref(NamedTuple):
    """A view of a buffer. The offset and strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Strides
    element: Element

    @property
    def layout(self) -> Layout:
        return strided(self.shape, self.strides, self.element, self.buffer.device)

    @property
    def span(self) -> tuple[int, int]:
        low, high = extent(self.shape, self.strides, self.element.size)
        return self.offset + low, self.offset + high

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many elements it has, leaving out those that a broadcast repeats."""
        count = 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            count *= size if stride else 1
        return count

    def may_touch(self, other: Ref) -> bool:
        if self.buffer is not other.buffer:
            return False
        (low, high), (other_low, other_high) = self.span, other.span
        views = [(ref.shape, ref.strides, ref.element.size) for ref in (self, other)]
        return (
            low < other_high and other_low < high and not interleave_apart(other.offset - self.offset, *views)
        )


def view_of(buffer: Buffer, layout: Layout, offset: int = 0) -> Ref:
    return Ref(buffer, offset, layout.shape, layout.strides, layout.element)


def temporary(layout: Layout) -> Ref:
    return view_of(Buffer(Kind.TEMPORARY, layout.device, layout), layout)


def fills_buffer(ref: Ref) -> bool:
    """For a ref that is written, and so repeats no element."""
    layout = ref.buffer.layout
    return ref.buffer.kind is Kind.TEMPORARY and ref.count * ref.element.size == layout.nbytes


@dataclass(frozen=True, slots=True)
class Symbol:
    """A Python float that is known only at each call."""

    index: int


class Loop(NamedTuple):
    """Fusible work. Its leaves are the node's inputs, and all of the node's refs have one shape."""

    expr: Expr  # without stores
    stored: tuple[int, ...]  # the expression's node for each output
    axes: frozenset[int] = frozenset()  # the reduced ones
    kernel: Callable[[], Kernel] | None = None  # the op's own, as long as nothing is fused with it


class Weighted(NamedTuple):
    """A matrix product or a convolution. The epilogue's operands follow the op's own."""

    form: Product
    epilogue: Epilogue | None = None


class Launch(NamedTuple):
    """Its kernel takes the outputs and then the inputs. Launches with equal keys do the same."""

    kernel: Callable[[], Kernel]
    key: Hashable
    may_overwrite: bool = False


class Opaque(NamedTuple):
    """Replayed by calling the primitive. It allocates its outputs, unless they are among its inputs."""

    is_pure: bool


@dataclass(eq=False, slots=True)
class Node:
    ops: tuple[str, ...]  # the names of all that it stands for
    work: Loop | Weighted | Launch | Opaque
    inputs: tuple[Any, ...]  # refs, symbols and numbers; an opaque node's may be any objects
    outputs: tuple[Ref, ...]
    call: tuple[Primitive, Any] | None = None  # with the key of its plan
    reads: set[Buffer] = field(init=False)
    writes: set[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.reads, self.writes = buffers_of(self.inputs), buffers_of(self.outputs)
        if not self.is_pure:
            self.writes.add(_WORLD)
        elif any(buffer.is_external for buffer in self.writes):
            self.reads.add(_WORLD)

    @property
    def is_pure(self) -> bool:
        return not isinstance(self.work, Opaque) or self.work.is_pure

    @property
    def refs(self) -> list[Ref]:
        return [x for x in (*self.inputs, *self.outputs) if type(x) is Ref]

    @property
    def key(self) -> Hashable:
        """Equal for nodes that compute the same from the same inputs."""
        work = self.work
        what: Any = (
            work[:3] if isinstance(work, Loop) else work.key if isinstance(work, Launch) else self.call
        )
        return what, getattr(work, "epilogue", None), tuple([ref[1:] for ref in self.outputs])

    def with_refs(self, convert: Callable[[Ref], Ref], **changes: Any) -> Node:
        inputs = tuple([convert(x) if type(x) is Ref else x for x in self.inputs])
        return replace(self, inputs=inputs, outputs=tuple(map(convert, self.outputs)), **changes)

    def must_precede(self, later: Node) -> bool:
        return not (
            self.writes.isdisjoint(later.reads)
            and self.writes.isdisjoint(later.writes)
            and self.reads.isdisjoint(later.writes)
        )


def buffers_of(operands: Iterable[Any]) -> set[Buffer]:
    return {x.buffer for x in operands if type(x) is Ref}


def operand_key(operand: Any) -> Any:
    """As numbers 1 equals 1.0, and 0.0 equals -0.0."""
    return operand if type(operand) in (Ref, Symbol) else (type(operand), repr(operand))


@dataclass
class Graph:
    arguments: list[Buffer | Symbol]
    nodes: list[Node]
    results: list[Ref]
    is_model: bool = False  # whether layouts may be chosen, and weights folded at the cost of rounding

    @property
    def kept(self) -> set[Buffer]:
        """The buffers that outlive a run."""
        return buffers_of(self.results)

    def readers(self) -> dict[Buffer, list[Node]]:
        return self._by_buffer("reads")

    def writers(self) -> dict[Buffer, list[Node]]:
        return self._by_buffer("writes")

    def _by_buffer(self, role: str) -> dict[Buffer, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for buffer in getattr(node, role):
                found[buffer].append(node)
        return found

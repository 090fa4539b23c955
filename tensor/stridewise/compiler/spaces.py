"""Index spaces of loops: how one loop's axes map onto another's, as told by a buffer that both touch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from stridewise.compiler.graph import Node, Ref
from stridewise_kernels.expr import REDUCE
from stridewise_kernels.plan.axes import Axis, Shape, axes_of, coalesce, flip, reorder
from stridewise_kernels.plan.reduce import POSITIONAL

# For each new axis: the old one that it steps along, if any, and by how many elements at a time.
Steps = Sequence[tuple[int | None, int]]


def reindexed(node: Node, shape: Shape, steps: Steps) -> Node:
    loop: Any = node.work

    def convert(ref: Ref) -> Ref:
        strides = tuple([0 if old is None else ref.strides[old] * step for old, step in steps])
        return Ref(ref.buffer, ref.offset, shape, strides, ref.element)

    axes = frozenset(new for new, (old, _) in enumerate(steps) if old in loop.axes)
    return node.with_refs(convert, work=loop._replace(axes=axes))


def squeezed(node: Node) -> Node:
    """Every loop is kept without axes of size 1, so that equal accesses are equal refs."""
    shape = node.outputs[0].shape
    if 1 not in shape:
        return node
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    return reindexed(node, tuple([shape[axis] for axis in kept]), [(axis, 1) for axis in kept])


def split_at(node: Node, which: int, boundaries: Iterable[int]) -> Node:
    """Cuts axes in two wherever `node.refs[which]` steps evenly across one of the boundaries, in bytes.

    An axis of 12 with stride 4 and a boundary of 16 becomes (3, stride 16) and (4, stride 4).
    """
    for boundary in boundaries:
        ref = node.refs[which]
        for axis, (size, stride) in enumerate(zip(ref.shape, map(abs, ref.strides), strict=True)):
            if 0 < stride < boundary < size * stride and not (boundary % stride or size * stride % boundary):
                inner, steps = boundary // stride, [(old, 1) for old in range(len(ref.shape))]
                steps.insert(axis, (axis, inner))
                node = reindexed(
                    node, (*ref.shape[:axis], size // inner, inner, *ref.shape[axis + 1 :]), steps
                )
                break
    return node


class Tiling:
    """How a loop's refs move as one of them, which covers its memory without gaps, is walked through."""

    def __init__(self, target: Ref, others: Sequence[Any]) -> None:
        self.others = others
        self.refs = [target, *[x for x in others if type(x) is Ref]]
        axes = axes_of(target.shape, [ref.strides for ref in self.refs])
        axes, self.offsets = flip(axes, 0, tuple([ref.offset for ref in self.refs]))
        self.axes: list[Axis] = coalesce(reorder(axes, 0))[::-1]

    @property
    def boundaries(self) -> list[int]:
        return [axis.strides[0] for axis in self.axes]

    def _indices(self, distance: int) -> list[int] | None:
        """The steps along each axis that move the target this many bytes."""
        sign, left, indices = (-1 if distance < 0 else 1), abs(distance), []
        for stride in self.boundaries:
            indices.append(sign * (left // stride))
            left %= stride
        return None if left else indices

    def seen_through(self, view: Ref) -> list[Any] | None:
        """The other operands, for each element of a view of the target. None if no strides can say that."""
        start = self._indices(view.offset - self.offsets[0])
        steps: list[Any] = list(map(self._indices, view.strides))
        if start is None or None in steps or view.element is not self.refs[0].element:
            return None
        for i, axis in enumerate(self.axes):
            reaches = [(size - 1) * step[i] for size, step in zip(view.shape, steps, strict=True)]
            low, high = (start[i] + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
            if low < 0 or high >= axis.size:
                return None

        def moved(i: int) -> Ref:
            def distance(indices: list[int]) -> int:
                return sum([n * axis.strides[i] for n, axis in zip(indices, self.axes, strict=True)])

            offset, strides = self.offsets[i] + distance(start), tuple(map(distance, steps))
            return Ref(self.refs[i].buffer, offset, view.shape, strides, self.refs[i].element)

        refs = map(moved, range(1, len(self.refs)))
        return [next(refs) if type(x) is Ref else x for x in self.others]


def _moving_axes(ref: Ref) -> dict[tuple[int, int], int] | None:
    """By their sizes and strides, unless two are alike."""
    axes = {pair: axis for axis, pair in enumerate(zip(ref.shape, ref.strides, strict=True)) if pair[1]}
    return axes if len(axes) == sum(map(bool, ref.strides)) else None


def reduced(node: Any) -> frozenset[int]:
    axes: frozenset[int] = node.work.axes
    return axes


def _counts_positions(node: Node) -> bool:
    loop: Any = node.work
    return len(loop.axes) > 1 and any(x.op == REDUCE and x.literal in POSITIONAL for x in loop.expr)


def _within(host: Node, at: Ref, guest: Node, same: Ref) -> Node | None:
    """The guest on the host's axes. If it has fewer, it runs once for each of the host's results."""
    host_axes, guest_axes = _moving_axes(at), _moving_axes(same)
    if host_axes is None or guest_axes is None or host_axes.keys() != guest_axes.keys():
        return None
    old: dict[int, int] = {axis: guest_axes[pair] for pair, axis in host_axes.items()}
    host_rest, guest_rest = ([i for i, stride in enumerate(x.strides) if not stride] for x in (at, same))
    if [at.shape[i] for i in host_rest] == [same.shape[i] for i in guest_rest]:
        old.update(zip(host_rest, guest_rest, strict=True))
    elif guest_rest or reduced(guest) or reduced(host) != set(host_rest):
        return None
    steps = [(old.get(axis), 1) for axis in range(len(at.shape))]
    order = [axis for axis, _ in steps if axis in reduced(guest)]
    if _counts_positions(guest) and order != sorted(reduced(guest)):
        return None
    guest = reindexed(guest, at.shape, steps)
    return guest if not reduced(host) or not reduced(guest) or reduced(host) == reduced(guest) else None


def aligned(a: Node, in_a: int, b: Node, in_b: int) -> tuple[Node, Node] | None:
    """Both loops on one set of axes, such that the two refs with these indices become the same."""
    a = split_at(a, in_a, map(abs, b.refs[in_b].strides))
    b = split_at(b, in_b, map(abs, a.refs[in_a].strides))
    if moved := _within(a, a.refs[in_a], b, b.refs[in_b]):
        return a, moved
    if moved := _within(b, b.refs[in_b], a, a.refs[in_a]):
        return moved, b
    return None

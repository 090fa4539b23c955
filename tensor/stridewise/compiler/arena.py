"""Gives temporaries their places in one block of memory, sharing places whose lifetimes don't meet."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stridewise.compiler.graph import Buffer, Loop, Node

_ALIGNMENT = 256  # enough for any device's widest access
_LEAST_SAVING = 256 << 10


@dataclass
class _Tenancy:
    """Buffers that hold one place in turn, from the node numbered `first` to `last`."""

    size: int
    first: int
    last: int
    buffers: list[Buffer]


def _heir_to(node: Node, buffer: Buffer, dying: list[Buffer]) -> Buffer | None:
    """A dying input that an elementwise loop may overwrite as it goes, since that is already in cache."""
    if not isinstance(node.work, Loop) or node.work.axes or node.work.kernel:
        return None
    walks = {(x.offset, x.strides, x.element) for x in node.refs if x.buffer is buffer}
    for old in dying:
        is_alike = old.layout.nbytes == buffer.layout.nbytes and len(walks) == 1
        if is_alike and walks == {(x.offset, x.strides, x.element) for x in node.refs if x.buffer is old}:
            return old
    return None


def _tenancies(nodes: Sequence[Node], buffers: Collection[Buffer]) -> list[_Tenancy]:
    last = {x.buffer: i for i, node in enumerate(nodes) for x in node.refs if x.buffer in buffers}
    homes: dict[Buffer, _Tenancy] = {}
    tenancies = []
    for i, node in enumerate(nodes):
        touched = [buffer for buffer in dict.fromkeys(x.buffer for x in node.refs) if buffer in buffers]
        dying = [x for x in touched if last[x] == i and x in homes and x not in node.writes]
        for buffer in touched:
            if buffer in homes:
                continue
            if old := _heir_to(node, buffer, dying):
                dying.remove(old)
                home = homes[old]
            else:
                home = _Tenancy(-(-buffer.layout.nbytes // _ALIGNMENT) * _ALIGNMENT, i, i, [])
                tenancies.append(home)
            homes[buffer], home.last = home, last[buffer]
            home.buffers.append(buffer)
    return tenancies


def plan_arena(nodes: Sequence[Node], buffers: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the bytes in all. The largest are placed first, which leaves fewest holes."""
    tenancies = sorted(_tenancies(nodes, buffers), key=lambda x: -x.size)
    firsts, lasts = np.array([x.first for x in tenancies]), np.array([x.last for x in tenancies])
    places: list[tuple[int, int]] = []
    offsets: dict[Buffer, int] = {}
    for i, tenancy in enumerate(tenancies):
        start, meets = 0, (firsts[:i] <= tenancy.last) & (lasts[:i] >= tenancy.first)
        for low, high in sorted(map(places.__getitem__, np.flatnonzero(meets).tolist())):
            if start + tenancy.size <= low:
                break
            start = max(start, high)
        places.append((start, start + tenancy.size))
        offsets.update(dict.fromkeys(tenancy.buffers, start))
    return offsets, max((high for _, high in places), default=0)


def plan_handover(
    nodes: Sequence[Node], buffers: Collection[Buffer], results: Collection[Buffer]
) -> tuple[int, set[Buffer], set[Buffer]] | None:
    """A node's number, temporaries to free after it, and results to allocate only then, if that saves memory.

    A training step is fullest when its backward pass starts, and has no gradients yet. So the activations
    that die next get an arena of their own, and the gradients take its place.
    """
    if sum(x.layout.nbytes for x in results) < _LEAST_SAVING:
        return None
    tenancies, changes = _tenancies(nodes, buffers), np.zeros(len(nodes) + 1, np.int64)
    for tenancy in tenancies:
        changes[tenancy.first] += tenancy.size
        changes[tenancy.last + 1] -= tenancy.size
    fullest = changes.cumsum().argmax()
    firsts = {x.buffer: i for i, node in reversed(list(enumerate(nodes))) for x in node.refs}
    early, freed, best, saving = set[Buffer](), 0, None, _LEAST_SAVING - 1
    for tenancy in sorted((x for x in tenancies if x.first <= fullest <= x.last), key=lambda x: x.last):
        early, freed = early | set(tenancy.buffers), freed + tenancy.size
        late = {x for x in results if firsts.get(x, 0) > tenancy.last}
        needed = sum(x.layout.nbytes for x in late)
        if min(freed, needed) > saving:
            best, saving = (tenancy.last, early, late), min(freed, needed)
        if freed >= needed:
            break
    if best is None:
        return None
    whole, part, rest = (plan_arena(nodes, x)[1] for x in (buffers, best[1], set(buffers) - best[1]))
    return best if whole + saving - part - rest >= _LEAST_SAVING else None

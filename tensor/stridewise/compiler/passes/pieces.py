"""Does without a buffer that is filled piece by piece, as by `concat` or `roll`.

Its readers are cut where the pieces meet. Each part then reads one piece, which can be inlined.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

from stridewise.compiler import loops
from stridewise.compiler.graph import Buffer, Graph, Kind, Loop, Node, Ref, temporary
from stridewise.compiler.passes.folding import constant_buffers
from stridewise.compiler.passes.inlining import inline
from stridewise.compiler.spaces import reduced, squeezed
from stridewise.layout import dense

_LEAST_ELEMENTS = 1 << 14  # below this, more launches cost more than the copy
_MOST_PARTS = 27  # a periodic stencil in three dimensions


class _Box(NamedTuple):
    """A ref as a range along each of its buffer's axes, with the loop's axis that walks it, if one does."""

    ranges: list[range]
    walkers: list[int | None]


def _box(ref: Ref) -> _Box | None:
    layout = ref.buffer.layout
    axes = sorted([axis for axis in zip(layout.strides, layout.shape, strict=True) if axis[1] > 1])[::-1]
    box, left = _Box([], []), ref.offset
    for stride, size in axes:
        start, left = divmod(left, stride)
        walker = ref.strides.index(stride) if stride in ref.strides else None
        box.ranges.append(range(start, start + (1 if walker is None else ref.shape[walker])))
        box.walkers.append(walker)
        if box.ranges[-1].stop > size:
            return None
    is_all_walked = sum(map(bool, ref.strides)) == sum(x is not None for x in box.walkers)
    return box if is_all_walked and not left and ref.element is layout.element else None


class _Piece(NamedTuple):
    box: _Box
    own: Ref  # the buffer that it gets, in its loop's shape

    def view(self, ref: Ref, box: _Box) -> Ref | None:
        """The same elements in its own buffer, if it has all of them."""
        offset, strides = 0, [0] * len(ref.shape)
        for have, own_axis, want, axis in zip(*self.box, *box, strict=True):
            if want.start < have.start or want.stop > have.stop:
                return None
            stride = 0 if own_axis is None else self.own.strides[own_axis]
            offset += (want.start - have.start) * stride
            if axis is not None:
                strides[axis] = stride
        return Ref(self.own.buffer, offset, ref.shape, tuple(strides), ref.element)


def _piece(writer: Node) -> _Piece | None:
    out = writer.outputs[0]
    if not loops.is_elementwise(writer) or out.buffer in writer.reads or not (box := _box(out)):
        return None
    order = sorted(range(len(out.shape)), key=lambda axis: -out.strides[axis])
    return _Piece(box, temporary(dense(out.shape, out.element, out.buffer.device, order)))


def _cuts(reader: Node, buffer: Buffer, pieces: list[_Piece]) -> list[list[int]] | None:
    """Along each of the loop's axes, ends included."""
    cuts = [{0, size} for size in reader.outputs[0].shape]
    for ref in (x for x in reader.refs if x.buffer is buffer):
        if not (box := _box(ref)):
            return None
        for i, (want, axis) in enumerate(zip(*box, strict=True)):
            if axis is not None:
                ends = {end for x in pieces for end in (x.box.ranges[i].start, x.box.ranges[i].stop)}
                cuts[axis].update(end - want.start for end in ends if end in want)
    is_fit = all(len(cuts[axis]) == 2 for axis in reduced(reader))
    return list(map(sorted, cuts)) if is_fit and math.prod(len(x) - 1 for x in cuts) <= _MOST_PARTS else None


def _parts(reader: Node, buffer: Buffer, pieces: list[_Piece]) -> list[Node] | None:
    loop = reader.work
    if not isinstance(loop, Loop) or math.prod(reader.outputs[0].shape) > 2 * buffer.layout.size:
        return None
    if (cuts := _cuts(reader, buffer, pieces)) is None:
        return None

    def cut(bounds: Any, ref: Ref) -> Ref:
        offset = sum(start * stride for (start, _), stride in zip(bounds, ref.strides, strict=True))
        ref = ref._replace(offset=ref.offset + offset, shape=tuple([stop - start for start, stop in bounds]))
        if ref.buffer is not buffer or not (box := _box(ref)):
            return ref
        return next(filter(None, (piece.view(ref, box) for piece in reversed(pieces))), ref)  # the last wins

    parts = [
        squeezed(reader.with_refs(partial(cut, bounds), work=loop._replace(kernel=None)))
        for bounds in product(*map(pairwise, cuts))
    ]
    return None if any(buffer in part.reads for part in parts) else parts


def inline_pieces(graph: Graph) -> None:
    writers, readers, spared = graph.writers(), graph.readers(), graph.kept | constant_buffers(graph)
    places = {node: place for place, node in enumerate(graph.nodes)}
    now: dict[Node, list[Node]] = {}  # what has become of a node
    own: set[Buffer] = set()
    for buffer, written_by in writers.items():
        if buffer.kind is not Kind.TEMPORARY or buffer in spared or buffer.layout.size < _LEAST_ELEMENTS:
            continue
        read_by = readers[buffer]
        if not (1 < len(written_by) <= _MOST_PARTS and 0 < len(read_by) <= _MOST_PARTS):
            continue
        if places[written_by[-1]] >= places[read_by[0]] or any(node in now for node in written_by):
            continue
        pieces: list[Any] = list(map(_piece, written_by))
        if None in pieces:
            continue
        parts: dict[Node, Any] = {x: [_parts(y, buffer, pieces) for y in now.get(x, [x])] for x in read_by}
        found = [group for groups in parts.values() for group in groups]
        if None in found or sum(map(len, found)) > _MOST_PARTS:
            continue
        now.update({x: [part for group in groups for part in group] for x, groups in parts.items()})
        for writer, piece in zip(written_by, pieces, strict=True):
            loop: Any = writer.work
            now[writer] = [Node(writer.ops, loop._replace(kernel=None), writer.inputs, (piece.own,))]
            own.add(piece.own.buffer)
    if own:
        graph.nodes = [part for node in graph.nodes for part in now.get(node, [node])]
        inline(graph, _MOST_PARTS, only=own)

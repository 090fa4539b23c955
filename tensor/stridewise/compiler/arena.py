"""Gives temporaries their places in one block of memory, sharing places whose lifetimes don't meet."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from stridewise.compiler.graph import Buffer, Loop, Node

_ALIGNMENT = 256  # enough for any device's widest access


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


def plan_arena(nodes: Sequence[Node], buffers: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the bytes in all."""
    last = {x.buffer: node for node in nodes for x in node.refs if x.buffer in buffers}
    offsets: dict[Buffer, int] = {}
    in_use: dict[Buffer, tuple[int, int]] = {}
    nbytes = 0
    for node in nodes:
        touched = [buffer for buffer in dict.fromkeys(x.buffer for x in node.refs) if buffer in buffers]
        dying = [buffer for buffer in touched if last[buffer] is node and buffer in in_use]
        for buffer in touched:
            if buffer in offsets:
                continue
            size, start = -(-buffer.layout.nbytes // _ALIGNMENT) * _ALIGNMENT, 0
            if old := _heir_to(node, buffer, [x for x in dying if x not in node.writes]):
                dying.remove(old)
                start = in_use.pop(old)[0]
            else:
                for low, high in sorted(in_use.values()):
                    if start + size <= low:
                        break
                    start = high
            offsets[buffer], in_use[buffer] = start, (start, start + size)
            nbytes = max(nbytes, start + size)
        for buffer in touched:
            if last[buffer] is node:
                in_use.pop(buffer, None)
    return offsets, nbytes

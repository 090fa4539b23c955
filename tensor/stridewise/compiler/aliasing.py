"""A program is fused on the belief that what it writes shares no memory with the rest. This checks that."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from stridewise.base import is_scalar
from stridewise.compiler.graph import Buffer, Graph, Kind

# A device's addresses may equal another's, which at worst sends a call the eager way.
Span = tuple[int, int, bool]  # and whether it is written


def _collide(spans: list[Span]) -> bool:
    end = written_end = 0
    for low, high, is_written in sorted(spans):
        if low < (end if is_written else written_end):
            return True
        end, written_end = max(end, high), max(written_end, high * is_written)
    return False


def _overlap_test(spans: list[Span]) -> Callable[[int, int], bool]:
    starts = sorted(span[0] for span in spans)
    ends = [0, *accumulate((span[1] for span in sorted(spans)), max)]
    return lambda low, high: ends[bisect_left(starts, high)] > low


def _takes_writes(x: Any) -> bool:
    """As its stand-in did in the trace. On a scalar, `+=` gives a new tensor instead."""
    return x._storage.is_writeable and not is_scalar(x)


def write_guard(graph: Graph) -> Callable[[Sequence[Any]], bool] | None:
    """Tells from the arguments whether the program may run, and counts its writes. None if it has none."""
    written = {x.buffer for node in graph.nodes for x in node.outputs if x.buffer.is_external}
    if not written:
        return None
    covered: dict[Buffer, Span] = {}
    for ref in (x for node in graph.nodes for x in node.refs if x.buffer.is_external and 0 not in x.shape):
        low, high, _ = covered.get(ref.buffer, (*ref.span, False))
        covered[ref.buffer] = min(low, ref.span[0]), max(high, ref.span[1]), ref.buffer in written
    captured = [span for buffer, span in covered.items() if buffer.kind is Kind.CAPTURED]
    if _collide(captured):
        return lambda _: False
    meets = {True: _overlap_test(captured), False: _overlap_test([span for span in captured if span[2]])}
    arguments = [(i, *covered[x]) for i, x in enumerate(graph.arguments) if x in covered]
    targets = [i for i, x in enumerate(graph.arguments) if x in written]
    storages = [buffer.storage for buffer in written if buffer.kind is Kind.CAPTURED]

    def may_run(given: Sequence[Any]) -> bool:
        spans = [
            (given[i]._address + low, given[i]._address + high, writes) for i, low, high, writes in arguments
        ]
        if captured and any(meets[writes](low, high) for low, high, writes in spans):
            return False
        if targets and (_collide(spans) or not all(_takes_writes(given[i]) for i in targets)):
            return False
        for i in targets:
            given[i]._storage.writes += 1
        for storage in storages:
            storage.writes += 1
        return True

    return may_run


def writes_read_only(graph: Graph, given: Sequence[Any]) -> bool:
    written = {x.buffer for node in graph.nodes for x in node.outputs}
    pairs = zip(graph.arguments, given, strict=True)
    return any(buffer in written and not _takes_writes(x) for buffer, x in pairs)

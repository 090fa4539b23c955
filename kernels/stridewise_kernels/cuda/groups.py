"""Threads of a block that work on one result or one line together.

Some bits of a thread's index number the members of its group, and the others the groups. With the member in
the low bits, neighbouring threads move along a line; with it in higher bits, they take neighbouring lines.
So one kernel serves both, and any size of group. Members meet by shuffles in a warp, and by shared memory
across warps, always in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cuda import hardware
from stridewise_kernels.cuda.flow import either, loop_while
from stridewise_kernels.cuda.hardware import THREADS, WARP, gpu, load, shuffle, store
from stridewise_kernels.cuda.launch import ENOUGH_THREADS
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of, power_of_two_above
from stridewise_kernels.dtypes import int32, uint32
from stridewise_kernels.plan.axes import Axis, ceil_div
from stridewise_kernels.scalar.value import Value, lesser, select

Combine = Callable[[Any, Any], Any]


class Group(NamedTuple):
    """Members are 2**low threads apart, which is at most a warp, and there are 2**bits of them."""

    low: Integer
    bits: Integer

    @property
    def members(self) -> Integer:
        return 1 << self.bits


def group_of(members: int, side_by_side: int = 1) -> Group:
    """Both are powers of two."""
    return Group(side_by_side.bit_length() - 1, members.bit_length() - 1)


def group_along(lines: int, steps: int) -> Group:
    """For lines along memory that would take one thread `steps`: a warp each, or more if they are few."""
    wanted = max(WARP, power_of_two_above(ceil_div(ENOUGH_THREADS, lines)))
    return group_of(min(power_of_two_above(steps), wanted, THREADS))


def group_across(lines: int, neighbours: int, steps: int) -> Group:
    """For lines of which `neighbours` lie side by side: a thread each, or more if they are few."""
    side_by_side = min(power_of_two_above(neighbours), WARP)
    wanted = max(WARP // side_by_side, power_of_two_above(ceil_div(ENOUGH_THREADS, lines)))
    return group_of(min(power_of_two_above(steps), wanted, THREADS // side_by_side), side_by_side)


class Shares(NamedTuple):
    """Each group takes a chunk of a line. `grid` gives a block's first line, and its chunk."""

    group: Group
    lines: Integer
    chunks: Integer
    chunk_length: Integer


def grid_for(shares: Shares) -> list[Axis]:
    per_block = THREADS // shares.group.members
    return nest_of([Axis(ceil_div(shares.lines, per_block), (per_block, 0)), Axis(shares.chunks, (0, 1))], 2)


class Share(NamedTuple):
    """A thread's part. A group past the last line is not real, but still meets at barriers."""

    member: Value
    line: Value
    chunk: Value
    is_real: Value


def share_of_thread(shares: Shares, grid: Nest) -> Share:
    (low, bits), index = shares.group, shares.lines.dtype
    thread = gpu().thread_index().to(index)
    first, chunk = locate(grid, gpu().block_index().to(index))
    line = first + (thread & (1 << low) - 1 | thread >> low + bits << low)
    return Share(thread >> low & (1 << bits) - 1, lesser(line, shares.lines - 1), chunk, line < shares.lines)


def _span(group: Group) -> tuple[Value, Value]:
    """The distance between neighbouring members, and that between groups' turns in the block."""
    return (1 << group.low).to(int32), (1 << group.low + group.bits).to(int32)


def _post(state: Any) -> Callable[[Value], Any]:
    """Shows the state to the block, and gives a function that reads any thread's."""
    words, plane = hardware.to_words(state), 4 * THREADS
    board = hardware.reserve_shared(plane * len(words))
    for i, word in enumerate(words):
        store(board + i * plane + 4 * gpu().thread_index(), [word])
    gpu().barrier()
    return lambda thread: hardware.from_words(
        [load(board + i * plane + 4 * thread, uint32)[0] for i in range(len(words))], state
    )


def fold(group: Group, merge: Combine, state: Any, agree: bool = False) -> Any:
    """The merger of all members' states. All get the same bits if `merge` commutes or they must `agree`."""
    (distance, end), thread = _span(group), gpu().thread_index()

    def meet(distance: Value, own: Any, other: Any) -> Any:
        return merge(*(select(thread & distance == 0, (own, other), (other, own)) if agree else (own, other)))

    def within_warp(distance: Value, state: Any) -> Any:
        return distance * 2, meet(distance, state, shuffle(state, thread ^ distance))

    def across_warps(distance: Value, state: Any) -> Any:
        other = _post(state)(thread ^ distance)
        gpu().barrier()
        return distance * 2, meet(distance, state, other)

    distance, state = loop_while(lambda d, _: d < lesser(end, WARP), within_warp, distance, state)
    return loop_while(lambda d, _: d < end, across_warps, distance, state)[1]


def prefix(group: Group, combine: Combine, identity: Any, value: Any) -> tuple[Any, Any]:
    """The combination of the values of the earlier members, and that of all."""
    (first, end), thread = _span(group), gpu().thread_index()
    reach = lesser(end, WARP)
    place = thread & reach - 1

    def double(distance: Value, running: Any) -> Any:
        return distance * 2, select(
            place >= distance, combine(shuffle(running, thread - distance), running), running
        )

    _, running = loop_while(lambda d, _: d < reach, double, first, value)
    before = select(place >= first, shuffle(running, thread - first), identity)
    total = shuffle(running, thread | reach - first)

    def across_warps() -> Any:
        read, start = _post(total), thread & ~(end - 1) | place

        def take(other: Value, earlier: Any, running: Any) -> Any:
            return other + WARP, select(other == thread, running, earlier), combine(running, read(other))

        _, earlier, whole = loop_while(lambda other, *_: other < start + end, take, start, identity, identity)
        gpu().barrier()
        return combine(earlier, before), whole

    parts: tuple[Any, Any] = either(end > WARP, across_warps, lambda: (before, total))
    return parts

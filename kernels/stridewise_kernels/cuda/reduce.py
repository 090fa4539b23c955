"""Reductions of any expression over any axes and strides, with the accumulators of `scalar.reducers`.

A group of threads shares each result (see `groups`). In the inner form a packet runs along the reduced axes;
in the outer form it spans neighbouring results. Short rows get small groups, several to a warp. When results
are too few to fill the GPU, the reduced elements are cut into chunks, whose states a second kernel merges. No
step is atomic and every cut depends on shape alone, so a result has the same bits on every run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cuda import groups, hardware
from stridewise_kernels.cuda.access import Packet, Walk, evaluate_each, shifted, walk_for
from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.groups import Group, Shares
from stridewise_kernels.cuda.hardware import THREADS, load, moved, store
from stridewise_kernels.cuda.launch import ENOUGH_THREADS, by_alignment, formats_of, launcher, with_workspace
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, int64, uint32
from stridewise_kernels.expr import MEMORY, Expr
from stridewise_kernels.plan.axes import Axis, ceil_div, size_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, SHORT_AXIS
from stridewise_kernels.plan.reduce import Reduction
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast, widen
from stridewise_kernels.scalar.reducers import Reducer, State, reducer_for
from stridewise_kernels.scalar.value import Number, Value, lesser, select

_HUGE = 1 << 30
_MOST_STATE_WORDS = 16  # for all the results of a thread
_MOST_UNROLLED_COST = 192
_LEAST_CHUNK_STEPS = 4  # so that partial results are a small share of the traffic


class Spec(NamedTuple):
    name: str
    expr: Expr
    is_huge: bool
    walk: Walk
    is_outer: bool
    unroll: int  # packets absorbed at once
    is_partial: bool  # whether the output takes states rather than results


class MergeSpec(NamedTuple):
    name: str
    dtype: DType
    is_huge: bool
    result: DType


class Work(NamedTuple):
    offsets: tuple[Integer, ...]
    kept: Nest
    reduced: Nest
    count: Integer
    divisor: Any
    shares: Shares
    grid: Nest


def _state_words(reducer: Reducer) -> int:
    return sum(hardware.count_words(dtype) for dtype, _ in reducer.start)


def reduce_groups(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    reducer, shares = reducer_for(spec.name, spec.expr[-1].dtype, spec.is_huge), work.shares
    across, along = (spec.walk, spec.walk.narrow) if spec.is_outer else (spec.walk.narrow, spec.walk)
    share, members = groups.share_of_thread(shares, work.grid), shares.group.members
    pointers = shifted(across, arguments, work.offsets)
    results = Packet(across, work.kept, share.line * across.width)
    line = pointers if spec.is_outer else shifted(across, pointers, locate(work.kept, share.line))

    def absorb(walk: Walk, firsts: Sequence[Value], states: Sequence[State]) -> list[State]:
        """Takes in the packets that start at these positions."""
        if spec.is_outer:
            inputs = [results.read_inputs(shifted(walk, line, locate(work.reduced, at))) for at in firsts]
        else:
            inputs = [Packet(walk, work.reduced, at).read_inputs(line) for at in firsts]
        values: list[Number] = [widen(x) for packet in inputs for x in evaluate_each(spec.expr, packet)]
        counted = range(walk.width * reducer.needs_positions)
        positions = [(at + j).to(reducer.start[-1][0]) for at in firsts for j in counted]
        return [reducer.absorb(state, values[i :: len(states)], positions) for i, state in enumerate(states)]

    def sweep(walk: Walk, unroll: int, start: Value, stop: Value, states: Any) -> tuple[Value, Any]:
        step = members * walk.width
        last = stop - (unroll - 1) * step - (walk.width - 1)
        return loop(
            start,
            last,
            unroll * step,
            lambda at, s: absorb(walk, [at + i * step for i in range(unroll)], s),
            states,
        )

    begin = share.chunk * shares.chunk_length
    end = select(share.is_real, lesser(begin + shares.chunk_length, work.count), 0)
    at, states = sweep(
        along, spec.unroll, begin + share.member * along.width, end, [reducer.identity(1)] * across.width
    )
    if spec.unroll > 1:
        _, states = sweep(along, 1, at, end, states)
    if along.width > 1:
        _, states = sweep(along.narrow, 1, (end & -along.width) + share.member, end, states)
    states = groups.fold(shares.group, lambda a, b: list(map(reducer.merge, a, b)), states)

    with when(share.is_real & (share.member == 0)):
        if spec.is_partial:
            for i, state in enumerate(states):
                result = (share.line * across.width + i).to(int64)
                slot = result * shares.chunks.to(int64) + share.chunk.to(int64)
                for j, word in enumerate(hardware.to_words(state)):
                    store(arguments[0] + 4 * (slot * _state_words(reducer) + j), [word])
        else:
            dtype = across.accesses[0].dtype
            results.write(0, pointers[0], [cast(reducer.finish(s, work.divisor), dtype) for s in states])


def merge_chunks(spec: MergeSpec, arguments: Sequence[Value], work: Work) -> None:
    """The arguments are the output and the states, of which each result has `count` in a row."""
    reducer, (out, states) = reducer_for(spec.name, spec.dtype, spec.is_huge), arguments
    share, words = groups.share_of_thread(work.shares, work.grid), _state_words(reducer)

    def take(chunk: Value, state: State) -> State:
        at = states + 4 * words * (share.line.to(int64) * work.count.to(int64) + chunk.to(int64))
        return reducer.merge(
            state, hardware.from_words([load(at + 4 * j, uint32)[0] for j in range(words)], state)
        )

    _, state = loop(share.member, work.count, work.shares.group.members, take, reducer.identity(1))
    state = groups.fold(work.shares.group, reducer.merge, state)
    with when(share.is_real & (share.member == 0)):
        result = cast(reducer.finish(state, work.divisor), spec.result)
        store(moved(out, locate(work.kept, share.line)[0]), [result])


def _reducer(plan: Reduction) -> Reducer:
    return reducer_for(plan.name, plan.expr[-1].dtype, plan.count >= _HUGE)


def _is_plain(plan: Reduction) -> bool:
    """Whether threads take one value at a time."""
    return plan.size < LEAST_SPECIALISED_SIZE or _reducer(plan).is_in_order


def _leading_width(plan: Reduction) -> int:
    return 1 if _is_plain(plan) else hardware.WIDEST_ACCESS // plan.operands[plan.leader].dtype.size


def _unroll_for(plan: Reduction, width: int) -> int:
    """Up to 64 bytes of loads in flight for each thread."""
    cost = width * (expressions.cost(plan.expr) + _reducer(plan).cost)
    loaded = width * sum(x.dtype.size for x in plan.operands[1:] if x.op == MEMORY)
    most = min(64 // max(loaded, 1), _MOST_UNROLLED_COST // cost, 32 // width, 8)
    return 1 if _is_plain(plan) else 1 << max(most, 1).bit_length() - 1


def _merger(device: Runtime, plan: Reduction, chunks: int) -> Run:
    kept = nest_of([Axis(size, strides[:1]) for size, strides in plan.kept], 2)
    shares = Shares(groups.group_along(size_of(kept), ceil_div(chunks, 4)), size_of(kept), 1, chunks)
    work = Work(
        (0,), kept, nest_of([Axis(1, (0,))]), chunks, float(plan.divisor), shares, groups.grid_for(shares)
    )
    spec = MergeSpec(plan.name, plan.expr[-1].dtype, plan.count >= _HUGE, plan.operands[0].dtype)
    return launcher(device, merge_chunks, spec, "qq", work, size_of(work.grid))


def _launch(device: Runtime, plan: Reduction, walk: Walk, is_outer: bool, unroll: int, group: Group) -> Run:
    reducer, results = _reducer(plan), size_of(plan.kept)
    lines, chunks = results // walk.width if is_outer else results, 1
    stride = group.members * unroll * (1 if is_outer else walk.width)
    if reducer.is_in_order:
        group = groups.group_of(1)
    else:
        threads = ceil_div(lines * group.members, THREADS) * THREADS
        chunks = max(min(ENOUGH_THREADS // threads, plan.count // (stride * _LEAST_CHUNK_STEPS)), 1)
    chunk_length = ceil_div(plan.count, chunks * stride) * stride
    shares = Shares(group, lines, ceil_div(plan.count, chunk_length), chunk_length)
    least, is_partial = 2 if plan.size < LEAST_SPECIALISED_SIZE else 1, shares.chunks > 1
    kept, reduced, grid = nest_of(plan.kept, 2), nest_of(plan.reduced, least), groups.grid_for(shares)
    work = Work(plan.offsets, kept, reduced, plan.count, float(plan.divisor), shares, grid)

    def for_alignment(misaligned: frozenset[int]) -> Run:
        narrowed = walk.without_alignment(misaligned)
        spec = Spec(plan.name, plan.expr, plan.count >= _HUGE, narrowed, is_outer, unroll, is_partial)
        return launcher(device, reduce_groups, spec, formats_of(plan.operands), work, size_of(grid))

    first = by_alignment(walk.alignments(plan.offsets), for_alignment)
    if not is_partial:
        return first
    second = _merger(device, plan, shares.chunks)

    def run_both(states: int, out: int, *inputs: float) -> int:
        first(states, *inputs)
        return second(out, states)

    return with_workspace(device, 4 * _state_words(reducer) * results * shares.chunks, run_both)


def prepare_inner(device: Runtime, plan: Reduction) -> Run:
    width = _leading_width(plan)
    walk = walk_for(plan.operands, plan.reduced, width, plan.kept)
    walk = walk if walk.accesses[plan.leader].is_wide and plan.count >= width else walk.narrow
    unroll = _unroll_for(plan, walk.width)
    group = groups.group_along(size_of(plan.kept), max(plan.count // (walk.width * unroll), 1))
    return _launch(device, plan, walk, False, unroll, group)


def prepare_outer(device: Runtime, plan: Reduction) -> Run:
    is_short, columns = plan.count <= SHORT_AXIS and not _is_plain(plan), plan.kept[0].size
    room = 1 << (_MOST_STATE_WORDS // _state_words(_reducer(plan))).bit_length() - 1
    width = min(_leading_width(plan), room, 4 if is_short else room)
    walk = walk_for(plan.operands, plan.kept, width, plan.reduced)
    if columns % width or not (is_short or walk.accesses[plan.leader].is_wide):
        walk = walk.narrow
    unroll = plan.count if is_short else _unroll_for(plan, walk.width)
    group = groups.group_across(
        size_of(plan.kept) // walk.width, columns // walk.width, max(plan.count // unroll, 1)
    )
    return _launch(device, plan, walk, True, unroll, group)

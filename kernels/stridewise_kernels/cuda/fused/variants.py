"""The GPU's variants of the fused kernel, which differ in where a group's members sit."""

from __future__ import annotations

from functools import partial

from stridewise_kernels.cuda import groups
from stridewise_kernels.cuda.access import Walk, walk_for
from stridewise_kernels.cuda.fused.kernel import Spec, Work, fuse_rows, state_words
from stridewise_kernels.cuda.groups import Group, Shares
from stridewise_kernels.cuda.hardware import THREADS, WIDEST_ACCESS
from stridewise_kernels.cuda.launch import ENOUGH_THREADS, by_alignment, formats_of, launcher, with_workspace
from stridewise_kernels.cuda.records import nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.expr import MEMORY, STORE, cost
from stridewise_kernels.plan import fused as layouts
from stridewise_kernels.plan.axes import ceil_div, size_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE
from stridewise_kernels.plan.fused import Fused, scopes_of
from stridewise_kernels.plan.stages import Scope, schedule
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.bundle import HUGE, Bundle

_BYTES_IN_FLIGHT = 64  # for each thread
_MOST_UNROLLED_COST = 384
_LEAST_CHUNK_STEPS = 4  # so that partial results are a small share of the traffic


def _walk(plan: Fused, width: int) -> Walk:
    operands = [x._replace(op=MEMORY) if x.op == STORE else x for x in plan.operands]
    walk = walk_for(operands, plan.reduced, width, plan.kept)
    is_wide = walk.accesses[plan.leader].is_wide and plan.count >= width
    return walk if is_wide and plan.size >= LEAST_SPECIALISED_SIZE else walk.narrow


def _unroll_for(plan: Fused, width: int) -> int:
    scoped = zip(plan.operands, scopes_of(plan), strict=True)
    loaded = width * sum(x.dtype.size for x, scope in scoped if x.op == MEMORY and scope == Scope.ELEMENT)
    most = min(
        _BYTES_IN_FLIGHT // max(loaded, 1), _MOST_UNROLLED_COST // (width * cost(plan.expr)), 16 // width, 8
    )
    is_plain = plan.size < LEAST_SPECIALISED_SIZE or layouts.is_in_order(plan)
    return 1 if is_plain else 1 << max(most, 1).bit_length() - 1


def _launch(device: Runtime, plan: Fused, walk: Walk, unroll: int, group: Group) -> Run:
    scopes, rows, is_huge = scopes_of(plan), size_of(plan.kept), plan.count >= HUGE
    stages = schedule(plan.expr, scopes, False)
    words = sum(state_words(Bundle(plan.expr, stage.reductions, is_huge)) for stage in stages.passes)
    is_elementwise = not words and not stages.rows[-1].stores
    stride = group.members * unroll * walk.width
    if layouts.is_in_order(plan):
        group, chunks = groups.group_of(1), 1
    elif is_elementwise:
        chunks = ceil_div(plan.count, stride)
    else:
        threads, steps = ceil_div(rows * group.members, THREADS) * THREADS, plan.count // stride
        chunks = min(ENOUGH_THREADS // threads, steps // (_LEAST_CHUNK_STEPS * max(len(stages.passes), 1)))
        if len(stages.passes) > 1:  # each chunk merges all the chunks' states, which must not outweigh it
            chunks = min(chunks, int((plan.count / _LEAST_CHUNK_STEPS) ** 0.5))
    chunk_length = ceil_div(plan.count, max(chunks, 1) * stride) * stride
    shares = Shares(group, rows, ceil_div(plan.count, chunk_length), chunk_length)
    nests = nest_of(plan.kept, 2), nest_of(plan.reduced, 2 if plan.size < LEAST_SPECIALISED_SIZE else 1)
    formats = formats_of([plan.operands[plan.arguments.index(i)] for i in range(len(plan.operands))])

    def step(level: int | None, own: Shares) -> Run:
        work = Work(plan.offsets, *nests, plan.count, shares.chunks, own, groups.grid_for(own))

        def for_alignment(misaligned: frozenset[int]) -> Run:
            narrowed = walk.without_alignment({plan.arguments.index(i) for i in misaligned})
            spec = Spec(plan.expr, plan.arguments, scopes, narrowed, unroll, is_huge, level)
            return launcher(
                device, fuse_rows, spec, formats + "q" * (level is not None), work, size_of(work.grid)
            )

        needs = [
            need._replace(operand=plan.arguments[need.operand]) for need in walk.alignments(plan.offsets)
        ]
        return by_alignment(needs, for_alignment)

    if shares.chunks == 1 or is_elementwise:
        return step(None, shares)
    steps_in_turn = [step(level, shares) for level in range(len(stages.passes))]
    if stages.rows[-1].stores:
        merging = groups.group_along(rows, ceil_div(shares.chunks, 4))
        steps_in_turn.append(step(len(stages.passes), Shares(merging, rows, 1, plan.count)))

    def run_steps(workspace: int, *arguments: float) -> int:
        for run in steps_in_turn:
            run(*arguments, workspace)
        return 0

    return with_workspace(device, 4 * max(words, 1) * rows * shares.chunks, run_steps)


def _prepare(is_across: bool, device: Runtime, plan: Fused) -> Run:
    is_plain = is_across or layouts.is_in_order(plan)
    walk = _walk(plan, 1 if is_plain else WIDEST_ACCESS // plan.operands[plan.leader].dtype.size)
    unroll, rows = _unroll_for(plan, walk.width), size_of(plan.kept)
    steps = max(plan.count // (walk.width * unroll), 1)
    group = (
        groups.group_across(rows, plan.kept[0].size, steps) if is_across else groups.group_along(rows, steps)
    )
    return _launch(device, plan, walk, unroll, group)


VARIANTS = {
    "fused": [
        ("across", layouts.side_by_side, partial(_prepare, True)),
        ("along", layouts.end_to_end, partial(_prepare, False)),
    ]
}

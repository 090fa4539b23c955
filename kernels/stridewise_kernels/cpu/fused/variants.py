"""The CPU's variants of the fused kernel: when each applies, and how large its tiles are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu import caches
from stridewise_kernels.cpu.fused import across, along, pairs, short, staggered
from stridewise_kernels.cpu.fused.launch import MOST_CHUNKS, ROW_MULTIPLE, ROW_TIME, Problem, bytes_of
from stridewise_kernels.cpu.fused.tile import HOME_BYTES, KEPT_BYTES, PACKED_BYTES, Spec
from stridewise_kernels.cpu.thread_count import get_num_threads
from stridewise_kernels.cpu.threads import TASK_TIME
from stridewise_kernels.expr import CARRY, MEMORY, POSITION, STORE, cost
from stridewise_kernels.plan import fused as layouts
from stridewise_kernels.plan.axes import ceil_div, even_block, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.fused import Fused, scopes_of
from stridewise_kernels.plan.stages import Scope
from stridewise_kernels.registry import Run

_FIRST_CACHE_BYTES, _SECOND_CACHE_BYTES = 16 << 10, 256 << 10  # what a tile may take of each
_ALONG_TILE_BYTES = 96 << 10  # several rows hide the wait for a fold, which matters more than the first cache
_MOST_SHORT_COST = 640
_LEAST_CHUNK = 128
_NEAR, _FAR = 1024, 4096  # bytes ahead to prefetch
_LEAST_TURNED_ROWS = 1024
_STAGGERED_ROWS = 96  # in a tile, which wastes a few rows' work at each end
_LEAST_STAGGERED, _MOST_STAGGERED_BYTES = 128, 6 << 10  # of a row, several of which share the first cache
_MOST_STAGGERED_PASSES = 4


def _padded(length: int) -> int:
    """With room for a last whole vector, and such that planes fall in different cache sets."""
    return (ceil_div(length, 16) + 1 | 1) * 16


def _moving(plan: Fused) -> list[int]:
    """The operands that change both along a row and from one row to the next."""
    scopes, rows = scopes_of(plan), plan.kept[0]
    return [i for i, scope in enumerate(scopes) if scope == Scope.ELEMENT and rows.strides[i]]


def _streams(problem: Problem) -> bool:
    """For elementwise work that outgrows the caches. Results that bypass them leave room for the leaves."""
    plan = problem.plan
    touched = plan.size * problem.element_bytes
    return problem.is_elementwise and plan.count >= _FAR and touched >= 1.5 * caches.shared_bytes()


def _prepare_along(plan: Fused) -> Run:
    problem, (rows, run) = Problem(plan, plan.reduced[0]), (plan.kept[0], plan.reduced[0])
    lanes, passes = problem.lanes, len(problem.bundles)
    problem.row_time += ROW_TIME * passes * size_of(plan.reduced[1:])
    row_bytes = plan.count * (problem.element_bytes + problem.kept_bytes)
    most = min(_ALONG_TILE_BYTES // row_bytes if passes > 1 else lanes, int(4 * TASK_TIME / problem.row_time))
    are_interleaved = 0 < abs(rows.strides[plan.leader]) < abs(run.strides[plan.leader])
    tile_rows = min(lanes if are_interleaved else max(most, 1), lanes, rows.size)
    chunks, pitch = problem.chunks(tile_rows, 8 * _LEAST_CHUNK), _padded(plan.count)
    if are_interleaved and chunks > 1:  # the rows of a chunk read the same lines, which must stay in cache
        chunks = min(max(chunks, row_bytes * rows.size // _SECOND_CACHE_BYTES), MOST_CHUNKS)
    keeps = chunks == 1 and tile_rows * pitch * problem.kept_bytes <= KEPT_BYTES
    spec = problem.spec(problem.unrolling, 1, keeps)._replace(streams=_streams(problem))
    sizes = {
        "width": lanes,
        "state_width": lanes * tile_rows,
        "kept_width": tile_rows * pitch,
        "pitch": pitch,
    }
    ahead = [_FAR] * len(plan.operands)
    if passes > 1 and chunks == 1 and row_bytes <= 4 * _SECOND_CACHE_BYTES:
        # The next tile, and this one's results.
        ahead = [
            (x.op != STORE) * max(tile_rows * step, _FAR)
            for x, step in zip(plan.operands, rows.strides, strict=True)
        ]
    return problem.launch(along.build, spec, chunks, tile_rows=tile_rows, span=0, ahead=tuple(ahead), **sizes)


def _staggered(plan: Fused) -> str | None:
    if len(plan.reduced) > 1 or plan.kept[0].size < 2 * _STAGGERED_ROWS or plan.count < _LEAST_STAGGERED:
        return None
    problem = Problem(plan, plan.reduced[0])
    fits = plan.count * max((a.dtype.size for a in problem.moved), default=0) <= _MOST_STAGGERED_BYTES
    are_dense = all(a.kind == MEMORY and a.step == 1 for a in problem.moved)
    may_not_end = any(node.op == CARRY for node in plan.expr)  # on what the first steps find in scratch
    if 1 < len(problem.bundles) <= _MOST_STAGGERED_PASSES and fits and are_dense and not may_not_end:
        return f"many rows of {plan.count} elements take several passes, which share a loop on different rows"
    return None


def _prepare_staggered(plan: Fused) -> Run:
    problem, pitch = Problem(plan, plan.reduced[0]), _padded(plan.count)
    # A second row between passes hides the wait for a fold, but takes more of the first cache.
    lag = 2 if problem.kept_bytes or plan.count < 2 * _LEAST_STAGGERED else 1
    spec = problem.spec(problem.unrolling, 1, True)._replace(dense=tuple(_moving(plan)), lag=lag)
    share = ceil_div(size_of(plan.kept), 2 * get_num_threads())  # the tiles' size changes no bit
    tile_rows = even_block(plan.kept[0].size, min(max(share, _STAGGERED_ROWS // 6), _STAGGERED_ROWS))
    kept_width = staggered.kept_rows(spec) * pitch
    if kept_width * (problem.kept_bytes + problem.element_bytes) > KEPT_BYTES:
        return _prepare_along(plan)
    width = _padded(tile_rows + 2 * lag * len(problem.bundles))
    sizes = {"width": width, "state_width": 0, "kept_width": kept_width, "pitch": pitch}
    ahead = (2 * _NEAR,) * len(plan.operands)
    return problem.launch(staggered.build, spec, 1, tile_rows=tile_rows, span=0, ahead=ahead, **sizes)


def _launch_across(
    problem: Problem, build: Callable[[Spec], Any], spec: Spec, most_rows: int, span: int
) -> Run:
    plan = problem.plan
    multiple = ROW_MULTIPLE if plan.siblings == 1 else math.lcm(plan.siblings, 4)
    room = HOME_BYTES // (problem.value_bytes + problem.state_bytes + 1) - 2 * multiple
    tile_rows = even_block(plan.kept[0].size, max(min(most_rows, room), ROW_MULTIPLE), multiple)
    chunks, width = problem.chunks(tile_rows, _LEAST_CHUNK), _padded(min(tile_rows, plan.kept[0].size))
    kept_width = width * ceil_div(plan.count, 16) * 16
    if build is across.build and (chunks > 1 or kept_width * problem.kept_bytes > KEPT_BYTES):
        spec = spec._replace(keeps=False)
    sizes = {"width": width, "state_width": width, "kept_width": kept_width, "pitch": width}
    is_wide = width * plan.operands[plan.leader].dtype.size >= _FAR  # else the next span is what comes next
    ahead = tuple(_NEAR if is_wide else max(span * step, _FAR) for step in plan.reduced[0].strides)
    if build is pairs.build:
        ahead = tuple(2 * step for step in plan.kept[1].strides)
    return problem.launch(build, spec, chunks, tile_rows=tile_rows, span=span, ahead=ahead, **sizes)


def _packed_bytes(plan: Fused, packed: tuple[int, ...]) -> int:
    """For each row, in whole squares."""
    return ceil_div(plan.count, 16) * 16 * bytes_of(plan.operands[i].dtype for i in packed)


def _can_pack(plan: Fused, packed: tuple[int, ...]) -> bool:
    fits = 0 < _packed_bytes(plan, packed) * _padded(2 * ROW_MULTIPLE) <= PACKED_BYTES
    return fits and len(plan.reduced) == 1 and all(plan.operands[i].op != POSITION for i in packed)


def _side_by_side(plan: Fused) -> str | None:
    if layouts.is_in_order(plan):
        return "a complex product takes its factors in order, so each lane takes a row"
    return layouts.side_by_side(plan)


def _prepare_across(plan: Fused, packed: tuple[int, ...] = ()) -> Run:
    problem = Problem(plan, plan.kept[0], packed)
    vectors, depth = problem.unrolling, 1
    if any(bundle.cost > 4 * len(bundle.reducers) or len(bundle.reducers) > 3 for bundle in problem.bundles):
        vectors, depth = 1, vectors  # a large state is better updated less often
    most_rows = _FIRST_CACHE_BYTES // problem.element_bytes
    cached_rows = _SECOND_CACHE_BYTES // (plan.count * (problem.element_bytes + problem.kept_bytes))
    if packed:
        most_rows = _FIRST_CACHE_BYTES // _packed_bytes(plan, packed)
    elif len(problem.bundles) > 1 and cached_rows >= ROW_MULTIPLE // 4:
        most_rows = min(most_rows, cached_rows)
    elif plan.count < 4 * _LEAST_CHUNK:  # too few elements to cut, so make more tiles
        most_rows = max(most_rows // 8, min(most_rows, int(TASK_TIME / problem.row_time)))
    # Elements a multiple of 2 KiB apart compete for cache sets.
    span = 16 if packed or plan.reduced[0].strides[plan.leader] % 2048 else 8
    return _launch_across(problem, across.build, problem.spec(vectors, depth, True), most_rows, span)


def _is_short(plan: Fused) -> bool:
    return (
        plan.count <= SHORT_AXIS
        and len(plan.reduced) == 1
        and cost(plan.expr) * plan.count <= _MOST_SHORT_COST
    )


def _short(plan: Fused) -> str | None:
    if _is_short(plan) and plan.kept[0].size >= SHORT_AXIS:
        return f"rows have only {plan.count} elements, so each lane holds a row"
    return None


def _prepare_short(plan: Fused, packed: tuple[int, ...] = ()) -> Run:
    problem, rows, run = Problem(plan, plan.kept[0], packed), plan.kept[0], plan.reduced[0]
    dense = tuple(
        i
        for i, (kind, dtype, _) in enumerate(problem.accesses)
        if kind == MEMORY and run.strides[i] == dtype.size and rows.strides[i] == run.size * dtype.size
    )
    most_rows = (
        _FIRST_CACHE_BYTES // _packed_bytes(plan, packed) if packed else int(TASK_TIME / problem.row_time)
    )
    spec = problem.spec(1, plan.count, True)._replace(dense=dense)
    return _launch_across(problem, short.build, spec, most_rows, 0)


def _pairing(plan: Fused) -> tuple[Fused, tuple[int, ...]] | None:
    """An order of the kept axes in which any operand scattered along the first ignores the second."""
    first, second, *others = plan.kept
    out = max(i for i, operand in enumerate(plan.operands) if operand.op == STORE)
    for rows, lines in sorted(
        [(first, second), (second, first)], key=lambda order: abs(order[0].strides[out])
    ):
        if rows.size >= 12 and lines.size >= max(4, plan.count // 16):
            ordered = plan._replace(kept=[rows, lines, *others])
            packed = tuple(i for i in _moving(ordered) if not lines.strides[i])
            are_dense = (
                i in packed or rows.strides[i] == plan.operands[i].dtype.size for i in _moving(ordered)
            )
            if all(are_dense) and _can_pack(ordered, packed):
                return ordered, packed
    return None


def _pairs(plan: Fused) -> str | None:
    if plan.kept[1].size > 1 and layouts.reduces(plan) and _pairing(plan):
        return "each row of one operand meets many of another, so it is packed with a row in each lane"
    return None


def _prepare_pairs(plan: Fused) -> Run:
    plan, packed = _pairing(plan) or (plan, ())
    if _is_short(plan):
        return _prepare_short(plan, packed)
    problem = Problem(plan, plan.kept[0], packed)
    if len(problem.bundles) > 1 or problem.schedule.passes[0].stores:
        return _prepare_across(plan, packed)
    spec = problem.spec(problem.unrolling, 1, False)._replace(is_one_span=plan.count <= pairs.SPAN)
    return _launch_across(problem, pairs.build, spec, _FIRST_CACHE_BYTES // _packed_bytes(plan, packed), 0)


def _longest_turned_row(plan: Fused) -> int:
    """Turning costs by the operands' bytes, and saves folding the states. Stores must be turned back."""
    problem = Problem(plan, plan.kept[0])
    passes = problem.schedule.passes
    if any(stage.stores for stage in passes):
        return 16 * len(passes)
    state_bytes = sum(bytes_of(bundle.dtypes) for bundle in problem.bundles)
    element_bytes = max(problem.element_bytes, 4)
    for_any_state = min(32, 192 // element_bytes) // max(len(_moving(plan)), 1)
    return max(16 * len(passes), for_any_state, 12 * state_bytes // element_bytes)


def _turned(plan: Fused) -> str | None:
    if plan.kept[0].size < _LEAST_TURNED_ROWS or not layouts.reduces(plan):
        return None
    moving = tuple(_moving(plan))
    are_dense = all(plan.reduced[0].strides[i] == plan.operands[i].dtype.size for i in moving)
    if are_dense and _can_pack(plan, moving) and plan.count <= _longest_turned_row(plan):
        return f"rows have only {plan.count} elements, so blocks of them are turned to put a row in each lane"
    return None


def _grouped(plan: Fused) -> str | None:
    if layouts.as_siblings(plan):
        return "the runs of neighbouring rows alternate, so lanes span several rows"
    return None


VARIANTS = {
    "fused": [
        ("pairs", _pairs, _prepare_pairs),
        ("short", _short, _prepare_short),
        ("grouped", _grouped, lambda plan: _prepare_across(layouts.as_siblings(plan) or plan)),
        ("across", _side_by_side, _prepare_across),
        ("turned", _turned, lambda plan: _prepare_across(plan, tuple(_moving(plan)))),
        ("staggered", _staggered, _prepare_staggered),
        ("along", layouts.end_to_end, _prepare_along),
    ]
}

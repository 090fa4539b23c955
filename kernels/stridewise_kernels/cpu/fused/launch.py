"""Sizes a form's tiles, and cuts rows into chunks where they are too few to share out.

Only the cut into chunks orders a sum, and it depends on shape alone, so the thread count changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.access import Access, access_for, nanoseconds_to_move
from stridewise_kernels.cpu.blocks import grid_for, grid_launcher
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.fused import across, along, short
from stridewise_kernels.cpu.fused.tile import HOME_BYTES, KEPT_BYTES, PACKED_BYTES, Detail, Spec, saved_by
from stridewise_kernels.dtypes import DType, float32
from stridewise_kernels.expr import MEMORY, STORE, cost
from stridewise_kernels.jit import target
from stridewise_kernels.plan import fused as layouts
from stridewise_kernels.plan.axes import Axis, ceil_div, even_block, size_of
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.fused import Fused, scopes_of
from stridewise_kernels.plan.stages import Scope, schedule
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.bundle import HUGE, Bundle

_ALL_STEPS = -1
_ROW_MULTIPLE = 64  # a whole number of the widest steps
_FIRST_CACHE_BYTES, _SECOND_CACHE_BYTES = 16 << 10, 256 << 10  # what a tile may take of each
_MOST_UNROLLED_COST, _MOST_SHORT_COST = 200, 640
_MOST_CHUNKS, _LEAST_CHUNK = 4096, 128
_STEP_TIME = 10_000  # nanoseconds of work that repay the launches of a step
_ROW_TIME = 2.0
_LEAST_PACKED_LINES = 256  # in a block, to repay its packing


def _bytes(dtypes: Iterable[DType]) -> int:
    return sum(dtype.size for dtype in dtypes)


class _Problem:
    """A plan whose elements' vectors follow `axis`."""

    def __init__(self, plan: Fused, axis: Axis, packed: tuple[int, ...] = ()) -> None:
        self.plan, self.scopes, self.packed = plan, scopes_of(plan), packed
        self.schedule = schedule(plan.expr, self.scopes, True)
        passes = self.schedule.passes
        self.bundles = [Bundle(plan.expr, stage.reductions, plan.count >= HUGE) for stage in passes]
        self.accesses = tuple(self._access(i, axis) for i in range(len(plan.operands)))
        varying = [i for i, scope in enumerate(self.schedule.scopes) if scope == Scope.ELEMENT]
        widest = max([float32, *(plan.expr[i].dtype.real for i in varying)], key=lambda dtype: dtype.size)
        self.lanes = target.current().lanes(widest)
        self.moved = [
            a for a, scope in zip(self.accesses, self.scopes, strict=True) if scope == Scope.ELEMENT
        ]
        self.element_bytes = max(_bytes(access.dtype for access in self.moved if access.step != 0), 1)
        self.kept_bytes = _bytes(saved_by(plan.expr, passes).values())
        self.value_bytes = _bytes(saved_by(plan.expr, self.schedule.rows).values())
        self.state_bytes = max((_bytes(bundle.dtypes) for bundle in self.bundles), default=0)
        self.pass_cost = max((stage.cost for stage in passes), default=1)
        instructions = sum(stage.cost for stage in passes) + sum(bundle.cost for bundle in self.bundles)
        self.element_time = instructions * threads.INSTRUCTION_TIME / self.lanes + nanoseconds_to_move(
            [a for i, a in enumerate(self.accesses) if self.scopes[i] == Scope.ELEMENT and i not in packed]
        )
        row_instructions = sum(stage.cost for stage in self.schedule.rows) + 1
        self.row_time = (
            plan.count * self.element_time + row_instructions * threads.INSTRUCTION_TIME / self.lanes
        )

    def _access(self, i: int, axis: Axis) -> Access:
        operand = self.plan.operands[i]
        stride = (axis if self.scopes[i] == Scope.ELEMENT else self.plan.kept[0]).strides[i]
        if operand.op != STORE:
            return access_for(operand, stride, shuffles=True)
        return access_for(operand._replace(op=MEMORY), stride or operand.dtype.size, shuffles=False)

    @property
    def unrolling(self) -> int:
        """Vectors in a step: enough to hide latency, while the code stays small."""
        is_gathered = any(
            a.is_gathered for i, a in enumerate(self.accesses) if a in self.moved and i not in self.packed
        )
        most = min(_MOST_UNROLLED_COST // self.pass_cost, target.current().registers // 8)
        return 1 if is_gathered else 1 << max(most, 1).bit_length() - 1

    def spec(self, vectors: int, depth: int, keeps: bool) -> Spec:
        plan = self.plan
        shape = self.lanes, vectors, depth, keeps and self.kept_bytes > 0
        return Spec(
            plan.expr,
            plan.arguments,
            self.scopes,
            self.accesses,
            *shape,
            plan.count >= HUGE,
            len(plan.reduced) > 1,
            self.packed,
        )

    def tiles(self, tile_rows: int) -> int:
        return ceil_div(self.plan.kept[0].size, tile_rows) * size_of(self.plan.kept[1:])

    def chunks(self, tile_rows: int, least_length: int) -> int:
        """A power of two, which divides evenly among the usual numbers of threads."""
        plan, passes, tiles = self.plan, len(self.bundles), self.tiles(tile_rows)
        time = self.row_time * min(tile_rows, plan.kept[0].size)
        if self.packed or not passes or any(bundle.is_in_order for bundle in self.bundles):
            return 1
        if self.is_elementwise:
            wanted = time / threads.TASK_TIME
        else:  # chunks of several passes lose the cache, so they are a last resort
            is_worth_it = tiles < (32 if passes == 1 else 4) and time * tiles > _STEP_TIME * passes**2
            wanted = min(64 // tiles, time / threads.TASK_TIME / passes) * is_worth_it
            wanted = min(max(wanted, time / threads.SLICE_TIME), _MOST_CHUNKS)
        return 1 << max(min(int(wanted), plan.count // least_length), 1).bit_length() - 1

    @property
    def is_elementwise(self) -> bool:
        return not self.state_bytes and not self.schedule.rows[-1].stores

    def launch(self, build: Callable[[Spec], Any], spec: Spec, chunks: int, **sizes: int) -> Run:
        """`sizes` are the fields of `Detail` that depend on the form."""
        plan, tile_rows, (run, *outer) = self.plan, sizes["tile_rows"], self.plan.reduced
        chunk_length = even_block(plan.count, ceil_div(plan.count, chunks), _ROW_MULTIPLE)
        chunks = ceil_div(plan.count, chunk_length)
        (rows, lines), time = plan.kept[:2], self.row_time / chunks
        if chunks > 1:
            block = 1, tile_rows
        elif self.packed:
            block = (
                even_block(lines.size, max(int(threads.TASK_TIME / time / tile_rows), _LEAST_PACKED_LINES)),
                tile_rows,
            )
        else:
            block_rows = even_block(rows.size, int(threads.TASK_TIME / time), tile_rows)
            block = even_block(lines.size, int(threads.TASK_TIME / time / rows.size)), block_rows
        chunk_axis = Axis(chunks, (0,) * len(plan.operands))
        grid = grid_for([*plan.kept, chunk_axis], plan.offsets, block, time)
        detail = Detail(
            steps=_ALL_STEPS,
            elements=plan.count,
            chunk_length=chunk_length,
            chunks=1,
            tiles=grid[0].blocks // chunks,
            values_bytes=self.value_bytes * sizes["width"],
            states_bytes=self.state_bytes * sizes["state_width"],
            home_bytes=0,
            run_length=run.size,
            run_strides=run.strides,
            nest=outer,
            **sizes,
        )
        if chunks == 1 or self.is_elementwise:
            return grid_launcher(build, spec, *grid, detail)
        home_bytes = detail.values_bytes + chunks * detail.states_bytes + _ROW_MULTIPLE
        detail = detail._replace(chunks=chunks, home_bytes=home_bytes)
        row_grid = grid_for(plan.kept, plan.offsets, block, chunks * _ROW_TIME / self.lanes)
        pass_grid = grid[0], grid[1] / len(self.bundles)
        steps = [
            grid_launcher(
                build, spec, *(pass_grid if step % 2 else row_grid), detail._replace(steps=1 << step)
            )
            for step in range(2 * len(self.bundles) + 1)
            if step % 2 or self.schedule.rows[step // 2].saved or self.schedule.rows[step // 2].stores
        ]

        def run_steps(workspace: int, *arguments: float) -> int:
            for step in steps:
                step(*arguments, workspace)
            return 0

        return with_workspace(home_bytes * detail.tiles, run_steps)


def _padded(length: int) -> int:
    """With room for a last whole vector, and such that planes fall in different cache sets."""
    return (ceil_div(length, 16) + 1 | 1) * 16


def prepare_along(plan: Fused) -> Run:
    problem = _Problem(plan, plan.reduced[0])
    lanes, passes = problem.lanes, len(problem.bundles)
    problem.row_time += _ROW_TIME * passes * size_of(plan.reduced[1:])
    row_bytes = plan.count * (problem.element_bytes + problem.kept_bytes)
    most = _FIRST_CACHE_BYTES // row_bytes if passes > 1 else int(4 * threads.TASK_TIME / problem.row_time)
    are_interleaved = 0 < abs(plan.kept[0].strides[plan.leader]) < abs(plan.reduced[0].strides[plan.leader])
    tile_rows = lanes if are_interleaved else max(min(most, lanes), 1)
    chunks, pitch = problem.chunks(tile_rows, 8 * _LEAST_CHUNK), _padded(plan.count)
    if are_interleaved and chunks > 1:  # the rows of a chunk read the same lines, which must stay in cache
        chunks = min(max(chunks, row_bytes * plan.kept[0].size // _SECOND_CACHE_BYTES), _MOST_CHUNKS)
    keeps = chunks == 1 and tile_rows * pitch * problem.kept_bytes <= KEPT_BYTES
    return problem.launch(
        along.build,
        problem.spec(problem.unrolling, 1, keeps),
        chunks,
        tile_rows=tile_rows,
        width=lanes,
        state_width=lanes * min(tile_rows, plan.kept[0].size),
        kept_width=tile_rows * pitch,
        pitch=pitch,
        span=0,
    )


def _launch_across(
    problem: _Problem, build: Callable[[Spec], Any], spec: Spec, most_rows: int, span: int
) -> Run:
    plan = problem.plan
    most_rows = min(
        most_rows, HOME_BYTES // (problem.value_bytes + problem.state_bytes + 1) - 2 * _ROW_MULTIPLE
    )
    tile_rows = even_block(plan.kept[0].size, max(most_rows, _ROW_MULTIPLE), _ROW_MULTIPLE)
    chunks, width = problem.chunks(tile_rows, _LEAST_CHUNK), _padded(min(tile_rows, plan.kept[0].size))
    if build is across.build and (chunks > 1 or width * plan.count * problem.kept_bytes > KEPT_BYTES):
        spec = spec._replace(keeps=False)
    sizes = {"width": width, "state_width": width, "kept_width": width * plan.count, "pitch": width}
    return problem.launch(build, spec, chunks, tile_rows=tile_rows, span=span, **sizes)


def _packed_rows(problem: _Problem) -> int:
    return _FIRST_CACHE_BYTES // (
        problem.plan.count * _bytes(problem.accesses[i].dtype for i in problem.packed)
    )


def prepare_across(plan: Fused, packed: tuple[int, ...] = ()) -> Run:
    problem = _Problem(plan, plan.kept[0], packed)
    vectors, depth = problem.unrolling, 1
    if any(bundle.cost > 4 * len(bundle.reducers) or len(bundle.reducers) > 3 for bundle in problem.bundles):
        vectors, depth = 1, vectors  # a large state is better updated less often
    most_rows = _FIRST_CACHE_BYTES // problem.element_bytes
    cached_rows = _SECOND_CACHE_BYTES // (plan.count * (problem.element_bytes + problem.kept_bytes))
    if packed:
        most_rows = _packed_rows(problem)
    elif len(problem.bundles) > 1 and cached_rows >= _ROW_MULTIPLE // 2:
        most_rows = min(most_rows, cached_rows)
    elif plan.count < 4 * _LEAST_CHUNK:  # too few elements to cut, so make more tiles
        most_rows = max(most_rows // 8, min(most_rows, int(threads.TASK_TIME / problem.row_time)))
    # Elements a multiple of 2 KiB apart compete for cache sets.
    span = 16 if packed or plan.reduced[0].strides[plan.leader] % 2048 else 8
    return _launch_across(problem, across.build, problem.spec(vectors, depth, True), most_rows, span)


def _is_short(plan: Fused) -> bool:
    return (
        plan.count <= SHORT_AXIS
        and len(plan.reduced) == 1
        and cost(plan.expr) * plan.count <= _MOST_SHORT_COST
    )


def short_rows(plan: Fused) -> str | None:
    if _is_short(plan) and plan.kept[0].size >= SHORT_AXIS:
        return f"rows have only {plan.count} elements, so each lane holds a row"
    return None


def prepare_short(plan: Fused, packed: tuple[int, ...] = ()) -> Run:
    problem, rows, run = _Problem(plan, plan.kept[0], packed), plan.kept[0], plan.reduced[0]
    dense = tuple(
        i
        for i, (kind, dtype, _) in enumerate(problem.accesses)
        if kind == MEMORY and run.strides[i] == dtype.size and rows.strides[i] == run.size * dtype.size
    )
    most_rows = _packed_rows(problem) if packed else int(threads.TASK_TIME / problem.row_time)
    spec = problem.spec(1, plan.count, True)._replace(dense=dense)
    return _launch_across(problem, short.build, spec, most_rows, 0)


def _pairing(plan: Fused) -> tuple[Fused, tuple[int, ...]] | None:
    """An order of the kept axes in which any operand scattered along the first ignores the second."""
    scopes, (first, second, *others) = scopes_of(plan), plan.kept
    out = max(i for i, operand in enumerate(plan.operands) if operand.op == STORE)
    orders = sorted([(first, second), (second, first)], key=lambda order: abs(order[0].strides[out]))
    for rows, lines in orders:
        moving = [i for i, scope in enumerate(scopes) if scope == Scope.ELEMENT and rows.strides[i]]
        packed = tuple(i for i in moving if not lines.strides[i] and plan.operands[i].op == MEMORY)
        room = PACKED_BYTES // _padded(2 * _ROW_MULTIPLE) // plan.count
        if (
            0 < _bytes(plan.operands[i].dtype for i in packed) <= room
            and all(i in packed or rows.strides[i] == plan.operands[i].dtype.size for i in moving)
            and rows.size >= 12
            and lines.size >= max(4, plan.count // 8)
        ):
            return plan._replace(kept=[rows, lines, *others]), packed
    return None


def pairs(plan: Fused) -> str | None:
    if len(plan.reduced) == 1 and plan.kept[1].size > 1 and layouts.reduces(plan) and _pairing(plan):
        return "each row of one operand meets many of another, so it is packed with a row in each lane"
    return None


def prepare_pairs(plan: Fused) -> Run:
    plan, packed = _pairing(plan) or (plan, ())
    return prepare_short(plan, packed) if _is_short(plan) else prepare_across(plan, packed)


def side_by_side(plan: Fused) -> str | None:
    if layouts.is_in_order(plan):
        return "a complex product takes its factors in order, so each lane takes a row"
    return layouts.side_by_side(plan)

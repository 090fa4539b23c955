"""Launches a form's tiles, and cuts rows into chunks where they are too few to share out.

Only the cut into chunks orders a sum, and it depends on shape alone, so the thread count changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.access import Access, access_for, nanoseconds_to_move
from stridewise_kernels.cpu.blocks import grid_for, grid_launcher
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.fused.tile import Detail, Spec, saved_by
from stridewise_kernels.dtypes import DType, float32
from stridewise_kernels.expr import MEMORY, STORE, Expr
from stridewise_kernels.jit import target
from stridewise_kernels.plan.axes import Axis, ceil_div, even_block, size_of
from stridewise_kernels.plan.fused import Fused, scopes_of
from stridewise_kernels.plan.stages import Schedule, Scope, schedule
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.bundle import HUGE, Bundle

_ALL_STEPS = -1
ROW_MULTIPLE = 64  # a whole number of the widest steps
_MOST_UNROLLED_COST = 200
MOST_CHUNKS = 4096
_STEP_TIME = 10_000  # nanoseconds of work that repay the launches of a step
ROW_TIME = 2.0
_LEAST_PACKED_LINES = 256  # in a block, to repay its packing


def bytes_of(dtypes: Iterable[DType]) -> int:
    return sum(dtype.size for dtype in dtypes)


class _Needs(NamedTuple):
    """What follows from an expression alone, and so is worked out once for all shapes."""

    schedule: Schedule
    bundles: list[Bundle]
    widest: DType
    kept_bytes: int
    value_bytes: int
    state_bytes: int
    pass_cost: int
    instructions: int
    row_instructions: int


@lru_cache(maxsize=1024)
def _needs(expr: Expr, scopes: tuple[Scope, ...], is_huge: bool) -> _Needs:
    stages = schedule(expr, scopes, True)
    passes = stages.passes
    bundles = [Bundle(expr, stage.reductions, is_huge) for stage in passes]
    varying = [i for i, scope in enumerate(stages.scopes) if scope == Scope.ELEMENT]
    return _Needs(
        stages,
        bundles,
        widest=max([float32, *(expr[i].dtype.real for i in varying)], key=lambda dtype: dtype.size),
        kept_bytes=bytes_of(saved_by(expr, passes).values()),
        value_bytes=bytes_of(saved_by(expr, stages.rows).values()),
        state_bytes=max((bytes_of(bundle.dtypes) for bundle in bundles), default=0),
        pass_cost=max((stage.cost for stage in passes), default=1),
        instructions=sum(stage.cost for stage in passes) + sum(bundle.cost for bundle in bundles),
        row_instructions=sum(stage.cost for stage in stages.rows) + 1,
    )


class Problem:
    """A plan whose elements' vectors follow `axis`."""

    def __init__(self, plan: Fused, axis: Axis, packed: tuple[int, ...] = ()) -> None:
        self.plan, self.scopes, self.packed = plan, scopes_of(plan), packed
        needs = _needs(plan.expr, self.scopes, plan.count >= HUGE)
        self.schedule, self.bundles, self.pass_cost = needs.schedule, needs.bundles, needs.pass_cost
        self.kept_bytes, self.value_bytes = needs.kept_bytes, needs.value_bytes
        self.state_bytes, self.lanes = needs.state_bytes, target.current().lanes(needs.widest)
        self.accesses = tuple(self._access(i, axis) for i in range(len(plan.operands)))
        self.moved = [
            a for a, scope in zip(self.accesses, self.scopes, strict=True) if scope == Scope.ELEMENT
        ]
        self.element_bytes = max(bytes_of(access.dtype for access in self.moved if access.step != 0), 1)
        self.element_time = needs.instructions * threads.INSTRUCTION_TIME / self.lanes + nanoseconds_to_move(
            [a for i, a in enumerate(self.accesses) if self.scopes[i] == Scope.ELEMENT and i not in packed]
        )
        self.row_time = (
            plan.count * self.element_time + needs.row_instructions * threads.INSTRUCTION_TIME / self.lanes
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
        dense = tuple(i for i in self.packed if plan.reduced[0].strides[i] == plan.operands[i].dtype.size)
        return Spec(
            plan.expr,
            plan.arguments,
            self.scopes,
            self.accesses,
            *shape,
            plan.count >= HUGE,
            len(plan.reduced) > 1,
            self.packed,
            dense=dense,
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
            wanted = min(max(wanted, time / threads.SLICE_TIME), MOST_CHUNKS)
        return 1 << max(min(int(wanted), plan.count // least_length), 1).bit_length() - 1

    @property
    def is_elementwise(self) -> bool:
        return not self.state_bytes and not self.schedule.rows[-1].stores

    def launch(self, build: Callable[[Spec], Any], spec: Spec, chunks: int, **sizes: Any) -> Run:
        """`sizes` are the fields of `Detail` that depend on the form."""
        plan, tile_rows, (run, *outer) = self.plan, sizes["tile_rows"], self.plan.reduced
        chunk_length = even_block(plan.count, ceil_div(plan.count, chunks), ROW_MULTIPLE)
        chunks = ceil_div(plan.count, chunk_length)
        (rows, lines), time = plan.kept[:2], self.row_time / chunks
        if chunks > 1 or any(lines.strides[i] for i in self.packed):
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
            siblings=plan.siblings,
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
        home_bytes = detail.values_bytes + chunks * detail.states_bytes + ROW_MULTIPLE
        detail = detail._replace(chunks=chunks, home_bytes=home_bytes)
        row_grid = grid_for(plan.kept, plan.offsets, block, chunks * ROW_TIME / self.lanes)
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

"""What the forms share: the task, a tile's memory, and the stages that run once for each row.

A tile is some neighbouring rows. It goes through the steps of its schedule together: a pass leaves a state
for each row, and the next step finishes those and saves the rows' values, a row in each lane. When rows are
cut into chunks, each step is a launch of the same kernel, and states and values wait in a workspace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, step_along
from stridewise_kernels.cpu.blocks import Grid, block_of
from stridewise_kernels.cpu.entry import SCRATCH_BYTES
from stridewise_kernels.cpu.fused.loops import Planes
from stridewise_kernels.cpu.native import Integer, by_vectors, each, fixed_word, least, most, stepping, when
from stridewise_kernels.cpu.records import Nest, Pointers, advance, divide, locate, reader
from stridewise_kernels.dtypes import DType, int64
from stridewise_kernels.expr import MEMORY, Expr, evaluate_part
from stridewise_kernels.jit.staging import procedure
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.stages import Schedule, Scope, Stage, schedule
from stridewise_kernels.scalar.bundle import Bundle
from stridewise_kernels.scalar.value import Number, Value, constant, select

# The scratch holds a tile's states and row values, then its packed leaves, then the values that passes keep.
HOME_BYTES = PACKED_BYTES = SCRATCH_BYTES // 4
KEPT_BYTES = SCRATCH_BYTES // 2

Values = dict[int, Number]


class Spec(NamedTuple):
    expr: Expr
    arguments: tuple[int, ...]
    scopes: tuple[Scope, ...]
    accesses: tuple[Access, ...]  # along the axis that the operand's vectors follow
    lanes: int
    vectors: int  # side by side in one step of a pass
    depth: int  # elements of a row that a lane takes in one step
    keeps: bool
    is_huge: bool
    has_runs: bool  # whether there are several reduced axes
    packed: tuple[int, ...] = ()  # operands that a block keeps in scratch, with a row in each lane
    dense: tuple[int, ...] = ()  # operands that are moved a whole row at a time
    lag: int = 0  # rows from one pass to the next, where passes share a loop
    is_one_span: bool = False  # whether a whole row may be summed in its own dtype
    streams: bool = False  # whether results bypass the caches, where they can


class Detail(NamedTuple):
    """A run is the elements along the first reduced axis; `nest` holds the other axes."""

    steps: int  # a bit for each step that this launch takes
    elements: int
    siblings: int  # neighbouring rows that are parts of one
    chunk_length: int
    chunks: int
    tiles: int
    tile_rows: int
    width: int  # of the planes of row values
    state_width: int
    kept_width: int
    pitch: int  # between rows or positions in the planes of kept and packed values
    span: int  # elements of a row between visits to its state
    ahead: Strides  # bytes to prefetch by. Along rows, a result is fetched only if this is zero
    values_bytes: int
    states_bytes: int
    home_bytes: int  # of each tile in the workspace; zero if there is none
    run_length: int
    run_strides: Strides
    nest: Nest


def dtypes_of(expr: Expr, nodes: Iterable[int]) -> dict[int, DType]:
    return {i: expr[i].dtype for i in nodes}


def saved_by(expr: Expr, stages: Sequence[Stage]) -> dict[int, DType]:
    return dtypes_of(expr, (i for stage in stages for i in stage.saved))


class Tile:
    """Emits a task. A form says how a pass goes through the tile's `rows` rows, which start at `pointers`."""

    def __init__(self, spec: Spec, grid: Any, detail: Any, origin: Pointers, scratch: Value) -> None:
        self.spec, self.detail, self.strides, self.scratch = spec, detail, grid.column_strides, scratch
        expr, self.schedule = spec.expr, self.schedule_of(spec)
        self.operand_of = self.schedule.operand_of
        self.bundles = [Bundle(expr, stage.reductions, spec.is_huge) for stage in self.schedule.passes]
        leaves = {i: self._read_once(self.operand_of[i], origin) for i in self.schedule.uniform.given}
        self.uniform = evaluate_part(expr, self.schedule.uniform.computed, leaves)
        packed = dtypes_of(expr, (i for i, operand in self.operand_of.items() if operand in spec.packed))
        self.packed = Planes(packed, scratch + HOME_BYTES, detail.kept_width)
        kept = saved_by(expr, self.schedule.passes)
        self.kept = Planes(kept, scratch + (HOME_BYTES + PACKED_BYTES), detail.kept_width)

    @staticmethod
    def schedule_of(spec: Spec) -> Schedule:
        return schedule(spec.expr, spec.scopes, spec.keeps)

    def _read_once(self, operand: int, origin: Pointers) -> Number:
        access, at = self.spec.accesses[operand], origin[operand]
        # Not as fixed memory, since a single row may store to it.
        return simd.load(at, access.dtype, 1) if access.kind == MEMORY else access.read(at, at, 1)

    def run_block(self, block: Any, workspace: Value) -> None:
        detail = self.detail
        chunk, tile = divide(block.number, detail.tiles)
        self.begin = chunk * detail.chunk_length
        self.end = least(self.begin + detail.chunk_length, detail.elements)
        is_shared = detail.home_bytes > 0
        self.home, self.chunk = select(
            is_shared, (workspace + tile * detail.home_bytes, chunk), (self.scratch, 0)
        )
        self.saved = Planes(saved_by(self.spec.expr, self.schedule.rows), self.home, detail.width)

        def run_line(line: Value) -> None:
            pointers = advance(block.pointers, block.row_strides, line)

            def run_tile(first: Value, _: object) -> None:
                self.pointers = advance(pointers, self.strides, first)
                self.rows = least(block.columns - first, detail.tile_rows)
                self.run_steps()

            stepping(0, block.columns, detail.tile_rows, (), run_tile)

        each(0, block.rows, run_line)

    def run_steps(self) -> None:
        for level, stage in enumerate(self.schedule.rows):
            if level:
                with when(self.detail.steps & 1 << 2 * level - 1 != 0):
                    self.run_pass(level - 1)
            if stage.saved or stage.stores:
                with when(self.detail.steps & 1 << 2 * level != 0):
                    self._run_row_stage(level)

    def run_pass(self, level: int) -> None:
        raise NotImplementedError

    def collect(self, level: int) -> None:
        """Leaves the state of row i at index i of the first chunk's states."""
        raise NotImplementedError

    def for_row_vectors(self, step: Callable[[Value, Value | None], object]) -> None:
        by_vectors(self.rows, self.spec.lanes, step)

    def states(self, level: int, chunk: Value | int) -> Planes:
        start = self.home + self.detail.values_bytes + chunk * self.detail.states_bytes
        return Planes(dict(enumerate(self.bundles[level].dtypes)), start, self.detail.state_width)

    def merge_chunks(self, level: int, length: Value) -> None:
        first, lanes = self.states(level, 0), self.spec.lanes

        def merge_chunk(chunk: Value, _: object) -> None:
            other = self.states(level, chunk)

            def merge(at: Value, _: object) -> None:
                merged = self.bundles[level].merge(first.load_all(at, lanes), other.load_all(at, lanes))
                first.store_all(at, merged, lanes)

            stepping(0, length, lanes, (), merge)

        stepping(1, self.detail.chunks, 1, (), merge_chunk)

    def _run_row_stage(self, level: int) -> None:
        lanes, follows_reductions = self.spec.lanes, level and self.bundles[level - 1].reducers
        if follows_reductions:
            self.collect(level - 1)

        def step(row: Value, count: Value | None) -> None:
            at, reduced = step_along(self.spec.accesses, self.pointers, self.strides, row), {}
            if follows_reductions:
                state = self.states(level - 1, 0).load_all(row, lanes)
                reduced = self.bundles[level - 1].finish(state, self.detail.elements * self.detail.siblings)
            self.run_rows(self.schedule.rows[level], reduced, at, row, lanes, count)

        self.for_row_vectors(step)

    def run_rows(
        self, stage: Stage, reduced: Values, at: Pointers, place: Value, lanes: int, count: Value | None
    ) -> None:
        """One vector of a row stage. `place` is its index among saved values."""
        given = self.uniform | reduced
        for i in stage.given:
            if i not in given and i in self.operand_of:
                given[i] = self.read(i, at, self.strides, lanes, count)
            elif i not in given:
                given[i] = self.saved.load(i, place, lanes)
        values = evaluate_part(self.spec.expr, stage.computed, given, count)
        for i in stage.saved:
            self.saved.store(i, place, values[i], lanes)
        self.write(stage, values, at, self.strides, lanes, count)

    def read(self, node: int, at: Pointers, strides: Any, lanes: int, count: Value | None) -> Number:
        operand = self.operand_of[node]
        return self.spec.accesses[operand].read(at[operand], strides[operand], lanes, count)

    def write(
        self,
        stage: Stage,
        values: Values,
        at: Pointers,
        strides: Any,
        lanes: int,
        count: Value | None,
        place: Integer = 0,
    ) -> None:
        for node in stage.stores:
            operand, value = self.operand_of[node], values[self.spec.expr[node].inputs[0]]
            if operand in self.spec.packed:
                self.packed.store(node, place, value, lanes)
            else:
                self.store(operand, at, strides, value, lanes, count)

    def store(self, operand: int, at: Pointers, strides: Any, x: Number, lanes: int, count: Any) -> None:
        self.spec.accesses[operand].write(at[operand], strides[operand], x, lanes, count)

    def row_values(self, stage: Stage, row: Value, lanes: int) -> Values:
        """What a pass is given that does not change along a row."""
        saved = {i: self.saved.load(i, row, lanes) for i in stage.given if i in self.saved.dtypes}
        return self.uniform | saved

    def run_elements(
        self, stage: Stage, fixed: Values, at: Pointers, strides: Any, place: Value, lanes: int, count: Any
    ) -> Values:
        """One vector of a pass. `place` is its index among kept and packed values."""
        given = dict(fixed)
        for i in stage.given:
            if i in self.kept.dtypes and i not in stage.saved:
                given[i] = self.kept.load(i, place, lanes)
            elif i in self.packed.dtypes:
                given[i] = self.packed.load(i, place, lanes)
            elif i not in given:
                given[i] = self.read(i, at, strides, lanes, count)
        values = evaluate_part(self.spec.expr, stage.computed, given, count)
        for i in stage.saved:
            self.kept.store(i, place, values[i], lanes)
        self.write(stage, values, at, strides, lanes, count, place)
        return values

    def over_runs(self, pointers: Pointers, state: Sequence[Number], step: Callable[..., Any]) -> Any:
        """`state = step(state, at, origin, first, stop)` for the part of each run that is in the chunk.

        The run starts at the pointers `at` and the position `origin`; `first` and `stop` count from there.
        """
        length = self.detail.run_length
        if not self.spec.has_runs:
            return step(state, pointers, constant(0, int64), self.begin, self.end)

        def take(run: Value, state: Any) -> Any:
            at, origin = locate(self.detail.nest, run, pointers), run * length
            return step(state, at, origin, most(self.begin - origin, 0), least(self.end - origin, length))

        return stepping(divide(self.begin, length)[0], divide(self.end - 1, length)[0] + 1, 1, state, take)


def task_for(spec: Spec, form: type[Tile]) -> Callable[..., Any]:
    """The arguments are the operands, and then the workspace if there is one."""
    operands = len(spec.accesses)

    @procedure
    def run_blocks(arguments: Value, constants: Value, index: Value, scratch: Value) -> None:
        grid, detail = reader((Grid, Detail), operands)(constants)
        origin = [at + fixed_word(arguments, i) for at, i in zip(grid.offsets, spec.arguments, strict=True)]
        workspace = fixed_word(arguments, (detail.home_bytes > 0).to(int64) * operands)
        tile, first = form(spec, grid, detail, origin, scratch), index * grid.blocks_per_task
        stop = least(first + grid.blocks_per_task, grid.blocks)
        stepping(
            first, stop, 1, (), lambda number, _: tile.run_block(block_of(grid, origin, number), workspace)
        )

    def task(arguments: int, constants: int, index: int, scratch: int) -> None:
        run_blocks(arguments, constants, index, scratch)

    return task

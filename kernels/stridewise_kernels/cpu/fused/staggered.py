"""The passes share one loop, each on a row of its own, so that loads, arithmetic and stores overlap.

Softmax then finds one row's maximum while it sums an earlier row's exponentials and divides a still earlier
row. Each pass is `spec.lag` rows behind the one before. Rows are dense, and are swept as by `along`.

Until a pass reaches the tile's first row it stores to scratch, and once it is past the last row it reads that
row again. Nothing uses what it then works out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.fused.along import sweep
from stridewise_kernels.cpu.fused.tile import HOME_BYTES, Spec, Tile, Values, task_for
from stridewise_kernels.cpu.native import each, least, most
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import int64
from stridewise_kernels.expr import STORE
from stridewise_kernels.plan.stages import Schedule, schedule
from stridewise_kernels.scalar.bundle import Bundle
from stridewise_kernels.scalar.value import Value, constant, select


def schedule_of(spec: Spec) -> Schedule:
    """A leaf that three passes read is kept too, since its copy's vectors don't straddle cache lines."""
    plain = schedule(spec.expr, spec.scopes, True)
    first, *later = plain.passes
    leaves = [i for i in first.given if plain.operand_of.get(i) in spec.dense]
    copied = [i for i in leaves if sum(i in stage.given for stage in later) > 1]
    return plain._replace(passes=(first._replace(saved=(*first.saved, *copied)), *later))


def kept_rows(spec: Spec) -> int:
    """The rows in a ring of kept values: a power of two."""
    passes = list(enumerate(schedule_of(spec).passes))
    waits = [j - i for i, saver in passes for j, reader in passes if set(saver.saved) & set(reader.given)]
    return 1 << (spec.lag * max(waits, default=0)).bit_length()


class _Row(NamedTuple):
    start: Pointers
    place: Value  # among saved values


class _Staggered(Tile):
    schedule_of = staticmethod(schedule_of)

    def run_steps(self) -> None:
        passes, rows, lag = self.schedule.passes, self.schedule.rows, self.spec.lag
        bundle = Bundle(self.spec.expr, [i for stage in passes for i in stage.reductions], is_huge=False)
        delay = lag * (len(passes) - 1)

        def step(newest: Value) -> None:
            current = [self._row(newest - lag * level, delay) for level in range(len(passes))]
            self.run_rows(rows[0], {}, *current[0], 1, None)
            state = simd.fold(self._sweep(bundle, current), bundle.merge, 1)
            reduced = bundle.finish(state, self.detail.elements)
            for stage, earlier, row in zip(rows[1:], passes, current, strict=True):
                self.run_rows(stage, {i: reduced[i] for i in earlier.reductions}, *row, 1, None)

        each(0, self.rows + delay, step)

    def _row(self, row: Value, delay: int) -> _Row:
        start = list(advance(self.pointers, self.strides, least(most(row, 0), self.rows - 1)))
        for node, i in self.operand_of.items():
            if self.spec.expr[node].op == STORE:
                start[i] = select(row < 0, self.scratch + HOME_BYTES, start[i])
        return _Row(tuple(start), row + delay)

    def _sweep(self, bundle: Bundle, current: list[_Row]) -> Any:
        spec, passes, strides = self.spec, self.schedule.passes, self.detail.run_strides
        fixed = [self.row_values(stage, row.place, 1) for stage, row in zip(passes, current, strict=True)]
        ring = kept_rows(spec)

        def compute(column: Value, lanes: int, count: Value | None) -> Values:
            terms, unfetched = Values(), set(spec.dense)
            for stage, known, row in zip(passes, fixed, current, strict=True):
                at = step_along(spec.accesses, row.start, strides, column)
                for i in sorted(unfetched.intersection(map(self.operand_of.get, stage.given + stage.stores))):
                    spec.accesses[i].prefetch(at[i], lanes, self.detail.ahead[i])
                    unfetched.remove(i)
                place = (row.place & ring - 1) * self.detail.pitch + column
                values = self.run_elements(stage, known, at, strides, place, lanes, count)
                terms |= {i: values[i] for i in (spec.expr[j].inputs[0] for j in stage.reductions)}
            return terms

        first, state = constant(0, int64), bundle.identity(spec.lanes)
        return tuple(sweep(spec, bundle, compute, state, 0, first, self.detail.elements))


def build(spec: Spec) -> Callable[..., Any]:
    return task_for(spec, _Staggered)

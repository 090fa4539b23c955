"""Vectors follow each row. A tile has up to a vector of rows, whose states are folded together.

Any strides are taken, and a run's last vector is masked. A lane sums a few steps in the values' own dtype,
and then adds that to its wide state.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.fused.tile import Spec, Tile, Values, task_for
from stridewise_kernels.cpu.native import CACHE_LINE, Integer, each, least, repeat, stepping, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import int32, int64
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.plan.stages import Scope
from stridewise_kernels.scalar.bundle import Bundle
from stridewise_kernels.scalar.value import Number, Value, constant, select, splat

_STEPS_IN_A_SPAN = 8  # before a sum is widened
_ENDLESS = 1 << 60

Compute = Callable[[Value, int, Value | None], Values]  # of a column, a number of lanes and how many count


def sweep(
    spec: Spec, bundle: Bundle, compute: Compute, state: Any, origin: Integer, first: Value, stop: Value
) -> Any:
    """Goes along a run's columns from `first` to `stop`, and gives the state that has absorbed them.

    `origin` is the position of the run's first element in its row.
    """
    lanes, wide = spec.lanes, spec.lanes * spec.vectors
    span = _STEPS_IN_A_SPAN * wide if bundle.adds_up else _ENDLESS
    rest, tail = first + (stop - first & -wide), first + (stop - first & -lanes)

    def feed(width: int, count: Value | None, column: Value, running: Any) -> Any:
        values, index = compute(column, width, count), int64 if spec.is_huge else int32
        terms = {i: simd.split(splat(values[i], width), lanes) for i in bundle.inputs}
        positions: Any = []
        if bundle.needs_positions:
            positions = simd.split((origin + column).to(index) + simd.iota(index, width), lanes)
        fed = bundle.feed(running, terms, positions)
        return fed if count is None else select(simd.first_lanes(count, lanes), fed, tuple(running))

    def take_span(at: Value, state: Any) -> Any:
        running = stepping(at, least(at + span, rest), wide, bundle.open(state), partial(feed, wide, None))
        return bundle.close(state, running)

    def take_rest(_: Value, state: Any) -> Any:
        running: Any = bundle.open(state)
        if wide > lanes:
            running = stepping(rest, tail, lanes, running, partial(feed, lanes, None))
        return bundle.close(state, stepping(tail, stop, lanes, running, partial(feed, lanes, stop - tail)))

    return stepping(rest, stop, wide, stepping(first, rest, span, state, take_span), take_rest)


class _Along(Tile):
    def run_pass(self, level: int) -> None:
        each(0, self.rows, lambda row: self._sweep(level, row))

    def _sweep(self, level: int, row: Value) -> None:
        spec, stage, bundle = self.spec, self.schedule.passes[level], self.bundles[level]
        fixed, strides = self.row_values(stage, row, 1), self.detail.run_strides

        def sweep_run(state: Any, start: Pointers, origin: Value, first: Value, stop: Value) -> Any:
            def compute(column: Value, lanes: int, count: Value | None) -> Values:
                at = step_along(spec.accesses, start, strides, column)
                self._prefetch(level, at, lanes)
                place = row * self.detail.pitch + origin + column
                return self.run_elements(stage, fixed, at, strides, place, lanes, count)

            return sweep(spec, bundle, compute, state, origin, first, stop)

        start = advance(self.pointers, self.strides, row)
        state = self.over_runs(start, bundle.identity(spec.lanes), sweep_run)
        self.states(level, self.chunk).store_all(row * spec.lanes, state, spec.lanes)

    def _prefetch(self, level: int, at: Pointers, lanes: int) -> None:
        """So that memory is not idle between the first pass's loads and the last one's stores.

        The costliest pass fetches what will be read next, and the last but one what is about to be written.
        """
        passes = self.schedule.passes
        if len(passes) == 1 and passes[0].stores:
            return
        costliest = max(range(len(passes)), key=lambda i: passes[i].cost)
        for node, i in self.operand_of.items():
            if node in passes[-1].stores:
                if level == len(passes) - 2:
                    self.spec.accesses[i].prefetch(
                        select(self.detail.ahead[i] == 0, at[i], self.scratch), lanes, 0
                    )
            elif level == costliest and self.spec.scopes[i] == Scope.ELEMENT:
                self.spec.accesses[i].prefetch(at[i], lanes, self.detail.ahead[i])

    def collect(self, level: int) -> None:
        """Each round merges neighbouring lanes, and packs two vectors' results into one."""
        lanes, states = self.spec.lanes, self.states(level, 0)
        self.merge_chunks(level, self.rows * lanes)

        def halve(_: Value, held: list[Value]) -> list[Value]:
            def merge_pair(pair: Value) -> None:
                a, b = (
                    states.load_all(at * lanes, lanes) for at in (2 * pair, least(2 * pair + 1, held[0] - 1))
                )
                even, odd = (
                    [simd.shuffle(x, y, range(first, 2 * lanes, 2)) for x, y in zip(a, b, strict=True)]
                    for first in (0, 1)
                )
                states.store_all(pair * lanes, self.bundles[level].merge(even, odd), lanes)

            pairs = held[0] + 1 >> 1
            each(0, pairs, merge_pair)
            return [pairs]

        repeat(constant(lanes.bit_length() - 1, int64), [self.rows], halve)

    def for_row_vectors(self, step: Callable[[Value, Value | None], object]) -> None:
        step(constant(0, int64), self.rows)


class _Streaming(_Along):
    """Only addresses tell whether a result starts on a cache line, and whether it overwrites a leaf."""

    def run_block(self, block: Any, workspace: Value) -> None:
        super().run_block(block, workspace)
        simd.fence()

    def store(self, operand: int, at: Pointers, strides: Any, x: Number, lanes: int, count: Any) -> None:
        access = self.spec.accesses[operand]
        if count is not None or access.step != 1 or lanes * access.dtype.size < CACHE_LINE:
            return super().store(operand, at, strides, x, lanes, count)
        streams = at[operand] & CACHE_LINE - 1 == 0
        for node, i in self.operand_of.items():
            if self.spec.expr[node].op == MEMORY:  # a line that was just read is cheaper to overwrite
                streams &= self.pointers[i] != self.pointers[operand]
        with when(streams):
            simd.store(at[operand], splat(x, lanes), streaming=True)
        with when(~streams):
            super().store(operand, at, strides, x, lanes, count)


def build(spec: Spec) -> Callable[..., Any]:
    return task_for(spec, _Streaming if spec.streams else _Along)

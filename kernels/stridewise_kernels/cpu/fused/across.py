"""Each lane takes a row. A pass reads a span of elements of all the tile's rows before it moves on.

Any strides are taken, and a tile's last vector is masked. A lane sums a span in the values' own dtype, and
then adds that to its wide state.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.fused.loops import wide_vectors
from stridewise_kernels.cpu.fused.packing import PackingTile
from stridewise_kernels.cpu.fused.tile import Spec, task_for
from stridewise_kernels.cpu.native import each, least, stepping, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.plan.stages import Scope
from stridewise_kernels.scalar.value import Value, splat


class _Across(PackingTile):
    def run_pass(self, level: int) -> None:
        lanes, span = self.spec.lanes, self.detail.span
        states, identity = self.states(level, self.chunk), self.bundles[level].identity(lanes)
        each(0, self.rows, lambda row: states.store_all(row, identity, lanes), lanes)

        def sweep_run(_: object, start: Pointers, origin: Value, first: Value, stop: Value) -> None:
            def sweep_span(at: Value, _: object) -> None:
                span_at = advance(start, self.detail.run_strides, at), origin + at, least(span, stop - at)
                wide_vectors(self.rows, lanes, self.spec.vectors, partial(self._sweep, level, *span_at))

            stepping(first, stop, span, (), sweep_span)

        self.over_runs(self.pointers, (), sweep_run)

    def _sweep(
        self, level: int, start: Pointers, position: Value, length: Value, row: Value, lanes: int, count: Any
    ) -> None:
        spec, stage, bundle = self.spec, self.schedule.passes[level], self.bundles[level]
        start, fixed = step_along(spec.accesses, start, self.strides, row), self.row_values(stage, row, lanes)

        def element(step: Value) -> Any:
            at, place = advance(start, self.detail.run_strides, step), (position + step) * self.detail.pitch
            if count is None and not spec.packed:
                for node, i in self.operand_of.items():
                    if spec.scopes[i] == Scope.ELEMENT and node in stage.given + stage.stores:
                        spec.accesses[i].prefetch(at[i], lanes, self.detail.ahead[i])
            return self.run_elements(stage, fixed, at, self.strides, place + row, lanes, count)

        def feed(first: Value, running: Any, depth: int) -> Any:
            values = [element(first + j) for j in range(depth)]
            terms = {i: [splat(known[i], lanes) for known in values] for i in bundle.inputs}
            return bundle.feed(running, terms, [position + first + j for j in range(depth)])

        states, depth = self.states(level, self.chunk), spec.depth
        state, rest = states.load_all(row, lanes), length & -depth
        running = stepping(0, rest, depth, bundle.open(state), lambda at, held: feed(at, held, depth))
        if depth > 1:
            running = stepping(rest, length, 1, running, lambda at, held: feed(at, held, 1))
        states.store_all(row, bundle.close(state, running), lanes)

    def collect(self, level: int) -> None:
        states, siblings = self.states(level, 0), self.detail.siblings
        self.merge_chunks(level, self.rows)

        def share(first: Value, _: object) -> None:
            def merge(row: Value, state: Any) -> Any:
                return self.bundles[level].merge(state, states.load_all(row, 1))

            whole = stepping(first + 1, first + siblings, 1, states.load_all(first, 1), merge)
            each(0, siblings, lambda i: states.store_all(first + i, whole, 1))

        with when(siblings > 1):
            stepping(0, self.rows, siblings, (), share)


def build(spec: Spec) -> Callable[..., Any]:
    return task_for(spec, _Across)

"""One pass over all pairs of rows. Each lane takes a packed row, and its state never leaves the registers.

A lane sums a span of elements in the values' own dtype, and then adds that to its wide state. A tile's last
vector is masked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.fused.loops import wide_vectors
from stridewise_kernels.cpu.fused.packing import PackingTile
from stridewise_kernels.cpu.fused.tile import Spec, task_for
from stridewise_kernels.cpu.native import least, stepping
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.dtypes import int64
from stridewise_kernels.scalar.value import Value, constant, splat

SPAN = 32


class _Pairs(PackingTile):
    def run_steps(self) -> None:
        wide_vectors(self.rows, self.spec.lanes, self.spec.vectors, self._run_vector)

    def _run_vector(self, row: Value, lanes: int, count: Value | None) -> None:
        (before, after), (stage,), (bundle,) = self.schedule.rows, self.schedule.passes, self.bundles
        start, elements = (
            step_along(self.spec.accesses, self.pointers, self.strides, row),
            self.detail.elements,
        )
        for node in after.stores:  # the tile's part of a line is too short for the hardware to notice
            i = self.operand_of[node]
            self.spec.accesses[i].prefetch(start[i], lanes, self.detail.ahead[i])
        self.run_rows(before, {}, start, row, lanes, count)
        fixed = self.row_values(stage, row, lanes)

        def feed(position: Value, running: Any) -> Any:
            at, place = advance(start, self.detail.run_strides, position), position * self.detail.pitch + row
            values = self.run_elements(stage, fixed, at, self.strides, place, lanes, count)
            return bundle.feed(running, {i: [splat(values[i], lanes)] for i in bundle.inputs}, [position])

        def take_span(first: Value, state: Any) -> Any:
            stop = least(first + SPAN, elements)
            return bundle.close(state, stepping(first, stop, 1, bundle.open(state), feed))

        if self.spec.is_one_span:  # without a loop, LLVM sees that the sum need not be widened
            state = take_span(constant(0, int64), bundle.identity(lanes))
        else:
            state = stepping(0, elements, SPAN, bundle.identity(lanes), take_span)
        self.run_rows(after, bundle.finish(state, elements), start, row, lanes, count)


def build(spec: Spec) -> Callable[..., Any]:
    return task_for(spec, _Pairs)

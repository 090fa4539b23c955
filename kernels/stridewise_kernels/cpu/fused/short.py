"""For rows of `spec.depth` elements, which are few: each lane takes a row, and holds it in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.fused.packing import PackingTile
from stridewise_kernels.cpu.fused.tile import Spec, Values, task_for
from stridewise_kernels.cpu.native import by_vectors
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import int64
from stridewise_kernels.expr import STORE, evaluate_part
from stridewise_kernels.plan.stages import Scope, Stage
from stridewise_kernels.scalar.reducers import tree
from stridewise_kernels.scalar.value import Number, Value, constant, splat


class _Short(PackingTile):
    def run_steps(self) -> None:
        by_vectors(self.rows, self.spec.lanes, self._run_vector)

    def _run_vector(self, row: Value, count: Value | None) -> None:
        spec, passes = self.spec, self.schedule.passes
        start = step_along(spec.accesses, self.pointers, self.strides, row)
        places = [advance(start, self.detail.run_strides, j) for j in range(spec.depth)]
        shared, elements = dict(self.uniform), [Values() for _ in places]
        for i in self.operand_of:
            if spec.expr[i].op != STORE and self.schedule.scopes[i] == Scope.ROW:
                shared[i] = self.read(i, start, self.strides, spec.lanes, count)
            elif spec.expr[i].op != STORE and self.schedule.scopes[i] == Scope.ELEMENT:
                for values, x in zip(elements, self._read_rows(i, places, row, count), strict=True):
                    values[i] = x

        def evaluate(stage: Stage, known: Values) -> Values:
            return evaluate_part(spec.expr, stage.computed, {i: known[i] for i in stage.given}, count)

        for level, stage in enumerate(self.schedule.rows):
            shared |= evaluate(stage, shared)
            if level < len(passes):
                for values in elements:
                    values |= evaluate(passes[level], shared | values)
                shared |= self._reduce(level, elements)
        for node in passes[-1].stores if passes else ():
            self._write_rows(node, [values[spec.expr[node].inputs[0]] for values in elements], places, count)
        self.write(self.schedule.rows[-1], shared, start, self.strides, spec.lanes, count)

    def _reduce(self, level: int, elements: list[Values]) -> Values:
        bundle, lanes, depth = self.bundles[level], self.spec.lanes, self.spec.depth
        terms = {i: [splat(values[i], lanes) for values in elements] for i in bundle.inputs}
        state = bundle.absorb(bundle.identity(lanes), terms, [constant(j, int64) for j in range(depth)])
        results = bundle.finish(state, constant(depth, int64))
        for i, node in bundle.nodes.items():
            values = terms[node.inputs[0]]
            is_plain = node.dtype is values[0].dtype and node.dtype.kind == "f" and not node.dtype.is_half
            if is_plain and node.literal in ("sum", "mean"):  # the same bits, without a trip through float64
                total = tree(operator.add, values) + 0
                results[i] = total / depth if node.literal == "mean" else total
        return results

    def _read_rows(self, node: int, places: list[Pointers], row: Value, count: Value | None) -> list[Number]:
        operand, lanes, depth = self.operand_of[node], self.spec.lanes, self.spec.depth
        if operand in self.spec.packed:
            return [self.packed.load(node, j * self.detail.pitch + row, lanes) for j in range(depth)]
        if operand not in self.spec.dense:
            return [self.read(node, at, self.strides, lanes, count) for at in places]
        dtype, total = self.spec.expr[node].dtype, None if count is None else count * depth
        whole = simd.load(places[0][operand], dtype, lanes * depth, total)
        return [simd.pick(whole, range(j, lanes * depth, depth)) for j in range(depth)]

    def _write_rows(
        self, node: int, values: list[Number], places: list[Pointers], count: Value | None
    ) -> None:
        operand, lanes = self.operand_of[node], self.spec.lanes
        if operand in self.spec.dense:
            whole = simd.interleave([splat(x, lanes) for x in values])
            simd.store(places[0][operand], whole, None if count is None else count * len(values))
            return
        for at, x in zip(places, values, strict=True):
            self.store(operand, at, self.strides, x, lanes, count)


def build(spec: Spec) -> Callable[..., Any]:
    return task_for(spec, _Short)

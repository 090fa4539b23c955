"""Turns a block of an operand so that each lane has a row, and turns a block of results back."""

from __future__ import annotations

from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.fused.tile import Tile
from stridewise_kernels.cpu.native import by_vectors, each, least, stepping
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.expr import STORE
from stridewise_kernels.scalar.value import Value

_PREFETCH_BYTES = 4096


class PackingTile(Tile):
    """A block is one tile wide, and has several lines only if they share all that is packed."""

    def run_block(self, block: Any, workspace: Value) -> None:
        stores = [node for node in self.packed.dtypes if self.spec.expr[node].op == STORE]
        for node in self.packed.dtypes:
            if node not in stores:
                (self._turn if self.operand_of[node] in self.spec.dense else self._gather)(block, node)
        super().run_block(block, workspace)
        for node in stores:
            self._turn(block, node)

    def _gather(self, block: Any, node: int) -> None:
        lanes, detail = self.spec.lanes, self.detail

        def gather_vector(row: Value, count: Value | None) -> None:
            def gather(position: Value) -> None:
                at = advance(advance(block.pointers, self.strides, row), detail.run_strides, position)
                value = self.read(node, at, self.strides, lanes, count)
                self.packed.store(node, position * detail.pitch + row, value, lanes)

            each(0, detail.elements, gather)

        by_vectors(block.columns, lanes, gather_vector)

    def _turn(self, block: Any, node: int) -> None:
        """A square at a time. Past the last row, that row is used again."""
        operand, dtype, lanes = self.operand_of[node], self.spec.expr[node].dtype, self.spec.lanes

        def turn_square(row: Value, position: Value) -> None:
            start, count = block.pointers[operand] + position * dtype.size, self.detail.elements - position
            rows = [start + least(row + i, block.columns - 1) * self.strides[operand] for i in range(lanes)]
            places = [(position + i) * self.detail.pitch + row for i in range(lanes)]
            for at in rows:
                simd.prefetch(at + _PREFETCH_BYTES)
            if self.spec.expr[node].op == STORE:
                turned = simd.transpose([self.packed.load(node, place, lanes) for place in places])
                # Backwards, so that the last row's own values come last.
                for at, x in zip(rows[::-1], turned[::-1], strict=True):
                    simd.store(at, x, count)
            else:
                turned = simd.transpose([simd.load(at, dtype, lanes, count) for at in rows])
                for place, x in zip(places, turned, strict=True):
                    self.packed.store(node, place, x, lanes)

        def turn_rows(row: Value, _: object) -> None:
            each(0, self.detail.elements, lambda position: turn_square(row, position), lanes)

        stepping(0, block.columns, lanes, (), turn_rows)

"""Loops and arrays for kernels that are staged from top to bottom."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.native import Integer, each, least
from stridewise_kernels.dtypes import DType
from stridewise_kernels.scalar.value import Number, Value, splat


def wide_vectors(columns: Value, lanes: int, side_by_side: int, step: Callable[..., object]) -> None:
    """`step(column, width, None)` for several vectors at once, then `step(column, lanes, count)` singly."""
    wide = lanes * side_by_side
    rest = columns & -wide
    each(0, rest, lambda column: step(column, wide, None), wide)
    each(rest, columns, lambda column: step(column, lanes, least(columns - column, lanes)), lanes)


class Planes:
    """Arrays of `width` elements, one after another in memory. Vectors are moved whole, so leave room."""

    def __init__(self, dtypes: Mapping[Any, DType], start: Value, width: Value) -> None:
        self.dtypes, self.starts = dtypes, {}
        for key, dtype in dtypes.items():
            self.starts[key] = start
            start += width * dtype.size

    def load(self, key: Hashable, index: Integer, lanes: int) -> Number:
        return simd.load(self.starts[key] + index * self.dtypes[key].size, self.dtypes[key], lanes)

    def store(self, key: Hashable, index: Integer, x: Number, lanes: int) -> None:
        simd.store(self.starts[key] + index * self.dtypes[key].size, splat(x, lanes))

    def load_all(self, index: Integer, lanes: int) -> tuple[Number, ...]:
        return tuple(self.load(key, index, lanes) for key in self.dtypes)

    def store_all(self, index: Integer, values: Iterable[Number], lanes: int) -> None:
        for key, x in zip(self.dtypes, values, strict=True):
            self.store(key, index, x, lanes)

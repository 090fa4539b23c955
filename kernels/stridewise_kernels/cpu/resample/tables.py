"""Taps as the CPU's kernels read them: each result's bounds, and the entries that lie between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.native import WORD, fixed_word, repeat
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Axis, Strides
from stridewise_kernels.plan.resample import Resampling
from stridewise_kernels.plan.taps import Array, Taps, crossed
from stridewise_kernels.scalar.blends import COPY, Blend, State
from stridewise_kernels.scalar.value import Value

_TAP_BYTES = 3 * WORD


class Tap(NamedTuple):
    offset: Value  # in the source, in bytes
    position: Value  # in a plane of the source, in C's order
    weight: Value


def table_of(bounds: Array, entries: Array) -> bytes:
    """The first word is the distance to the entries. The bounds follow."""
    return np.append((1 + len(bounds)) * WORD, bounds).astype(np.int64).tobytes() + entries.tobytes()


def fold_entries(
    table: Value,
    index: Value,
    nbytes: int,
    blend: Blend,
    states: Sequence[State],
    step: Callable[[Value, Any], Any],
) -> list[State]:
    """`states = step(address, states)` for each entry of the `index`-th result."""
    if blend.kind == COPY:  # each has just one
        return list(step(table + fixed_word(table, 0) + index * nbytes, states))
    start, width = fixed_word(table, index + 1), len(states[0])
    first = table + fixed_word(table, 0) + start * nbytes

    def grouped(flat: Sequence[Value]) -> list[State]:
        return [tuple(flat[at : at + width]) for at in range(0, len(flat), width)]

    def flat_step(i: Value, flat: Sequence[Value]) -> list[Value]:
        return [part for state in step(first + i * nbytes, grouped(flat)) for part in state]

    count = fixed_word(table, index + 2) - start
    return grouped(repeat(count, [part for state in states for part in state], flat_step))


def fold_taps(
    table: Value, index: Value, blend: Blend, states: Sequence[State], step: Callable[[Tap, Any], Any]
) -> list[State]:
    def read(at: Value) -> Tap:
        return Tap(fixed_word(at, 0), fixed_word(at, 1), simd.load(at + 2 * WORD, blend.held, 1, fixed=True))

    return fold_entries(table, index, _TAP_BYTES, blend, states, lambda at, current: step(read(at), current))


@staged
def only_offset(table: Value, index: Value) -> Value:
    """That of a result's tap, where each has just one."""
    offset: Value = fixed_word(table + fixed_word(table, 0) + index * _TAP_BYTES, 0)
    return offset


def _tap_table(taps: Taps, offsets: Array, positions: Array, held: DType) -> bytes:
    fields = {"names": Tap._fields, "formats": ("i8", "i8", held.name), "itemsize": _TAP_BYTES}
    entries: Any = np.zeros(len(offsets), np.dtype(fields))  # type: ignore[call-overload]
    entries["offset"], entries["position"], entries["weight"] = offsets, positions, taps.weights
    return table_of(taps.bounds, entries)


def _source_stride(plan: Resampling, axis: int) -> int:
    return plan.strides[axis][len(plan.blend.results)]


def without_sources(plan: Resampling, axis: int) -> Strides:
    """The strides from one result to the next, along which the sources stand still."""
    return plan.strides[axis][: len(plan.blend.results)] + (0,) * len(plan.blend.sources)


def column_table(plan: Resampling) -> bytes:
    taps = plan.taps[2]
    return _tap_table(taps, taps.positions * _source_stride(plan, 2), taps.positions, plan.blend.held)


def row_table(plan: Resampling) -> tuple[Axis, bytes, float]:
    """Depth and height as one axis of rows, its table, and the mean number of taps in a row.

    After the operands' strides, the axis has two counters: of rows, and of columns.
    """
    depth, height, width = plan.taps
    rows = crossed(depth, height)
    planes, lines = np.divmod(rows.positions, height.size)
    offsets = planes * _source_stride(plan, 0) + lines * _source_stride(plan, 1)
    axis = Axis(rows.length, (*without_sources(plan, int(height.length > 1)), 1, 0))
    table = _tap_table(rows, offsets, rows.positions * width.size, plan.blend.held)
    return axis, table, len(offsets) / rows.length


def with_counters(axis: Axis) -> Axis:
    return Axis(axis.size, (*axis.strides, 0, 0))

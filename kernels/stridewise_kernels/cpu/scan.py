"""Cumulative sums and products over any strides.

The running value is 64 bits wide whatever the dtype. Float64 sums and all float products go strictly in
order, so that they match NumPy bit for bit and a sum of non-negative terms never decreases.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels.cpu import lines, simd
from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.lines import LineSpec
from stridewise_kernels.cpu.native import by_vectors
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import DType, float64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.lines import Lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.reducers import State, widest_of_kind
from stridewise_kernels.scalar.scans import COMBINE, identity_of
from stridewise_kernels.scalar.value import Number, Value, splat


def _identity(spec: LineSpec) -> Number:
    return identity_of(spec.name, widest_of_kind(spec.out.dtype), spec.lanes)


def _read(spec: LineSpec, at: Pointers, strides: Any, count: Value | None) -> Number:
    value = cast(spec.source.read(at[1], strides[1], spec.lanes, count), spec.out.dtype)
    return splat(cast(value, widest_of_kind(spec.out.dtype)), spec.lanes)


def _write(spec: LineSpec, at: Pointers, strides: Any, value: Number, count: Value | None) -> None:
    spec.out.write(at[0], strides[0], cast(value, spec.out.dtype), spec.lanes, count)


def build_along(spec: LineSpec) -> Callable[..., Any]:
    lanes, combine, start = spec.lanes, COMBINE[spec.name], staged(lambda: _identity(spec))

    def scan_vector(pointers: Pointers, strides: Any, column: Value, count: Any, carry: Number) -> State:
        at = step_along(spec[1:3], pointers[:2], strides[:2], column)
        prefix = _read(spec, at, strides, count)
        for distance in (1 << i for i in range(lanes.bit_length() - 1)):
            earlier = simd.shuffle(_identity(spec), prefix, range(lanes - distance, 2 * lanes - distance))
            prefix = combine(earlier, prefix)
        _write(spec, at, strides, combine(carry, prefix), count)
        return (combine(carry, simd.pick(prefix, [lanes - 1] * lanes)),)

    @staged
    def scan_row(carry: Number, pointers: Pointers, strides: Any, columns: Value) -> Number:
        """The carry that it gives holds only after whole vectors, which is how pieces are cut."""
        return by_vectors(columns, lanes, partial(scan_vector, pointers, strides), [carry])[0]

    resume = staged(lambda state: simd.load(state, widest_of_kind(spec.out.dtype), lanes))
    keep, is_in_pieces = staged(lambda state, carry: simd.store(state, carry)), spec.is_in_pieces

    @compiled
    def scan_rows(block: Any, line: Any, scratch: int) -> int:
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            carry = resume(pointers[2]) if is_in_pieces and not line.is_first else start()
            carry = scan_row(carry, pointers, block.column_strides, block.columns)
            if is_in_pieces:
                keep(pointers[2], carry)
        return 0

    return lines.line_task(spec, scan_rows)


def build_across(spec: LineSpec) -> Callable[..., Any]:
    def identity(*_: Any) -> State:
        return (_identity(spec),)

    def step(state: State, at: Pointers, strides: Any, count: Value | None) -> State:
        running = COMBINE[spec.name](state[0], _read(spec, at, strides, count))
        _write(spec, at, strides, running, count)
        return (running,)

    reset, scan = lines.sweeper(spec, identity, identity, is_single=True), lines.sweeper(spec, identity, step)
    is_in_pieces = spec.is_in_pieces

    @compiled
    def scan_columns(block: Any, line: Any, scratch: int) -> int:
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            states = pointers[2] if is_in_pieces else scratch
            if line.is_first:
                reset(pointers, block, line, states)
            scan(pointers, block, line, states)
        return 0

    return lines.line_task(spec, scan_columns)


def _may_regroup(name: str, dtype: DType) -> bool:
    return dtype.kind in "biu" or (name == "cumulative_sum" and dtype.real is not float64)


def prepare_along(plan: Lines) -> Run:
    lanes = target.current().lanes(float64) if _may_regroup(plan.name, plan.operands[0].dtype) else 1
    return lines.launch_along(build_along, plan, lanes, instructions=10 if lanes > 1 else 4)


def prepare_across(plan: Lines) -> Run:
    return lines.launch_across(build_across, plan, 2 * target.current().lanes(float64), instructions=8)

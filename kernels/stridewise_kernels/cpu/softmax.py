"""Softmax over any strides, in three passes over a line that stays in cache: maximum, exponentials, scale.

The sum is kept in float64. The exponentials wait in the output, unless that is a half type, which would round
them twice; then the last pass computes them again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu import accumulate, lines, simd
from stridewise_kernels.cpu.access import step_along
from stridewise_kernels.cpu.blocks import block_task
from stridewise_kernels.cpu.lines import Line, LineSpec
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import float64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.lines import Lines
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.exponential import exp
from stridewise_kernels.scalar.reducers import Max, Reducer, State, Sum
from stridewise_kernels.scalar.value import Value, constant, greater

_INSTRUCTIONS = 24


class _Peak(Max):
    """May lose a NaN, which reaches the sum anyway."""

    combine = staticmethod(greater)
    absorb = Reducer.absorb


def _read(spec: LineSpec, at: Pointers, strides: Any, count: Value | None) -> Value:
    value: Value = cast(spec.source.read(at[1], strides[1], spec.lanes, count), spec.out.dtype.arithmetic)
    return value


def _exponentiate(spec: LineSpec, at: Pointers, strides: Any, peak: Value, count: Value | None) -> Value:
    value = exp(_read(spec, at, strides, count) - peak)
    if not spec.out.dtype.is_half:
        spec.out.write(at[0], strides[0], value, spec.lanes, count)
    return value


def _scale(spec: LineSpec, at: Pointers, strides: Any, peak: Value, factor: Value, count: Any) -> None:
    if spec.out.dtype.is_half:
        value = _exponentiate(spec, at, strides, peak, count)
    else:
        value = spec.out.read(at[0], strides[0], spec.lanes, count)
    spec.out.write(at[0], strides[0], cast(value * factor, spec.out.dtype), spec.lanes, count)


def _line_reducer(spec: LineSpec, reducer: Reducer, read: Callable[..., Value]) -> Any:
    """`reduce_line((pointers, peak), strides, columns)`."""
    lanes = spec.lanes

    def read_column(line: Any, strides: Any, column: Value, count: Value | None) -> Value:
        return read(step_along(spec[1:3], line[0], strides, column), strides, line[1], count)

    absorb, start = (
        accumulate.run_absorber(reducer, read_column, lanes),
        staged(lambda: reducer.identity(lanes)),
    )
    finish = staged(lambda state: reducer.finish(simd.fold(state, reducer.merge, 1), constant(1, float64)))
    return compiled(lambda line, strides, columns: finish(absorb(start(), line, strides, columns, 0)))


def build_along(spec: LineSpec) -> Callable[..., Any]:
    dtype, lanes = spec.out.dtype.arithmetic, spec.lanes
    find_peak = _line_reducer(
        spec, _Peak(dtype), lambda at, strides, _, count: _read(spec, at, strides, count)
    )
    add_up = _line_reducer(spec, Sum(dtype), lambda *arguments: _exponentiate(spec, *arguments))
    invert = staged(lambda total: 1 / total.to(dtype))

    @staged
    def scale(
        pointers: Pointers, strides: Any, peak: Value, factor: Value, column: Value, count: Any
    ) -> None:
        _scale(spec, step_along(spec[1:3], pointers, strides, column), strides, peak, factor, count)

    @compiled
    def softmax_rows(block: Any, detail: Any, scratch: int) -> int:
        strides, columns, whole = block.column_strides, block.columns, block.columns - block.columns % lanes
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            peak = find_peak((pointers, None), strides, columns)
            factor = invert(add_up((pointers, peak), strides, columns))
            for column in range(0, whole, lanes):
                scale(pointers, strides, peak, factor, column, None)
            if whole < columns:
                scale(pointers, strides, peak, factor, whole, columns - whole)
        return 0

    return block_task(2, softmax_rows)


def build_across(spec: LineSpec) -> Callable[..., Any]:
    dtype = spec.out.dtype.arithmetic

    def start(*_: Any) -> State:
        return constant(-math.inf, dtype, spec.lanes), constant(0, float64, spec.lanes)

    def find_peak(state: State, at: Pointers, strides: Any, count: Value | None) -> State:
        return greater(_read(spec, at, strides, count), state[0]), state[1]

    def add_up(state: State, at: Pointers, strides: Any, count: Value | None) -> State:
        return state[0], state[1] + _exponentiate(spec, at, strides, state[0], count).to(float64)

    def invert(state: State, *_: Any) -> State:
        return state[0], (1 / state[1].to(dtype)).to(float64)

    def scale(state: State, at: Pointers, strides: Any, count: Value | None) -> State:
        _scale(spec, at, strides, state[0], state[1].to(dtype), count)
        return state

    reset, invert_all = (lines.sweeper(spec, start, step, is_single=True) for step in (start, invert))
    find_peaks, add_all, scale_all = (lines.sweeper(spec, start, step) for step in (find_peak, add_up, scale))

    @compiled
    def softmax_columns(block: Any, line: Any, scratch: int) -> int:
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            reset(pointers, block, line, scratch)
            find_peaks(pointers, block, line, scratch)
            add_all(pointers, block, line, scratch)
            invert_all(pointers, block, line, scratch)
            scale_all(pointers, block, line, scratch)
        return 0

    return block_task(2, softmax_columns, Line)


def _lanes(plan: Lines) -> int:
    return target.current().lanes(plan.operands[0].dtype.arithmetic)


def prepare_along(plan: Lines) -> Run:
    return lines.launch_along(build_along, plan, _lanes(plan), _INSTRUCTIONS)


def prepare_across(plan: Lines) -> Run:
    return lines.launch_across(build_across, plan, _lanes(plan), _INSTRUCTIONS)

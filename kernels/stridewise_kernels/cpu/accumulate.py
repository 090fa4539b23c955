"""Feeds a run of elements to a reducer, and keeps reducers' states in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.native import Integer, by_vectors, cpu
from stridewise_kernels.cpu.records import Pointers
from stridewise_kernels.dtypes import DType, bool_, uint64, unsigned
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.scalar.casts import widen
from stridewise_kernels.scalar.reducers import Reducer, State
from stridewise_kernels.scalar.value import Complex, Number, Value, constant, quotient, select, splat

GROUP = 8  # values that a reducer absorbs at once

# (pointers, strides, column, count) -> the vector of elements from that column on
Read = Callable[[Pointers, Any, Value, Value | None], Number]


def state_bytes(reducer: Reducer) -> int:
    return sum(dtype.size for dtype, _ in reducer.start)


def state_words(reducer: Reducer) -> int:
    return sum(2 if dtype.kind == "c" else 1 for dtype, _ in reducer.start)


def lanes_for_state(reducer: Reducer, widest: DType) -> int:
    """A register of input, unless the state for that many lanes would crowd the other registers out."""
    machine = target.current()
    room = max(machine.registers // 3 * machine.vector_bytes // state_bytes(reducer), 2)
    return 1 if reducer.is_in_order else min(machine.lanes(widest), 1 << room.bit_length() - 1)


def group_for(reducer: Reducer) -> int:
    return 1 if reducer.is_in_order else GROUP


def run_absorber(reducer: Reducer, read: Read, lanes: int, width: int = 1) -> Any:
    """`absorb(state, pointers, strides, columns, position)`: lane i takes columns i, i + lanes, and so on.

    Each `width` neighbouring columns share a position; `position` is that of the first.
    """
    group = group_for(reducer)
    span = group * lanes

    def absorbed(state: State, run: Any, column: Value, vectors: int, count: Value | None) -> State:
        pointers, strides, position = run
        values = [
            splat(widen(read(pointers, strides, column + i * lanes, count)), lanes) for i in range(vectors)
        ]
        positions = []
        if reducer.needs_positions:
            dtype = reducer.start[-1][0]
            first = (position + quotient(column, width)).to(dtype)
            within = cpu().constants([lane // width for lane in range(lanes)], dtype)
            positions = [first + (within + i * lanes // width) for i in range(vectors)]
        return reducer.absorb(state, values, positions)

    absorb_group = staged(lambda state, run, column: absorbed(state, run, column, group, None))

    @staged
    def absorb_each(state: State, run: Any, first: Value, columns: Value) -> State:
        def step(column: Value, count: Value | None, *held: Number) -> State:
            fed = absorbed(held, run, first + column, 1, count)
            return fed if count is None else select(simd.first_lanes(count, lanes), fed, held)

        return by_vectors(columns - first, lanes, step, state)

    @staged
    def absorb_sum(state: State, run: Any, first: Value, columns: Value) -> State:
        def add(column: Value, count: Value | None, total: Number) -> State:
            value = splat(widen(read(run[0], run[1], first + column, count)), lanes)
            return (total + (value if count is None else select(simd.first_lanes(count, lanes), value, 0)),)

        totals = by_vectors(columns - first, lanes, add, [-constant(0, reducer.dtype, lanes)])
        return reducer.absorb(state, totals, [])

    absorb_rest = absorb_sum if reducer.adds_up else absorb_each

    @staged
    def is_settled(state: State) -> Value:
        settled = reducer.settles(state) if width == 1 else None
        never: Value = constant(False, bool_)
        return never if settled is None else cpu().any_lane(settled)

    @compiled
    def absorb(state: State, pointers: Pointers, strides: Any, columns: int, position: int) -> State:
        run, column = (pointers, strides, position), 0
        while column + span <= columns:
            if is_settled(state):
                return state
            state = absorb_group(state, run, column)
            column += span
        return absorb_rest(state, run, column, columns)

    return absorb


def spill(address: Value, state: State) -> None:
    """Whole vectors, one part after another."""
    for part in state:
        simd.store(address, part)
        address += part.lanes * part.dtype.size


def unspill(address: Value, like: State) -> State:
    parts = []
    for part in like:
        parts.append(simd.load(address, part.dtype, part.lanes))
        address += part.lanes * part.dtype.size
    return tuple(parts)


def to_words(state: State) -> Iterator[Value]:
    """Each real part in a uint64 of its own, so that one stride serves all the parts of partial results."""
    for part in state:
        for real in (part.re, part.im) if isinstance(part, Complex) else (part,):
            yield (real if real.dtype is bool_ else real.bits_as(unsigned(real.dtype.size))).to(uint64)


def from_words(reducer: Reducer, address: Value, plane_stride: Integer, lanes: int, count: Value) -> State:
    words = (simd.load(address + i * plane_stride, uint64, lanes, count) for i in range(state_words(reducer)))

    def real(dtype: DType) -> Value:
        return (
            next(words).to(bool_) if dtype is bool_ else next(words).to(unsigned(dtype.size)).bits_as(dtype)
        )

    return tuple(Complex(real(d.real), real(d.real)) if d.kind == "c" else real(d) for d, _ in reducer.start)

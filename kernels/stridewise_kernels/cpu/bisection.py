"""Binary search for values of any strides. Whatever the line holds, no probe leaves it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.native import least, repeat
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.dtypes import int64
from stridewise_kernels.jit.staging import compiled, procedure, staged
from stridewise_kernels.plan.ordered import LEFT, PRESENT, RIGHT, Lookup
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, constant, select

_PROBE_TIME = 0.3
_SEARCHES_AT_ONCE = 16  # each probe waits for the one before, so many searches must be under way


class Spec(NamedTuple):
    question: str
    line: Access


class Line(NamedTuple):
    length: int
    stride: int
    steps: int


def build(spec: Spec) -> Callable[..., Any]:
    def count_leading(start: Value, line: Any, tests: list[Callable[[Value], Value]]) -> list[Value]:
        """For each test, how many of the line's elements pass it, given that those come first."""

        def passes(test: Callable[[Value], Value], position: Value) -> Value:
            # Seeing a choice here, LLVM would make it a branch, which is mispredicted half the time.
            return simd.opaque(test(probe(start, line, position)).to(int64))

        def halve(_: Value, state: list[Value]) -> list[Value]:
            half, lows = state[0] >> 1, zip(tests, state[1:], strict=True)
            return [state[0] - half, *(low + half * passes(test, low + half) for test, low in lows)]

        lows = repeat(line.steps, [line.length, *[constant(0, int64)] * len(tests)], halve)[1:]
        return [low + passes(test, low) for test, low in zip(tests, lows, strict=True)]

    def probe(start: Value, line: Any, position: Value) -> Any:
        return simd.load(start + position * spec.line.stride(line.stride), spec.line.dtype, 1)

    @staged
    def place_of_nan(start: Value, line: Any) -> Any:
        is_before_nans = spec.question == LEFT and spec.line.dtype.kind == "f"
        return count_leading(start, line, [lambda x: x == x])[0] if is_before_nans else line.length

    @procedure
    def look_up(pointers: Pointers, block: Any, line: Any, first: Value, nan_place: Value) -> None:
        """Searches past the row's end repeat its last."""
        columns = [least(first + i, block.columns - 1) for i in range(_SEARCHES_AT_ONCE)]
        places = [advance(pointers, block.column_strides, column) for column in columns]
        values = [simd.load(at[1], spec.line.dtype, 1) for at in places]
        tests = [x.__ge__ if spec.question == RIGHT else x.__gt__ for x in values]
        for at, x, found in zip(places, values, count_leading(pointers[2], line, tests), strict=True):
            if spec.question in (LEFT, RIGHT):
                simd.store(at[0], select(x != x, nan_place, found))
            else:
                is_there = probe(pointers[2], line, least(found, line.length - 1)) == x
                simd.store(at[0], is_there if spec.question == PRESENT else ~is_there)

    @compiled
    def look_up_rows(block: Any, line: Any, scratch: int) -> int:
        nan_place = place_of_nan(block.pointers[2], line)
        for row in range(block.rows):
            pointers = advance(block.pointers, block.row_strides, row)
            for column in range(0, block.columns, _SEARCHES_AT_ONCE):
                look_up(pointers, block, line, column, nan_place)
        return 0

    return block_task(3, look_up_rows, Line)


def prepare(plan: Lookup) -> Run:
    line = Line(plan.length, plan.stride, (plan.length - 1).bit_length())
    time = (line.steps + 2) * _PROBE_TIME
    spec = Spec(plan.question, access_for(plan.operands[2], plan.stride, shuffles=False))
    return grid_launcher(build, spec, *grid_for(plan.axes, (0, 0, 0), row_block(plan.axes, time), time), line)

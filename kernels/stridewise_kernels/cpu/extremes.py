"""`argpartition` near either end of contiguous lines of 32- or 64-bit numbers, with NaN as the greatest.

A first pass finds a bound that few elements pass, and a second keeps the best of those in a sorted list.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.native import WORD, cpu, least, repeat, set_word, stepping, word
from stridewise_kernels.dtypes import DType, bool_, int64, signed
from stridewise_kernels.jit.staging import compiled, procedure, staged
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.plan.ordered import MOST_EXTREMES, Extremes
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, constant, greater, lesser, select

_LANES = MOST_EXTREMES
_ELEMENT_TIME = 0.3


class Line(NamedTuple):
    length: int
    wanted: int
    flip: int  # all ones if the greatest are wanted, else 0


@staged
def _from_end(line: Any, position: Value) -> Value:
    """Counts from the end at which the wanted elements belong. It is its own inverse."""
    mirrored: Value = (position ^ line.flip) + (line.length & line.flip)
    return mirrored


@staged
def _lowest_bit(bits: Value) -> Value:
    return cpu().intrinsic("cttz", bits, constant(True, bool_))


@compiled
def _insert(best: int, slot: int, key: int, position: int) -> None:
    """`best` holds pairs of a key and a position, ascending. The one at `slot` is dropped."""
    while slot > 0 and word(best, 2 * slot - 2) > key:
        set_word(best, 2 * slot, word(best, 2 * slot - 2))
        set_word(best, 2 * slot + 1, word(best, 2 * slot - 1))
        slot -= 1
    set_word(best, 2 * slot, key)
    set_word(best, 2 * slot + 1, position)


@compiled
def _swap_to_end(out: int, line: Any, best: int) -> None:
    """`out` counts up. Each position that loses its place takes one that a wanted element has left."""
    at_end, spare = 0, 0
    for i in range(line.wanted):
        place = _from_end(line, word(best, 2 * i + 1))
        at_end |= 1 << least(place, _LANES)
    for i in range(line.wanted):
        position = word(best, 2 * i + 1)
        set_word(out, _from_end(line, i), position)
        if _from_end(line, position) >= line.wanted:
            while at_end >> spare & 1:
                spare += 1
            set_word(out, position, _from_end(line, spare))
            spare += 1


def build(dtype: DType) -> Callable[..., Any]:
    key_type = signed(dtype.size)
    lowest, highest = key_type.bounds

    def keys(source: Value, line: Any, position: Value, lanes: int) -> Value:
        """Integers that ascend from the most wanted element."""
        x = simd.load(source + position * dtype.size, dtype, lanes)
        bits = x.bits_as(key_type)
        if dtype.kind == "f":
            bits = select(x != x, highest, bits ^ bits >> dtype.bits - 1 & highest)
        key: Value = (bits ^ lowest if dtype.kind == "u" else bits) ^ line.flip.to(key_type)
        return key

    key_at = staged(lambda source, line, position: keys(source, line, position, 1).to(int64))

    @staged
    def first_bound(source: Value, line: Any, scratch: Value) -> Value:
        """Each lane's least key is another element's, so enough elements are within the wanted-th of them."""

        def lower(position: Value, held: list[Value]) -> list[Value]:
            return [lesser(held[0], keys(source, line, position, _LANES))]

        def count_lower(lane: Value, ranks: list[Value]) -> list[Value]:
            return [ranks[0] + (simd.load(scratch + lane * dtype.size, key_type, 1) < minima).to(key_type)]

        (minima,) = stepping(
            0, line.length - _LANES + 1, _LANES, [constant(highest, key_type, _LANES)], lower
        )
        simd.store(scratch, minima)
        (ranks,) = repeat(constant(_LANES, int64), [constant(0, key_type, _LANES)], count_lower)
        within = select(ranks < line.wanted.to(key_type), minima, lowest)
        bound: Value = simd.fold((within,), lambda a, b: (greater(a[0], b[0]),), 1)[0]
        return bound.to(int64)

    @staged
    def candidates(source: Value, line: Any, start: Value, bound: Value) -> Value:
        """A bit for each element from `start`. The last vector steps back to stay inside the line."""
        first = least(start, line.length - _LANES)
        return cpu().lane_bits(keys(source, line, first, _LANES) <= bound.to(key_type)) >> start - first

    @procedure
    def count_up(out: Value, line: Any, start: Value) -> None:
        first = least(start, line.length - _LANES)
        simd.store(out + first * WORD, first + simd.iota(int64, _LANES))

    @compiled
    def partition(block: Any, line: Any, best: int) -> int:
        out, source = block.pointers
        bound, found, last = first_bound(source, line, best), 0, line.wanted - 1
        for start in range(0, line.length, _LANES):
            count_up(out, line, start)
            bits = candidates(source, line, start, bound)
            while bits:
                position, bits = start + _lowest_bit(bits), bits & bits - 1
                key = key_at(source, line, position)
                if found <= last or key < word(best, 2 * last):
                    _insert(best, least(found, last), key, position)
                    found += 1
                    if found > last:  # so that ties with the worst of the list are passed over
                        bound = word(best, 2 * last) - (word(best, 2 * last) > lowest)
        _swap_to_end(out, line, best)
        return 0

    return block_task(2, partition, Line)


def prepare(plan: Extremes) -> Run:
    lines = Axis(plan.lines, (plan.length * WORD, plan.length * plan.dtype.size))
    grid = grid_for([lines, Axis(1, (0, 0))], (0, 0), (1, 1), plan.length * _ELEMENT_TIME)
    return grid_launcher(build, plan.dtype, *grid, Line(plan.length, plan.wanted, -plan.are_greatest))

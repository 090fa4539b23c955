"""Integers and permutations from a NumPy bit generator, which is called through its C interface, `bitgen_t`.

They equal NumPy's own for the same bits, but no rejected draw costs a branch. Outputs are contiguous.
The tasks run in order, and the caller holds the generator's lock.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.native import call_address, least, most, set_word, word
from stridewise_kernels.dtypes import DType, int64, uint64
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

WIDEST_SPAN = 1 << 32
_STATE, _NEXT_64_BITS, _NEXT_32_BITS = range(3)  # the words of a `bitgen_t`
_PIECE, _DRAW_TIME = 1 << 12, 2.0


def _build_integers(dtype: DType) -> Callable[..., Any]:
    @staged
    def try_one(out: Value, index: Value, source: Value, low: Value, span: Value, unfair: Value) -> Value:
        """Lemire's method. Gives 1 if the stored integer may stay, else 0."""
        bits = call_address(word(source, _NEXT_32_BITS), word(source, _STATE)) & WIDEST_SPAN - 1
        scaled = bits.to(uint64) * span.to(uint64)
        simd.store(out + index * dtype.size, (low.to(uint64) + (scaled >> 32)).to(dtype))
        is_fair: Value = (scaled & WIDEST_SPAN - 1).to(int64) >= unfair
        return is_fair.to(int64)

    def task(arguments: int, constants: int, index: int, scratch: int) -> int:
        out, source, low, span = (
            word(arguments, 0),
            word(arguments, 1),
            word(arguments, 2),
            word(arguments, 3),
        )
        i, unfair = index * _PIECE, WIDEST_SPAN % span
        stop = least(i + _PIECE, word(constants, 0))
        while i < stop:
            i += try_one(out, i, source, low, span, unfair)
        return 0

    return task


def integers(dtype: DType, size: int) -> Run:
    """`run(out, bitgen, low, span)`, for 32 or 64 bits and a span from 2 to `WIDEST_SPAN`."""
    return threads.launcher(_build_integers, dtype, [size], ceil_div(size, _PIECE), size * _DRAW_TIME, True)


@compiled
def _swap_down(out: int, source: int, i: int, stop: int) -> None:
    """Fisher and Yates's swaps. A draw that exceeds `i` swaps that element with itself, and is made again."""
    mask = 1
    while mask < i:
        mask = 2 * mask + 1
    while i > stop:
        draw = word(source, _NEXT_32_BITS if i < WIDEST_SPAN else _NEXT_64_BITS)
        drawn = call_address(draw, word(source, _STATE)) & mask
        j, held = least(drawn, i), word(out, i)
        set_word(out, i, word(out, j))
        set_word(out, j, held)
        i -= drawn <= i
        mask >>= i <= mask >> 1


def _permute(arguments: int, constants: int, index: int, scratch: int) -> int:
    """The first half of the tasks count up, and the second half swap."""
    out, size, pieces = word(arguments, 0), word(constants, 0), word(constants, 1)
    if index < pieces:
        for i in range(index * _PIECE, least((index + 1) * _PIECE, size)):
            set_word(out, i, i)
    else:
        last = size - 1 - (index - pieces) * _PIECE
        _swap_down(out, word(arguments, 1), last, most(last - _PIECE, 0))
    return 0


def _build_permutation(_: None) -> Callable[..., Any]:
    return _permute


def permutation(size: int) -> Run:
    """`run(out, bitgen)`, for int64."""
    pieces = ceil_div(size, _PIECE)
    return threads.launcher(_build_permutation, None, [size, pieces], 2 * pieces, 2 * size * _DRAW_TIME, True)

"""Runs several brief launches on one band of their operands after another, as the tasks of one launch."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels.cpu import entry, threads
from stridewise_kernels.cpu.native import WORD, least, set_word, stack_words, word
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.registry import Run

_COPIES, _BAND, _LAST_START, _FIRST_COPY = range(4)
_OFFSET, _STRIDE, _OPERAND, _SOURCE_OFFSET, _SOURCE_STRIDE, _LAUNCH_BYTES, _LAUNCH = range(7)


class BandCopy(NamedTuple):
    """`run(out, source)` is brief, and copies one band. The strides are along the axis that is cut."""

    offset: int
    stride: int
    operand: int
    source_offset: int
    source_stride: int
    run: Run


def _copy_band(arguments: int, constants: int, index: int, scratch: int) -> None:
    first = least(index * word(constants, _BAND), word(constants, _LAST_START))
    pair, copy = stack_words(2), constants + _FIRST_COPY * WORD
    for _ in range(word(constants, _COPIES)):
        source = word(arguments, 1 + word(copy, _OPERAND)) + word(copy, _SOURCE_OFFSET)
        set_word(pair, 0, word(arguments, 0) + word(copy, _OFFSET) + first * word(copy, _STRIDE))
        set_word(pair, 1, source + first * word(copy, _SOURCE_STRIDE))
        launch = copy + _LAUNCH * WORD
        entry.run_tasks(launch, pair, 0, word(launch, entry.TASK_COUNT), scratch)
        copy = launch + word(copy, _LAUNCH_BYTES)


def _build(_: None) -> Callable[..., Any]:
    return _copy_band


def by_bands(copies: Sequence[BandCopy], length: int, band: int, time: float) -> Run:
    """`run(out, *operands)`. The last band overlaps the one before, so no operand may overlap `out`."""
    words = [len(copies), band, length - band]
    for *places, run in copies:
        launch = entry.brief_launch(run) or b""
        words += *places, len(launch), *array("q", launch)
    return threads.launcher(_build, None, words, ceil_div(length, band), time)

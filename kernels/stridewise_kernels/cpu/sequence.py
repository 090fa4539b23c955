"""Runs several brief launches as one, without coming back to Python between them."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.cpu import entry, threads
from stridewise_kernels.cpu.native import CACHE_LINE, WORD, set_word, stack_words, word
from stridewise_kernels.registry import Run

# An argument is a slot, which is one of the sequence's own arguments or one of these, plus a number.
NOTHING, STACK = -1, -2
Argument = tuple[int, float]

MOST_STACK_BYTES = 32 << 10
_LAUNCH_TIME = 300  # a guess in nanoseconds, which decides only whether the GIL is released


def _run_each(arguments: int, constants: int, index: int, scratch: int) -> int:
    stack = stack_words(word(constants, 1) // WORD + CACHE_LINE // WORD) + CACHE_LINE - 1 & -CACHE_LINE
    own, at, status = stack_words(word(constants, 2)), constants + 3 * WORD, 0
    for _ in range(word(constants, 0)):
        count = word(at, 0)
        for i in range(count):
            slot = word(at, 2 + 2 * i)
            base = word(arguments, slot) if slot >= 0 else stack if slot == STACK else 0
            set_word(own, i, base + word(at, 3 + 2 * i))
        launch = at + (2 + 2 * count) * WORD
        status = entry.run_tasks(launch, own, 0, word(launch, entry.TASK_COUNT), scratch)
        if status:
            break
        at = launch + word(at, 1)
    return status


def _build(_: None) -> Callable[..., Any]:
    return _run_each


def _bits(number: float) -> int:
    packed = struct.pack("d", number) if isinstance(number, float) else struct.pack("Q", number % (1 << 64))
    return int(struct.unpack("q", packed)[0])


def is_brief(run: Run) -> bool:
    return entry.brief_launch(run) is not None


def in_sequence(launches: Sequence[tuple[Run, Sequence[Argument]]], stack_bytes: int = 0) -> Run:
    """The first launch to give a status ends it. Only zero may be added to a slot that holds a float."""
    words = [len(launches), stack_bytes, max(len(arguments) for _, arguments in launches)]
    for run, arguments in launches:
        launch = entry.brief_launch(run) or b""
        words += len(arguments), len(launch)
        for slot, number in arguments:
            words += slot, _bits(number) if number or slot == NOTHING else 0
        words += array("q", launch)
    return threads.launcher(_build, None, words, 1, len(launches) * _LAUNCH_TIME)

"""Runs a launch's threads, one at a time.

Each warp gets as far as the next barrier before another starts, which is the widest gap that hardware allows.
Several blocks are resident at once, so that one call of a twin serves the same warp of them all.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from stridewise_kernels.cuda.emulator import checks
from stridewise_kernels.cuda.emulator import state as s
from stridewise_kernels.cuda.emulator.binding import program_for
from stridewise_kernels.cuda.emulator.twins import TWINS
from stridewise_kernels.cuda.hardware import WARP, WIDEST_ACCESS
from stridewise_kernels.cuda.runtime import WORD, Source
from stridewise_kernels.jit import loader

_MOST_RESIDENT = 64
_TWINS = list(TWINS.values())
_FAULTS = {
    s.OUT_OF_BOUNDS: "touched {bytes} bytes at {address:#x}, out of the bounds of its operands' memory",
    s.MISALIGNED: "made a misaligned access of {bytes} bytes at {address:#x}",
    s.SHARED_OUT_OF_BOUNDS: "touched {bytes} bytes at {address}, out of the bounds of shared memory",
    s.RACE: "races with another for {bytes} shared bytes at {address}: a barrier or a wait is missing",
    s.BAD_COPY: "started a copy of {bytes} bytes, or has too many in flight",
    s.DIVERGENT_WARP: "diverged from its warp at a barrier or a warp instruction",
}


class KernelFault(RuntimeError):
    """A kernel did what would be undefined on a GPU."""


@cache
def _natives() -> tuple[int, Callable[..., int]]:
    runner = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(loader.address_of(checks.build_runner, None))
    return loader.address_of(checks.build_checks, None), runner


def _address(array: Any) -> int:
    return int(array.ctypes.data)


class Launch:
    def __init__(self, source: Source, parameters: bytes, ranges: Sequence[int], is_reversed: bool) -> None:
        self.source, self.program, self.is_reversed = source, program_for(source), is_reversed
        if len(parameters) != WORD * source.parameters:
            raise KernelFault(f"{source.name}: a GPU would refuse these parameters")
        # The sink is last, with room to align it.
        self.words = np.array([*np.frombuffer(parameters, np.int64), *ranges, 0, 0, 0], np.int64)
        self.context = context = (ctypes.c_int64 * s.CONTEXT_WORDS)()
        context[s.CHECKS], self.runner = _natives()
        context[s.KERNEL], context[s.THREADS] = self.program.address, source.threads
        context[s.IS_REVERSED], context[s.PARAMETERS] = is_reversed, _address(self.words)
        context[s.RANGES], context[s.RANGE_COUNT] = context[s.PARAMETERS] + len(parameters), len(ranges) // 2
        context[s.SINK] = (context[s.PARAMETERS] + self.words.nbytes - WIDEST_ACCESS) & -WIDEST_ACCESS
        context[s.FRAME_BYTES] = WORD * self.program.frame_words
        context[s.SHARED_BYTES] = self.program.shared_bytes
        context[s.GRANULE_SHIFT] = self.program.granule.bit_length() - 1

    def _ordered(self, items: range) -> range:
        return items[::-1] if self.is_reversed else items

    def run(self, blocks: int) -> None:
        if blocks < 1:
            raise KernelFault(f"{self.source.name}: a GPU would refuse a launch of {blocks} blocks")
        for first in self._ordered(range(0, blocks, _MOST_RESIDENT)):
            self._run_resident(first, min(_MOST_RESIDENT, blocks - first))

    def _resume(self, first_warp: int, warps: int, kind: int) -> int:
        context = self.context
        waiting = self.runner(ctypes.addressof(context), first_warp, warps, kind)
        if context[s.FAULT]:
            what = _FAULTS[context[s.FAULT]].format(
                bytes=context[s.FAULT_BYTES], address=context[s.FAULT_ADDRESS]
            )
            who = f"thread {context[s.FAULT_THREAD]} of block {context[s.FAULT_BLOCK]}"
            raise KernelFault(f"{self.source.name}: {who} {what}")
        return waiting

    def _run_resident(self, first: int, blocks: int) -> None:
        context, program, warps = self.context, self.program, self.source.threads // WARP
        frames = np.empty((blocks, warps, WARP, program.frame_words), np.int64)
        frames[..., : s.MAILBOX] = 0
        shared = np.full(blocks * program.shared_bytes, s.POISON, np.uint8)
        shadows = np.zeros(2 * shared.size // program.granule, np.int64)
        context[s.FIRST_BLOCK], context[s.BLOCKS], context[s.EPOCH] = first, blocks, 0
        context[s.FRAMES], context[s.ALL_SHARED], context[s.ALL_SHADOWS] = map(
            _address, (frames, shared, shadows)
        )
        if not program.stops:
            context[s.EPOCH] = 1
            self._resume(0, warps, s.BARRIER)
            return
        stops, mailboxes = frames[:, :, 0, s.STOP], frames[..., s.MAILBOX : s.RING].view(np.uint32)
        while (stops != s.DONE).any():
            context[s.EPOCH] += 1
            for warp in self._ordered(range(warps)):
                kind = s.BARRIER
                while kind := self._resume(warp, 1, kind):
                    waiting = slice(None) if blocks == 1 else stops[:, warp] % s.KINDS == kind
                    results = _TWINS[kind - s.WARP_KINDS](mailboxes[waiting, warp])
                    mailboxes[waiting, warp, :, : results.shape[-1]] = results
            if (apart := (stops != stops[:, :1]).any(axis=1)).any():
                raise KernelFault(
                    f"{self.source.name}: the warps of block {first + apart.argmax()} diverged at a barrier"
                )

"""Keeps a worker off its caller's core.

Linux often wakes a thread on the core that woke it, though another is idle. OpenMP's threads spin while they
wait, so two on one core each lose a time slice in every launch, and may stay together for many launches.
"""

from __future__ import annotations

import os
from typing import Any

from stridewise_kernels.cpu.native import WORD, external, set_word, stack_words, word
from stridewise_kernels.dtypes import int32, int64
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.scalar.value import Value, constant

_CAN_MOVE_THREADS = hasattr(os, "sched_setaffinity")
_MASK_WORDS = 128  # a bit for each core that Linux can have
_THIS_THREAD = 0


def _system_call(name: str) -> Any:
    """One that returns a C int. Where threads can't be moved, it fails."""
    call = external(name)

    def result(*arguments: Value) -> Value:
        status: Value = call(*arguments).to(int32).to(int64) if _CAN_MOVE_THREADS else constant(-1, int64)
        return status

    return staged(result)


current, give_way = _system_call("sched_getcpu"), _system_call("sched_yield")
_get_affinity, _set_affinity = _system_call("sched_getaffinity"), _system_call("sched_setaffinity")


@compiled
def leave(core: int) -> None:
    """Moves this thread to any other core that it may use. It is then as free to move as it was before."""
    mask, size = stack_words(_MASK_WORDS), _MASK_WORDS * WORD
    if core >= 0 and _get_affinity(_THIS_THREAD, size, mask) == 0:
        allowed = word(mask, core >> 6)
        set_word(mask, core >> 6, allowed & ~(1 << (core & 63)))
        _set_affinity(_THIS_THREAD, size, mask)
        set_word(mask, core >> 6, allowed)
        _set_affinity(_THIS_THREAD, size, mask)

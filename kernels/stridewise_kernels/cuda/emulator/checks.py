"""The emulator's native part: it checks each access, lands copies, and runs threads in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu.native import WORD, call_address, cpu, pointer, set_word, word
from stridewise_kernels.cuda.emulator import state as s
from stridewise_kernels.cuda.hardware import WARP, WIDEST_ACCESS
from stridewise_kernels.dtypes import int64, uint8
from stridewise_kernels.jit.emitter import llvm_type
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.scalar.value import Value

REQUESTS = GLOBAL, READ_SHARED, WRITE_SHARED, START_COPY, COMMIT_COPIES, LAND_COPIES = range(6)

# A shadow word holds a granule's last writer and last reader, each as epoch * _TAGS + thread.
_TAGS = 2048
_SEVERAL = _TAGS - 1


@staged
def _byte(address: Value) -> Value:
    return Value(uint8, 1, cpu().builder.load(pointer(address, llvm_type(uint8)))).to(int64)


@staged
def _set_byte(address: Value, value: Value) -> None:
    cpu().builder.store(value.to(uint8).handle, pointer(address, llvm_type(uint8)))


@compiled
def _fault(context: int, kind: int, address: int, nbytes: int) -> int:
    if not word(context, s.FAULT):
        set_word(context, s.FAULT, kind)
        set_word(context, s.FAULT_ADDRESS, address)
        set_word(context, s.FAULT_BYTES, nbytes)
        set_word(context, s.FAULT_THREAD, word(context, s.THREAD))
        set_word(context, s.FAULT_BLOCK, word(context, s.BLOCK))
    return word(context, s.SINK)


@compiled
def _in_global(context: int, address: int, nbytes: int, alignment: int) -> int:
    if address & (alignment - 1):
        return _fault(context, s.MISALIGNED, address, alignment)
    ranges = word(context, s.RANGES)
    for i in range(word(context, s.RANGE_COUNT)):
        if word(ranges, 2 * i) <= address <= word(ranges, 2 * i + 1) - nbytes:
            return address - s.DEVICE_BASE
    return _fault(context, s.OUT_OF_BOUNDS, address, nbytes)


@compiled
def _in_shared(context: int, offset: int, nbytes: int, is_write: bool) -> int:
    """Two threads race if, between two barriers, one writes what the other reads or writes."""
    if offset & (nbytes - 1):
        return _fault(context, s.MISALIGNED, offset, nbytes)
    if offset < 0 or offset + nbytes > word(context, s.SHARED_BYTES):
        return _fault(context, s.SHARED_OUT_OF_BOUNDS, offset, nbytes)
    shadow, shift = word(context, s.SHADOW), word(context, s.GRANULE_SHIFT)
    now = word(context, s.EPOCH) * _TAGS
    tag = now + word(context, s.THREAD)
    for granule in range(offset >> shift, offset + nbytes >> shift):
        writer, reader = word(shadow, 2 * granule), word(shadow, 2 * granule + 1)
        others_read = reader >= now and reader != tag
        if (writer >= now and writer != tag) or (is_write and others_read):
            return _fault(context, s.RACE, offset, nbytes)
        if is_write:
            set_word(shadow, 2 * granule, tag)
        else:
            set_word(shadow, 2 * granule + 1, now + _SEVERAL if others_read else tag)
    return word(context, s.SHARED) + offset


@compiled
def _ring_entry(frame: int, number: int) -> int:
    return frame + WORD * (s.RING + 4 * (number % s.RING_ENTRIES))


@compiled
def _start_copy(context: int, offset: int, address: int, nbytes: int) -> int:
    """The twin of cp.async. It spoils its target at once and lands as late as it may: the worst of both."""
    frame = word(context, s.FRAME)
    started = word(frame, s.COPIES_STARTED)
    if not 0 <= nbytes <= WIDEST_ACCESS or started - word(frame, s.COPIES_LANDED) == s.RING_ENTRIES:
        return _fault(context, s.BAD_COPY, address, nbytes)
    if address % WIDEST_ACCESS:
        return _fault(context, s.MISALIGNED, address, WIDEST_ACCESS)
    target, entry = _in_shared(context, offset, WIDEST_ACCESS, True), _ring_entry(frame, started)
    set_word(target, 0, -1)
    set_word(target, 1, -1)
    set_word(entry, 0, offset)
    set_word(entry, 1, _in_global(context, address, nbytes, 1) if nbytes else 0)
    set_word(entry, 2, nbytes)
    set_word(entry, 3, word(frame, s.GROUPS_COMMITTED))
    set_word(frame, s.COPIES_STARTED, started + 1)
    return 0


@compiled
def _land_copies(context: int, pending: int) -> int:
    frame = word(context, s.FRAME)
    for number in range(word(frame, s.COPIES_LANDED), word(frame, s.COPIES_STARTED)):
        entry = _ring_entry(frame, number)
        if word(entry, 3) >= word(frame, s.GROUPS_COMMITTED) - pending:
            break
        target = _in_shared(context, word(entry, 0), WIDEST_ACCESS, True)
        for i in range(WIDEST_ACCESS):
            _set_byte(target + i, _byte(word(entry, 1) + i) if i < word(entry, 2) else 0)
        set_word(frame, s.COPIES_LANDED, number + 1)
    return 0


def build_checks(_: None) -> Callable[..., Any]:
    def serve(context: int, request: int, a: int, b: int, c: int) -> int:
        """For an access, gives the host address to use."""
        if request == GLOBAL:
            return _in_global(context, a, b, b)
        if request <= WRITE_SHARED:
            return _in_shared(context, a, b, request == WRITE_SHARED)
        if request == START_COPY:
            return _start_copy(context, a, b, c)
        if request == LAND_COPIES:
            return _land_copies(context, a)
        frame = word(context, s.FRAME)
        set_word(frame, s.GROUPS_COMMITTED, word(frame, s.GROUPS_COMMITTED) + 1)
        return 0

    return serve


@compiled
def _in_order(context: int, i: int, count: int) -> int:
    return count - 1 - i if word(context, s.IS_REVERSED) else i


@compiled
def _run_warp(context: int, slot: int, warp: int, kind: int) -> int:
    """Gives the kind of stop that the warp is at, after running it if that was `kind`."""
    first_stop, shared_bytes = 0, word(context, s.SHARED_BYTES)
    set_word(context, s.BLOCK, word(context, s.FIRST_BLOCK) + slot)
    set_word(context, s.SHARED, word(context, s.ALL_SHARED) + slot * shared_bytes)
    shadow_bytes = 2 * WORD * (shared_bytes >> word(context, s.GRANULE_SHIFT))
    set_word(context, s.SHADOW, word(context, s.ALL_SHADOWS) + slot * shadow_bytes)
    for i in range(WARP):
        thread = warp * WARP + _in_order(context, i, WARP)
        resident_thread = slot * word(context, s.THREADS) + thread
        frame = word(context, s.FRAMES) + resident_thread * word(context, s.FRAME_BYTES)
        set_word(context, s.THREAD, thread)
        if word(frame, s.STOP) % s.KINDS == kind:
            set_word(context, s.FRAME, frame)
            set_word(frame, s.STOP, call_address(word(context, s.KERNEL), context, frame))
        if i == 0:
            first_stop = word(frame, s.STOP)
        elif word(frame, s.STOP) != first_stop:
            _fault(context, s.DIVERGENT_WARP, 0, 0)
    return first_stop % s.KINDS


def build_runner(_: None) -> Callable[..., Any]:
    def run_warps(context: int, first_warp: int, warps: int, kind: int) -> int:
        """In each resident block, resumes those of the warps that are at a stop of this kind.

        Gives the kind of a warp instruction that some warp then waits at, or 0.
        """
        waiting, blocks = 0, word(context, s.BLOCKS)
        for i in range(blocks):
            for j in range(warps):
                slot, warp = _in_order(context, i, blocks), first_warp + _in_order(context, j, warps)
                reached = _run_warp(context, slot, warp, kind)
                if word(context, s.FAULT):
                    return 0
                if reached >= s.WARP_KINDS:
                    waiting = reached
        return waiting

    return run_warps

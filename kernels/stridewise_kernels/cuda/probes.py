"""A small kernel around each hardware operation, whose output on a GPU should equal that on the emulator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cuda import hardware
from stridewise_kernels.cuda.hardware import THREADS, gpu, load, reserve_shared, store
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.cuda.records import Integer
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import DType, bfloat16, float16, float32, int32, int64, uint16, uint32, uint64
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Value

_BLOCKS, _WORDS_IN, _WORDS_OUT = 2, 16, 4


class _Thread(NamedTuple):
    words: Sequence[Value]
    address: Value  # of those
    total: Value  # the address of a word that all threads share


def _own_cell() -> Value:
    cell: Value = reserve_shared(16 * THREADS) + 16 * gpu().thread_index()
    return cell


def _multiply_high(thread: _Thread) -> Any:
    a, b = (low.to(uint64) | high.to(uint64) << 32 for low, high in (thread.words[:2], thread.words[2:4]))
    return gpu().multiply_high(*thread.words[:2]), gpu().multiply_high(a, b)


def _halves(thread: _Thread) -> Any:
    wide, narrow = thread.words[0].bits_as(float32), thread.words[1].to(uint16).bits_as(float16)
    return cast(wide, float16), cast(narrow, float32)


def _barrier(thread: _Thread) -> Any:
    cell = _own_cell()
    store(cell, thread.words[:4])
    gpu().barrier()
    return load(cell ^ 16 * (THREADS - 1), uint32, 4)


def _atomic_max(thread: _Thread) -> Any:
    hardware.atomic_max(thread.total, thread.words[0].bits_as(int32))
    hardware.atomic_max(thread.total + 8, thread.words[1].to(int64) << 20)
    return ()


def _copy_async(thread: _Thread) -> Any:
    cell, other = _own_cell(), _own_cell()
    for target, nbytes in ((cell, gpu().thread_index() & 15), (other, (gpu().thread_index() & 1) * 16)):
        gpu().copy_async(target, thread.address, nbytes)
        gpu().commit_copies()
    gpu().wait_for_copies(1)
    first = load(cell, uint32, 4)
    gpu().wait_for_copies(0)
    return [a + 2 * b for a, b in zip(first, load(other, uint32, 4), strict=True)]


def _load_matrices(is_transposed: bool, thread: _Thread) -> Any:
    store(_own_cell(), thread.words[:4])
    gpu().barrier()
    return gpu().load_matrices(16 * (thread.words[4].bits_as(int32) & THREADS - 1), is_transposed)


def _multiply(dtype: DType, thread: _Thread) -> Any:
    """Small whole numbers make the sums exact, however the tensor cores round."""

    def whole(bits: Value) -> Value:
        return ((bits & 15).bits_as(int32) - 8).to(float32)

    def register(word: Value) -> Value:
        if dtype is float32:
            return whole(word).bits_as(uint32) | (word >> 8 & 0x1FFF) * (word & 15 != 8).to(uint32)
        low, high = (cast(whole(word >> shift), dtype).bits_as(uint16).to(uint32) for shift in (0, 4))
        return low | high << 16

    factors = list(map(register, thread.words[:6]))
    return gpu().multiply_matrices(dtype, factors[:4], factors[4:], list(map(whole, thread.words[6:10])))


PROBES: dict[str, Callable[[_Thread], Any]] = {
    "thread and block indices": lambda _: (gpu().thread_index(), gpu().block_index()),
    "16-byte loads and stores": lambda thread: thread.words[12:][::-1],
    "mul.hi": _multiply_high,
    "cvt to and from float16": _halves,
    "shared memory and bar.sync": _barrier,
    "shfl.sync": lambda thread: gpu().shuffle_words(thread.words[:4], thread.words[4].bits_as(int32)),
    "atom.max": _atomic_max,
    "cp.async": _copy_async,
    "ldmatrix": partial(_load_matrices, False),
    "ldmatrix.trans": partial(_load_matrices, True),
    "mma.sync, float16": partial(_multiply, float16),
    "mma.sync, bfloat16": partial(_multiply, bfloat16),
    "mma.sync, TF32": partial(_multiply, float32),
}


class _Extent(NamedTuple):
    threads: Integer


def probe_instruction(name: str, arguments: Sequence[Value], extent: _Extent) -> None:
    out, words = arguments
    index = (gpu().block_index() * THREADS + gpu().thread_index()).to(int64)
    address, total = words + 4 * _WORDS_IN * index, out + 4 * _WORDS_OUT * extent.threads.to(int64)
    results = hardware.to_words(PROBES[name](_Thread(load(address, uint32, _WORDS_IN), address, total)))
    if results:
        store(out + 4 * _WORDS_OUT * index, (results * _WORDS_OUT)[:_WORDS_OUT])


def run_probe(device: Runtime, name: str) -> np.ndarray[Any, Any]:
    """The words that each thread wrote, from inputs that are the same on every device."""
    threads = _BLOCKS * THREADS
    # With these two bits clear no word or half of one is a NaN, whose bits devices may choose.
    words = (
        np.random.default_rng(0).integers(1 << 32, size=(threads, _WORDS_IN), dtype=np.uint32) & 0xEFFF_EFFF
    )
    results = np.empty((threads + 1, _WORDS_OUT), np.uint32)
    _out_owner, out = device.allocate(results.nbytes)
    _words_owner, address = device.allocate(words.nbytes)
    device.clear(out, results.nbytes)
    device.upload(address, words.ctypes.data, words.nbytes)
    launcher(device, probe_instruction, name, "qq", _Extent(threads), _BLOCKS)(out, address)
    device.download(results.ctypes.data, out, results.nbytes)
    device.wait()
    return results

"""What a GPU thread can do besides arithmetic. `intrinsics` binds it to PTX, and the emulator to its twins.

A global address is an int64, and a shared one an int32 offset in the block's memory. Both count bytes. An
access must be aligned to its own size, or to 16 bytes if it is larger.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, cast

from stridewise_kernels.cuda.flow import each
from stridewise_kernels.dtypes import DType, bool_, int32, int64, uint32, uint64, unsigned
from stridewise_kernels.jit.emitter import Emitter, llvm_type
from stridewise_kernels.scalar.value import Complex, Number, Value, constant, emitter

WARP = 32
THREADS = 256  # in a block, unless a kernel says otherwise
WIDEST_ACCESS = 16


class Gpu(Emitter, ABC):
    """Warp instructions need all 32 lanes, and pass their values as uint32 words."""

    shared_bytes = 0

    @abstractmethod
    def thread_index(self) -> Value: ...

    @abstractmethod
    def block_index(self) -> Value: ...

    @abstractmethod
    def pointer(self, address: Value, kind: Any, nbytes: int, is_write: bool) -> Any:
        """An LLVM pointer to `kind`, for one access."""

    @abstractmethod
    def multiply_high(self, a: Value, b: Value) -> Value:
        """The upper half of the product of two unsigned integers."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait for all threads of the block, whose earlier writes can then be read."""

    @abstractmethod
    def shuffle_words(self, words: Sequence[Value], lane: Value) -> list[Value]:
        """The words of another lane, counted modulo 32."""

    @abstractmethod
    def copy_async(self, shared: Value, address: Value, nbytes: Value) -> None:
        """Start to fill 16 shared bytes with the first `nbytes` at a global address, and then zeros."""

    @abstractmethod
    def commit_copies(self) -> None:
        """Close this thread's group of copies."""

    @abstractmethod
    def wait_for_copies(self, pending: int) -> None:
        """Wait until all but the latest `pending` of this thread's groups have landed."""

    @abstractmethod
    def load_matrices(self, row: Value, is_transposed: bool) -> list[Value]:
        """A word of each of four 8 x 8 matrices of 16-bit values; each eight lanes point to one's rows."""

    @abstractmethod
    def multiply_matrices(
        self, dtype: DType, a: Sequence[Value], b: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        """The warp's 16 x 8 float32 `sums`, plus a product over 32 bytes of k.

        float32 here means TF32, which ignores the low 13 bits.
        """


def gpu() -> Gpu:
    return cast(Gpu, emitter())


def reserve_shared(nbytes: int) -> Value:
    """The address of more shared memory, with arbitrary contents."""
    start = gpu().shared_bytes
    gpu().shared_bytes += -(-nbytes // WIDEST_ACCESS) * WIDEST_ACCESS
    address: Value = constant(start, int32)
    return address


def alignment_of(dtype: DType, count: int) -> int:
    return min(count * dtype.size, WIDEST_ACCESS)


def _words_for(dtype: DType, count: int) -> tuple[DType, int]:
    """The registers of one access: narrow elements share a word."""
    nbytes = alignment_of(dtype, count)
    word = unsigned(min(nbytes, max(dtype.real.size, 4)))
    return word, nbytes // word.size


def _to_bits(x: Value) -> Value:
    return x.to(unsigned(1)) if x.dtype is bool_ else x.bits_as(unsigned(x.dtype.size))


def _from_bits(word: Value, dtype: DType) -> Value:
    bits = word.to(unsigned(dtype.size))
    return bits != 0 if dtype is bool_ else bits.bits_as(dtype)


def load(address: Value, dtype: DType, count: int = 1) -> list[Number]:
    """Neighbouring elements, a power of two of them, in as few accesses as can be."""
    (word, lanes), part = _words_for(dtype, count), dtype.real
    nbytes, parts = word.size * lanes, []
    for at in range(0, count * dtype.size, nbytes):
        pointer = gpu().pointer(address + at if at else address, llvm_type(word, lanes), nbytes, False)
        words = Value(word, lanes, gpu().builder.load(pointer, align=nbytes))
        for bits in (gpu().lane(words, i) for i in range(lanes)):
            parts += [_from_bits(bits >> s if s else bits, part) for s in range(0, word.bits, part.bits)]
    return list(map(Complex, parts[::2], parts[1::2])) if dtype.kind == "c" else parts


def store(address: Value, values: Sequence[Number]) -> None:
    word, lanes = _words_for(values[0].dtype, len(values))
    words: list[Value] = []
    for i, part in enumerate(_real_parts(values)):
        bits, shift = _to_bits(part).to(word), i * part.dtype.bits % word.bits
        words.append(words.pop() | bits << shift if shift else bits)
    for i in range(0, len(words), lanes):
        packed, nbytes = gpu().from_lanes(words[i : i + lanes]).handle, word.size * lanes
        pointer = gpu().pointer(address + i * word.size if i else address, packed.type, nbytes, True)
        gpu().builder.store(packed, pointer, align=nbytes)


def atomic_max(address: Value, x: Value) -> None:
    """Of signed integers, whose result does not depend on the order of the threads."""
    pointer = gpu().pointer(address, x.handle.type, x.dtype.size, True)
    gpu().builder.atomic_rmw("max", pointer, x.handle, "monotonic")


def moved(address: Value, offset: Value) -> Value:
    return address + offset.to(int64)


def _real_parts(state: Any) -> Iterator[Value]:
    for item in state if isinstance(state, tuple | list) else (state,):
        if isinstance(item, Value):
            yield item
        else:
            yield from _real_parts((item.re, item.im) if isinstance(item, Complex) else item)


def count_words(dtype: DType) -> int:
    return max(dtype.size // 4, 1)


def to_words(state: Any) -> list[Value]:
    """Any state as uint32s."""
    words = []
    for bits in map(_to_bits, _real_parts(state)):
        words += [bits.to(uint32), (bits >> 32).to(uint32)] if bits.dtype is uint64 else [bits.to(uint32)]
    return words


def from_words(words: Sequence[Value], like: Any) -> Any:
    rest = iter(words)

    def take(x: Value) -> Value:
        low = next(rest)
        return _from_bits(low.to(uint64) | next(rest).to(uint64) << 32 if x.dtype.size == 8 else low, x.dtype)

    return each(take, like)


def shuffle(state: Any, lane: Value) -> Any:
    """The state of another lane of the warp."""
    return from_words(gpu().shuffle_words(to_words(state), lane), state)

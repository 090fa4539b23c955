"""Compiles a GPU kernel for the CPU, as a function that runs one thread up to its next stop.

A stop is a barrier, a warp instruction or the end. Arithmetic is the CPU kernels' own, with one lane.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir

from stridewise_kernels.cuda.emulator import checks, resumable
from stridewise_kernels.cuda.emulator import state as s
from stridewise_kernels.cuda.emulator.twins import TWINS
from stridewise_kernels.cuda.hardware import WIDEST_ACCESS, Gpu, load
from stridewise_kernels.cuda.runtime import Source
from stridewise_kernels.dtypes import DType, float32, int32, int64, uint32
from stridewise_kernels.jit import loader, target
from stridewise_kernels.jit.emitter import I32, I64
from stridewise_kernels.scalar.value import Value, emitting

_HEADER = struct.Struct("4q")
_CHECKS_TYPE = ir.FunctionType(I64, [I64] * 5)


class Program(NamedTuple):
    address: int
    frame_words: int
    shared_bytes: int
    granule: int
    stops: int


def _element(builder: Any, words: Any, index: int, kind: Any = I64) -> Any:
    return builder.bitcast(builder.gep(words, [I32(index)]), kind.as_pointer())


class EmulatedGpu(Gpu):
    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        self.converts_half = target.host().converts_half
        self.context, self.frame = builder.function.args
        self.resumptions: dict[int, Any] = {}
        self.granule, self.makes_copies = WIDEST_ACCESS, False

    def word(self, index: int) -> Value:
        return Value(int64, 1, self.builder.load(_element(self.builder, self.context, index)))

    def _request(self, request: int, *operands: Value | int) -> Any:
        builder = self.builder
        words = [
            x.to(int64).handle if isinstance(x, Value) else I64(x) for x in (request, *operands, 0, 0, 0)
        ]
        serve = builder.load(_element(builder, self.context, s.CHECKS, _CHECKS_TYPE.as_pointer()))
        return builder.call(serve, [builder.ptrtoint(self.context, I64), *words[:4]])

    def _stop(self, kind: int) -> None:
        stop = (len(self.resumptions) + 1) * s.KINDS + kind
        self.builder.ret(I64(stop))
        self.resumptions[stop] = self.builder.append_basic_block()
        self.builder.position_at_end(self.resumptions[stop])

    def _meet(self, twin: str, words: Sequence[Value], results: int) -> list[Value]:
        def mailbox(count: int) -> list[Any]:
            first = _element(self.builder, self.frame, s.MAILBOX, I32)
            return [self.builder.gep(first, [I32(i)]) for i in range(count)]

        for word, place in zip(words, mailbox(len(words)), strict=True):
            self.builder.store(word.bits_as(uint32).handle, place)
        self._stop(s.WARP_KINDS + list(TWINS).index(twin))
        return [Value(uint32, 1, self.builder.load(place)) for place in mailbox(results)]

    def thread_index(self) -> Value:
        return self.word(s.THREAD).to(int32)

    def block_index(self) -> Value:
        return self.word(s.BLOCK).to(int32)

    def pointer(self, address: Value, kind: Any, nbytes: int, is_write: bool) -> Any:
        request = checks.GLOBAL
        if address.dtype is not int64:
            request, self.granule = checks.READ_SHARED + is_write, min(self.granule, nbytes)
        return self.builder.inttoptr(self._request(request, address, nbytes), kind.as_pointer())

    def multiply_high(self, a: Value, b: Value) -> Value:
        builder, double = self.builder, ir.IntType(2 * a.dtype.bits)
        product = builder.mul(builder.zext(a.handle, double), builder.zext(b.handle, double))
        return Value(a.dtype, 1, builder.trunc(builder.lshr(product, double(a.dtype.bits)), a.handle.type))

    def barrier(self) -> None:
        self._stop(s.BARRIER)

    def shuffle_words(self, words: Sequence[Value], lane: Value) -> list[Value]:
        most = s.MAILBOX_WORDS - 1
        batches = [words[at : at + most] for at in range(0, len(words), most)]
        return [word for batch in batches for word in self._meet("shfl", [lane, *batch], len(batch))]

    def copy_async(self, shared: Value, address: Value, nbytes: Value) -> None:
        self.makes_copies = True
        self._request(checks.START_COPY, shared, address, nbytes)

    def commit_copies(self) -> None:
        self._request(checks.COMMIT_COPIES)

    def wait_for_copies(self, pending: int) -> None:
        self._request(checks.LAND_COPIES, pending)

    def load_matrices(self, row: Value, is_transposed: bool) -> list[Value]:
        return self._meet("ldmatrix" + ".trans" * is_transposed, load(row, uint32, 4), 4)

    def multiply_matrices(
        self, dtype: DType, a: Sequence[Value], b: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        return [word.bits_as(float32) for word in self._meet(f"mma.{dtype}", [*a, *b, *sums], 4)]


def _compile(source: Source, symbol: str) -> bytes:
    from stridewise_kernels.jit import compiler

    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(I64, [I64.as_pointer()] * 2), symbol)
    entry, start = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder = ir.IRBuilder(start)
    gpu = EmulatedGpu(builder)
    with emitting(gpu):
        words = builder.inttoptr(gpu.word(s.PARAMETERS).handle, I64.as_pointer())
        source.trace(
            [Value(int64, 1, builder.load(_element(builder, words, i))) for i in range(source.parameters)]
        )
    builder.ret(I64(s.DONE))
    switch = entry.switch(entry.load(_element(entry, gpu.frame, s.STOP)), start)
    for stop, block in gpu.resumptions.items():
        switch.add_case(I64(stop), block)
    frame_words = first_slot = s.RING + 4 * s.RING_ENTRIES * gpu.makes_copies
    if gpu.resumptions:
        frame_words += resumable.keep_values_in_slots(
            function, lambda at, number, kind: _element(at, gpu.frame, first_slot + number, kind)
        )
    header = _HEADER.pack(frame_words, gpu.shared_bytes, gpu.granule, len(gpu.resumptions))
    return header + compiler.assemble_plainly(str(module), target.host())


@cache
def program_for(source: Source) -> Program:
    description = f"emulated {source.description} {target.host()!r}"
    symbol, entry = loader.cached_code(
        source.body.__module__, description, lambda name: _compile(source, name)
    )
    return Program(
        loader.link(symbol, entry[_HEADER.size :], source.description), *_HEADER.unpack_from(entry)
    )

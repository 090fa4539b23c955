"""The primitives as one CPU spells them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.dtypes import DType, float32, float64, signed
from stridewise_kernels.jit.emitter import I32, Emitter, llvm_type
from stridewise_kernels.jit.target import Target
from stridewise_kernels.scalar.value import Value

_CURRENT_ROUNDING = 4
# getmant's modes: into [0.75, 1.5) with NaN below zero, and into [1, 2) with the sign kept.
_NEAR_ONE_OR_NAN, _SIGNED_ONE_TO_TWO = 0b1111, 0


def _avx512_name(instruction: str, dtype: DType) -> str:
    return f"llvm.x86.avx512.{instruction}.{'ps' if dtype.size == 4 else 'pd'}.512"


class CpuEmitter(Emitter):
    def __init__(self, builder: Any, target: Target) -> None:
        super().__init__(builder)
        self.has_fma, self.converts_half = target.has_fma, target.converts_half
        self.has_avx512 = target.name == "avx512" and "+avx512f" in target.features
        self.has_register_lookup = self.has_avx512

    def lookup(self, table: Sequence[float], index: Value, dtype: DType) -> Value:
        """A table that fits two AVX-512 registers is read by one permute for each register of indices."""
        lanes = 64 // dtype.size
        if not self.has_avx512 or dtype.kind != "f" or len(table) > 2 * lanes or index.lanes == 1:
            return super().lookup(table, index, dtype)
        entries = list(table) * (2 * lanes // len(table))
        low, high = self.constants(entries[:lanes], dtype), self.constants(entries[lanes:], dtype)
        name = _avx512_name("vpermi2var", dtype)
        return self._by_register(lambda at: self.apply(name, low, at, high), index.to(signed(dtype.size)))

    def permute(self, sources: Sequence[Value], picks: Value) -> Value:
        """Lanes of one or two registers, chosen at run time by integers of the same width, which wrap."""
        dtype, lanes = sources[0].dtype, picks.lanes
        if self.has_avx512:
            low, high = (
                x.bits_as(float32 if dtype.size == 4 else float64) for x in (sources[0], sources[-1])
            )
            return self.apply(_avx512_name("vpermi2var", dtype), low, picks, high).bits_as(dtype)
        # LLVM turns this pattern into the target's own permute, where there is one.
        wrapped = picks & lanes - 1
        places = [self.lane(wrapped, i).handle for i in range(lanes)]
        first, *second = (
            self.from_lanes([Value(dtype, 1, self.builder.extract_element(x.handle, at)) for at in places])
            for x in sources
        )
        return self.select(picks & lanes != 0, second[0], first) if second else first

    def scale(self, x: Value, n: Value, is_normal: bool) -> Value:
        return self._avx512("scalef", x, n) if self.has_avx512 else super().scale(x, n, is_normal)

    def split_exponent(self, x: Value) -> tuple[Value, Value]:
        if not self.has_avx512:
            return super().split_exponent(x)
        m = self._avx512("getmant", x, immediate=_NEAR_ONE_OR_NAN)
        return m, self._avx512("getexp", x) - self._avx512("getexp", m)

    def split_signed(self, x: Value) -> tuple[Value, Value]:
        if not self.has_avx512:
            return super().split_signed(x)
        return self._avx512("getmant", x, immediate=_SIGNED_ONE_TO_TWO), self._avx512("getexp", x)

    def _avx512(self, instruction: str, *operands: Value, immediate: int | None = None) -> Value:
        """A float instruction that LLVM offers only with a mask and a rounding mode."""

        def emit(*registers: Value) -> Value:
            x = registers[0]
            handles = [register.handle for register in registers] + [I32(immediate)] * (immediate is not None)
            unmasked = x.handle, llvm_type(signed(x.lanes // 8))(-1), I32(_CURRENT_ROUNDING)
            name = _avx512_name(f"mask.{instruction}", x.dtype)
            return Value(x.dtype, x.lanes, self.call(name, x.handle.type, *handles, *unmasked))

        return self._by_register(emit, *operands)

    def _by_register(self, function: Callable[..., Value], *operands: Value) -> Value:
        """Apply a function of whole AVX-512 registers to values of any width."""
        total, lanes = operands[0].lanes, 64 // operands[0].dtype.size
        if total == lanes:
            return function(*operands)
        pieces = [[i % total for i in range(at, at + lanes)] for at in range(0, total, lanes)]
        whole = self.join([function(*(self.shuffle(x, x, picks) for x in operands)) for picks in pieces])
        return self.shuffle(whole, whole, range(total))

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """Lanes picked from `a` followed by `b`, which have one width."""
        if a.lanes == 1 or len(picks) == 1:
            return self.from_lanes([self.lane((a, b)[i // a.lanes], i % a.lanes) for i in picks])
        mask = llvm_type(signed(4), len(picks))(list(picks))
        return Value(a.dtype, len(picks), self.builder.shuffle_vector(a.handle, b.handle, mask))

    def join(self, values: Sequence[Value]) -> Value:
        """The lanes of all the values, end to end."""
        if len(values) == 1:
            return values[0]
        middle = 1 << (len(values) - 1).bit_length() - 1
        head, tail = self.join(values[:middle]), self.join(values[middle:])
        lanes = head.lanes + tail.lanes
        if tail.lanes < head.lanes:
            tail = self.shuffle(tail, tail, [i % tail.lanes for i in range(head.lanes)])
        return self.shuffle(head, tail, range(lanes))

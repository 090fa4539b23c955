"""How a kernel reads or writes one operand along the axis that it vectorises."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.native import CACHE_LINE, Integer
from stridewise_kernels.dtypes import DType, int32, int64
from stridewise_kernels.expr import MEMORY, POSITION, SCALAR, Node
from stridewise_kernels.plan.axes import Strides
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, SHORT_AXIS
from stridewise_kernels.scalar.value import Number, Value, splat

MOST_GATHERED_LANES = 16


class Access(NamedTuple):
    """`step` is the stride in elements where the kernel is compiled for it, else None."""

    kind: str
    dtype: DType
    step: int | None

    @property
    def is_gathered(self) -> bool:
        return self.kind == MEMORY and self.step is None

    @property
    def masks_cheaply(self) -> bool:
        return self.kind != MEMORY or self.step == 0 or (self.step in (1, 2) and simd.can_mask(self.dtype))

    def stride(self, run_time_stride: Value) -> Integer:
        return run_time_stride if self.step is None else self.step * self.dtype.size

    def read(self, at: Value, stride: Value, lanes: int, count: Value | None = None) -> Number:
        """A value of one lane if the operand is broadcast. Lanes past `count` hold no particular value."""
        if self.kind == SCALAR:
            return at.bits_as(self.dtype)
        if self.kind == POSITION:
            return at if self.step == 0 else at + simd.iota(int64, lanes) * stride
        if self.step == 0:
            return simd.load(at, self.dtype, 1, fixed=True)
        if self.step == 1:
            return simd.load(at, self.dtype, lanes, count)
        if self.step is not None and (count is None or (self.step > 0 and simd.can_mask(self.dtype))):
            return simd.load_stepped(at, self.dtype, lanes, self.step, count)
        return simd.gather_strided(at, stride, self.dtype, lanes, count)

    def prefetch(self, at: Value, lanes: int, distance: Integer) -> None:
        """For loops that do little but read, which the hardware's own prefetcher can't keep fed."""
        if self.kind == MEMORY and self.step == 1:
            for line in range(0, lanes * self.dtype.size, CACHE_LINE):
                simd.prefetch(at + distance + line)

    def write(self, at: Value, stride: Value, x: Number, lanes: int, count: Value | None = None) -> None:
        if self.step == 1:
            simd.store(at, splat(x, lanes), count)
        elif self.step == 2 and lanes > 1 and isinstance(x, Value) and simd.can_mask(self.dtype):
            for half, part in enumerate(simd.split(simd.interleave([splat(x, lanes)] * 2), lanes)):
                chosen = simd.iota(int32, lanes) & 1 == 0
                if count is not None:
                    chosen &= simd.first_lanes(2 * count - half * lanes, lanes)
                simd.store_where(at + half * lanes * self.dtype.size, None, part, chosen)
        else:
            simd.scatter_strided(at, stride, splat(x, lanes), count)


@lru_cache(maxsize=1024)
def access_for(operand: Node, stride: int, shuffles: bool) -> Access:
    """`shuffles` allows whole loads and a shuffle for small steps, which only suits inputs."""
    step, misaligned = divmod(stride, operand.dtype.size)
    if step == 0 and not misaligned:
        return Access(operand.op, operand.dtype, 0)
    known = operand.op == MEMORY and not misaligned and (step == 1 or (shuffles and -2 <= step <= SHORT_AXIS))
    return Access(operand.op, operand.dtype, step if known else None)


def accesses_for(
    operands: Sequence[Node], strides: Strides, size: int, outputs: int = 1
) -> tuple[Access, ...]:
    """For a problem of `size` elements whose first operands are its outputs."""
    shuffles = size >= LEAST_SPECIALISED_SIZE
    found = []
    for i, operand in enumerate(operands):
        # An output's stride is zero only along an axis of one element, where any step serves.
        stride = strides[i] if i >= outputs else strides[i] or operand.dtype.size
        found.append(access_for(operand, stride, shuffles and i >= outputs))
    return tuple(found)


def step_along(accesses: Sequence[Access], pointers: Any, strides: Any, steps: Integer) -> tuple[Value, ...]:
    """`records.advance` along the vectorised axis, where most strides are known at compile time."""
    return tuple(
        at + steps * a.stride(stride) for a, at, stride in zip(accesses, pointers, strides, strict=True)
    )


def lanes_for(accesses: Sequence[Access], lanes: int) -> int:
    """Narrows a vector that would be filled lane by lane, where width only adds code."""
    return min(lanes, MOST_GATHERED_LANES) if any(access.is_gathered for access in accesses) else lanes


def nanoseconds_to_move(accesses: Sequence[Access]) -> float:
    """For each element, with the data in cache."""
    moved = (a for a in accesses if a.kind == MEMORY and a.step != 0)
    return sum(0.25 if a.step is None else abs(a.step) * a.dtype.size / 200 for a in moved)

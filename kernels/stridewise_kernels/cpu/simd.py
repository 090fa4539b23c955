"""Moving vectors between memory and registers, and lanes between vectors. All for use in staged code.

Where a function takes `count`, only that many leading lanes touch memory; None means all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stridewise_kernels.cpu.native import Integer, cpu, handle, mark_invariant, pointer, repeat, stack_buffer
from stridewise_kernels.dtypes import DType, bool_, int64, signed, uint8
from stridewise_kernels.jit import target
from stridewise_kernels.jit.emitter import I32, ir, llvm_type, type_suffix
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.scalar.value import (
    Complex,
    Number,
    Value,
    by_part,
    constant,
    greater,
    lesser,
    select,
    splat,
)


def pick(x: Number, lanes: Sequence[int]) -> Number:
    return by_part(lambda part: cpu().shuffle(part, part, lanes), x)


def shuffle(a: Number, b: Number, lanes: Sequence[int]) -> Number:
    return by_part(lambda x, y: cpu().shuffle(x, y, lanes), a, b)


def join(values: Sequence[Number]) -> Number:
    return by_part(lambda *parts: cpu().join(parts), *values)


def split(x: Number, lanes: int) -> list[Number]:
    return [pick(x, range(start, start + lanes)) for start in range(0, x.lanes, lanes)]


def interleave(values: Sequence[Number]) -> Number:
    """The first lane of each value, then the second of each, and so on."""
    lanes = values[0].lanes
    return pick(join(values), [i * lanes + lane for lane in range(lanes) for i in range(len(values))])


def iota(dtype: DType, lanes: int) -> Value:
    return cpu().constants(range(lanes), dtype)


def first_lanes(count: Value, lanes: int) -> Value:
    """True in the lanes before `count`, which may be negative or beyond the last."""
    dtype = signed(4 if lanes <= 16 else 1 if lanes == 64 else 2)
    return iota(dtype, lanes) < lesser(greater(count, 0), lanes).to(dtype)


def can_mask(dtype: DType) -> bool:
    return dtype.real.size >= target.current().least_masked_size


def _copy_lanes(destination: Value, source: Value, count: Value, dtype: DType, lanes: int) -> None:
    size = lesser(greater(count, 0), lanes) * dtype.size
    ends = (pointer(address, ir.IntType(8)) for address in (destination, source))
    cpu().call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *ends, size.handle, ir.IntType(1)(0))


def load_where(address: Value, dtype: DType, chosen: Value) -> Value:
    """The chosen lanes, and zeros in the others, which touch no memory. It is slow unless `can_mask`."""
    kind, name = llvm_type(dtype, chosen.lanes), f"llvm.masked.load.{type_suffix(dtype, chosen.lanes)}.p0"
    loaded = cpu().call(name, kind, pointer(address, kind), I32(1), chosen.handle, kind(None))
    return Value(dtype, chosen.lanes, loaded)


def load(address: Value, dtype: DType, lanes: int, count: Value | None = None, fixed: bool = False) -> Number:
    """Neighbouring elements; lanes past `count` are zero. `fixed` memory never changes during the task."""
    if dtype is bool_:
        return load(address, uint8, lanes, count, fixed) != 0
    if dtype.kind == "c":
        parts = load(address, dtype.real, 2 * lanes, None if count is None else 2 * count, fixed)
        return Complex(*(pick(parts, range(first, 2 * lanes, 2)) for first in (0, 1)))
    kind = llvm_type(dtype, lanes)
    if count is None:
        loaded = cpu().builder.load(pointer(address, kind), align=1)
        if fixed:
            mark_invariant(loaded)
        return Value(dtype, lanes, loaded)
    if lanes > 1 and can_mask(dtype):
        return load_where(address, dtype, first_lanes(count, lanes))
    buffer = stack_buffer(lanes * dtype.size)
    store(buffer, constant(0, dtype, lanes))
    _copy_lanes(buffer, address, count, dtype, lanes)
    return load(buffer, dtype, lanes)


def _store_masked(address: Value, x: Value, mask: Value) -> None:
    name = f"llvm.masked.store.{type_suffix(x.dtype, x.lanes)}.p0"
    cpu().call(name, ir.VoidType(), x.handle, pointer(address, x.handle.type), I32(1), mask.handle)


def store(address: Value, x: Number, count: Value | None = None, streaming: bool = False) -> None:
    """A streaming store skips the caches. It needs an aligned address, and `fence` before anyone reads."""
    if x.dtype is bool_:
        x = x.to(uint8)
    elif isinstance(x, Complex):
        x, count = interleave([x.re, x.im]), None if count is None else 2 * count
    builder, target_pointer = cpu().builder, pointer(address, x.handle.type)
    if count is None:
        size = x.lanes * x.dtype.size
        stored = builder.store(x.handle, target_pointer, align=min(size & -size, 64) if streaming else 1)
        if streaming:
            stored.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
    elif x.lanes > 1 and can_mask(x.dtype):
        _store_masked(address, x, first_lanes(count, x.lanes))
    else:
        buffer = stack_buffer(x.lanes * x.dtype.size)
        store(buffer, x)
        _copy_lanes(address, buffer, count, x.dtype, x.lanes)


def store_where(address: Value, stride: Value | None, x: Number, chosen: Value) -> None:
    """Stores the chosen lanes and touches no others. Without a stride, the elements are neighbours."""
    x = x.to(uint8) if x.dtype is bool_ else x
    if stride is None and isinstance(x, Value) and can_mask(x.dtype):
        _store_masked(address, x, chosen)
        return
    buffer, bits = stack_buffer(x.lanes * x.dtype.size), cpu().lane_bits(chosen)
    store(buffer, x)

    def copy_lane(_: Value, left: list[Value]) -> list[Value]:
        lane = cpu().intrinsic("cttz", left[0], constant(True, bool_))
        store(
            address + lane * (x.dtype.size if stride is None else stride),
            load(buffer + lane * x.dtype.size, x.dtype, 1),
        )
        return [left[0] & left[0] - 1]

    repeat(cpu().intrinsic("ctpop", bits), [bits], copy_lane)


def load_stepped(address: Value, dtype: DType, lanes: int, step: int, count: Value | None = None) -> Number:
    """Every `step`-th element by whole loads and a shuffle, reading nothing past the last one.

    A count needs a positive step.
    """
    if count is not None:
        span = (count - 1) * step + 1
        pieces = [
            load(address + at * dtype.size, dtype, lanes, span - at) for at in range(0, lanes * step, lanes)
        ]
        return pick(join(pieces), range(0, lanes * step, step))
    if step < 0:
        start = address + (lanes - 1) * step * dtype.size
        return pick(load_stepped(start, dtype, lanes, -step), range(lanes)[::-1])
    last_start = (lanes - 1) * step + 1 - lanes
    starts = [*range(0, last_start, lanes), last_start]
    pieces = [load(address + start * dtype.size, dtype, lanes) for start in starts]
    shift = (len(starts) - 1) * lanes - last_start
    return pick(join(pieces), [at + shift if at >= last_start else at for at in range(0, lanes * step, step)])


def gather(addresses: Sequence[Value], dtype: DType) -> Number:
    """Scalar loads: hardware gathers are no faster, and on some CPUs far slower."""
    if dtype is bool_:
        return gather(addresses, uint8) != 0
    return by_part(
        lambda *lanes: cpu().from_lanes(lanes), *(load(address, dtype, 1) for address in addresses)
    )


def gather_strided(address: Value, stride: Value, dtype: DType, lanes: int, count: Value | None) -> Number:
    if count is None:
        return gather([address + lane * stride for lane in range(lanes)], dtype)
    stored, places = (
        uint8 if dtype is bool_ else dtype,
        iota(signed(min(dtype.size, 4) if lanes < 128 else 2), lanes),
    )

    def insert(lane: Value, held: list[Number]) -> list[Number]:
        return [select(places == lane.to(places.dtype), load(address + lane * stride, stored, 1), held[0])]

    (gathered,) = repeat(lesser(count, lanes), [constant(0, stored, lanes)], insert)
    return gathered != 0 if dtype is bool_ else gathered


def scatter_strided(address: Value, stride: Value, x: Number, count: Value | None) -> None:
    x = x.to(uint8) if x.dtype is bool_ else x
    if count is None:
        for index in range(x.lanes):
            store(address + index * stride, pick(x, [index]))
        return
    buffer = stack_buffer(x.lanes * x.dtype.size)
    store(buffer, x)

    def copy_lane(lane: Value, _: object) -> list[Number]:
        store(address + lane * stride, load(buffer + lane * x.dtype.size, x.dtype, 1))
        return []

    repeat(lesser(count, x.lanes), [], copy_lane)


def transpose(rows: Sequence[Number]) -> list[Number]:
    """A square of as many rows as lanes, by log2 rounds that each zip the top half with the bottom."""
    size, half = len(rows), len(rows) // 2
    zips = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [shuffle(rows[i], rows[i + half], lanes) for i in range(half) for lanes in zips]
    return list(rows)


def fold(state: tuple[Number, ...], merge: Callable[[Any, Any], Any], lanes: int) -> tuple[Number, ...]:
    """Merge the upper half of the lanes into the lower half until `lanes` are left."""
    while (width := state[0].lanes) > lanes:
        low, high = zip(*(split(part, width // 2) for part in state), strict=True)
        state = tuple(splat(part, width // 2) for part in merge(low, high))
    return state


def prefetch(address: Value, write: bool = False, level: int = 1) -> None:
    """Start bringing a line into the given cache level. Any address is safe."""
    hints = I32(int(write)), I32(4 - level), I32(1)
    cpu().call("llvm.prefetch.p0", ir.VoidType(), pointer(address, ir.IntType(8)), *hints)


def opaque(x: Integer) -> Value:
    """The same integer, hidden from the optimiser, which then can't rewrite how it was computed."""
    kind = ir.FunctionType(llvm_type(int64), [llvm_type(int64)])
    return Value(int64, 1, cpu().builder.asm(kind, "", "=r,0", [handle(x)], side_effect=False))


def fence() -> None:
    if "+sse2" in target.host().features:  # LLVM's own fence need not order streaming stores
        cpu().call("llvm.x86.sse.sfence", ir.VoidType())
    else:
        cpu().builder.fence("seq_cst")


def fence_if(is_needed: bool) -> Any:
    """For compiled code, which can't leave a call out by itself."""
    return staged(lambda: fence() if is_needed else None)

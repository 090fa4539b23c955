"""What compiled code needs from the machine besides vectors: words in memory, the stack and calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from stridewise_kernels.dtypes import int64
from stridewise_kernels.jit.cpu_emitter import CpuEmitter
from stridewise_kernels.jit.emitter import I64, ir
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.scalar.value import (
    Number,
    Value,
    by_part,
    constant,
    emitter,
    greater,
    lesser,
    quotient,
)

WORD = 8
CACHE_LINE = 64

Integer = Value | int  # an int64: an address, a stride or a count


def cpu() -> CpuEmitter:
    return cast(CpuEmitter, emitter())


def handle(number: Integer) -> Any:
    return (number if isinstance(number, Value) else constant(number, int64)).handle


def pointer(address: Integer, kind: Any) -> Any:
    return cpu().builder.inttoptr(handle(address), kind.as_pointer())


def _integer(result: Any) -> Value:
    return Value(int64, 1, result)


def mark_invariant(load: Any) -> None:
    """Promise that no store of the task changes the loaded memory, so the load can leave its loops."""
    load.set_metadata("invariant.load", cpu().builder.module.add_metadata([]))


@staged
def word(address: Value, index: Integer) -> Value:
    return _integer(cpu().builder.load(pointer(address + index * WORD, I64)))


@staged
def fixed_word(address: Value, index: Integer) -> Value:
    """A word that does not change while the task runs."""
    value: Value = word(address, index)
    mark_invariant(value.handle)
    return value


@staged
def set_word(address: Value, index: Integer, value: Integer) -> None:
    cpu().builder.store(handle(value), pointer(address + index * WORD, I64))


@staged
def fetch_add(address: Value, amount: Integer) -> Value:
    return _integer(cpu().builder.atomic_rmw("add", pointer(address, I64), handle(amount), "monotonic"))


@staged
def stack_words(count: Value) -> Value:
    return _integer(cpu().builder.ptrtoint(cpu().builder.alloca(I64, count.handle), I64))


def stack_buffer(size: int) -> Value:
    """Allocated once for the function, even if the caller is in a loop."""
    builder = cpu().builder
    with builder.goto_entry_block():
        slot = builder.alloca(ir.ArrayType(ir.IntType(8), size))
        slot.align = CACHE_LINE
    return _integer(builder.ptrtoint(slot, I64))


@staged
def call_address(address: Value, *arguments: Value) -> Value:
    function = pointer(address, ir.FunctionType(I64, [I64] * len(arguments)))
    return _integer(cpu().builder.call(function, [argument.handle for argument in arguments]))


def external(name: str) -> Any:
    """A C function whose arguments and result are integers or pointers."""
    return staged(lambda *arguments: _integer(cpu().call(name, I64, *map(handle, arguments))))


def repeat(
    count: Value, state: Sequence[Number], step: Callable[[Value, Any], Sequence[Number]]
) -> list[Number]:
    """A loop inside staged code: `state = step(i, state)` for each i below `count`, all in registers."""
    return stepping(0, count, 1, state, step)


def stepping(
    start: Integer, stop: Value, stride: Integer, state: Sequence[Number], step: Callable[[Value, Any], Any]
) -> list[Number]:
    """The same for each i in a range with a positive stride. A step with no state need return none."""
    builder, before = cpu().builder, cpu().builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((stop > start).handle, body, after)

    def phi(first: Value) -> Value:
        node = builder.phi(first.handle.type)
        node.add_incoming(first.handle, before)
        return Value(first.dtype, first.lanes, node)

    def close(node: Value, later: Value) -> Value:
        node.handle.add_incoming(later.handle, last)
        return node

    builder.position_at_end(body)
    index, *carried = (by_part(phi, item) for item in (_integer(handle(start)), *state))
    following, result, last = index + stride, step(index, carried) or (), builder.block
    for pair in zip((index, *carried), (following, *result), strict=True):
        by_part(close, *pair)
    builder.cbranch((following < stop).handle, body, after)
    builder.position_at_end(after)
    return [by_part(close, by_part(phi, first), final) for first, final in zip(state, result, strict=True)]


def each(start: Integer, stop: Value, step: Callable[[Value], object], stride: Integer = 1) -> None:
    """`stepping` with no state."""

    def run(i: Value, _: Any) -> None:
        step(i)

    stepping(start, stop, stride, (), run)


def by_vectors(
    columns: Value, lanes: int, step: Callable[..., Any], state: Sequence[Number] = ()
) -> tuple[Number, ...]:
    """`state = step(column, count, *state)` for each whole vector, whose count is None, then for the rest."""
    whole = quotient(columns, lanes) * lanes
    state = stepping(0, whole, lanes, state, lambda column, held: step(column, None, *held))
    if lanes > 1:
        has_rest = (whole < columns).to(int64)
        state = repeat(has_rest, state, lambda _, held: step(whole, columns - whole, *held))
    return tuple(state)


def when(condition: Value) -> Any:
    """A `with` block of staged code whose stores happen only if the condition holds."""
    return cpu().builder.if_then(condition.handle)


# Numba's own `min` and `max` are compiled apart at first use, which takes as long as a whole kernel.
least = staged(lesser)
most = staged(greater)

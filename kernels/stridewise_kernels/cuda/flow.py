"""Branches and loops in staged code. State is any nest of tuples and lists of numbers, held in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.scalar.value import Value, by_part, emitter


def each(function: Callable[..., Value], *states: Any) -> Any:
    """Apply a function to each real value of one state, or of several with one structure."""
    if isinstance(states[0], tuple | list):
        return tuple(each(function, *items) for items in zip(*states, strict=True))
    return by_part(function, *states)


def when(condition: Value) -> Any:
    """A `with` block whose stores happen only if the condition holds. Its values end with it."""
    return emitter().builder.if_then(condition.handle)


def _phi(x: Value, block: Any) -> Value:
    node = Value(x.dtype, 1, emitter().builder.phi(x.handle.type))
    return _arrive(node, x, block)


def _arrive(node: Value, x: Value, block: Any) -> Value:
    node.handle.add_incoming(x.handle, block)
    return node


def either(condition: Value, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if condition else second()`."""
    builder = emitter().builder
    with builder.if_else(condition.handle) as (then, otherwise):
        with then:
            a, a_block = first(), builder.block
        with otherwise:
            b, b_block = second(), builder.block
    return each(lambda x, y: _arrive(_phi(x, a_block), y, b_block), a, b)


def loop_while(condition: Callable[..., Value], step: Callable[..., Any], *state: Any) -> Any:
    """`while condition(*state): state = step(*state)`, giving the last state."""
    builder = emitter().builder
    before = builder.block
    head, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    current = each(lambda x: _phi(x, before), state)
    builder.cbranch(condition(*current).handle, body, after)
    builder.position_at_end(body)
    each(lambda node, x: _arrive(node, x, builder.block), current, step(*current))
    builder.branch(head)
    builder.position_at_end(after)
    return current


def loop(
    start: Value, stop: Value, stride: Value | int, step: Callable[[Value, Any], Any], state: Any = ()
) -> tuple[Value, Any]:
    """`state = step(i, state)` for each i in the range, giving the first i not taken and the last state."""
    index, state = loop_while(lambda i, _: i < stop, lambda i, s: (i + stride, step(i, s)), start, state)
    return index, state

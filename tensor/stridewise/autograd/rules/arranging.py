"""Gradients of views, joins and moves, which only send each element back to where it came from."""

from __future__ import annotations

import itertools
from typing import Any

import stridewise as sw
from stridewise.layout import Layout
from stridewise.ops import transfers, views
from stridewise.tape.graph import Patch
from stridewise.tape.table import Site, define, joint


def zeros_for(x: Layout) -> Any:
    return sw.zeros(x.shape, x.dtype, device=x.device)


def _unpermuted(g: Any, call: Site) -> Any:
    axes = call.parameters
    if axes is None:
        return views.permuted(None, g)
    return views.permuted(tuple(sorted(range(len(axes)), key=lambda i: axes[i] % len(axes))), g)


def _patch(g: Any, call: Site, starts: Any) -> Patch:
    at = () if starts is None else (starts if type(starts) is int else tuple(starts),)
    return Patch(lambda whole: call.primitive(call.parameters, whole, *at), g)


def _folded(g: Any, call: Site) -> Any:
    """Adds the windows up: one at a time, or one position of all of them at a time, whichever is fewer."""
    whole, (axis, size, step) = zeros_for(call.operands[0]), call.parameters
    axis %= whole.ndim
    line, windows = sw.moveaxis(whole, axis, -1), sw.moveaxis(g, axis, -2)
    count = windows.shape[-2]
    if step >= size:
        whole.unfold(axis, size, step).copy_(g)
    elif size <= count:
        for i in range(size):
            line[..., i : i + (count - 1) * step + 1 : step].add_(windows[..., i])
    else:
        for i in range(count):
            line[..., i * step : i * step + size].add_(windows[..., i, :])
    return whole


def _triangle(g: Any, call: Site, zero: Any, start: Any) -> Any:
    return call.primitive(call.parameters, g, zero, start)


define("reshape flatten squeeze expand_dims", "x", x=lambda g, call: g.reshape(call.operands[0].shape))
define("broadcast_to complex_part", "x", x=lambda g: g)
define("permute_dims", "x", x=_unpermuted)
define("swapaxes flip", "x", x=lambda g, call: call.primitive.unary(call.parameters, g))
define("slice diagonal", "x starts", x=_patch)
define("unfold", "x", x=_folded)
define("triangle", "x zero start", x=_triangle)
define("roll", "x", x=lambda g, call: sw.roll(g, tuple(-n for n in call.parameters), tuple(range(g.ndim))))
define("transfer", "x", x=lambda g, call: transfers.moved(g, call.operands[0].device))


@joint("concat", "*parts")
def _concat(g: Any, call: Site) -> list[Any]:
    axis = call.parameters
    lengths = [x.size if axis is None else x.shape[axis] for x in call.operands]
    pieces = zip(call.operands, call.needs, itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return [
        g.narrow(axis or 0, start, length).reshape(x.shape) if need else None
        for x, need, start, length in pieces
    ]


@joint("stack", "*parts")
def _stack(g: Any, call: Site) -> Any:
    return g.unbind(call.parameters)

"""Gradients of reductions, scans, softmax and sorting."""

from __future__ import annotations

import math
from typing import Any

import stridewise as sw
from stridewise.autograd.rules.elementwise import fused
from stridewise.layout import Layout
from stridewise.ops.lines import softmax_gradient
from stridewise.tape.table import Site, define


def _axes(call: Site) -> tuple[int, ...]:
    axis, ndim = call.parameters[0], call.operands[0].ndim
    return tuple(range(ndim)) if axis is None else (axis,) if type(axis) is int else axis


def _count(call: Site) -> int:
    return math.prod([call.operands[0].shape[axis] for axis in _axes(call)])


def _kept(reduced: Any, call: Site) -> Any:
    """With the reduced axes, so that it broadcasts against the operand."""
    axis, keepdims = call.parameters[:2]
    return reduced if keepdims or axis is None else sw.expand_dims(reduced, axis)


def _spread(g: Any, call: Site) -> Any:
    x: Layout = call.operands[0]
    return sw.broadcast_to(_kept(g.astype(x.dtype, copy=False), call), x.shape)


_deviation = fused("var", lambda g, x, mean, scale: g * (x - mean) * scale)
_over_twice = fused("std", lambda g, out: 0 if out == 0 else g / (2 * out))
_where_extreme = fused("max", lambda share, x, best: share if x == best or x != x else 0)
_softmax_weighted = fused("logsumexp", lambda g, x, out: g * math.exp(x - out))


def _var(g: Any, call: Site, x: Any) -> Any:
    freedom = _count(call) - call.parameters[3]
    mean = x.mean(_axes(call), keepdims=True, dtype=sw.result_type(x, sw.float32))
    return _deviation(_kept(g, call), x, mean, 2 / freedom if freedom > 0 else math.nan)


def _extreme(g: Any, call: Site, x: Any, out: Any) -> Any:
    """Ties share equally."""
    best = _kept(out, call)
    ties = _where_extreme(1.0, x, best).sum(_axes(call), keepdims=True, dtype=sw.result_type(g, sw.float32))
    return _where_extreme(_kept(g, call) / ties, x, best)


def _prod(g: Any, call: Site, x: Any) -> Any:
    axes, is_zero = _axes(call), x == 0
    nonzero = sw.where(is_zero, 1, x)
    other_zeros = is_zero.sum(axes, keepdims=True) - is_zero
    return _kept(g, call) * sw.where(other_zeros == 0, nonzero.prod(axes, keepdims=True) / nonzero, 0)


define("sum", "x", x=_spread)
define("mean", "x", x=lambda g, call: _spread(g / max(_count(call), 1), call))
define("var", "x", x=_var)
define("std", "x", x=lambda g, call, x, out: _var(_over_twice(g, out), call, x))
define("max min", "x", x=_extreme)
define("prod", "x", x=_prod)
define("logsumexp", "x", x=lambda g, call, x, out: _softmax_weighted(_kept(g, call), x, _kept(out, call)))


def _without_initial(g: Any, call: Site) -> Any:
    axis, _, has_initial = call.parameters
    return g[(*[slice(None)] * (axis % g.ndim), slice(1, None))] if has_initial else g


def _sums_to_end(g: Any, axis: int) -> Any:
    return sw.flip(sw.cumulative_sum(sw.flip(g, axis), axis), axis)


def _cumulative_prod(g: Any, call: Site, x: Any) -> Any:
    """Only the elements up to a line's first zero have a gradient, and that one's can't come by division."""
    axis, g, is_zero = call.parameters[0], _without_initial(g, call), x == 0
    zeros = sw.cumulative_sum(is_zero, axis)
    is_first = is_zero & (zeros == 1)
    before = _sums_to_end(g * sw.cumulative_prod(x, axis), axis) / x
    at_first = _sums_to_end(g * sw.cumulative_prod(sw.where(is_first, 1, x), axis), axis)
    return sw.where(zeros == 0, before, sw.where(is_first, at_first, 0))


def _softmax(g: Any, call: Site, out: Any) -> Any:
    return softmax_gradient(((call.parameters,),), out, g)


def _sort(g: Any, call: Site, x: Any) -> Any:
    axis, descending, _ = call.parameters
    return sw.take_along_axis(g, sw.argsort(sw.argsort(x, axis, descending=descending), axis), axis)


define("cumulative_sum", "x", x=lambda g, call: _sums_to_end(_without_initial(g, call), call.parameters[0]))
define("cumulative_prod", "x", x=_cumulative_prod)
define("softmax", "x", x=_softmax)
define("sort", "x", x=_sort)

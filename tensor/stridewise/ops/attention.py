"""The primitives of attention and of its gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.dtypes import Element
from stridewise.layout import Layout, check_broadcasts, common_device, dense, strided
from stridewise.ops import joining, mapping, reductions, shapes
from stridewise.ops.borrowed import cast
from stridewise.ops.einsum.products import vecdot
from stridewise.ops.elementwise import FUNCTIONS, where
from stridewise.ops.launching import launched_together
from stridewise_kernels import registry
from stridewise_kernels.plan.attention import (
    MOST_FEATURE_BYTES,
    Backward,
    Forward,
    count_shares,
    plan_attention,
)
from stridewise_kernels.plan.axes import Axis, Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, broadcast_strides, memory_order

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

OP = "scaled_dot_product_attention"
# Each operand's own axes, after its batch axes: l counts queries, s keys, e features and v channels.
_AXES = {"q": "le", "k": "se", "v": "sv", "mask": "ls", "out": "lv", "delta": "l"}
_AXES |= {"dq": "le", "dk": "se", "dv": "sv", "gradient": "lv"}
# A CPU task takes its queries through all of a launch's keys, and Ctrl-C waits for it.
MOST_TASK_WORK = 1 << 28  # in multiplications for each query
_SOFTMAX_WORK = 20  # for each key


class Options(NamedTuple):
    is_causal: bool
    scale: float
    groups: int  # neighbouring heads of queries that share one of keys and values


def batch_shape(groups: int, q: Layout, k: Layout, v: Layout, mask: Layout | None = None) -> Shape:
    """The result's axes before the last two. It checks that the operands fit together."""
    given = f"{OP}: query {q.shape}, key {k.shape} and value {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"{given} must be (..., L, E), (..., S, E) and (..., S, Ev)")
    shared = [(*x.shape[:-3], x.shape[-3] * groups) if groups > 1 else x.shape[:-2] for x in (k, v)]
    batch = broadcast_shapes(q.shape[:-2], *shared)
    if batch is None:
        raise ValueError(
            f"{given} have batch axes that don't broadcast; for fewer heads of keys, pass enable_gqa"
        )
    if mask is not None:
        if mask.element.kind not in "bf":
            raise TypeError(
                f"{OP}: attn_mask must be bool or float, not {mask.element}; cast it with .astype()"
            )
        check_broadcasts(mask.shape, (*batch, q.shape[-2], k.shape[-2]), f"{OP}'s attn_mask")
    return batch


def has_kernel(q: Layout, v: Layout) -> bool:
    width = max(q.shape[-1:] + v.shape[-1:], default=0)
    return width * q.element.arithmetic.size <= MOST_FEATURE_BYTES and q.size > 0 and v.size > 0


def _like(x: Layout, shape: Shape, element: Element) -> Layout:
    """Dense along the last axis, with the others in x's order: heads that were interleaved stay so."""
    order = memory_order(shape[:-1], [broadcast_strides(x.shape[:-1], x.strides[:-1], shape[:-1])])
    return dense(shape, element, x.device, [*order, len(shape) - 1])


def _launch(
    roles: Any,
    options: Options,
    batch: Shape,
    outs: tuple[Layout, ...],
    inputs: Sequence[Layout],
    shares: int = 1,
) -> Plan:
    """With several `shares`, dk and dv come once for each, along a new first axis."""
    given, groups = roles(*outs, *inputs), options.groups
    sizes = dict(zip("lesv", (*given.q.shape[-2:], *given.v.shape[-2:]), strict=True))

    def strides(role: str, x: Layout) -> Strides:
        is_shared = groups > 1 and role in ("k", "v")
        own = (*batch[:-1], batch[-1] // groups) if is_shared else batch
        if role == "statistics":
            axes, steps = "le", (*x.strides[1:], x.strides[0])
        else:
            axes, steps = _AXES[role], x.strides_for((*own, *[sizes[axis] for axis in _AXES[role]]))
        outer, inner = steps[: len(batch)], dict(zip(axes, steps[len(batch) :], strict=True))
        if groups > 1:  # the axis of heads becomes two
            outer = (*outer, 0) if is_shared else (*outer[:-1], outer[-1] * groups, outer[-1])
        return (*outer, *[inner.get(axis, 0) for axis in "lsev"])

    apart = [x.nbytes * (role in ("dk", "dv")) for role, x in zip(roles._fields, given, strict=True) if x]

    def kernel_for() -> registry.Kernel:
        outer = (*batch[:-1], batch[-1] // groups, groups) if groups > 1 else batch
        plan = plan_attention(
            roles,
            (given.q.element, given.mask and given.mask.element),
            (options.is_causal, options.scale),
            (*outer, *[sizes[axis] for axis in "lsev"]),
            [strides(role, x) for role, x in zip(roles._fields, given, strict=True) if x],
            Axis(shares, tuple(apart)),
        )
        return registry.choose("attention" if roles is Forward else "attention_backward", device, plan)

    device = common_device(inputs, OP, "")
    if shares > 1:
        stacks = [strided((shares, *x.shape), (x.nbytes, *x.strides), x.element, device) for x in outs[1:]]
        outs = outs[0], *stacks
    return launched_together(outs, inputs, kernel_for)


def _some_keys(x: Tensor, axis: int, first: int, count: int) -> Tensor:
    """A view that the tape doesn't see. A mask may lack the axis, or be broadcast along it."""
    layout = x._layout.plain
    shape, offset = list(layout.shape), 0
    if layout.ndim and shape[axis] > 1:
        shape[axis], offset = min(count, shape[axis] - first), first * layout.strides[axis]
    return runners.viewer(layout, strided(tuple(shape), layout.strides, layout.element, x.device), offset)(x)


def _merged(parts: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The result and statistics for all keys, from those for each part of them."""
    outs = joining.stack([out for out, _ in parts])
    statistics = joining.stack([own for _, own in parts], axis=1)
    is_blind = statistics[1] == 0
    peak = reductions.max(where(is_blind, -math.inf, statistics[0]), axis=0)
    origin = where(peak == -math.inf, 0, peak)
    totals = where(is_blind, 0, FUNCTIONS["exp"](statistics[0] - origin) / statistics[1])
    total = reductions.sum(totals, axis=0)
    normaliser = where(total == 0, 0, 1 / total)
    return reductions.sum(outs * (totals * normaliser)[..., None], axis=0), joining.stack(
        [origin, normaliser]
    )


def _in_parts(options: Options, outs: tuple[Layout, ...], keys: int, step: int) -> Plan:
    def run(q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
        along_keys, parts = [(k, -2), (v, -2), *[(x, -1) for x in mask]], []
        for first in range(0, keys, step):
            operands = q, *[_some_keys(x, axis, first, step) for x, axis in along_keys]
            parts.append(attention.past_the_tape((options, *[x._layout.plain for x in operands]), *operands))
        results = tuple([runners.allocator(out)() for out in outs])
        for result, values in zip(results, _merged(parts), strict=True):
            mapping.assign(None, result, values)
        return results

    return Plan(outs, lambda: Bound(run))


def _rule(options: Options, q: Layout, k: Layout, v: Layout, *mask: Layout) -> Plan:
    rows = (*batch_shape(options.groups, q, k, v, *mask), q.shape[-2])
    if q.element.kind != "f" or not q.element is k.element is v.element:
        raise TypeError(
            f"{OP}: query, key and value must have one float dtype, not {q.element}, {k.element} and "
            f"{v.element}; cast them with .astype()"
        )
    outs = _like(q, (*rows, v.shape[-1]), q.element), dense((2, *rows), q.element.arithmetic, q.device)
    keys, most_keys = k.shape[-2], MOST_TASK_WORK // (q.shape[-1] + v.shape[-1] + _SOFTMAX_WORK)
    if keys > most_keys and q.device == CPU and not options.is_causal:  # causal queries see few of them
        return _in_parts(options, outs, keys, most_keys)
    return _launch(Forward, options, rows[:-1], outs, (q, k, v, *mask))


def _backward_rule(options: Options, *inputs: Layout) -> Plan:
    batch, (q, k, v) = inputs[0].shape[:-2], inputs[3:6]
    outs = tuple([_like(x, (*batch, *x.shape[-2:]), q.element.arithmetic) for x in (q, k, v)])
    shares = count_shares(math.prod(batch), q.shape[-2]) if q.device == CPU else 1
    return _launch(Backward, options, batch, outs, inputs, shares)


# Takes (q, k, v) or (q, k, v, mask), and gives the result and the statistics that its gradients need.
attention = Primitive("attention", _rule)
_backward = Primitive("attention_backward", _backward_rule)


def attention_gradients(
    options: Options, gradient: Tensor, results: tuple[Tensor, Tensor], *operands: Tensor
) -> list[Tensor]:
    """Those of q, k and v, from the results and the operands of `attention`.

    They are float32 for half types, and are not yet summed over the batch axes that were broadcast.
    """
    (out, statistics), element = results, operands[0]._layout.element
    gradient = cast(gradient, element)
    delta = shapes.contiguous(vecdot(cast(gradient, element.arithmetic), out))
    dq, *shared = _backward(options, gradient, delta, statistics, *operands)
    if shared[0].ndim > dq.ndim:
        shared = [reductions.sum(x, axis=0) for x in shared]
    if options.groups > 1:
        grouped = [shapes.reshape(x, (*x.shape[:-3], -1, options.groups, *x.shape[-2:])) for x in shared]
        shared = [reductions.sum(x, axis=-3) for x in grouped]
    return [dq, *shared]

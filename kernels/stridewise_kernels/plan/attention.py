"""The plan of attention, softmax(scale * Q @ Kᵀ + mask) @ V, and of its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stridewise_kernels.dtypes import DType
from stridewise_kernels.plan.axes import Axis, Shape, Strides, axes_of, coalesce, padded, size_of

MOST_FEATURE_BYTES = 2048  # of one query, key or value, in the dtype that it is computed in
_LEAST_TASKS = 4
_LEAST_SHARE = 128  # queries, beside whose work one more sum of `dk` and `dv` is small


class Forward(NamedTuple):
    """Something for each operand, in the order of the launch. Results are dense along their last axis.

    `statistics` holds each query's log-sum-exp in two parts, which a huge mask can't round into each other:
    the greatest score, and one step further along `features`, 1 / sum(exp(score - greatest)).
    """

    out: Any
    statistics: Any
    q: Any
    k: Any
    v: Any
    mask: Any = None


class Backward(NamedTuple):
    """Each head has a `dk` and a `dv` of its own. `delta` is the dot product of `out` and its `gradient`."""

    dq: Any
    dk: Any
    dv: Any
    gradient: Any
    delta: Any
    statistics: Any
    q: Any
    k: Any
    v: Any
    mask: Any = None


class Attention(NamedTuple):
    """Every axis has a stride for each field of `roles`, and none is empty. There is a batch axis.

    `dtype` is that of Q, K, V, the result and its gradient. The other operands have its arithmetic dtype.
    """

    roles: type[Forward] | type[Backward]
    dtype: DType
    mask: DType | None
    is_causal: bool
    scale: float
    queries: Axis
    keys: Axis
    features: Axis  # of Q and K
    channels: Axis  # of V and the result
    batch: list[Axis]
    shares: Axis  # that a head's queries are dealt into, each with a `dk` and a `dv` of its own

    def stride(self, role: str, axis: Axis) -> int:
        stride: int = getattr(self.roles(*axis.strides), role)
        return stride

    def is_dense(self, role: str, axis: Axis) -> bool:
        dtype = self.mask if role == "mask" and self.mask else self.dtype
        return axis.size == 1 or self.stride(role, axis) == dtype.size


def plan_attention(
    roles: type[Forward] | type[Backward],
    dtypes: tuple[DType, DType | None],
    options: tuple[bool, float],
    shape: Shape,
    strides: Sequence[Strides],
    shares: Axis | None = None,
) -> Attention:
    """`shape` is (*batch, queries, keys, features, channels). `options` are `is_causal` and `scale`."""
    queries, keys, features, channels = (
        Axis(shape[i], tuple([steps[i] for steps in strides])) for i in range(-4, 0)
    )
    batch = coalesce(axes_of(shape[:-4], [steps[:-4] for steps in strides]))
    shares = shares or Axis(1, (0,) * len(strides))
    plan = Attention(roles, *dtypes, *options, queries, keys, features, channels, batch, shares)
    shares_keys = batch and not (plan.stride("k", batch[0]) or plan.stride("v", batch[0]))
    if roles is Forward and queries.size == 1 and shares_keys and not plan.is_causal:
        plan = plan._replace(queries=batch[0], batch=batch[1:])  # a group of heads reads its keys once
    return plan._replace(batch=padded(plan.batch, 1, len(strides)))


def count_shares(heads: int, queries: int) -> int:
    """For the CPU's backward pass, so that few heads still make several tasks. The shape alone decides."""
    return max(min(_LEAST_TASKS // max(heads, 1), queries // _LEAST_SHARE), 1)


def in_blocks(plan: Attention) -> str:
    return (
        f"{size_of(plan.batch)} heads of {plan.queries.size} queries meet {plan.keys.size} keys "
        "a block at a time, so the scores are never stored"
    )

"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from stridewise.dispatch import as_tensor
from stridewise.nn.functional import regularisation
from stridewise.ops import creation, joining, lines, reductions, views
from stridewise.ops.attention import OP, Options, attention, batch_shape, has_kernel
from stridewise.ops.borrowed import cast
from stridewise.ops.elementwise import where
from stridewise.ops.sequences import repeat

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

__all__ = ["scaled_dot_product_attention"]

_MOST_SCORES = 1 << 22  # at a time, where attention is composed of other ops


def _spread(x: Tensor, groups: int) -> Tensor:
    return x if groups == 1 else repeat(x, groups, axis=-3)


def _group_size(q: Tensor, x: Tensor) -> int:
    if min(q.ndim, x.ndim) < 3 or not x.shape[-3] or q.shape[-3] % x.shape[-3]:
        raise ValueError(
            f"{OP}: with enable_gqa, the heads (axis -3) of the key and of the value must divide "
            f"the query's, but the shapes are {x.shape} and {q.shape}"
        )
    return q.shape[-3] // x.shape[-3]


def _composed(options: Options, dropout_p: float, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
    """A block of queries at a time, for the calls that the kernels don't take."""
    heads = math.prod(batch_shape(options.groups, *[x._layout for x in (q, k, v, *masks)]))
    element, queries, keys = q._layout.element, q.shape[-2], k.shape[-2]
    if element.kind != "f":
        raise TypeError(f"{OP}: the query must be float, not {element}; cast it with .astype()")
    k, v = (_spread(cast(x, element.arithmetic), options.groups) for x in (k, v))
    step = max(_MOST_SCORES // max(heads * keys, 1), 1)

    def attend(first: int) -> Tensor:
        rows = slice(first, first + step)
        scores = cast(q[..., rows, :], element.arithmetic) * options.scale @ views.matrix_transpose(k)
        if options.is_causal:
            seen = creation.tril(creation.ones(scores.shape[-2:], bool, device=q.device), first)
            scores = where(seen, scores, -math.inf)
        for mask in masks:
            part = mask[..., rows, :] if mask.ndim > 1 and mask.shape[-2] > 1 else mask
            is_bool = mask._layout.element.kind == "b"
            scores = (
                where(part, scores, -math.inf) if is_bool else scores + cast(part, scores._layout.element)
            )
        if masks:
            is_blind = reductions.all_(scores == -math.inf, axis=-1, keepdims=True)
            weights = where(is_blind, 0.0, lines.softmax(where(is_blind, 0.0, scores)))
        else:
            weights = lines.softmax(scores)
        return cast(regularisation.dropout(weights, dropout_p) @ v, element)

    blocks = [attend(first) for first in range(0, max(queries, 1), step)]
    return blocks[0] if len(blocks) == 1 else joining.concat(blocks, axis=-2)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`, without ever storing all the scores.

    A bool mask is true where a key may be seen, and a query that sees none gives zeros. With `is_causal`,
    query i sees keys 0 to i, and a mask may hide more. The result's axes lie in memory as the query's do.
    """
    q, k, v, groups = as_tensor(query), as_tensor(key), as_tensor(value), 1
    masks = () if attn_mask is None else (as_tensor(attn_mask),)
    if enable_gqa and (groups := _group_size(q, k)) != (of_values := _group_size(q, v)):
        k, v, groups = _spread(k, groups), _spread(v, of_values), 1
    layout = q._layout
    if scale is None:
        scale = (layout.shape[-1] or 1) ** -0.5 if layout.shape else 1.0
    options = Options(bool(is_causal), float(scale), groups)
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"{OP}: dropout_p must be between 0 and 1, not {dropout_p}")
    if dropout_p or (masks and masks[0].requires_grad) or not has_kernel(layout, v._layout):
        return _composed(options, dropout_p, q, k, v, *masks)
    out: Tensor = attention(options, q, k, v, *masks)[0]
    return out

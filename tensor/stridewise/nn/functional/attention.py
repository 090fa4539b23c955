"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from stridewise.dispatch import as_tensor
from stridewise.ops import creation, lines, reductions, views
from stridewise.ops.elementwise import where
from stridewise.ops.sequences import repeat

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

__all__ = ["scaled_dot_product_attention"]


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
    """`softmax(query @ key.mT * scale + mask) @ value`. A query whose keys are all masked gives zeros."""
    query, key, value = as_tensor(query), as_tensor(key), as_tensor(value)
    if dropout_p:
        raise NotImplementedError("scaled_dot_product_attention: dropout_p is not implemented")
    if enable_gqa:
        key, value = (repeat(x, query.shape[-3] // x.shape[-3], axis=-3) for x in (key, value))
    scores = query @ views.matrix_transpose(key) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        visible = creation.tril(creation.ones(scores.shape[-2:], bool, device=query.device))
        scores = where(visible, scores, -math.inf)
    if attn_mask is not None:
        mask = as_tensor(attn_mask)
        scores = where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype)
    is_blind = reductions.max(scores, axis=-1, keepdims=True) == -math.inf
    return where(is_blind, 0.0, lines.softmax(scores)) @ value

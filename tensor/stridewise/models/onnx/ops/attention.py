"""Attention and rotary position embedding."""

import math
from typing import Any, Literal

import stridewise as sw
from stridewise.dtypes import DType
from stridewise.models.onnx.table import op
from stridewise.nn import functional as F
from stridewise.tensor import Tensor


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise ValueError("the operands need four axes, or three and the number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(1, 2)


def _joined_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _restricted(mask: Tensor | None, allowed: Tensor) -> Tensor:
    if mask is None:
        return allowed
    return mask & allowed if mask.dtype == sw.bool else sw.where(allowed, mask, -math.inf)


def _mask(
    mask: Tensor | None, query: Tensor, keys: int, past: int, lengths: Tensor | None, window: tuple[int, int]
) -> Tensor | None:
    """`window` is how far each query sees to the left and right of its own position, or -1 for no limit."""
    if mask is not None and mask.dtype != sw.bool:
        mask = mask.astype(query.dtype, copy=False)
    if mask is not None and mask.shape[-1] < keys:
        mask = F.pad(mask, (0, keys - mask.shape[-1]), value=False if mask.dtype == sw.bool else -math.inf)
    offset: Any = past
    if lengths is not None:
        mask = _restricted(mask, sw.arange(keys, device=query.device) < lengths.reshape(-1, 1, 1, 1))
        offset = lengths.reshape(-1, 1, 1, 1) - query.shape[2]
    for sign, reach in zip((-1, 1), window, strict=True):
        if reach >= 0:
            positions = sw.arange(query.shape[2], device=query.device)[:, None] + offset
            mask = _restricted(mask, (sw.arange(keys, device=query.device) - positions) * sign <= reach)
    return mask


def _score_stages(
    query: Tensor, key: Tensor, mask: Tensor | None, scale: float, cap: float, precision: DType | None
) -> list[Tensor]:
    """The scores as they are, capped, masked, and after softmax."""
    raw = (query * math.copysign(abs(scale) ** 0.5, scale)) @ (key * abs(scale) ** 0.5).mT
    masked = capped = (raw / cap).tanh() * cap if cap > 0 else raw
    if mask is not None:
        masked = sw.where(mask, capped, -math.inf) if mask.dtype == sw.bool else capped + mask
    weights = F.softmax(masked if precision is None else masked.astype(precision, copy=False), -1)
    is_blind = masked.max(-1, keepdims=True) == -math.inf
    return [raw, capped, masked, sw.where(is_blind, 0, weights).astype(query.dtype, copy=False)]


@op("Attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> tuple[Any, ...]:
    query, key, value = (
        _split_heads(q, q_num_heads),
        _split_heads(k, kv_num_heads),
        _split_heads(v, kv_num_heads),
    )
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or lengths is not None:
            raise ValueError("past keys and values go together, and not with nonpad_kv_seqlen")
        key, value = sw.concat([past_key, key], axis=2), sw.concat([past_value, value], axis=2)
    scale = query.shape[3] ** -0.5 if scale is None else scale
    is_wider = softmax_precision is not None and softmax_precision.itemsize > max(q.itemsize, 4)
    needs_scores = outputs > 3 or softcap > 0 or is_wider or v.dtype != q.dtype
    is_triangle = bool(is_causal) and not (needs_scores or past or left_window_size >= 0)
    is_triangle = is_triangle and mask is None and lengths is None
    if not is_triangle:
        window = left_window_size, 0 if is_causal else right_window_size
        mask = _mask(mask, query, key.shape[2], past, lengths, window)
    scores, groups = None, query.shape[1] // key.shape[1]
    if needs_scores:
        stages = _score_stages(query, sw.repeat(key, groups, axis=1), mask, scale, softcap, softmax_precision)
        result = (stages[3] @ sw.repeat(value, groups, axis=1)).astype(q.dtype, copy=False)
        scores = stages[qk_matmul_output_mode]
    else:
        result = F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_triangle, scale=scale, enable_gqa=groups > 1
        )
    return _joined_heads(result) if q.ndim == 3 else result, key, value, scores


@op("RotaryEmbedding")
def _rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    cos, sin = ((y if positions is None else F.embedding(positions, y))[:, None] for y in (cos, sin))
    if interleaved:
        a, b = heads[..., 0:width:2], heads[..., 1:width:2]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
    turned = sw.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2).flatten(3)
    result = turned if width == heads.shape[3] else sw.concat([turned, heads[..., width:]], axis=3)
    return _joined_heads(result) if x.ndim == 3 else result

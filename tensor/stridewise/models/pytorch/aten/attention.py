"""Attention, and the fused ops behind `nn.MultiheadAttention` and `nn.TransformerEncoder`."""

from __future__ import annotations

from typing import Any, NamedTuple

import stridewise as sw
from stridewise.dtypes import DType
from stridewise.models.pytorch.aten.products import linear
from stridewise.models.pytorch.aten.table import aten, first_result_of
from stridewise.models.pytorch.aten.values import cast
from stridewise.nn import functional
from stridewise.tensor import Tensor

_KEY_PADDING = 1  # the `mask_type` of a (batch, keys) mask; the others broadcast to the scores


def _is_random(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: Any = 0.0, *_: Any, **__: Any
) -> str | None:
    return (
        "random dropout; call model.eval() before exporting"
        if type(dropout_p) is float and dropout_p
        else None
    )


@aten("scaled_dot_product_attention", lacks=_is_random)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask, 0.0, is_causal, scale, enable_gqa
    )


class Nested(NamedTuple):
    """Sequences of different lengths, kept padded. `is_real` has shape (batch, length)."""

    padded: Tensor
    is_real: Tensor

    @property
    def dtype(self) -> DType:
        return self.padded.dtype

    @property
    def ndim(self) -> int:
        return self.padded.ndim


aten("is_nested", on_host=True)(lambda x: isinstance(x, Nested))


@aten("_nested_tensor_from_mask")
def nested_from_mask(x: Tensor, mask: Tensor, mask_check: bool = True) -> Nested:
    """As in PyTorch, only the count of a row's real positions matters."""
    return Nested(x, sw.arange(mask.shape[1], device=x.device) < sw.sum(mask, axis=1, keepdims=True))


@aten("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    return not sw.any(mask[:, 1:] & ~mask[:, :-1]).item()


@aten("to_padded_tensor")
def to_padded(x: Nested, padding: float, output_size: Any = None) -> Tensor:
    if output_size is None or tuple(output_size) != x.padded.shape:
        raise NotImplementedError("a nested tensor can only be padded to the shape that it was made from")
    return sw.where(x.is_real[..., None], x.padded, padding)


@aten("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Whatever the mask's dtype, it hides the keys where it is not zero."""
    thirds = [slice(i * embed_dim, (i + 1) * embed_dim) for i in range(3)]
    if query is key is value:
        together = linear(query, qkv_weight, qkv_bias)
        projected = [together[..., third] for third in thirds]
    else:
        inputs = zip((query, key, value), thirds, strict=True)
        projected = [linear(x, qkv_weight[third], qkv_bias[third]) for x, third in inputs]
    q, k, v = (x.reshape(*x.shape[:2], num_head, embed_dim // num_head).swapaxes(1, 2) for x in projected)
    seen = None if mask is None else ~cast(mask, sw.bool)
    if seen is not None and seen.ndim == 2 and mask_type == _KEY_PADDING:
        seen = seen[:, None, None, :]
    weights = None
    if need_weights:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        weights = functional.softmax(scores if seen is None else sw.where(seen, scores, -sw.inf), -1)
    attended = attention(q, k, v, seen) if weights is None else weights @ v
    result = linear(attended.swapaxes(1, 2).reshape(query.shape), proj_weight, proj_bias)
    return result, weights.mean(1) if weights is not None and average_attn_weights else weights


@aten(first_result_of("_native_multi_head_attention"))
def _without_weights(*arguments: Any) -> Tensor:
    mask, mask_type = (arguments[i] if i < len(arguments) else None for i in (9, 12))
    return multi_head_attention(*arguments[:9], mask=mask, need_weights=False, mask_type=mask_type)[0]  # type: ignore[misc]


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    src: Tensor | Nested,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor | Nested:
    x = src
    if isinstance(x, Nested):
        x, mask, mask_type = sw.where(x.is_real[..., None], x.padded, 0), ~x.is_real, _KEY_PADDING

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(y, y, y, embed_dim, num_heads, *weights, mask, False, False, mask_type)[0]

    def feed(y: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return linear(activation(linear(y, ffn_weight_1, ffn_bias_1)), ffn_weight_2, ffn_bias_2)

    for part, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + part(functional.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + part(x), (embed_dim,), weight, bias, eps)
    return src._replace(padded=x) if isinstance(src, Nested) else x

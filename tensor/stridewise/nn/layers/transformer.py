"""Multi-head attention and the transformer's encoder, with PyTorch's parameters and initial values."""

from __future__ import annotations

import copy
import math
from typing import Any

from stridewise.dispatch import as_tensor
from stridewise.nn import functional as F
from stridewise.nn import init
from stridewise.nn.containers import ModuleList
from stridewise.nn.layers.norms import LayerNorm
from stridewise.nn.layers.plain import PLAIN_LAYERS
from stridewise.nn.layers.weighted import Linear, new_parameter
from stridewise.nn.module import Module
from stridewise.ops import creation
from stridewise.ops.elementwise import where
from stridewise.tensor import Tensor

_ACTIVATIONS: dict[str, Any] = {"relu": F.relu, "gelu": F.gelu}
_Dropout = PLAIN_LAYERS["Dropout"]


def _as_bias(name: str, mask: Any, shapes: dict[Any, Any], like: Tensor) -> Tensor:
    """What a mask adds to the scores. `shapes` has the shape to broadcast by, for each that it may have."""
    mask = as_tensor(mask)
    if mask.shape not in shapes:
        raise ValueError(
            f"MultiheadAttention: {name} has shape {mask.shape}, not {' or '.join(map(str, shapes))}"
        )
    if mask._layout.element.kind not in "bf":
        raise TypeError(f"MultiheadAttention: {name} must be bool or float, not {mask._layout.element}")
    bias = where(mask, -math.inf, 0.0) if mask._layout.element.kind == "b" else mask
    return bias.astype(like.dtype, copy=False).reshape(shapes[mask.shape])


class MultiheadAttention(Module):
    """Projections around attention. A call gives the output and, with `need_weights`, the attention weights.

    In a bool mask, True hides a key. With `need_weights=False` the score matrix is never held.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if add_bias_kv or add_zero_attn:
            raise NotImplementedError("MultiheadAttention: add_bias_kv and add_zero_attn are not implemented")
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: embed_dim {embed_dim} can't make {num_heads} equal heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = dropout, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = new_parameter((3 * embed_dim, embed_dim), device, dtype, is_packed)
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            new_parameter((embed_dim, size), device, dtype, not is_packed)
            for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = new_parameter(3 * embed_dim, device, dtype, bias)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name != "out_proj.weight":
                fill: Any = init.zeros_ if name.endswith("bias") else init.xavier_uniform_
                fill(parameter)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        def thirds(x: Tensor, axis: int) -> list[Any]:
            return [x.narrow(axis, i * self.embed_dim, self.embed_dim) for i in range(3)]

        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return thirds(F.linear(query, packed, bias), -1)
        weights = (
            [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
            if packed is None
            else thirds(packed, 0)
        )
        return list(
            map(F.linear, (query, key, value), weights, [None] * 3 if bias is None else thirds(bias, 0))
        )

    def _heads(self, x: Tensor) -> Tensor:
        """As (batch, head, position, feature)."""
        x = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 3:
            return x.permute(1, 0, 2)[None]
        return x.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _bias(self, q: Tensor, keys: int, key_padding_mask: Any, attn_mask: Any, is_batched: bool) -> Any:
        batch, heads, queries, _ = q.shape
        biases = []
        if attn_mask is not None:
            shapes = {
                (queries, keys): (queries, keys),
                (batch * heads, queries, keys): (batch, heads, queries, keys),
            }
            biases.append(_as_bias("attn_mask", attn_mask, shapes, q))
        if key_padding_mask is not None:
            shape = (batch, keys) if is_batched else (keys,)
            biases.append(_as_bias("key_padding_mask", key_padding_mask, {shape: (batch, 1, 1, keys)}, q))
        return sum(biases[1:], biases[0]) if biases else None

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        inputs = as_tensor(query), as_tensor(key), as_tensor(value)
        rank, dropout = inputs[0].ndim, self.dropout if self.training else 0.0
        if rank not in (2, 3) or inputs[1].ndim != rank or inputs[1].shape[:-1] != inputs[2].shape[:-1]:
            raise ValueError(
                "MultiheadAttention: query, key and value need 3 axes, or 2 without a batch, and a value "
                f"for each key, but the shapes are {', '.join(str(x.shape) for x in inputs)}"
            )
        q, k, v = map(self._heads, self._projected(*inputs))
        if is_causal and key_padding_mask is None and not need_weights:
            attn_mask = None  # `is_causal` promises that it is the causal one
        elif is_causal:
            hidden = creation.ones((q.shape[2], k.shape[2]), bool, device=q.device)
            attn_mask, is_causal = creation.triu(hidden, 1) if attn_mask is None else attn_mask, False
        bias, weights = self._bias(q, k.shape[2], key_padding_mask, attn_mask, rank == 3), None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = F.dropout(F.softmax(scores if bias is None else scores + bias, -1), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if rank == 3 else weights[0]
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, bias, dropout, is_causal)
        mixed = mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        return self.out_proj(mixed.reshape(inputs[0].shape)), weights


class TransformerEncoderLayer(Module):
    """Self-attention and then a two-layer network, each with a residual connection and a layer norm."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if not callable(activation) and activation not in _ACTIVATIONS:
            raise ValueError(f"the activation must be 'relu', 'gelu' or a function, not {activation!r}")
        common = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, **common), _Dropout(dropout)
        self.linear2, self.norm_first = Linear(dim_feedforward, d_model, **common), norm_first
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, **common) for _ in range(2))
        self.dropout1, self.dropout2 = _Dropout(dropout), _Dropout(dropout)
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.dropout1(
                self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, True, is_causal)[0]
            )

        def feed(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = as_tensor(src)
        for block, norm in ((attend, self.norm1), (feed, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(Module):
    """Copies of one layer in turn, and then `norm` if there is one. Two options only tune PyTorch's speed."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)

"""Linear layers and embeddings."""

from __future__ import annotations

import operator
from typing import Any

from stridewise.dispatch import as_tensor, hooked
from stridewise.dtypes import int64
from stridewise.ops import accumulating, creation, gathering, matmul, reductions, views
from stridewise.tensor import Tensor

__all__ = ["embedding", "linear", "one_hot"]


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features)."""
    if type(input) is type(weight) is type(bias) is Tensor and not hooked:
        run = matmul.linear.runners.get((None, input._layout, weight._layout, bias._layout))
        if run is not None:
            return run(input, weight, bias)
    return matmul.linear(None, *map(as_tensor, (input, weight) if bias is None else (input, weight, bias)))


def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices in `input`. The row `padding_idx` gets no gradient."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise NotImplementedError("embedding: max_norm, scale_grad_by_freq and sparse are not implemented")
    weight = as_tensor(weight)
    if weight.ndim != 2:
        raise ValueError(f"embedding: weight must have shape (rows, features), not {weight.shape}")
    rows = weight.shape[0]
    if padding_idx is not None and not -rows <= operator.index(padding_idx) < rows:
        raise ValueError(f"embedding: padding_idx {padding_idx} is outside the weight's {rows} rows")
    padding = None if padding_idx is None else operator.index(padding_idx) % rows
    return gathering.rows_at("embedding", weight, input, padding)


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """A new last axis of int64 that is 1 at each index. By default the largest index is the last class."""
    tensor, classes = as_tensor(tensor), operator.index(num_classes)
    if classes == -1:
        if not tensor.size:
            raise ValueError("one_hot: an empty tensor has no largest index; give num_classes")
        classes = max(int(reductions.max(tensor).item()), 0) + 1
    if classes < 1:
        raise ValueError(f"one_hot: num_classes must be positive or -1, not {classes}")
    # The identity matrix as overlapping windows of one row, which takes no quadratic memory.
    row = creation.eye(1, 2 * classes - 1, k=classes - 1, dtype=int64, device=tensor.device)[0]
    return gathering.rows_at("one_hot", views.flip(views.unfold(row, 0, classes, 1), 0), tensor)


def embedding_gradient(gradient: Tensor, indices: Tensor, rows: int, padding: int | None) -> Tensor:
    """The weight's gradient, from that of `embedding`'s result. Each row's terms are added in order."""
    return accumulating.index_sums(gradient, indices, rows, padding)

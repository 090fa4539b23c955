"""`softmax(query @ key.mT * scale + masks) @ value`, as exporters spell it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from stridewise.models.patterns.origins import Origins, are_alike, is_number
from stridewise.nn import functional as F
from stridewise.ops.elementwise import where
from stridewise.tensor import Tensor

# A score added to a fill this low leaves the fill, so it may as well be added as selected.
_SWAMPING_FILL = -1e30
_MOST_MASKS = 3

# From what is added to the scores so far, if anything, to what is added after one more step.
Masking = Callable[[Tensor | None], Tensor]


class _Scores(NamedTuple):
    query: Tensor
    transposed_key: Tensor
    scale: float
    masks: tuple[Masking, ...] = ()  # applied only if the whole pattern is there


def _added(mask: Tensor, dtype: Any, earlier: Tensor | None) -> Tensor:
    mask = mask.astype(dtype, copy=False)
    return mask if earlier is None else earlier + mask


def _filled(condition: Tensor, fill: Any, order: int, earlier: Tensor | None) -> Tensor:
    return where(condition, *(type(fill)(0) if earlier is None else earlier, fill)[::order])


def _maskings(origins: Origins, x: Tensor) -> list[tuple[Any, Masking]]:
    """The ways to see x as scores plus a mask."""
    found: list[tuple[Any, Masking]] = [
        (scores, partial(_added, mask, x.dtype))
        for scores, mask in origins.either_way(x, "add")
        if isinstance(mask, Tensor)
    ]
    if operands := origins.operands(x, "where"):
        for order in (1, -1):
            condition, (scores, fill) = operands[0], operands[1:][::order]
            if isinstance(condition, Tensor) and is_number(fill) and fill <= _SWAMPING_FILL:
                found.append((scores, partial(_filled, condition, x.dtype.type(fill), order)))
    return found


def _scores(origins: Origins, x: Tensor, depth: int = 0) -> _Scores | None:
    product, scale = origins.unscaled(x)
    if operands := origins.operands(product, "matmul"):
        (query, a), (key, b) = map(origins.unscaled, operands)
        return _Scores(query, key, scale * a * b)
    for scores, mask in _maskings(origins, x) if depth < _MOST_MASKS else ():
        if are_alike(scores, x) and (found := _scores(origins, scores, depth + 1)):
            return found._replace(masks=(*found.masks, mask))
    return None


def _uncopied(origins: Origins, transposed: Tensor) -> Tensor:
    """One exporter merges batch and heads to transpose the keys, which would copy them."""
    for merged in origins.operands(transposed, "reshape"):
        swap = origins.of(merged, "permute_dims")
        for key in (
            origins.operands(swap.operands[0], "reshape") if swap and swap.parameters == (0, 2, 1) else ()
        ):
            if key.shape == transposed.mT.shape and merged.shape[1:] == transposed.shape[-2:]:
                return key.mT
    return transposed


def _attend(
    scale: float,
    zeroes_blind_rows: bool,
    query: Tensor,
    transposed_key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
) -> Tensor:
    if mask is not None and not zeroes_blind_rows:  # a plain softmax of them is NaN
        mask = where(mask.max(-1 if mask.ndim else None, keepdims=True) == -math.inf, math.nan, mask)
    return F.scaled_dot_product_attention(query, transposed_key.mT, value, mask, scale=scale)


def attention(origins: Origins, result: Tensor) -> Tensor | None:
    weights, value = origins.operands(result, "matmul")
    zeroes_blind_rows = False
    # PyTorch's exporters zero the rows whose keys are all masked, as the kernel does.
    match origins.operands(weights, "where"):
        case (test, zero, guarded) if is_number(zero) and zero == 0 and are_alike(guarded, weights):
            if any(x is guarded for x in origins.operands(test, "isnan")):
                weights, zeroes_blind_rows = guarded, True
    softmax = origins.of(weights, "softmax")
    if softmax is None or softmax.parameters not in (-1, weights.ndim - 1):
        return None
    if (scores := _scores(origins, softmax.operands[0])) is None:
        return None
    for x in (scores.query, scores.transposed_key, value):
        if x.ndim < 3 or not x.size or (x.shape[:-2], x.dtype) != (weights.shape[:-2], weights.dtype):
            return None
    mask = None
    for masking in scores.masks:
        mask = masking(mask)
    layer, masks = partial(_attend, scores.scale, zeroes_blind_rows), () if mask is None else (mask,)
    result = layer(scores.query, _uncopied(origins, scores.transposed_key), value, *masks)
    return origins.note_layer(result, layer, scores.query, scores.transposed_key, value, *masks)

"""Clipping gradients, under PyTorch's name for this module."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import stridewise as sw
from stridewise.dtypes import dtype_of
from stridewise.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    found = [x.grad for x in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [gradient for gradient in found if gradient is not None]


def _norm(gradients: Sequence[Tensor], order: float) -> Tensor:
    wide = [g.astype(dtype_of(g._layout.element.arithmetic), copy=False) for g in gradients]
    parts = [(g * g).sum() if order == 2 else sw.linalg.vector_norm(g, ord=order) for g in wide]
    joined = sw.stack([part.to(parts[0].device) for part in parts])
    return joined.sum().sqrt() if order == 2 else sw.linalg.vector_norm(joined, ord=order)


def _clip(gradients: Sequence[Tensor], max_norm: float, order: float) -> Tensor:
    norm = _norm(gradients, order)
    factor = sw.minimum(max_norm / (norm + 1e-6), 1)
    for gradient in gradients:
        gradient *= factor.to(gradient.device)
    return norm


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their norm, taken all together, is at most `max_norm`, and return the
    norm that they had. Only `error_if_nonfinite` reads it on the host."""
    gradients, order = _gradients(parameters), float(norm_type)
    if not (max_norm >= 0 and order > 0):
        raise ValueError(
            f"clip_grad_norm_: needs max_norm >= 0 and norm_type > 0, not {max_norm} and {order}"
        )
    if not gradients:
        return sw.zeros(())
    if error_if_nonfinite and not math.isfinite(norm := _norm(gradients, order).item()):
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {norm}, so they can't be clipped")
    return _clip(gradients, float(max_norm), order)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to ±`clip_value`."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: clip_value can't be negative, but is {clip_value}")
    for gradient in _gradients(parameters):
        sw.clip(gradient, -clip_value, clip_value, out=gradient)

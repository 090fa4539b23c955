"""Losses. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its older spellings."""

from __future__ import annotations

import math
import operator
from typing import Any

from stridewise.dispatch import as_tensor, effect
from stridewise.dtypes import dtype_of
from stridewise.layout import as_axes, check_broadcasts, integers
from stridewise.nn.functional import totals
from stridewise.nn.functional.normalisation import log_softmax
from stridewise.ops import classes, creation
from stridewise.ops.elementwise import ELEMENTWISE
from stridewise.ops.host import as_tensor_beside
from stridewise.tape.leaves import without_gradient
from stridewise.tensor import Tensor

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dice_loss",
    "huber_loss",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]

_MANY_CLASSES, _FEW_SCORES = 32, 4096  # with either, picking scores beats reading them all


def _reduction(op: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _pair(op: str, input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """The target takes the input's dtype, unless it is a float tensor. Broadcasting would hide mistakes."""
    x = as_tensor(input)
    y = target if type(target) is Tensor else as_tensor_beside(target, [x])
    if x._layout.element.kind != "f":
        raise TypeError(f"{op}: the input is {x._layout.element}; cast with .astype() to a real float dtype")
    if x._layout.shape != y._layout.shape:
        raise ValueError(
            f"{op}: the input has shape {x.shape} and the target {y.shape}; reshape one to match"
        )
    return x, y if y._layout.element.kind == "f" else y.astype(x.dtype)


def _weights(op: str, weight: Any, x: Tensor) -> Tensor:
    weights = as_tensor_beside(weight, [x])
    check_broadcasts(weights.shape, x.shape, op)
    return weights.astype(x.dtype, copy=False)


def _pointwise(
    op: str, name: str, input: Any, target: Any, weight: Any, reduction: str, *extra: Any
) -> Tensor:
    x, y = _pair(op, input, target)
    # Only the elementwise kernel reads operands quickly whose layouts differ.
    if weight is None and reduction != "none" and x._layout.strides == y._layout.strides and x._layout.size:
        return totals.pointwise((name, reduction), x, y, *extra)
    losses = ELEMENTWISE[name].apply(None, x, y, *extra)
    return _reduced(losses if weight is None else losses * _weights(op, weight, losses), reduction)


def _error(op: str, name: str, input: Any, target: Any, weight: Any, reduction: str, *extra: Any) -> Tensor:
    """A weighted mean of errors divides by the weights' sum."""
    if weight is None or reduction != "mean":
        return _pointwise(op, name, input, target, weight, reduction, *extra)
    x = as_tensor(input)
    return _pointwise(op, name, x, target, weight, reduction, *extra) / _weights(op, weight, x).mean()


def mse_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    """The squared error."""
    reduction = _reduction("mse_loss", reduction, size_average, reduce)
    return _error("mse_loss", "squared_error", input, target, weight, reduction)


def l1_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    """The absolute error."""
    reduction = _reduction("l1_loss", reduction, size_average, reduce)
    return _error("l1_loss", "smooth_error", input, target, weight, reduction, 0.0)


def smooth_l1_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error less beta / 2, which turns into a parabola within `beta` of zero."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta can't be negative, but is {beta}")
    reduction = _reduction("smooth_l1_loss", reduction, size_average, reduce)
    return _pointwise("smooth_l1_loss", "smooth_error", input, target, None, reduction, float(beta))


def huber_loss(
    input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    """`smooth_l1_loss` with a beta of `delta`, times `delta`."""
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    reduction, delta = _reduction("huber_loss", reduction), float(delta)
    return _pointwise("huber_loss", "smooth_error", input, target, weight, reduction, delta) * delta


def _refuse_improbable(is_outside: Tensor) -> None:
    if is_outside.item():
        raise ValueError(
            "binary_cross_entropy: the input must be probabilities from 0 to 1; "
            "for raw scores use binary_cross_entropy_with_logits"
        )


_check_probabilities = effect("check_probabilities", _refuse_improbable)


def binary_cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-(y log x + (1 - y) log(1 - x)) for probabilities x. Each logarithm stops at -100."""
    op, x = "binary_cross_entropy", without_gradient(as_tensor(input))
    _check_probabilities(None, ((x < 0) | (x > 1)).any())
    return _pointwise(
        op, "binary_entropy", input, target, weight, _reduction(op, reduction, size_average, reduce)
    )


def binary_cross_entropy_with_logits(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the positive term."""
    op, x = "binary_cross_entropy_with_logits", as_tensor(input)
    positive = 1.0 if pos_weight is None else _weights(op, pos_weight, x)
    reduction = _reduction(op, reduction, size_average, reduce)
    return _pointwise(op, "logit_entropy", x, target, weight, reduction, positive)


def _class_weights(op: str, weight: Any, scores: Tensor) -> Any:
    if weight is None:
        return 1.0
    weights = as_tensor_beside(weight, [scores])
    if weights.shape != scores.shape[1:2]:
        raise ValueError(f"{op}: {scores.shape[1]} classes need as many weights, not shape {weights.shape}")
    return weights.reshape(-1, *[1] * (scores.ndim - 2))


def _by_class_ids(
    op: str, scores: Tensor, ids: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    shape, element = scores._layout.shape, scores._layout.element
    if element.kind != "f" or not ids._layout.element.is_integer:
        raise TypeError(
            f"{op}: expected float scores and integer class ids, not {scores._layout} and {ids._layout}"
        )
    if len(shape) == 1 and ids.shape in ((), (1,)):
        loss = _by_class_ids(op, scores[None], ids.reshape(1), weight, ignored, reduction, smoothing)
        return loss.reshape(())
    if len(shape) < 2 or ids._layout.shape != (shape[0], *shape[2:]):
        raise ValueError(f"{op}: scores (N, C, ...) need class ids (N, ...), but got {shape} and {ids.shape}")
    weights, ignored = _class_weights(op, weight, scores), operator.index(ignored)
    size, is_plain = scores._layout.size, weight is None and not smoothing and not scores.requires_grad
    if is_plain and size and (shape[1] >= _MANY_CLASSES or size <= _FEW_SCORES):
        return classes.picked_loss(op, scores, ids, ignored, reduction)
    if ids._layout.size:
        classes.check_classes((op, shape[1], ignored), ids)
    if not size:
        return _reduced(scores.sum(1), reduction)
    lines, spread = ids.unsqueeze(1), smoothing / shape[1]
    hit = 1 - smoothing + spread
    loss = classes.class_loss(reduction != "none", scores, lines, weights, ignored, hit, spread, 0.0, 0)
    if reduction == "mean" and weight is None:
        loss = loss / (ids != ignored).sum(dtype=dtype_of(element.arithmetic))
    elif reduction == "mean":
        each = creation.full((), -1, scores.dtype, device=scores.device).expand(shape)
        loss = loss / classes.class_loss(True, each, lines, weights, ignored, 1.0, 0.0, 0.0, 0)
    loss = loss.squeeze(1) if reduction == "none" else loss
    return loss.astype(scores.dtype) if element.is_half else loss


def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability, from (N, C, ...), of each class id in (N, ...). `weight` is by class."""
    x, reduction = as_tensor(input), _reduction("nll_loss", reduction, size_average, reduce)
    return _by_class_ids("nll_loss", x, as_tensor_beside(target, [x]), weight, ignore_index, reduction, 0.0)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. The target is class ids, or probabilities with the input's shape."""
    op, x = "cross_entropy", as_tensor(input)
    y, reduction = as_tensor_beside(target, [x]), _reduction(op, reduction, size_average, reduce)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be between 0 and 1, not {label_smoothing}")
    scores, smoothing = log_softmax(x, 1 if x.ndim > 1 else 0), float(label_smoothing)
    if y._layout.element.kind != "f" or y.shape != x.shape:
        return _by_class_ids(op, scores, y, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise ValueError(f"{op}: ignore_index needs class ids, but the target is probabilities")
    scores = scores if x.ndim > 1 else scores[None]
    shares = y * (1 - smoothing) + smoothing / scores.shape[1] if smoothing else y
    shares = shares if weight is None else shares * _class_weights(op, weight, scores)
    losses = -(scores * shares).sum(1)
    return _reduced(losses if x.ndim > 1 else losses[0], reduction)


def dice_loss(
    input: Any, target: Any, weight: Any = None, smooth: float = 1.0, reduction: str = "mean", dim: Any = None
) -> Tensor:
    """1 - (2 Σxy + smooth) / (Σx + Σy + smooth), for probabilities x and masks y of one shape.

    The sums run over `dim`, by default all axes but the first. `weight` scales each element's terms.
    """
    op = "dice_loss"
    x, y = _pair(op, input, target)
    if not 0 <= smooth < math.inf:
        raise ValueError(f"{op}: smooth can't be negative, but is {smooth}")
    axes = tuple(range(x.ndim > 1, x.ndim) if dim is None else as_axes(integers(dim, op), x.ndim, op))
    weights, reduction = 1.0 if weight is None else _weights(op, weight, x), _reduction(op, reduction)
    if not x.size:
        total = x.sum(axes, dtype=dtype_of(x._layout.element.arithmetic)) + smooth
        return _reduced(1 - total / total, reduction)
    return _reduced(totals.dice(axes, x, y, weights, float(smooth))[0], reduction)

"""Norms and softmax."""

from __future__ import annotations

from typing import Any

import stridewise as sw

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "normalize",
    "rms_norm",
    "softmax",
]


def _affine(x: Any, weight: Any, bias: Any, shape: Any) -> Any:
    x = x if weight is None else x * sw.reshape(weight, shape)
    return x if bias is None else x + sw.reshape(bias, shape)


def _standard(x: Any, axes: Any, eps: float) -> Any:
    return (x - sw.mean(x, axis=axes, keepdims=True)) / sw.sqrt(sw.var(x, axis=axes, keepdims=True) + eps)


def _channels(x: Any) -> Any:
    return (-1,) + (1,) * (x.ndim - 2)


def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):  # type: ignore[no-untyped-def]
    """Standardise over the last axes."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    return _affine(_standard(input, tuple(range(-len(shape), 0)), eps), weight, bias, shape)


def rms_norm(input, normalized_shape, weight=None, eps=None):  # type: ignore[no-untyped-def]
    """Divide by the root mean square over the last axes."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    eps = float(sw.finfo(input.dtype).eps) if eps is None else eps
    squares = sw.mean(input * input, axis=tuple(range(-len(shape), 0)), keepdims=True)
    return _affine(input / sw.sqrt(squares + eps), weight, None, shape)


def group_norm(input, num_groups, weight=None, bias=None, eps=1e-5):  # type: ignore[no-untyped-def]
    """Standardise each group of channels of each sample."""
    grouped = _standard(sw.reshape(input, (input.shape[0], num_groups, -1)), 2, eps)
    return _affine(sw.reshape(grouped, input.shape), weight, bias, _channels(input))


def batch_norm(  # type: ignore[no-untyped-def]
    input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
):
    """Standardise each channel."""
    shape, axes = _channels(input), (0, *range(2, input.ndim))
    if not training:
        x = (input - sw.reshape(running_mean, shape)) / sw.sqrt(sw.reshape(running_var, shape) + eps)
        return _affine(x, weight, bias, shape)
    if running_mean is not None:
        running_mean += momentum * (sw.mean(input, axis=axes) - running_mean)
        running_var += momentum * (sw.var(input, axis=axes, correction=1) - running_var)
    return _affine(_standard(input, axes, eps), weight, bias, shape)


def instance_norm(  # type: ignore[no-untyped-def]
    input,
    running_mean=None,
    running_var=None,
    weight=None,
    bias=None,
    use_input_stats=True,
    momentum=0.1,
    eps=1e-5,
):
    """Standardise each channel of each sample."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None:
        raise NotImplementedError("instance_norm: running statistics can't be updated")
    return group_norm(input, input.shape[1], weight, bias, eps)


def softmax(input, dim=-1, dtype=None):  # type: ignore[no-untyped-def]
    """exp(x) / sum(exp(x)) along an axis."""
    return sw.softmax(input if dtype is None else sw.astype(input, dtype), dim)


def log_softmax(input, dim=-1, dtype=None):  # type: ignore[no-untyped-def]
    """The logarithm of softmax."""
    x = input if dtype is None else sw.astype(input, dtype)
    x = x - sw.max(x, axis=dim, keepdims=True)
    return x - sw.log(sw.sum(sw.exp(x), axis=dim, keepdims=True))


def normalize(input, p=2.0, dim=1, eps=1e-12):  # type: ignore[no-untyped-def]
    """Divide by the p-norm along an axis."""
    return input / sw.maximum(sw.linalg.vector_norm(input, axis=dim, keepdims=True, ord=p), eps)

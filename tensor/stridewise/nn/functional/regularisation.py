"""Dropout. A mask depends on the seed and on each element's index, never on layout, device or threads."""

from __future__ import annotations

import math
from typing import Any

from stridewise.dispatch import Plan, Primitive, Signature, as_tensor
from stridewise.dtypes import dtype_of
from stridewise.layout import Layout
from stridewise.ops import counters, creation, mapping
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import bool_, float64, int64
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.broadcast import dense_strides

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d"]

_LARGE = 1 << 15  # elements


def _dropout_rule(shared_axes: int, x: Layout, *signatures: Signature) -> Plan:
    builder, wide = Builder(), x.element.arithmetic
    value, first = mapping.leaf(builder, x, wide, "dropout"), builder.memory(int64)
    threshold, scale = builder.scalar(int64), builder.cast(builder.scalar(float64), wide)
    bits = builder.apply("random_bits", int64, builder.apply("add", int64, first, builder.position()))
    is_kept = builder.cast(builder.apply("greater_equal", bool_, bits, threshold), wide)
    kept = builder.apply("multiply", wide, value, builder.apply("multiply", wide, is_kept, scale))
    builder.cast(kept, x.element)
    position = dense_strides(x.shape[: x.ndim - shared_axes], 1) + (0,) * shared_axes
    out = mapping.like_inputs(x.shape, x.element, [x], "dropout")
    return mapping.fresh(builder.finish(), out, (x, *signatures), position)


# Takes x, the first counter, the least bits that are kept, the scale and 0. The parameter counts the last
# axes, along which one draw is shared. It is linear in x, so its gradient is the same call on the gradient.
masked = Primitive("dropout", _dropout_rule)


def _scaled_rule(_: None, x: Layout, factors: Layout) -> Plan:
    builder, wide = Builder(), factors.element
    product = builder.apply("multiply", wide, mapping.leaf(builder, x, wide, "dropout"), builder.memory(wide))
    builder.cast(product, x.element)
    return mapping.fresh(
        builder.finish(), mapping.like_inputs(x.shape, x.element, [x], "dropout"), (x, factors)
    )


_scaled = Primitive("dropout", _scaled_rule)  # by factors that were drawn before, and rounded once


def _drop(op: str, x: Any, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: the probability must be between 0 and 1, not {p}")
    tensor = as_tensor(x)
    layout = tensor._layout
    if shared_axes and layout.ndim - shared_axes not in (1, 2):
        raise ValueError(f"{op}: expected channels and {shared_axes} more axes, not shape {layout.shape}")
    if not training or not p:
        return tensor
    if layout.element.kind != "f":
        raise TypeError(f"{op}: {layout.element} is not supported; cast with .astype() to a float dtype")
    first = counters.reserve(math.prod(layout.shape[: layout.ndim - shared_axes]), layout.device)
    threshold, scale = (int(float(p) * 2**64) - 2**63, 1 / (1 - float(p))) if p < 1 else (0, 0.0)
    result: Tensor
    if shared_axes and layout.size >= _LARGE and not layout.is_contiguous:
        # Where channels are last, one kernel would draw again for every pixel.
        channels = (*layout.shape[:-shared_axes], *[1] * shared_axes)
        ones = creation.ones(channels, dtype_of(layout.element.arithmetic), device=layout.device)
        result = _scaled(None, tensor, masked(shared_axes, ones, first, threshold, scale, 0))
    else:
        result = masked(shared_axes, tensor, first, threshold, scale, 0)
    return tensor.copy_(result) if inplace else result


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the others by 1 - p."""
    return _drop("dropout", input, p, training, inplace, 0)


def dropout1d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    return _drop("dropout1d", input, p, training, inplace, 1)


def dropout2d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, three axes are (N, C, L)."""
    input = as_tensor(input)
    return _drop("dropout2d", input, p, training, inplace, 1 if input.ndim == 3 else 2)


def dropout3d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop("dropout3d", input, p, training, inplace, 3)

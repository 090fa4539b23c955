"""Matrix products and norms."""

from typing import Any, Literal

import stridewise as sw
from stridewise.dtypes import DType
from stridewise.layout import as_axis
from stridewise.models.onnx.table import op
from stridewise.models.onnx.values import widened
from stridewise.models.products import linear, matmul
from stridewise.nn import functional as F
from stridewise.tensor import Tensor


@op("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@op("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.ndim != 2:
        raise ValueError("the second operand must be a matrix")
    a = a.mT if transA and a.ndim > 1 else a
    has_bias = c is not None and c.shape == (b.shape[0 if transB else 1],) and a.dtype == b.dtype == c.dtype
    if has_bias and alpha == beta == 1:
        return linear(a, b if transB else b.mT, c)
    product = matmul(a, b.mT if transB else b)
    result = product if alpha == 1 else product * alpha
    if c is not None and beta:
        result = result + (c if beta == 1 else c * beta)
    return result.astype(a.dtype, copy=False)


@op("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    result: Tensor = sw.einsum(equation, *operands)
    return result.astype(operands[0].dtype, copy=False)


@op("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int,
) -> Any:
    if not training_mode:
        if outputs > 1:
            raise NotImplementedError("training is not implemented before opset 14; export in eval() mode")
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon).astype(x.dtype, copy=False)
    axes = (0, *range(2, x.ndim))
    found = x.mean(axes), x.var(axes)
    running = (
        old * momentum + new.astype(old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), found, strict=True)
    )
    return F.batch_norm(x, *found, scale, bias, eps=epsilon).astype(x.dtype, copy=False), *running


@op("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


def _stashed(x: Tensor, stash_type: DType) -> Tensor:
    """Our norms keep their sums in float32 at least, so only a wider stash needs a cast."""
    return x.astype(sw.float64, copy=False) if stash_type == sw.float64 else x


@op("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: DType = sw.float32,
    opset: int,
) -> Tensor:
    if opset < 21 and scale.size != x.shape[1]:  # there was one for each group
        scale, bias = (sw.repeat(y, x.shape[1] // num_groups) for y in (scale, bias))
    x, scale, bias, dtype = *(_stashed(y, stash_type) for y in (x, scale, bias)), x.dtype
    return F.group_norm(x, num_groups, scale, bias, epsilon).astype(dtype, copy=False)


@op("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = sw.float32,
    outputs: int,
) -> Any:
    first, wide = as_axis(axis, x.ndim, "LayerNormalization"), _stashed(x, stash_type)
    shape, axes = x.shape[first:], tuple(range(first, x.ndim))
    if wide is x and scale.shape == shape and (bias is None or bias.shape == shape):
        result = F.layer_norm(x, shape, scale, bias, epsilon)
    else:
        result = F.layer_norm(wide, shape, eps=epsilon).astype(x.dtype, copy=False) * scale
        result = result if bias is None else result + bias
    if outputs == 1:
        return result
    wide = x.astype(stash_type, copy=False)
    return result, wide.mean(axes, keepdims=True), (wide.var(axes, keepdims=True) + epsilon).rsqrt()


@op("RMSNormalization")
def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = sw.float32
) -> Tensor:
    shape, wide = x.shape[as_axis(axis, x.ndim, "RMSNormalization") :], _stashed(x, stash_type)
    if wide is x and (scale.shape, scale.dtype) == (shape, x.dtype):
        return F.rms_norm(x, shape, scale, epsilon)
    return F.rms_norm(wide, shape, eps=epsilon).astype(scale.dtype, copy=False) * scale


@op("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    wide = widened(x)
    norm = abs(wide).sum(axis, keepdims=True) if p == 1 else wide.square().sum(axis, keepdims=True).sqrt()
    return sw.where(norm == 0, 0, wide / norm).astype(x.dtype, copy=False)


@op("LRN")
def _local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = F.pad(widened(x).square(), [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    divisor = (squares.unfold(1, size, 1).sum(-1) * (alpha / size) + bias) ** beta
    return (x / divisor).astype(x.dtype, copy=False)

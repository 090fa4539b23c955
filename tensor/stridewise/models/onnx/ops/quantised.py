"""Linear quantisation to whole bytes. These run correctly, but on no kernels of their own."""

from typing import Any

import stridewise as sw
from stridewise.dtypes import DType
from stridewise.layout import as_axis
from stridewise.models.onnx.table import op
from stridewise.models.selecting import along
from stridewise.tensor import Tensor


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the whole tensor, for each slice or for each block, ready to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return along(sw.repeat(parameter, block_size, axis=axis), axis, slice(x.shape[axis]))
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - as_axis(axis, x.ndim, "axis")))


def _rounded(x: Tensor, zero: Any, dtype: DType) -> Tensor:
    """Casts to integers saturate."""
    return (x.astype(sw.float32, copy=False).round() + zero).astype(dtype)


@op("QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero is not None else sw.uint8 if output_dtype is None else output_dtype
    precision = scale.dtype if precision is None else precision
    ratio = x.astype(precision, copy=False) / _spread(
        scale.astype(precision, copy=False), x, axis, block_size
    )
    return _rounded(ratio, 0 if zero is None else _spread(zero, x, axis, block_size), dtype)


@op("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    steps = x.astype(sw.float32)
    steps = steps if zero is None else steps - _spread(zero.astype(sw.float32), x, axis, block_size)
    dtype = scale.dtype if output_dtype is None else output_dtype
    return (steps * _spread(scale, x, axis, block_size)).astype(dtype, copy=False)


@op("DynamicQuantizeLinear")
def _dynamic_quantize(x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.min().minimum(0), x.max().maximum(0)
    scale = sw.where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, 0, sw.uint8)
    return _rounded(x / scale, zero, sw.uint8), scale, zero


@op("MatMulInteger")
def _matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a, b = a.astype(sw.int32), b.astype(sw.int32)
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero)
    return a @ (b if b_zero is None else b - b_zero)

"""Matrix products."""

from __future__ import annotations

from typing import Any

import stridewise as sw
from stridewise.models import products
from stridewise.models.pytorch.aten.pointwise import add, multiply, scaled
from stridewise.models.pytorch.aten.table import aten
from stridewise.tensor import Tensor


def same_dtype(x: Tensor, weight: Tensor) -> Tensor:
    """PyTorch's products and convolutions don't promote."""
    if x.dtype != weight.dtype:
        raise TypeError(f"{x.dtype} can't be multiplied by {weight.dtype}; has each input the right dtype?")
    return x


@aten("matmul linalg_matmul mm bmm mv dot")
def matmul(x: Tensor, other: Tensor) -> Tensor:
    return products.matmul(same_dtype(x, other), other)


@aten("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return products.linear(same_dtype(x, weight), weight, bias)


@aten("addmm baddbmm addmv")
def addmm(x: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if alpha == beta == 1 and mat2.ndim == 2 and x.shape == mat2.shape[1:]:
        return linear(mat1, mat2.T, x)
    product = scaled(matmul(mat1, mat2), alpha)
    return product if beta == 0 else add(product, x, beta)  # with 0, even NaN in x is ignored


aten("outer ger")(lambda x, vec2: multiply(x[:, None], vec2))
aten("einsum")(lambda equation, tensors, *, path=None: sw.einsum(equation, *tensors))
aten("tensordot")(
    lambda x, other, dims_self, dims_other: sw.tensordot(x, other, axes=(dims_self, dims_other))
)

"""Gradients of matmul and of contractions."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import stridewise as sw
from stridewise.layout import Layout
from stridewise.ops.einsum.subscripts import letters, parse
from stridewise.ops.matmul import matmul
from stridewise.ops.views import matrix_transpose as transposed
from stridewise.tape.table import Site, define, joint
from stridewise_kernels.plan.axes import Shape


def as_rows(x: Any) -> Any:
    """A matrix with a row for each vector along the last axis."""
    shape = x._layout.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


def _product_like(like: Layout, a: Any, b: Any) -> Any:
    """`a @ b` in the memory order of `like`, so that the gradient of `w.T` needs no copy to become w's."""
    if like.strides[-2] < like.strides[-1]:
        return transposed(matmul(transposed(b), transposed(a)))
    return matmul(a, b)


def _left(g: Any, call: Site, b: Any) -> Any:
    a = call.operands[0]
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return matmul(b, g[..., None])[..., 0]
    return _product_like(a, g, transposed(b))


def _right(g: Any, call: Site, a: Any) -> Any:
    b = call.operands[1]
    if b.ndim == 1:
        return matmul(g.reshape(g.size), as_rows(a))
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if b.ndim == 2:  # the batch joins the sum
        a, g = as_rows(a), as_rows(g)
    return _product_like(b, transposed(a), g)


define("matmul", "a b", a=_left, b=_right)


@lru_cache(maxsize=1024)
def _adjoint(subscripts: str, shapes: tuple[Shape, ...], i: int) -> tuple[str, list[int], Shape, str]:
    """For operand i: the contraction of the gradient and the other operands, the axes that its result lacks,
    the shape to broadcast that to, and the subscripts of the diagonal that it fills, if any."""
    inputs, output, sizes = parse(subscripts, shapes)
    spelling = str.maketrans("".join(sizes), letters(range(len(sizes))))
    others = [output, *inputs[:i], *inputs[i + 1 :]]
    own = dict(zip(inputs[i], shapes[i], strict=True))
    kept = "".join(label for label, size in own.items() if size != 1 and any(label in x for x in others))
    diagonal = f"{inputs[i]}->{''.join(own)}" * (len(own) < len(inputs[i]))
    return (
        f"{','.join(others)}->{kept}".translate(spelling),
        [axis for axis, label in enumerate(own) if label not in kept],
        tuple(own.values()),
        diagonal.translate(spelling),
    )


def _operand_gradient(g: Any, subscripts: str, operands: tuple[Any, ...], i: int) -> Any:
    contraction, lacking, shape, diagonal = _adjoint(subscripts, tuple([x.shape for x in operands]), i)
    found = sw.einsum(contraction, g, *operands[:i], *operands[i + 1 :])
    found = sw.expand_dims(found, tuple(lacking)) if lacking else found
    if not diagonal:
        return found if found.shape == shape else sw.broadcast_to(found, shape)
    whole = sw.zeros(operands[i].shape, found.dtype, device=g.device)
    sw.einsum(diagonal, whole).copy_(found)
    return whole


@joint("einsum tensordot vecdot", "*operands")
def _contraction(g: Any, call: Site, *operands: Any) -> list[Any]:
    return [
        _operand_gradient(g, call.parameters, operands, i) if need else None
        for i, need in enumerate(call.needs)
    ]


@joint("vector_norm", "x again")
def _sum_of_squares(g: Any, call: Site, x: Any) -> list[Any]:
    """The root that follows has an infinite slope at zero, where a norm's gradient is taken to be zero."""
    return [sw.where(x == 0, 0, _operand_gradient(g * 2, call.parameters, (x, x), 0)), None]

"""How each op that takes variants hands a call to one: as dense arrays of a fixed rank, the output first."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stridewise.layout import Layout, as_axes, as_axis, integers
from stridewise.ops import creation, views
from stridewise.tensor import Tensor
from stridewise_kernels.scalar.table import PUBLIC_OPS

Launch = Callable[..., None]


class Form(NamedTuple):
    """`run(launch, parameters, result, *operands)` gives the values of `result`, in C's order."""

    family: str  # the op that the built-in kernels are registered for
    run: Callable[..., Tensor]
    shapes: str  # for `check`
    takes: Callable[[Any], bool] = lambda parameters: True

    @property
    def operands(self) -> str:
        """A letter for each."""
        return "abc"[: len(self.shapes.split(","))]


def _new(make: Callable[..., Tensor], shape: tuple[int, ...], result: Layout) -> Tensor:
    return make(shape, dtype=result.dtype, device=result.device)


def _elementwise(launch: Launch, _: Any, result: Layout, *operands: Any) -> Tensor:
    out = _new(creation.empty, (result.size,), result)
    launch(
        out, *[views.broadcast_to(x, result.shape).reshape(-1) if type(x) is Tensor else x for x in operands]
    )
    return out


def _matmul(launch: Launch, _: Any, result: Layout, a: Tensor, b: Tensor) -> Tensor:
    a, b = (
        x.astype(result.dtype, copy=False)
        for x in (a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
    )
    batch = views.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = _new(creation.zeros, (*batch, a.shape[-2], b.shape[-1]), result)
    if not batch:
        launch(out, a, b)
        return out
    a, b = (views.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    for index in np.ndindex(*batch):
        launch(out[index], a[index], b[index])
    return out


def _reduction(launch: Launch, parameters: Any, result: Layout, x: Tensor) -> Tensor:
    axis = parameters[0]
    axes = sorted(range(x.ndim) if axis is None else as_axes(integers(axis, "reduce"), x.ndim, "reduce"))
    out = _new(creation.zeros, (result.size,), result)
    rows = x.permute(tuple([i for i in range(x.ndim) if i not in axes] + axes))
    launch(out, rows.reshape(result.size, math.prod(x.shape[i] for i in axes)))
    return out


def _softmax(launch: Launch, axis: int, result: Layout, x: Tensor) -> Tensor:
    axis = as_axis(axis, x.ndim, "softmax")
    rows = views.moveaxis(x, axis, -1)
    out = _new(creation.empty, rows.shape, result)
    launch(out.reshape(-1, rows.shape[-1]), rows.reshape(-1, rows.shape[-1]))
    return views.moveaxis(out, -1, axis)


_REDUCTIONS = "sum prod mean var std max min argmax argmin any all count_nonzero logsumexp"
# A kernel is told of no `dtype=` or `correction=`, so such calls are left to the built-in ones.
_PLAIN_REDUCTION = Form("reduce", _reduction, "m n", lambda parameters: parameters[2:] == (None, 0))

FORMS = {
    **{
        name: Form("elementwise", _elementwise, ", ".join(["m n"] * op.arity))
        for name, op in PUBLIC_OPS.items()
    },
    **dict.fromkeys(_REDUCTIONS.split(), _PLAIN_REDUCTION),
    "matmul": Form("matmul", _matmul, "m k, k n"),
    "softmax": Form("softmax", _softmax, "m n"),
}

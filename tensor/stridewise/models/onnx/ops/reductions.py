"""Reductions, running sums and softmax."""

from collections.abc import Callable
from typing import Any

import stridewise as sw
from stridewise.device import Device
from stridewise.dtypes import element_of
from stridewise.models.onnx.ops.shapes import flatten
from stridewise.models.onnx.table import OPS, op
from stridewise.models.onnx.values import Array, Ints, Number, is_host, namespace, on_device, widened
from stridewise.models.selecting import along
from stridewise.nn import functional as F
from stridewise.tensor import Tensor


def _extreme(name: str) -> Callable[..., Any]:
    """Of no values, it is the far end of the dtype."""

    def run(x: Any, **where: Any) -> Any:
        xp, element = namespace(x), element_of(x.dtype)
        if x.size:
            return getattr(xp, name)(x, **where)
        low, high = {"f": (-sw.inf, sw.inf), "b": (False, True)}.get(element.kind) or element.bounds
        return xp.full_like(xp.any(x, **where), low if name == "max" else high, dtype=x.dtype)

    return run


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Sum": lambda x, **where: x.sum(**where),
    "Prod": lambda x, **where: x.prod(**where),
    "Max": _extreme("max"),
    "Min": _extreme("min"),
    "Mean": sw.mean,
    "L1": lambda x, **where: abs(x).sum(**where),
    "L2": lambda x, **where: widened(x).square().sum(**where).sqrt(),
    "SumSquare": lambda x, **where: x.square().sum(**where),
    "LogSum": lambda x, **where: widened(x).sum(**where).log(),
    "LogSumExp": sw.logsumexp,
}


def _reduction(name: str) -> Callable[..., Any]:
    def run(
        x: Array,
        axes: Ints | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
        device: Device,
    ) -> Any:
        if not (is_host(x) and x.dtype.kind in "biu" and name in ("Sum", "Prod", "Max", "Min")):
            x = on_device(x, device)
        axis = tuple(axes) if axes else () if noop_with_empty_axes else None
        return _REDUCTIONS[name](x, axis=axis, keepdims=bool(keepdims)).astype(x.dtype, copy=False)

    return run


def _arg_extreme(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - function(sw.flip(x, axis), axis, keepdims=bool(keepdims))

    return run


def _running(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def run(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        result = function(
            sw.flip(x, axis) if reverse else x, axis, dtype=x.dtype, include_initial=bool(exclusive)
        )
        result = along(result, axis, slice(-1)) if exclusive else result
        return sw.flip(result, axis) if reverse else result

    return run


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants digits even of a result next to 0, so the largest term, 1, is kept out of the sum."""
    shifted = widened(x) - widened(x).max(axis, keepdims=True)
    is_top = shifted == 0
    ties = is_top.astype(shifted.dtype).sum(axis, keepdims=True) - 1
    rest = sw.where(is_top, 0, shifted.exp()).sum(axis, keepdims=True) + ties
    return (shifted - rest.log1p()).astype(x.dtype, copy=False)


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def run(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        axis = axis if axis is not None else -1 if opset >= 13 else 1
        if opset >= 13 or axis in (-1, x.ndim - 1):
            return function(x, axis)
        return function(flatten(x, axis=axis), -1).reshape(x.shape)  # it spanned all axes from that one on

    return run


OPS.update({f"Reduce{name}": _reduction(name) for name in _REDUCTIONS})
OPS.update(ArgMax=_arg_extreme(sw.argmax), ArgMin=_arg_extreme(sw.argmin))
OPS.update(CumSum=_running(sw.cumulative_sum), CumProd=_running(sw.cumulative_prod))
OPS.update(Softmax=_softmax(F.softmax), LogSoftmax=_softmax(_log_softmax))


@op("GlobalAveragePool")
def _global_average_pool(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@op("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)

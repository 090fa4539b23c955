"""NumPy's functions that view, copy, join, pick and fill, on our kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.dtypes import element_of
from stridewise.interop import ufuncs
from stridewise.interop.fallback import (
    as_destination,
    as_operand,
    as_tensor,
    delivered,
    promoted,
    refuse_unless,
)
from stridewise.layout import integers
from stridewise.ops import (
    creation,
    elementwise,
    gathering,
    indexing,
    joining,
    masks,
    sequences,
    shapes,
    sorting,
    views,
)

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Translation = Callable[..., Any]


def _direct(function: Translation) -> Translation:
    """For a function whose other parameters have NumPy's order, names and meaning."""
    return lambda a, *args, **kwargs: function(as_tensor(a), *args, **kwargs)


def _refuse_saturating(source: Any, dtype: Any) -> None:
    is_saturating = element_of(source).kind in "fc" and element_of(dtype).is_integer
    refuse_unless(not is_saturating, "our casts from floats to integers saturate")


def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    refuse_unless(order == "C", "we reshape in C's order only")
    return shapes.reshape(as_tensor(a), shape, copy=copy)


def _ravel(a: Any, order: str = "C") -> Tensor:
    refuse_unless(order == "C", "we flatten in C's order only")
    return as_tensor(a).ravel()


def _transpose(a: Any, axes: Any = None) -> Tensor:
    return views.permuted(None if axes is None else integers(axes, "transpose"), as_tensor(a))


def _copy(a: Any, order: str = "K", subok: bool = False) -> Tensor:
    refuse_unless(order in ("K", "C"), f"our kernel takes no order={order!r}")
    return as_tensor(a).clone() if order == "K" else as_tensor(a).copy()


def _astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    _refuse_saturating(x.dtype, dtype)
    return shapes.astype(x, dtype, copy=copy)


def _copyto(dst: Any, src: Any, casting: str = "same_kind") -> None:
    target, source = as_destination(dst), as_operand(src)
    refuse_unless(casting == "same_kind", f"our kernel takes no casting={casting!r}")
    dtype = source.dtype if hasattr(source, "dtype") else np.result_type(target.dtype, source)
    refuse_unless(np.can_cast(dtype, target.dtype, "same_kind"), "the cast is to another kind")
    _refuse_saturating(dtype, target.dtype)
    refuse_unless(getattr(source, "device", target.device) == target.device, "the devices differ")
    target.copy_(source)


def _joined(join: Translation) -> Translation:
    def translation(
        arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
    ) -> Any:
        refuse_unless(dtype is None and casting == "same_kind", "our kernel takes no dtype= or casting=")
        refuse_unless(not any(map(np.isscalar, arrays)), "an operand is a number")
        return delivered(join(promoted(arrays), axis), out)

    return translation


def _with_axes(arrays: Any, ndim: int) -> list[Tensor]:
    return [shapes.reshape(x, (1,) * (ndim - x.ndim) + x.shape) for x in promoted(arrays)]


def _hstack(tup: Any) -> Tensor:
    tensors = _with_axes(tup, 1)
    return joining.concat(tensors, int(tensors[0].ndim > 1))


def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    refuse_unless(mode == "raise", f"our kernel takes no mode={mode!r}")
    return delivered(gathering.take(as_tensor(a), indices, axis), out)


def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target, values = as_destination(a), as_operand(v)
    _refuse_saturating(np.result_type(getattr(values, "dtype", values)), target.dtype)
    target.put(ind, values, mode)


def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    return gathering.take_along_axis(as_tensor(arr), indices, axis)


def _diff(a: Any, n: int = 1, axis: int = -1, **edges: Any) -> Any:
    refuse_unless(n != 0 and edges.keys() <= {"prepend", "append"}, "there is nothing to subtract")
    x, *parts = promoted([a, *edges.values()])
    return sequences.diff(x, axis=axis, n=n, **dict(zip(edges, parts, strict=True)))


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return masks.nonzero(as_tensor(condition))
    x, y = promoted(choices, as_operand)
    return elementwise.where(as_operand(condition), x, y)


def _clip(a: Any, *bounds: Any, out: Any = None, **named: Any) -> Any:
    if not bounds and named.keys() == {"a_min", "a_max"}:
        bounds = named.pop("a_min"), named.pop("a_max")
    elif not bounds:
        bounds = named.pop("min", None), named.pop("max", None)
    refuse_unless(len(bounds) == 2 and not named, "our kernel takes two bounds and out=")
    operands = [as_tensor(a), *(as_operand(bound) for bound in bounds if bound is not None)]
    refuse_unless(all(str(getattr(x, "dtype", "")) != "bfloat16" for x in operands), "NumPy widens bfloat16")
    x, *given = promoted(operands, as_operand)
    refuse_unless(given, "there is no bound")
    low, high = (None if bound is None else given.pop(0) for bound in bounds)
    return delivered(elementwise.clip(x, low, high), out)


def _ordering(ours: Translation) -> Translation:
    def translation(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        refuse_unless(
            kind is None or (kind in ("stable", "mergesort") and stable is None), "we have no such kind"
        )
        return ours(as_tensor(a), axis, stable=kind or stable)

    return translation


def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x = as_tensor(a)
    if type(decimals) is int and 0 < decimals < 23 and x.dtype in (np.float32, np.float64):
        return delivered((x * 10.0**decimals).round() / 10.0**decimals, out)  # NumPy's own steps
    refuse_unless(decimals == 0 and x._layout.element.kind in "fc", "our kernel doesn't round these")
    return ufuncs.call(np.rint, x, out=out)


def _like(a: Tensor, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Tensor:
    refuse_unless(order in ("K", "C"), f"our kernel takes no order={order!r}")
    if order == "K" and shape is None:
        return creation.empty_like(a, dtype)
    refuse_unless(order == "C" or a.is_contiguous(), "the new shape is to keep a memory order")
    return creation.empty(
        a.shape if shape is None else shape, a.dtype if dtype is None else dtype, device=a.device
    )


def _full_like(a: Tensor, fill_value: Any, *args: Any, **kwargs: Any) -> Tensor:
    out, value = _like(a, *args, **kwargs), as_operand(fill_value)
    _refuse_saturating(getattr(value, "dtype", type(value)), out.dtype)
    refuse_unless(not isinstance(value, TensorBase) or value._layout.device == a.device, "the devices differ")
    return out.copy_(value)


_SAME_ARGUMENTS: dict[Any, Translation] = {
    np.swapaxes: views.swapaxes,
    np.matrix_transpose: views.matrix_transpose,
    np.squeeze: views.squeeze,
    np.expand_dims: views.expand_dims,
    np.flip: views.flip,
    np.diagonal: views.diagonal,
    np.broadcast_to: views.broadcast_to,
    np.unstack: indexing.unstack,
    np.repeat: lambda x, repeats, axis=None: sequences.repeat(x, repeats, axis),
    np.roll: joining.roll,
    np.tril: creation.tril,
    np.triu: creation.triu,
    np.argpartition: sorting.argpartition,
    np.nonzero: masks.nonzero,
    np.moveaxis: lambda x, source, destination: views.moveaxis(x, source, destination),
    np.tile: lambda x, reps: joining.tile(x, reps),
    np.real: lambda x: x.real,
    np.imag: lambda x: x.imag,
}
TRANSLATIONS: dict[Any, Translation] = {
    **{theirs: _direct(ours) for theirs, ours in _SAME_ARGUMENTS.items()},
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.transpose: _transpose,
    np.broadcast_arrays: lambda *arrays, subok=False: views.broadcast_arrays(*map(as_tensor, arrays)),
    np.copy: _copy,
    np.astype: _astype,
    np.copyto: _copyto,
    np.concatenate: _joined(joining.concat),
    np.stack: _joined(joining.stack),
    np.vstack: lambda tup: joining.concat(_with_axes(tup, 2)),
    np.hstack: _hstack,
    np.take: _take,
    np.put: _put,
    np.take_along_axis: _take_along_axis,
    np.diff: _diff,
    np.where: _where,
    np.clip: _clip,
    np.sort: _ordering(sorting.sort),
    np.argsort: _ordering(sorting.argsort),
    np.round: _round,
    np.around: _round,
    np.empty_like: _like,
    np.full_like: _full_like,
    np.zeros_like: lambda a, *args, **kwargs: _full_like(a, 0, *args, **kwargs),
    np.ones_like: lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs),
}

"""NumPy's conveniences that are a few of our ops, so that they compile, have gradients and run on a GPU."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.dispatch import effect
from stridewise.dtypes import float64
from stridewise.interop.fallback import (
    along,
    as_destination,
    as_floats,
    as_tensor,
    promoted,
    refuse_unless,
)
from stridewise.layout import as_axis
from stridewise.ops import creation, joining, masks, shapes, views

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _pad(array: Any, pad_width: Any, mode: Any = "constant", **constant: Any) -> Tensor:
    x, value = as_tensor(array), constant.pop("constant_values", 0) if mode == "constant" else 0
    refuse_unless(mode in ("constant", "edge", "wrap", "reflect") and not constant, "we have no such mode")
    refuse_unless(type(value) is int or (type(value) is float and x.dtype.kind in "fc"), "we take one value")
    widths = np.asarray(pad_width)
    refuse_unless(widths.dtype.kind == "i" and (widths >= 0).all() and x.size, "there is nothing to pad")
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    sizes = list(zip(x.shape, pairs, strict=True))
    refuse_unless(mode in ("constant", "edge") or all(max(p) < n for n, p in sizes), "the padding repeats")
    out = creation.empty([n + sum(pair) for n, pair in sizes], x.dtype, device=x.device)
    inner = tuple(slice(before, before + n) for n, (before, _) in sizes)
    out[inner] = x
    for axis, (n, (before, after)) in enumerate(sizes):
        band = out[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])]
        middle = band[along(axis, before, before + n)]
        if mode == "constant":
            sides = value, value
        elif mode == "edge":
            sides = middle[along(axis, 0, 1)], middle[along(axis, n - 1, n)]
        elif mode == "wrap":
            sides = middle[along(axis, n - before, n)], middle[along(axis, 0, after)]
        else:
            mirrored = views.flip(middle, axis)
            sides = mirrored[along(axis, n - 1 - before, n - 1)], mirrored[along(axis, 1, after + 1)]
        band[along(axis, 0, before)], band[along(axis, before + n, None)] = sides
    return out


def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x = as_tensor(ary)
    axis = as_axis(operator.index(axis), x.ndim, "split")
    if np.ndim(indices_or_sections):
        cuts = [0, *map(operator.index, indices_or_sections), x.shape[axis]]
    else:
        refuse_unless((count := operator.index(indices_or_sections)) > 0, "there are no sections")
        length, longer = divmod(x.shape[axis], count)
        cuts = [i * length + min(i, longer) for i in range(count + 1)]
    return [x[along(axis, cuts[i], cuts[i + 1])] for i in range(len(cuts) - 1)]


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = _array_split(ary, indices_or_sections, axis)
    refuse_unless(np.ndim(indices_or_sections) or parts[0].shape == parts[-1].shape, "the parts are unequal")
    return parts


def _diag(v: Any, k: int = 0) -> Tensor:
    x = as_tensor(v)
    refuse_unless(x.ndim in (1, 2), "it is no vector or matrix")
    if x.ndim == 2:
        return views.diagonal(x, k)
    out = creation.zeros((len(x) + abs(k),) * 2, x.dtype, device=x.device)
    views.diagonal(out, k).copy_(x)
    return out


def _fill_diagonal(a: Any, val: Any) -> None:
    x = as_destination(a)
    is_plain = type(val) is int or (type(val) is float and x.dtype.kind in "fc")
    refuse_unless(x.ndim == 2 and is_plain, "our kernel puts one number in a matrix")
    views.diagonal(x).copy_(val)


def _column_stack(tup: Any) -> Tensor:
    return joining.concat([x if x.ndim > 1 else shapes.reshape(x, (x.size, 1)) for x in promoted(tup)], 1)


def _refuse_zero(total: Tensor) -> None:
    if not total.all():
        raise ZeroDivisionError("average: the weights sum to zero, so they can't be normalised")


_check_weights = effect("check_weights", _refuse_zero)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return as_floats(as_tensor(a))[0].mean(axis, keepdims=keepdims)
    x, w = as_floats(as_tensor(a), as_tensor(weights))
    if w.shape != x.shape:
        refuse_unless(type(axis) is int and w.shape == (x.shape[axis],), "the weights don't fit one axis")
        w = shapes.reshape(w, (w.size, *[1] * (x.ndim - 1 - axis % x.ndim)))
        w = shapes.reshape(w, (1,) * (x.ndim - w.ndim) + w.shape)
    total = w.sum(axis, keepdims=keepdims)
    _check_weights.unary(None, total.detach())
    return (x * w).sum(axis, keepdims=keepdims) / total


def _cov(m: Any, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    x = as_tensor(m)
    refuse_unless(x.ndim == 2 and min(x.shape) > 1 and x.dtype.kind in "iuf", "we take one real matrix")
    x = shapes.astype(x if rowvar else x.T, float64)
    freedom = x.shape[1] - (int(not bias) if ddof is None else operator.index(ddof))
    refuse_unless(freedom > 0, "no degree of freedom is left")
    x -= x.mean(1, keepdims=True)
    return x @ x.T / freedom


def _corrcoef(x: Any, *, rowvar: bool = True) -> Tensor:
    covariance = _cov(x, rowvar=rowvar)
    deviations = views.diagonal(covariance).sqrt()
    return (covariance / deviations[:, None] / deviations).clip(-1, 1)


def _array_equal(a1: Any, a2: Any) -> bool:
    x, y = as_tensor(a1), as_tensor(a2)
    return x.shape == y.shape and bool((x == y).all())


def _scaled(factor: float) -> Callable[[Any], Any]:
    return lambda x: as_floats(x)[0] * factor


# Ufuncs of one operand that we have no kernel of their own for.
UFUNCS: dict[np.ufunc, Callable[[Any], Any]] = {
    **dict.fromkeys([np.deg2rad, np.radians], _scaled(math.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], _scaled(180 / math.pi)),
}
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    np.pad: _pad,
    np.split: _split,
    np.array_split: _array_split,
    np.diag: _diag,
    np.fill_diagonal: _fill_diagonal,
    np.column_stack: _column_stack,
    np.flipud: lambda m: views.flip(as_tensor(m), 0),
    np.fliplr: lambda m: views.flip(as_tensor(m), 1),
    np.argwhere: lambda a: joining.stack(masks.nonzero(as_tensor(a)), 1),
    np.flatnonzero: lambda a: masks.select(None, as_tensor(a)),
    np.array_equal: _array_equal,
    np.average: _average,
    np.cov: _cov,
    np.corrcoef: _corrcoef,
}

"""NumPy's numerical formulas, each in several of our ops. On the CPU, small operands are left to NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import linalg
from stridewise.dtypes import float64
from stridewise.interop.fallback import (
    along,
    as_floats,
    as_operand,
    as_tensor,
    is_readable,
    promoted,
    refuse_if_few,
    refuse_unless,
)
from stridewise.layout import as_axis, integers
from stridewise.ops import creation, datatypes, host, joining, sequences, shapes, sorting
from stridewise.ops.elementwise import where

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _floats(*items: Any) -> list[Tensor]:
    """Tensors of one float dtype. Lists count as float64, as they do to NumPy."""
    return as_floats(*map(as_tensor, items))


def _are_numbers(*items: Any) -> bool:
    return all(type(item) in (int, float) for item in items)


def _correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    line, taps = _floats(a, v)
    refuse_unless(line.ndim == taps.ndim == 1 and 0 < taps.size <= line.size, "we take a line and fewer taps")
    refuse_unless(mode in ("valid", "same", "full"), "we have no such mode")
    if mode != "valid":
        refuse_unless(taps.isfinite().all(), "the padding's zeros would meet a tap that is not finite")
        zeros = creation.zeros(taps.size - 1, line.dtype, device=line.device)
        ends = (zeros, zeros) if mode == "full" else (zeros[: taps.size // 2], zeros[taps.size // 2 :])
        line = joining.concat([ends[0], line, ends[1]])
    return line.contiguous().unfold(0, taps.size, 1) @ taps.contiguous()


def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    line, taps = sorted(_floats(a, v), key=lambda x: -x.size)
    return _correlate(line, taps[::-1], mode)


def _interp(x: Any, xp: Any, fp: Any) -> Tensor:
    operands = list(map(as_tensor, (x, xp, fp)))
    refuse_unless(all(each.dtype.kind in "iuf" for each in operands), "we interpolate real numbers")
    at, knots, values = (shapes.astype(each, float64, copy=False) for each in operands)
    refuse_unless(knots.ndim == 1 and knots.shape == values.shape and knots.size > 1, "there is no table")
    refuse_if_few(at.size < knots.size, at, knots, values)
    if at.ndim == 1 and is_readable(at, knots, values):
        refuse_unless((at[1:] < at[:-1]).any(), "it is quicker for points that come in order")
    widths = sequences.diff(knots)
    slopes = sequences.diff(values, append=values[-1:])
    slopes[:-1] /= widths
    is_plain = (widths > 0).all() & widths.isfinite().all() & slopes.isfinite().all()
    refuse_unless(is_plain, "the table is not finite and increasing")
    at = at.clip(knots[0], knots[-1])
    piece = sorting.searchsorted(knots[1:], at, "right")
    return (at - knots[piece]) * slopes[piece] + values[piece]


def _digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    values, edges = _floats(x, bins)
    refuse_if_few(values.size < edges.size, values, edges)
    refuse_unless(edges.ndim == 1 and (edges[1:] >= edges[:-1]).all(), "the bins don't increase")
    return sorting.searchsorted(edges, values, "left" if right else "right")


def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    (x,) = _floats(f)
    axes = (
        range(x.ndim)
        if axis is None
        else [as_axis(i, x.ndim, "gradient") for i in integers(axis, "gradient")]
    )
    refuse_unless(_are_numbers(*spacings), "we take even spacings")
    refuse_unless(len(set(axes)) == len(axes) and all(x.shape[i] > 1 for i in axes), "an axis has no slope")
    steps = spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes)
    slopes = []
    for i, step in zip(axes, steps, strict=True):
        slope = creation.empty_like(x)
        slope[along(i, 1, -1)] = (x[along(i, 2, None)] - x[along(i, 0, -2)]) / (2 * step)
        slope[along(i, 0, 1)] = (x[along(i, 1, 2)] - x[along(i, 0, 1)]) / step
        slope[along(i, -1, None)] = (x[along(i, -1, None)] - x[along(i, -2, -1)]) / step
        slopes.append(slope)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    (heights,), places = _floats(y), None if x is None else as_tensor(x)  # NumPy promotes only their product
    axis = as_axis(axis, heights.ndim, "trapezoid")
    refuse_unless(_are_numbers(dx), "we take a number for dx")
    if places is not None and places.ndim == 1:
        dx = sequences.diff(places)[(..., *[None] * (heights.ndim - 1 - axis))]
    elif places is not None:
        refuse_unless(places.ndim == heights.ndim, "x has other axes than y")
        dx = sequences.diff(places, axis=axis)
    return ((heights[along(axis, 1, None)] + heights[along(axis, 0, -1)]) * dx).sum(axis) / 2


def _polyval(p: Any, x: Any) -> Tensor:
    refuse_unless(not any(isinstance(each, np.poly1d) for each in (p, x)), "an operand is a poly1d")
    coefficients, at = _floats(p, x)
    refuse_unless(coefficients.ndim == 1 and coefficients.size, "we take one polynomial")
    total = creation.zeros_like(at)
    for coefficient in coefficients:
        total *= at
        total += coefficient
    return total


def _cross(a: Any, b: Any) -> Tensor:
    u, v = _floats(a, b)
    refuse_unless(u.shape[-1:] == v.shape[-1:] == (3,), "we take vectors of three")
    return linalg.cross(u, v)


def _sinc(x: Any) -> Tensor:
    angle = _floats(x)[0] * math.pi
    angle = where(angle == 0, float(np.finfo(angle.dtype).eps), angle)
    return angle.sin() / angle


def _angle(z: Any, deg: bool = False) -> Tensor:
    z = as_tensor(z)
    refuse_unless(z.dtype.kind == "c", "we take complex numbers")
    radians = z.imag.atan2(z.real)
    return radians * (180 / math.pi) if deg else radians


def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = as_tensor(a)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    (x,) = _floats(a)
    return where(x.isnan(), 0, x).sum(axis, keepdims=keepdims)


def _count_numbers(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return (x == x).sum(axis, keepdims=keepdims)


def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    (x,) = _floats(a)
    return (_nansum(x, axis, keepdims=keepdims) / _count_numbers(x, axis, keepdims)).astype(x.dtype)


def _nanvar(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    (x,) = _floats(a)
    deviations = where(x.isnan(), 0, x - _nanmean(x, axis, keepdims=True))
    freedom = _count_numbers(x, axis, keepdims) - ddof
    variance = deviations.square().sum(axis, keepdims=keepdims) / freedom
    return where(freedom > 0, variance, math.nan).astype(x.dtype)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    (x,) = _floats(x)
    most = float(np.finfo(x.dtype).max)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    refuse_unless(_are_numbers(nan, high, low), "we put numbers in their place")
    if posinf is None and neginf is None:
        return where(x.isnan(), nan, x.clip(low, high))
    return where(x.isnan(), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    (x,), (y,) = _floats(a), [float(b)] if _are_numbers(b) else _floats(b)
    refuse_unless(
        _are_numbers(rtol, atol) and not _are_numbers(a), "we take a tensor, and numbers as tolerances"
    )
    is_finite = math.isfinite(y) if isinstance(y, float) else y.isfinite()
    is_close = ((abs(x - y) <= atol + rtol * abs(y)) & is_finite) | (x == y)
    return is_close | (x.isnan() & (y != y)) if equal_nan else is_close


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    conditions = list(map(as_tensor, condlist))
    refuse_unless(conditions and all(each.dtype.kind == "b" for each in conditions), "we take masks")
    refuse_unless(not _are_numbers(*choicelist), "no choice has a dtype")
    *choices, chosen = promoted([*choicelist, default], as_operand)
    dtype = datatypes.result_type(*choices, chosen)
    chosen = host.asarray(chosen, dtype, device=conditions[0].device)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = where(condition, choice, chosen)
    return chosen


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    np.convolve: _convolve,
    np.correlate: _correlate,
    np.interp: _interp,
    np.digitize: _digitize,
    np.gradient: _gradient,
    np.trapezoid: _trapezoid,
    np.polyval: _polyval,
    np.cross: _cross,
    np.sinc: _sinc,
    np.angle: _angle,
    np.ptp: _ptp,
    np.nansum: _nansum,
    np.nanmean: _nanmean,
    np.nanvar: _nanvar,
    np.nanstd: lambda *args, **kwargs: _nanvar(*args, **kwargs).sqrt(),
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.allclose: lambda *args, **kwargs: bool(_isclose(*args, **kwargs).all()),
    np.select: _select,
}
# Under so many elements, the tens of microseconds that a formula's launches take outweigh their speed.
FEW = dict.fromkeys(TRANSLATIONS, 1 << 16)

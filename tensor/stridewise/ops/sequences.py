"""`diff` and `repeat`, which are made of other ops."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.device import CPU
from stridewise.dispatch import as_tensor
from stridewise.dtypes import int64
from stridewise.layout import MOST_BYTES, as_axis, common_device
from stridewise.ops import creation, gathering, joining, lines, masks, shapes, views
from stridewise.ops.host import as_tensor_on

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_FEW_COUNTS = 1 << 12  # for which NumPy has finished before a chain of ops has started


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it along an axis, taken `n` times. For bools, whether they differ."""
    x, n = as_tensor(x), operator.index(n)
    axis = as_axis(operator.index(axis), x.ndim, "diff")
    if n < 0:
        raise ValueError(f"diff: n must be 0 or more, not {n}")
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = creation.as_tensors(*[part for part in (prepend, x, append) if part is not None])
        x = joining.concat([part if part.ndim else views.broadcast_to(part, edge) for part in parts], axis)
    steps, before = min(n, x.shape[axis]), (slice(None),) * axis
    for _ in range(steps):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x._layout.element.kind == "b" else later - earlier
    return x if steps else x.clone()


def _sources(counts: Tensor) -> Tensor:
    """Each position i, `counts[i]` times: the running sum of the jumps at the start of each run."""
    if counts.device == CPU and counts.size <= _FEW_COUNTS:
        return as_tensor_on(np.repeat(np.arange(counts.size), counts.numpy().astype(np.intp)), CPU)
    (kept,) = masks.nonzero(counts)
    starts = lines.cumulative_sum(counts[kept], dtype=int64, include_initial=True)
    jumps = creation.zeros(starts[-1].item(), int64, device=counts.device)
    jumps[starts[:-1]] = diff(kept, prepend=0)
    return lines.cumulative_sum(jumps)


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each slice along an axis, or each element, repeated: all equally often, or each by its own count."""
    x = shapes.reshape(x, -1) if axis is None else as_tensor(x)
    axis = as_axis(operator.index(axis or 0), x.ndim, "repeat")
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    least = most = repeats
    if type(repeats) is not int:
        repeats = as_tensor_on(repeats, x.device)
        common_device([x._layout, repeats._layout], "repeat", "")
        if repeats.size and not repeats._layout.element.is_integer:
            raise TypeError(f"repeat: the counts must be integers, not {repeats.dtype}; use .astype()")
        if repeats.shape not in ((), (1,), (size,)):
            raise ValueError(
                f"repeat: counts of shape {repeats.shape} don't fit axis {axis} of shape {x.shape}; "
                f"give one count or {size}"
            )
        least, most = (repeats.min().item(), repeats.max().item()) if repeats.size else (0, 0)
    if least < 0 or most * size > MOST_BYTES:
        raise ValueError(f"repeat: counts must be from 0 to what a tensor can hold, not {least} to {most}")
    if least != most:
        return gathering.take(x, _sources(repeats), axis)
    spread = views.broadcast_to(views.expand_dims(x, axis + 1), (*before, size, most, *after))
    return shapes.reshape(spread, (*before, size * most, *after), copy=True)

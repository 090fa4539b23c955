"""NumPy's sums by index: `bincount`, `histogram` and `add.at`, on the kernel of a gather's gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.dtypes import float64, int32, int64
from stridewise.interop.fallback import (
    as_destination,
    as_operand,
    as_tensor,
    mapped,
    refuse_if_few,
    refuse_unless,
)
from stridewise.ops import creation, datatypes, gathering, host, shapes, views
from stridewise.ops.accumulating import gather_gradient, index_sums

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _counts(index: Tensor, length: int) -> Tensor:
    ones = views.broadcast_to(creation.ones((), int64, device=index.device), index.shape)
    return index_sums(ones, index, length)


def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    index = as_tensor(x)
    is_valid = index.ndim == 1 and index._layout.element.is_integer and operator.index(minlength) >= 0
    refuse_unless(is_valid and index.size, "these are no positions to count")
    last = index.view(f"u{index.itemsize}").max().item()  # read as unsigned, a negative position is huge
    refuse_unless(last <= np.iinfo(index.dtype).max, "a position is negative")
    length = max(last + 1, operator.index(minlength))
    if weights is None:
        return _counts(index, length)
    values = as_tensor(weights)
    refuse_unless(values.shape == index.shape and values.dtype.kind in "biuf", "the weights don't fit")
    return index_sums(shapes.astype(values, float64, copy=False), index, length)


def _histogram(a: Any, bins: Any = 10, range: Any = None) -> tuple[Tensor, Tensor]:
    x = as_tensor(a)
    refuse_unless(type(bins) is int and bins < 2**20, "our kernels count up to a million equal bins")
    refuse_unless(x.size and x.dtype.kind in "iuf" and x.dtype != np.float16, "our kernels don't take these")
    range = mapped(
        lambda end: as_tensor(end).cpu().numpy()[()] if isinstance(end, TensorBase) else end, range
    )
    extremes = np.array([x.min().item(), x.max().item()], x.dtype)
    low, high = extremes.tolist()
    if x._layout.element.is_integer:
        refuse_unless(low >= 0 and high < x.size, "the integers are too far apart to count each")
        each = _counts(x, high + 1).cpu().numpy()[low:]
        found = np.histogram(np.arange(low, high + 1).astype(x.dtype), bins, range, weights=each)
        return host.asarray(found[0], device=x.device), host.asarray(found[1], device=x.device)
    edges = np.histogram_bin_edges(extremes, bins, range)
    first, last = edges[[0, -1]].tolist()
    # An estimate is then at most one bin out, and the edges themselves settle that.
    width, limits = (last - first) / bins, np.finfo(x.dtype)
    is_coarse = max(abs(first), abs(last), limits.tiny / limits.eps) * limits.eps * 16 < width
    refuse_unless(is_coarse and last - first < limits.max, "the bins are near the dtype's limits")
    refuse_unless(edges.dtype == x.dtype, "the edges are of a wider dtype")
    refuse_unless(range is None or np.array_equal(range, [first, last]), "the range's ends are rounded")
    bounds = host.asarray(np.append(edges[:-1], np.nextafter(edges[-1], np.inf)), device=x.device)
    nearest = shapes.astype((x - (first - width / 2)).mul_(1 / width).clip(0, bins), int32)
    # Bin 0 is for what lies below the range, and NaN; the last is for what lies above.
    return _counts(nearest.add_(x >= bounds[nearest]), bins + 2)[1:-1], host.asarray(edges, device=x.device)


def ufunc_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    refuse_unless(ufunc in (np.add, np.subtract), "we have no kernel for it")
    target, values = as_destination(a), as_operand(b)
    keys = [gathering.as_index(i, target.device) for i in (indices if type(indices) is tuple else [indices])]
    refuse_unless(0 < len(keys) <= target.ndim, "our kernel takes an index for each leading axis")
    refuse_unless(all(key._layout.element.is_integer for key in keys), "our kernel takes integer indices")
    kind = datatypes.result_type(target, values).kind
    refuse_unless(kind == target.dtype.kind != "b" and target.itemsize > 2, "each step would be rounded")
    shape = (*views.broadcast_shapes(*[key.shape for key in keys]), *target.shape[len(keys) :])
    refuse_if_few(math.prod(shape) * 8 < target.size, target, values, *keys)
    picks = gathering.Picks(tuple(range(len(keys))), 0)
    gathering.check_indices(picks, target, *keys)
    terms = views.broadcast_to(host.asarray(values, target.dtype, device=target.device), shape)
    sums = gather_gradient(picks, target.shape, terms, views.broadcast_arrays(*keys))
    (target.add_ if ufunc is np.add else target.sub_)(sums)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {np.bincount: _bincount, np.histogram: _histogram}
# NumPy's one loop beats our several launches below this many elements.
FEW = dict.fromkeys(TRANSLATIONS, 4096)

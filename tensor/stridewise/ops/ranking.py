"""Stable orders and distinct values of NumPy arrays, from NumPy's unstable sort, which is far quicker.

A 32-bit key above a 32-bit position makes a word that has no ties, so any sort of those words is stable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_LEAST_SIZE, _LEAST_LINE = 1 << 11, 16


def _suits(array: Array, axis: int = 0) -> bool:
    """NumPy's stable sort of narrower integers is by radix, and quick already."""
    is_large = array.size >= _LEAST_SIZE and _LEAST_LINE <= array.shape[axis] < 2**31
    return is_large and array.dtype.kind in "iuf" and array.itemsize >= 4


def _keys(lines: Array) -> Array:
    """Integers that compare as the 32-bit values do, with the zeros equal, and the NaNs equal and last."""
    if lines.dtype.kind != "f":
        return lines.view(np.int32) ^ np.int32(-(2**31) * (lines.dtype.kind == "u"))
    bits = (lines + 0).view(np.int32)
    bits ^= bits >> 31 & 2**31 - 1
    bits[np.isnan(lines)] = 2**31 - 1
    return bits


def _sort_by(keys: Array, positions: Array, out: Array) -> None:
    np.left_shift(keys, 32, out=out, dtype=np.int64)
    out |= positions
    out.sort()
    out &= 2**32 - 1


def _order_wide(lines: Array, out: Array) -> None:
    """By 32-bit keys that round the values, and then by the values where that left a line out of order."""
    rows = np.arange(0, lines.size, lines.shape[1])[:, None]
    if lines.dtype.kind == "f":
        coarse = _keys(lines.astype(np.float32))
    else:
        offsets = (lines - lines.min()).view(np.uint64)
        coarse = offsets >> max(int(offsets.max()).bit_length() - 31, 0)
    _sort_by(coarse, np.arange(lines.shape[1]), out)
    ordered = lines.take(out + rows)
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(1)):
        # The stable sort is quick on a line that is nearly in order.
        out[row] = out[row, ordered[row].argsort(kind="stable")]


def stable_order(array: Array, axis: int) -> Array:
    """`np.argsort(array, axis, kind="stable")`"""
    if not _suits(array, axis):
        return array.argsort(axis, "stable")
    last = np.moveaxis(array, axis, -1)
    lines = np.ascontiguousarray(last).reshape(-1, last.shape[-1])
    order = np.empty(lines.shape, np.int64)
    with np.errstate(all="ignore"):
        if array.itemsize == 4:
            _sort_by(_keys(lines), np.arange(lines.shape[1]), order)
        else:
            _order_wide(lines, order)
    return np.moveaxis(order.reshape(last.shape), -1, axis)


def _by_counting(line: Array, low: Any, extras: Sequence[str]) -> list[Array]:
    offsets = (line - low).astype(np.intp, copy=False)
    counts = np.bincount(offsets)
    present = np.flatnonzero(counts)
    found = {"counts": counts[present], "inverse": ((counts > 0).cumsum() - 1).take(offsets)}
    if "index" in extras:
        firsts = np.full(len(counts), len(line))
        np.minimum.at(firsts, offsets, np.arange(len(line)))
        found["index"] = firsts[present]
    return [present.astype(line.dtype) + low, *[found[extra] for extra in extras]]


def distinct(line: Array, extras: Sequence[str]) -> list[Array]:
    """`np.unique` with each NaN distinct. `extras` name its `return_` options, in its order."""
    order, length = None, len(line)
    if "index" in extras or "inverse" in extras:
        if line.dtype.kind in "iu" and _suits(line) and int(line.max()) - int(low := line.min()) < length:
            return _by_counting(line, low, extras)
        order = stable_order(line, 0)
        ordered = line[order]
    else:
        ordered = line.copy()
        ordered.sort()
    is_edge = np.empty(length + 1, bool)  # of a run of equal values
    is_edge[0] = is_edge[length] = True
    np.not_equal(ordered[1:], ordered[:-1], is_edge[1:length])
    if not extras:
        return [ordered[is_edge[:length]]]
    (edges,) = is_edge.nonzero()
    starts = edges[:-1]
    found = [ordered[starts]]
    if order is not None and "index" in extras:
        found.append(order[starts])
    if "inverse" in extras:
        is_edge[0], inverse = False, np.empty(length, np.int64)
        inverse[order] = np.add.accumulate(is_edge[:length].astype(np.int64))
        found.append(inverse)
    if "counts" in extras:
        found.append(edges[1:] - starts)
    return found

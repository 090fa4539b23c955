"""Stable orders and distinct values of NumPy arrays, from NumPy's unstable sort, which is far quicker.

A 32-bit key above a 32-bit position makes a word that has no ties, so any sort of those words is stable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_LEAST_SIZE, _LEAST_LINE = 1 << 11, 16
_PIECE = 1 << 15  # elements whose temporaries stay in cache


def suits(array: Array, axis: int = 0) -> bool:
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
    if not suits(array, axis):
        return np.argsort(array, axis, kind="stable")
    last = np.moveaxis(array, axis, -1)
    lines, length = last.reshape(-1, last.shape[-1]), last.shape[-1]
    order, step = np.empty(lines.shape, np.int64), max(_PIECE // length, 1)
    for start in range(0, len(lines), step):
        piece, out = np.ascontiguousarray(lines[start : start + step]), order[start : start + step]
        if array.itemsize == 4:
            _sort_by(_keys(piece), np.arange(length), out)
        else:
            _order_wide(piece, out)
    return np.moveaxis(order.reshape(last.shape), -1, axis)


def _by_counting(line: Array, low: Any, extras: Sequence[str]) -> Any:
    offsets = (line - low).astype(np.intp, copy=False)
    counts = np.bincount(offsets)
    present = np.flatnonzero(counts)
    found = {"counts": counts[present], "inverse": ((counts > 0).cumsum() - 1).take(offsets)}
    if "index" in extras:
        firsts = np.full(len(counts), len(line))
        np.minimum.at(firsts, offsets, np.arange(len(line)))
        found["index"] = firsts[present]
    return present.astype(line.dtype) + low, *(found[extra] for extra in extras)


def distinct(line: Array, extras: Sequence[str]) -> Any:
    """`np.unique` with each NaN distinct. `extras` name its `return_` options, in its order."""
    needs_order = "index" in extras or "inverse" in extras
    if needs_order and line.dtype.kind != "f" and int(line.max()) - int(low := line.min()) < len(line):
        return _by_counting(line, low, extras)
    order = stable_order(line, 0) if needs_order else None
    ordered = np.sort(line) if order is None else line.take(order)
    is_first = np.ones(len(line), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    if not extras:
        return ordered[is_first]
    starts = np.flatnonzero(is_first)
    found = {"counts": np.diff(starts, append=len(line))}
    if order is not None:
        found["index"], found["inverse"] = order.take(starts), np.empty_like(order)
        is_first[0] = False
        found["inverse"][order] = is_first.cumsum()
    return ordered.take(starts), *(found[extra] for extra in extras)

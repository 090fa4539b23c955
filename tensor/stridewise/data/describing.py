"""A look at what a batch holds."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.data.nests import leaves


class _Table(str):
    __repr__ = str.__str__


def _values(array: np.ndarray[Any, Any]) -> str:
    if not array.size:
        return "empty"
    if array.dtype.kind in "biu":
        return f"{array.min()} to {array.max()}"
    is_complex = array.dtype.kind == "c"
    values = (
        np.abs(array) if is_complex else array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    )
    finite, nans = values[np.isfinite(values)], int(np.isnan(values).sum())
    parts = [f"{'magnitude ' * is_complex}{finite.min():.4g} to {finite.max():.4g}"] if finite.size else []
    parts.append(f"{nans} NaN")
    if infinities := values.size - finite.size - nans:
        parts.append(f"{infinities} inf")
    return ", ".join(parts)


def _row(place: str, leaf: Any) -> list[str]:
    if isinstance(leaf, sw.Tensor) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"):
        array = leaf.detach().cpu().numpy() if isinstance(leaf, sw.Tensor) else leaf
        return [place, str(leaf.shape), str(leaf.dtype), str(leaf.device), _values(array)]
    return [
        place,
        f"({len(leaf)},)" if isinstance(leaf, list) else "",
        type(leaf).__name__,
        "",
        reprlib.repr(leaf),
    ]


def describe(batch: Any) -> str:
    """A printable table of each tensor's shape, dtype, device, range of finite values and count of NaNs."""
    rows = [_row(place, leaf) for place, leaf in leaves(batch, "batch")]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return _Table("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))

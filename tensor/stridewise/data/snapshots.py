"""A stream may fill one buffer or dict again and again, while earlier items still wait for their batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

import stridewise as sw

_ITEMS_WATCHED = 3  # enough to see two buffers take turns


def _copied(item: Any, places: set[int]) -> Any:
    """Adds the address of each part that can change to `places`."""
    kind = type(item)
    if kind is np.ndarray or kind is sw.Tensor:
        places.add(item.ctypes.data if kind is np.ndarray else item._address)
        return item.copy()
    if kind in (list, dict, bytearray):
        places.add(id(item))
    if kind is dict:
        return {key: _copied(part, places) for key, part in item.items()}
    if kind in (list, tuple) or (isinstance(item, tuple) and hasattr(item, "_make")):
        return getattr(kind, "_make", kind)(_copied(part, places) for part in item)
    return item.copy() if kind is bytearray else item


def snapshots(items: Iterable[Any]) -> Iterator[Any]:
    """The first items are copied, and the rest too if those shared any memory."""
    items, watched = iter(items), []
    for item in islice(items, _ITEMS_WATCHED):
        watched.append((item, places := set[int]()))  # held, so that no new item takes its address
        yield _copied(item, places)
    shares = len(set().union(*(x for _, x in watched))) < sum(len(x) for _, x in watched)
    watched.clear()
    # Not `yield from`, which would close the user's file or cursor along with this.
    for item in items:
        yield _copied(item, set()) if shares else item

"""Shares the lines of a NumPy array among threads, for functions that release the GIL but use one core."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise_kernels.cpu.thread_count import get_num_threads

Array = np.ndarray[Any, Any]

_PIECE = 1 << 15  # elements whose temporaries stay in cache
_LEAST_SHARED_SIZE = 1 << 17  # which repays starting a thread


def by_pieces(fill: Callable[[Array, Array], object], source: Array, out: Array, axis: int) -> None:
    """`fill(source, out)` for pieces that depend on the shape alone, and keep lines along `axis` whole."""
    others = [i for i in range(source.ndim) if i != axis]
    if source.size <= _PIECE or not others:
        fill(source, out)
        return
    cut = max(others, key=lambda i: min(source.shape[i], 16))  # the outermost that gives enough pieces
    step, before = max(_PIECE * source.shape[cut] // source.size, 1), (slice(None),) * cut
    pending = iter([(*before, slice(start, start + step)) for start in range(0, source.shape[cut], step)])

    def drain() -> None:
        for piece in pending:
            fill(source[piece], out[piece])

    helpers = min(get_num_threads(), source.shape[cut], source.size // _LEAST_SHARED_SIZE + 1) - 1
    if not helpers:
        drain()
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(helpers) as pool:
        futures = []
        try:
            with suppress(RuntimeError):  # no thread starts while Python exits, or when memory is short
                futures += (pool.submit(drain) for _ in range(helpers))
            drain()
        finally:
            deque(pending, 0)  # after Ctrl-C, the helpers stop at their next piece
    for future in futures:
        future.result()

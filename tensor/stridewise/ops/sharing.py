"""Shares the pieces of NumPy arrays among threads, for functions that release the GIL but use one core."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise_kernels.cpu.thread_count import get_num_threads
from stridewise_kernels.plan.axes import ceil_div, even_block

Array = np.ndarray[Any, Any]

_PIECE = 1 << 15  # elements whose temporaries stay in cache
_LEAST_SHARED_WORK = 1 << 17  # which repays starting a thread


def by_pieces(
    fill: Callable[..., object],
    arrays: Sequence[Array],
    axes: Sequence[int],
    cost: int = 1,
    most_threads: int = 64,
) -> None:
    """`fill(*pieces)`, with the arrays all cut along one of `axes`. No result may depend on where.

    `cost` weighs the work for an element of the first array against that of sorting it.
    """
    shape, size = arrays[0].shape, arrays[0].size
    if not axes or (size <= _PIECE and size * cost < _LEAST_SHARED_WORK):
        fill(*arrays)
        return
    cut = max(axes, key=lambda i: min(shape[i], 16))  # the outermost that gives enough pieces
    helpers = min(get_num_threads(), most_threads, shape[cut], size * cost // _LEAST_SHARED_WORK + 1) - 1
    step = even_block(shape[cut], min(_PIECE * shape[cut] // size, ceil_div(shape[cut], helpers + 1)))
    before = (slice(None),) * cut
    pending = iter([(*before, slice(start, start + step)) for start in range(0, shape[cut], step)])

    def drain() -> None:
        for piece in pending:
            fill(*[array[piece] for array in arrays])

    if not helpers:
        drain()
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(helpers) as pool:
        futures: list[Any] = []
        try:
            with suppress(RuntimeError):  # no thread starts while Python exits, or when memory is short
                futures += (pool.submit(drain) for _ in range(helpers))
            drain()
        finally:
            deque(pending, 0)  # after an error or Ctrl-C, the helpers stop at their next piece
    for future in futures:
        future.result()

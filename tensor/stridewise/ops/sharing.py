"""Shares the pieces of NumPy arrays among threads, for functions that release the GIL but use one core."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise_kernels.cpu.thread_count import get_num_threads
from stridewise_kernels.plan.axes import even_block

Array = np.ndarray[Any, Any]

_PIECE = 1 << 15  # elements whose temporaries stay in cache
# On a busy machine a thread that waits for the GIL loses milliseconds, so only long jobs are shared.
_SHARED_PIECE, _WORK_PER_HELPER = 1 << 21, 1 << 23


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
    shape, work = arrays[0].shape, arrays[0].size * cost
    if not axes or (arrays[0].size <= _PIECE and work < _WORK_PER_HELPER):
        fill(*arrays)
        return
    cut = max(axes, key=lambda i: min(shape[i], 16))  # the outermost that gives enough pieces
    helpers = min(get_num_threads(), most_threads, shape[cut], work // _WORK_PER_HELPER + 1) - 1
    step = even_block(shape[cut], (_SHARED_PIECE if helpers else _PIECE * cost) * shape[cut] // work)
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

"""Fills the cache with the kernels that most programs use, by running each op once."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import stridewise as sw
from stridewise import shortcuts
from stridewise_kernels.jit import cache, loader

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
_UNARY = ("negative", "abs", "square", "sqrt", "exp", "log", "tanh", "sigmoid", "sin", "cos")
_REDUCTIONS = ("sum", "mean", "var", "max", "min", "argmax")

Step = tuple[str, Callable[[], object]]


def _steps_for(dtype: Any) -> Iterator[Step]:
    # Large enough for tiles and threads, so that the kernels of both are compiled too.
    x = sw.ones((600, 600), dtype)
    for combine in _ARITHMETIC:
        yield combine.__name__, partial(lambda f: (f(x, x), f(x, 2.0), f(x, 2), f(x, x[:, :1])), combine)
    for name in _UNARY:
        yield name, partial(getattr(sw, name), x)
    for name in _REDUCTIONS:
        yield name, partial(lambda f: (f(x), f(x, axis=0), f(x, axis=1)), getattr(sw, name))
    yield "comparisons", lambda: (sw.where(x > 0, x, x), sw.maximum(x, 0), x[x < x])
    yield (
        "copies",
        lambda: (
            x.clone(),
            x.T.contiguous(),
            x[[0, 1]],
            sw.zeros(2, dtype),
            sw.zeros(2, sw.uint8).astype(dtype),
        ),
    )
    yield "in place", lambda: x.clone().add_(x)
    yield "softmax", lambda: (sw.softmax(x), sw.cumulative_sum(x, axis=1))
    yield "matmul", lambda: (x @ x, x @ x.T, x @ x[0], x[:8, :8] @ x[:8, :8])


def run() -> int:
    from rich.console import Console
    from rich.progress import Progress

    if not cache.is_writeable():
        print(
            f"stridewise warm: can't write to {cache.directory()}; set STRIDEWISE_CACHE_DIR", file=sys.stderr
        )
        return 1
    steps = [
        (f"{dtype} {name}", step) for dtype in (sw.float32, sw.float64) for name, step in _steps_for(dtype)
    ]
    steps.append(("views", shortcuts.compile_all))
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("", total=len(steps))
        for name, step in steps:
            progress.update(bar, description=f"{name:20}")
            step()
            progress.advance(bar)
    compiled, loaded = loader.counts["compiled"], loader.counts["loaded"]
    print(f"Compiled {compiled} kernels; {loaded} were already in {cache.directory()}")
    return 0

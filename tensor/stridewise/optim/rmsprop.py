"""RMSprop."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import stridewise as sw
from stridewise.optim.adam import adam_mean, adam_square
from stridewise.optim.fused import Batch, FusedOptimizer
from stridewise.optim.groups import Recipe, check_range
from stridewise.optim.sgd import sgd_momentum, sgd_step


def _recipe(options: Mapping[str, Any]) -> Recipe:
    names = "lr", "alpha", "eps", "weight_decay", "momentum"
    lr, alpha, eps, decay, momentum = (check_range(name, options[name]) for name in names)
    return Recipe(
        (lr, 1 - alpha, eps, decay, momentum),
        tuple(map(bool, (decay, options["maximize"], options["centered"], momentum))),
        ("square_avg",) + ("grad_avg",) * bool(options["centered"]) + ("momentum_buffer",) * bool(momentum),
    )


@sw.elementwise
def rmsprop_direction(g: float, square: float, eps: float) -> float:
    return g / (math.sqrt(square) + eps)


def _update(batch: Batch, has_decay: bool, maximize: bool, centered: bool, has_momentum: bool) -> None:
    batch.count_step()
    lr, weight, eps, decay, momentum = batch.narrowed(batch.numbers).unbind()
    for _, parameter, g, buffers in batch.each(maximize, decay if has_decay else None):
        square = adam_square(buffers[0], g, weight, batch.skips, out=buffers[0])
        if centered:
            square = square - adam_mean(buffers[1], g, weight, batch.skips, out=buffers[1]) ** 2
        g = rmsprop_direction(g, square, eps)
        if has_momentum:
            g = sgd_momentum(buffers[-1], g, momentum, 1.0, batch.skips, out=buffers[-1])
        sgd_step(parameter, g, lr, batch.skips, out=parameter)


class RMSprop(FusedOptimizer):
    """Steps divided by the root of a running mean of the squared gradient, or of its variance."""

    _recipe, _update = staticmethod(_recipe), staticmethod(_update)
    _buffer_names = "square_avg", "grad_avg", "momentum_buffer"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        options = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, options | {"centered": centered, "maximize": maximize})

"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import stridewise as sw
from stridewise.optim.fused import Batch, FusedOptimizer, add_scaled
from stridewise.optim.groups import Recipe, check_range


def _recipe(options: Mapping[str, Any]) -> Recipe:
    lr, momentum, decay = (check_range(name, options[name]) for name in ("lr", "momentum", "weight_decay"))
    if options["nesterov"] and (not momentum or options["dampening"]):
        raise ValueError("SGD: Nesterov's method needs momentum, and no dampening")
    switches = momentum, decay, options["nesterov"], options["maximize"]
    return Recipe(
        (lr, momentum, decay, 1 - options["dampening"]),
        tuple(map(bool, switches)),
        ("momentum_buffer",) * bool(momentum),
    )


@sw.elementwise
def sgd_momentum(velocity: float, g: float, momentum: float, weight: float, skips: bool) -> float:
    return velocity if skips else momentum * velocity + weight * g


@sw.elementwise
def sgd_step(parameter: float, direction: float, lr: float, skips: bool) -> float:
    return parameter if skips else parameter - lr * direction


def _update(batch: Batch, has_momentum: bool, has_decay: bool, nesterov: bool, maximize: bool) -> None:
    lr, momentum, decay, undamped = batch.narrowed(batch.numbers).unbind()
    if has_momentum:
        weights = sw.where(batch.steps == 0, 1, undamped)  # the first gradient is not damped
        batch.count_step()
    for place, parameter, g, buffers in batch.each(maximize, decay if has_decay else None):
        if has_momentum:
            velocity = sgd_momentum(buffers[0], g, momentum, weights[place, ...], batch.skips, out=buffers[0])
            g = add_scaled(g, velocity, momentum) if nesterov else velocity
        sgd_step(parameter, g, lr, batch.skips, out=parameter)


class SGD(FusedOptimizer):
    """Gradient descent, with optional momentum and weight decay."""

    _recipe, _update = staticmethod(_recipe), staticmethod(_update)
    _buffer_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, options | {"nesterov": nesterov, "maximize": maximize})

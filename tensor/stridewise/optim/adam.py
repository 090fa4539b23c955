"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import stridewise as sw
from stridewise.optim.fused import Batch, FusedOptimizer
from stridewise.optim.groups import Recipe, check_range

_BUFFERS = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"


def _recipe(options: Mapping[str, Any]) -> Recipe:
    lr, eps, decay = (check_range(name, options[name]) for name in ("lr", "eps", "weight_decay"))
    beta1, beta2 = (check_range("each of betas", beta, 1) for beta in options["betas"])
    is_decoupled = options["decoupled_weight_decay"]
    return Recipe(
        (lr, beta1, beta2, 1 - beta1, 1 - beta2, eps, decay, 1 - lr * decay if is_decoupled else 1),
        tuple(map(bool, (decay and not is_decoupled, options["amsgrad"], options["maximize"]))),
        _BUFFERS[: 2 + bool(options["amsgrad"])],
    )


@sw.elementwise
def adam_mean(mean: float, g: float, weight: float, skips: bool) -> float:
    return mean if skips else mean + weight * (g - mean)


@sw.elementwise
def adam_square(square: float, g: float, weight: float, skips: bool) -> float:
    return square if skips else square + (weight * g * g - weight * square)


@sw.elementwise
def adam_step(
    parameter: float, mean: float, square: float, size: float, eps: float, kept: float, skips: bool
) -> float:
    return parameter if skips else parameter * kept - size * mean / (math.sqrt(square) + eps)


def _update(batch: Batch, adds_decay: bool, amsgrad: bool, maximize: bool) -> None:
    batch.count_step()
    lr, beta1, beta2, _, _, eps, _, _ = batch.numbers.unbind()
    _, _, _, weight1, weight2, _, decay, kept = batch.narrowed(batch.numbers).unbind()
    # Both corrections of the moments' bias move into the step size and eps, which saves a division.
    root = sw.sqrt(1 - beta2**batch.steps)
    sizes, epsilons = batch.narrowed(lr * root / (1 - beta1**batch.steps)), batch.narrowed(eps * root)
    for place, parameter, g, buffers in batch.each(maximize, decay if adds_decay else None):
        mean = adam_mean(buffers[0], g, weight1, batch.skips, out=buffers[0])
        square = adam_square(buffers[1], g, weight2, batch.skips, out=buffers[1])
        if amsgrad:
            square = sw.maximum(buffers[2], square, out=buffers[2])
        adam_step(
            parameter, mean, square, sizes[place, ...], epsilons[place, ...], kept, batch.skips, out=parameter
        )


class Adam(FusedOptimizer):
    """Steps scaled by running means of the gradient and its square. Weight decay is added to the gradient."""

    _recipe, _update = staticmethod(_recipe), staticmethod(_update)
    _buffer_names = _BUFFERS

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        switches = {
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, options | switches)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the options and state of an AdamW or an Adam. The decay stays decoupled."""
        groups = [{**group, "decoupled_weight_decay": True} for group in state_dict["param_groups"]]
        super().load_state_dict({**state_dict, "param_groups": groups})

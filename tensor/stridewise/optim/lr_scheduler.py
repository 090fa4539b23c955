"""Schedules of the learning rate. Call `step` once an epoch or a batch, outside any compiled function.

All but `LambdaLR` change the rate that they find, so several can share an optimiser.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from stridewise.optim.optimizer import Optimizer


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`, which gives each group's rate at `last_epoch`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, -1
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self.step()

    def get_lr(self) -> Sequence[float]:
        """The rates for the step that is beginning."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        """Each group's rate now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _scaled(self, factor: float) -> list[float]:
        return [lr * factor for lr in self.get_last_lr()]

    def step(self) -> None:
        """Move on by one step."""
        self.last_epoch += 1
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        """The schedule's position and settings. The rates themselves are in the optimiser's state."""
        return {name: x for name, x in vars(self).items() if name not in ("optimizer", "lr_lambdas")}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over what `state_dict` gave."""
        vars(self).update({name: state_dict[name] for name in self.state_dict()})


def _at_least_one(name: str, count: int) -> int:
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return count


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. A list gives each group a function."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Any]) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * count if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != count:
            raise ValueError(f"LambdaLR: there are {count} groups, but {len(self.lr_lambdas)} functions")
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return [lr * f(self.last_epoch) for lr, f in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _at_least_one("step_size", step_size), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch and not self.last_epoch % self.step_size else 1)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class LinearLR(LRScheduler):
    """Scales the rate by a factor that moves from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError("LinearLR: needs 0 < start_factor <= 1 and 0 <= end_factor <= 1")
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _at_least_one("total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, step: int) -> float:
        return (
            1
            if step < 0
            else self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters
        )

    def get_lr(self) -> list[float]:
        step = self.last_epoch
        return self._scaled(1 if step > self.total_iters else self._factor(step) / self._factor(step - 1))


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine, in `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _at_least_one("T_max", T_max), eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        steps = max(self.last_epoch - 1, 0), self.last_epoch
        before, now = ((1 + math.cos(math.pi * step / self.T_max)) / 2 for step in steps)
        if steps[0] % (2 * self.T_max) == self.T_max:  # the curve rises again from zero, so it has no ratio
            return [self.eta_min + (lr - self.eta_min) * now for lr in self.base_lrs]
        return [self.eta_min + (lr - self.eta_min) * now / before for lr in self.get_last_lr()]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs") or not 0 <= factor < 1:
            raise ValueError(
                "ReduceLROnPlateau: needs mode 'min' or 'max', threshold_mode 'rel' or 'abs', and "
                f"0 <= factor < 1, not {mode!r}, {threshold_mode!r} and {factor}"
            )
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._floors()

    def _floors(self) -> Sequence[float]:
        count = len(self.optimizer.param_groups)
        floors = self.min_lrs if isinstance(self.min_lrs, Sequence) else [self.min_lrs] * count
        if len(floors) != count:
            raise ValueError(f"ReduceLROnPlateau: there are {count} groups, but min_lr has {len(floors)}")
        return floors

    def _improves(self, metric: float) -> bool:
        change = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + change) if self.threshold_mode == "rel" else self.best + change
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Take the latest value of the metric: a number, or a tensor with one element."""
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for group, floor in zip(self.optimizer.param_groups, self._floors(), strict=True):
                if group["lr"] - (lowered := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = lowered

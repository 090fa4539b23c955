"""Loss scaling, which keeps float16 gradients from underflowing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import stridewise as sw
from stridewise.device import Device
from stridewise.optim.fused import FusedOptimizer
from stridewise.optim.optimizer import Optimizer
from stridewise.tensor import Tensor


class GradScaler:
    """Scales the loss up and the gradients back down. A step whose gradients overflowed is skipped and
    shrinks the scale, and `growth_interval` good steps in a row grow it. All of that is done by tensor ops.

    The scale lives on `device`, which should be the model's.
    """

    def __init__(
        self,
        device: Device | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (init_scale > 0 and 0 < backoff_factor < 1 < growth_factor and growth_interval >= 1):
            raise ValueError(
                "GradScaler: needs init_scale > 0, 0 < backoff_factor < 1 < growth_factor "
                "and growth_interval >= 1"
            )
        self._factors, self._is_enabled = (growth_factor, backoff_factor, growth_interval), enabled
        device = device if enabled else None  # a script may name a GPU that this machine lacks
        self._scale = sw.full((), init_scale, sw.float32, device=device)
        self._good_steps = sw.zeros((), sw.int64, device=device)
        self._overflows: dict[Optimizer, Tensor] = {}  # of those unscaled since the last update
        self._stepped: list[Optimizer] = []

    def scale(self, outputs: Tensor) -> Tensor:
        """The loss times the scale, to call `backward` on."""
        return outputs * self._scale.to(outputs.device) if self._is_enabled else outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, in order to clip them. Otherwise `step` does it."""
        if not self._is_enabled:
            return
        if optimizer in self._overflows:
            raise RuntimeError("GradScaler: this optimiser's gradients are unscaled already; call update()")
        gradients = [g for g in (x.grad for x in optimizer._parameters()) if g is not None]
        if any(g.dtype == sw.float16 for g in gradients):
            raise ValueError(
                "GradScaler: float16 gradients would underflow again; keep parameters in float32"
            )
        inverse, device = 1 / self._scale, self._scale.device
        are_finite = [sw.isfinite(g.mul_(inverse.to(g.device))).all().to(device) for g in gradients]
        self._overflows[optimizer] = ~reduce(sw.logical_and, are_finite, sw.ones((), sw.bool, device=device))

    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()`, unless a gradient is infinite or NaN."""
        if not self._is_enabled:
            optimizer.step()
            return
        if optimizer in self._stepped:
            raise RuntimeError("GradScaler: this optimiser has taken its step already; call update()")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        self._stepped.append(optimizer)
        if isinstance(optimizer, FusedOptimizer) and type(optimizer).step is FusedOptimizer.step:
            optimizer.step_unless(self._overflows[optimizer])
        elif not self._overflows[optimizer]:
            optimizer.step()

    def update(self) -> None:
        """Adjust the scale. Call it once after each round of steps."""
        if not self._is_enabled:
            return
        if not self._overflows:
            raise RuntimeError("GradScaler: there was no step since the last update()")
        growth, backoff, interval = self._factors
        overflowed = reduce(sw.logical_or, self._overflows.values())
        good_steps, grown = sw.where(overflowed, 0, self._good_steps + 1), self._scale * growth
        grows = good_steps >= interval
        kept = sw.where(grows & sw.isfinite(grown), grown, self._scale)
        self._scale.copy_(sw.where(overflowed, self._scale * backoff, kept))
        self._good_steps.copy_(sw.where(grows, 0, good_steps))
        self._overflows.clear()
        self._stepped.clear()

    def get_scale(self) -> float:
        """The scale as a number, which waits for the device."""
        return self._scale.item() if self._is_enabled else 1.0

    def state_dict(self) -> dict[str, Any]:
        """The scale and its settings, under PyTorch's keys."""
        settings = dict(
            zip(("growth_factor", "backoff_factor", "growth_interval"), self._factors, strict=True)
        )
        return {"scale": self._scale.item(), "_growth_tracker": self._good_steps.item(), **settings}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over what `state_dict` gave."""
        self._factors = (
            state_dict["growth_factor"],
            state_dict["backoff_factor"],
            state_dict["growth_interval"],
        )
        self._scale.fill_(state_dict["scale"])
        self._good_steps.fill_(state_dict["_growth_tracker"])

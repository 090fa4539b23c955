"""Getting batches to a GPU: pinned memory, and an upload that runs one batch ahead of the consumer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import stridewise as sw
from stridewise.data.nests import mapped
from stridewise.device import CPU, Device, resolve
from stridewise.dtypes import element_of
from stridewise.layout import dense
from stridewise.ops import transfers

if TYPE_CHECKING:
    from stridewise.data.fetching import Outcome

Joins = list[Callable[[], None]]


class Placement:
    """`device` is None to leave batches where they are made."""

    def __init__(self, device: Device | None, pin_memory: bool) -> None:
        self.device = None if device is None else resolve(device)
        self.pins_for = resolve("auto") if pin_memory and self.device in (None, CPU) else self.device or CPU

    def empty(self, shape: tuple[int, ...], dtype: Any) -> sw.Tensor:
        if self.pins_for == CPU:
            return sw.empty(shape, dtype)
        return transfers.empty_pinned((self.pins_for, dense(shape, element_of(dtype), CPU)))

    def staged(self, batch: Any) -> Any:
        """A worker's part: pin whatever was not collated into pinned memory."""
        return batch if self.pins_for == CPU else mapped(self._pinned, batch)

    def _pinned(self, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSU":
            leaf = sw.asarray(leaf)
        is_on_host = isinstance(leaf, sw.Tensor) and leaf.device == CPU
        return transfers.pin_memory(leaf, self.pins_for) if is_on_host else leaf

    def _moved(self, joins: Joins, leaf: Any) -> Any:
        if not isinstance(leaf, sw.Tensor) or self.device is None or leaf.device == self.device:
            return leaf
        return transfers.moved_ahead(leaf, self.device, joins)

    def delivered(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        """The next batch's upload is queued before the consumer queues its work on this one."""
        ahead: list[tuple[Outcome, Joins]] = []
        for outcome in outcomes:
            joins: Joins = []
            outcome.batch = mapped(partial(self._moved, joins), outcome.batch)
            ahead.append((outcome, joins))
            is_urgent = outcome.failure or outcome.errors or not joins
            while len(ahead) > (0 if is_urgent else 1):
                yield _arrived(*ahead.pop(0))
        if ahead:
            yield _arrived(*ahead.pop())


def _arrived(outcome: Outcome, joins: Joins) -> Outcome:
    for join in joins:
        join()
    return outcome

"""Where each device stands in the stream of `random_bits`, from which kernels draw dropout's masks.

The counter is a tensor that ordinary ops read and advance, so a compiled step draws afresh at each replay.
"""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.device import Device, resolve
from stridewise.dispatch import as_tensor, signature
from stridewise.layout import dense
from stridewise.ops import mapping, shapes
from stridewise.ops.elementwise import FUNCTIONS
from stridewise_kernels.dtypes import int64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_counters: dict[Device, Tensor] = {}
_start = int.from_bytes(os.urandom(8), signed=True)
_places: dict[Device, int] = {}  # from a checkpoint
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _rewound(counter: Tensor) -> Tensor:
    """Past the hooks: a trace that is the counter's first user must not record this."""
    place = _places.get(counter._layout.device, _start)
    return mapping.assign.bind((None, counter._layout, signature(place))).run(counter, place)


def _counter(device: Device) -> Tensor:
    if device not in _counters:
        _counters[device] = _rewound(runners.allocator(dense((), int64, device))())
    return _counters[device]


def restart(start: int) -> None:
    restore(start, {})


def positions() -> tuple[int, dict[Device, int]]:
    """Where new counters start, and where those that exist stand."""
    with _lock:
        return _start, _places | {device: counter.item() for device, counter in _counters.items()}


def restore(start: int, places: dict[Device, int]) -> None:
    """Goes on from `positions`. A device's counter is set at its first use, since it may not be there."""
    global _start, _places
    with _lock:
        _start, _places = start, places
        for counter in _counters.values():
            _rewound(counter)


def reserve(count: int, device: Device) -> Tensor:
    """The first of `count` places in the stream, which no other call gets."""
    with _lock:
        counter = _counter(device)
        first = shapes.clone(counter)
        FUNCTIONS["add"](counter, count, out=counter)
    return first


def get_state(device: Device | None = None) -> Tensor:
    """A copy of the counter behind a device's dropout masks: one int64, for a checkpoint."""
    return reserve(0, resolve(device))


def set_state(state: Any, device: Device | None = None) -> None:
    """Go on with dropout's masks from what `get_state` gave, on `device` or else the state's own."""
    state = as_tensor(state)
    if state._layout.shape or state._layout.element is not int64:
        raise ValueError(f"set_state: expected the int64[] that get_state gives, not {state._layout}")
    with _lock:
        _counter(resolve(device, state._layout.device)).copy_(state)

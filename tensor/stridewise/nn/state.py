"""Loading and converting the tensors that a module holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise.dtypes import element_of
from stridewise.nn.parameter import Parameter
from stridewise.ops.host import asarray
from stridewise.tape.leaves import is_parameter, leaf_of, set_data, without_gradient
from stridewise.tape.modes import no_grad
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import BY_NAME

_MOST_KEYS_LISTED = 12


class Slot(NamedTuple):
    """A parameter or buffer: its dotted key, and the attributes of its module with its name among them."""

    key: str
    attributes: dict[str, Any]
    name: str
    is_saved: bool

    @property
    def tensor(self) -> Tensor:
        return self.attributes[self.name]


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` found in only the module, and in only the state dict."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _MOST_KEYS_LISTED} more" if len(keys) > _MOST_KEYS_LISTED else ""
    return ", ".join(map(str, keys[:_MOST_KEYS_LISTED])) + more


def _replace(slots: Sequence[Slot], values: Mapping[int, Tensor]) -> None:
    """`values` are by the identity of what they replace, so that tied weights stay tied."""
    olds, news = [slot.tensor for slot in slots], dict(values)
    for old in {id(old): old for old in olds if id(old) in values and is_parameter(old)}.values():
        new: Any = Parameter(values[id(old)], old.requires_grad)
        new.grad = None if old.grad is None else old.grad.to(new.device, new.dtype)
        news[id(old)], old.grad, leaf_of(old).is_replaced = new, None, True
    for slot, old in zip(slots, olds, strict=True):
        slot.attributes[slot.name] = news.get(id(old), old)


def load(
    owner: str, slots: Sequence[Slot], given: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(given).__name__}")
    known = {slot.key for slot in slots}
    # Batch norm's count is absent from many published checkpoints.
    missing = [s.key for s in slots if s.key not in given and s.name != "num_batches_tracked"]
    found = IncompatibleKeys(missing, [key for key in given if key not in known])
    kinds = zip(("missing", "unexpected"), found, strict=True)
    faults = [f"{kind} keys: {_listed(keys)}" for kind, keys in kinds if keys and strict]
    pairs = []
    for slot in (slot for slot in slots if slot.key in given):
        value = given[slot.key]
        if not hasattr(value, "shape"):
            faults.append(f"{slot.key} is a {type(value).__name__}, not a tensor")
        elif tuple(value.shape) != slot.tensor.shape:
            faults.append(
                f"{slot.key} has shape {tuple(value.shape)}, but the module's is {slot.tensor.shape}"
            )
        else:
            pairs.append((slot.tensor, asarray(value.detach() if hasattr(value, "detach") else value)))
    if faults:
        raise RuntimeError("\n  ".join([f"load_state_dict: the state doesn't fit {owner}", *faults]))
    if assign:
        _replace(slots, {id(own): value for own, value in pairs})
        return found
    # A source that is another of the module's tensors must be read before that one is overwritten.
    storages = {id(own._storage) for own, _ in pairs}
    with no_grad():
        for own, value in [(own, x.clone() if id(x._storage) in storages else x) for own, x in pairs]:
            own.copy_(value)
    return found


def convert(slots: Sequence[Slot], device: Any, dtype: Any, non_blocking: bool) -> None:
    if isinstance(device, Tensor):
        device, dtype = device.device, device.dtype
    elif dtype is None and (isinstance(device, np.dtype | type) or str(device) in BY_NAME):
        device, dtype = None, device
    if dtype is not None and element_of(dtype, "to").kind != "f":
        raise TypeError(f"to: a module can only be cast to a real float dtype, not {dtype}")
    moved, tensors = {}, {id(slot.tensor): slot.tensor for slot in slots}.values()
    for old in tensors:
        plain = without_gradient(old)
        new = plain.to(device, dtype if old._layout.element.kind == "f" else None, non_blocking=non_blocking)
        if new is not plain:
            moved[id(old)] = new
    # Parameters stay the same objects, which optimisers hold. A buffer may be a tensor of the caller's.
    for parameter in filter(is_parameter, tensors):
        if id(parameter) in moved:
            set_data(parameter, moved.pop(id(parameter)))
    _replace(slots, moved)

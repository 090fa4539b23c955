"""A group's options, and the tensors that carry their numbers into compiled updates."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from operator import is_
from typing import Any, NamedTuple

import stridewise as sw
from stridewise import dispatch
from stridewise.compiler.errors import at_users_line
from stridewise.compiler.tracing import is_tracing
from stridewise.custom.errors import CompileError
from stridewise.device import Device
from stridewise.tensor import Tensor


class Recipe(NamedTuple):
    """What a group's options come to. A change of `numbers` alone needs no new trace."""

    numbers: tuple[float, ...]
    switches: tuple[bool, ...]
    buffers: tuple[str, ...]  # the names of each parameter's state


class Group(dict[str, Any]):
    """A group's options. Setting one also writes the tensors from which updates read their numbers."""

    def __init__(self, options: Mapping[str, Any], recipe_for: Callable[[Mapping[str, Any]], Recipe]) -> None:
        super().__init__(options)
        self.recipe_for, self.recipe = recipe_for, recipe_for(options)
        self._numbers: dict[Device, Tensor] = {}
        self._steps: dict[Device, Tensor] = {}
        self._guarded: tuple[str, ...] = ()  # options that a traced function has read as Python values
        self.programs: dict[Hashable, Callable[..., None]] = {}
        self._members = tuple(self["params"])  # which the programs and the counts of steps were made for
        self.addresses: list[int] = []  # of the parameters at the last step

    def __getitem__(self, name: str) -> Any:
        if dispatch.hooked and name not in ("params", *self._guarded) and is_tracing():
            self._guarded += (name,)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def update(self, *others: Any, **more: Any) -> None:
        if dispatch.hooked and is_tracing():
            raise at_users_line(
                CompileError("a replay would not change the optimiser's options; set them outside sw.compile")
            )
        changes = dict(*others, **more)
        self.recipe = self.recipe_for(self | changes)
        super().update(changes)
        for numbers in self._numbers.values():
            numbers.copy_(list(self.recipe.numbers))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __ior__(self, changes: Any) -> Group:  # type: ignore[override, misc]
        self.update(changes)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (dict(self), self.recipe_for), vars(self) | {"programs": {}}

    def members(self) -> tuple[Tensor, ...]:
        """The parameters. If the list has been edited, each one's count of steps moves with it."""
        now = tuple(self["params"])
        if len(now) != len(self._members) or not all(map(is_, now, self._members)):
            places = {id(x): place for place, x in enumerate(self._members)}
            with dispatch.unhooked():
                for device, steps in self._steps.items():
                    before = [*steps.tolist(), 0]
                    counts = [before[places.get(id(x), -1)] for x in now]
                    self._steps[device] = sw.asarray(counts, sw.float64, device=device)
            self._members, self.programs = now, {}
        return now

    def tensors_on(self, device: Device) -> tuple[Tensor, Tensor]:
        """The numbers, and each parameter's count of steps. Both are float64."""
        count = len(self.members())
        if device not in self._numbers:
            with dispatch.unhooked():
                self._steps[device] = sw.zeros(count, sw.float64, device=device)
                self._numbers[device] = sw.asarray(self.recipe.numbers, sw.float64, device=device)
        return self._numbers[device], self._steps[device]

    def _compile_state(self) -> tuple[Any, ...]:
        return tuple(self["params"]), self.recipe.switches, self._guarded, *map(self.get, self._guarded)


def check_range(name: str, value: Any, below: float = float("inf")) -> float:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} must be a number, not a tensor; assigning a number needs no new trace")
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, not {value}")
    return float(value)

"""The base of our own optimisers, whose every changing number is a tensor.

An update is a function of a `Batch`. It is compiled, so each parameter is read and written once.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from inspect import unwrap
from operator import is_
from types import MappingProxyType
from typing import Any, NamedTuple

import stridewise as sw
from stridewise import dispatch
from stridewise.compiler.errors import at_users_line
from stridewise.compiler.tracing import is_tracing
from stridewise.custom.errors import CompileError
from stridewise.device import Device
from stridewise.dtypes import dtype_of
from stridewise.optim.optimizer import Optimizer, States
from stridewise.tape.leaves import gradient_of, leaf_of
from stridewise.tensor import Tensor

_MOST_PROGRAMS = 4  # for a group. Where the parameters with gradients keep changing, tracing would not pay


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


@sw.elementwise
def add_scaled(x: float, y: float, factor: float) -> float:
    return x + factor * y


class Batch(NamedTuple):
    """A group's parameters of one device and dtype that have gradients. `places` are theirs in `steps`."""

    numbers: Tensor
    steps: Tensor
    places: tuple[int, ...]
    parameters: Sequence[Tensor]
    buffers: Sequence[Sequence[Tensor]]
    gradients: Sequence[Tensor] = ()
    skips: Tensor | bool = False

    def narrowed(self, x: Tensor) -> Tensor:
        """In the dtype that the update computes in."""
        return x.astype(dtype_of(self.parameters[0]._layout.element.arithmetic))

    def each(self, maximize: bool, decay: Tensor | None) -> Iterator[tuple[int, Tensor, Tensor, Any]]:
        """Each parameter's place, itself, the gradient to descend with any decay added, and its buffers."""
        for place, x, g, buffers in zip(
            self.places, self.parameters, self.gradients, self.buffers, strict=True
        ):
            g = -g if maximize else g
            yield place, x, g if decay is None else add_scaled(g, x, decay), buffers

    def count_step(self) -> None:
        taken = 1 if self.skips is False else ~self.skips
        for part in (
            [self.steps] if len(self.places) == self.steps.size else [self.steps[i, ...] for i in self.places]
        ):
            part.add_(taken)


def check_range(name: str, value: Any, below: float = float("inf")) -> float:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} must be a number, not a tensor; assigning a number needs no new trace")
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, not {value}")
    return float(value)


def _apply(update: Callable[..., None], batch: Batch, switches: Sequence[bool], *given: Tensor) -> None:
    """`given` are the gradients and then `skips`, if any: all that is new at each step."""
    count = len(batch.places)
    update(batch._replace(gradients=given[:count], skips=given[count] if given[count:] else False), *switches)


class FusedOptimizer(Optimizer):
    _recipe: Callable[[Mapping[str, Any]], Recipe]
    _update: Callable[..., None]  # takes a batch and the switches
    _buffer_names: tuple[str, ...]

    @property
    def state(self) -> Mapping[Tensor, Any]:
        """Each parameter's buffers. Compiled steps hold them, so they may be written to but not replaced."""
        return States((x, MappingProxyType(buffers)) for x, buffers in self._states.items())

    def _group(self, options: dict[str, Any]) -> Group:
        return Group(options, self._recipe)

    def _buffers(self, group: Group, place: int, names: Sequence[str]) -> list[Tensor]:
        """Made at first need, and replaced only if the parameter moves. Those of a half type are float32."""
        parameter = group["params"][place]
        state = self._states[parameter]
        try:
            return [state[name] for name in names]
        except KeyError:
            with dispatch.unhooked():
                dtype = dtype_of(parameter._layout.element.arithmetic)
                state |= {name: sw.zeros_like(parameter, dtype) for name in names if name not in state}
            return [state[name] for name in names]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A closure is called first, and its result returned."""
        loss = None if closure is None else sw.enable_grad(closure)()
        self.step_unless(False)
        return loss

    def step_unless(self, skips: Tensor | bool) -> None:
        """A step that changes nothing if `skips`, a bool with no axes, is true. The host never reads it."""
        if not any(group.programs for group in self.param_groups):  # type: ignore[attr-defined]
            self._warn_if_idle()
        with sw.no_grad():
            for group in self.param_groups if skips is not True else ():
                self._step_group(group, skips)

    def _warn_if_idle(self) -> None:
        if all(gradient_of(x) is None and not leaf_of(x).is_replaced for x in self._parameters()):
            message = f"{self._name}: no parameter has a gradient yet; call backward() first"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _step_group(self, group: Any, skips: Tensor | bool) -> None:
        kinds: dict[Any, dict[int, Tensor]] = {}
        for place, parameter in enumerate(parameters := group.members()):
            if (gradient := gradient_of(parameter)) is not None:
                kinds.setdefault((parameter._layout.device, parameter._layout.element), {})[place] = gradient
            elif leaf_of(parameter).is_replaced:
                raise RuntimeError(
                    f"{self._name}: the module has replaced its parameters since this optimiser was made; "
                    "make the optimiser after load_state_dict(assign=True)"
                )
        before, group.addresses = group.addresses, [parameter._address for parameter in parameters]
        if has_moved := before != group.addresses:
            self._move_state(group)
        for (device, _), gradients in kinds.items():
            extra = () if isinstance(skips, bool) else (skips.to(device),)
            program = self._program(group, device, tuple(gradients))
            # A script that assigns to `.data` after every step would have the update traced at every step.
            (unwrap(program) if has_moved and before else program)(*gradients.values(), *extra)

    def _move_state(self, group: Group) -> None:
        """To the device and dtype that each parameter has now."""
        for place, parameter in enumerate(group.members()):
            device, dtype = parameter.device, dtype_of(parameter._layout.element.arithmetic)
            state = self._states[parameter] if parameter in self._states else {}  # noqa: SIM401
            for name, buffer in state.items():
                if (buffer.device, buffer.dtype) != (device, dtype):
                    with dispatch.unhooked():
                        state[name], group.programs = buffer.to(device, dtype), {}
                        group.tensors_on(device)[1][place, ...].copy_(
                            group.tensors_on(buffer.device)[1][place]
                        )

    def _program(self, group: Group, device: Device, places: tuple[int, ...]) -> Callable[..., None]:
        key = device, places, group.recipe.switches
        if (program := group.programs.get(key)) is None:
            parameters = tuple(group["params"][place] for place in places)
            buffers = tuple(tuple(self._buffers(group, place, group.recipe.buffers)) for place in places)
            batch = Batch(*group.tensors_on(device), places, parameters, buffers)
            program = partial(_apply, self._update, batch, group.recipe.switches)
            if len(group.programs) < _MOST_PROGRAMS:
                program = group.programs[key] = sw.compile(program)
        return program

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, laid out as PyTorch's are. The tensors are the optimiser's own."""
        group: Any
        for group in self.param_groups:
            self._move_state(group)
        saved = super().state_dict()
        for group, numbered in zip(self.param_groups, saved["param_groups"], strict=True):
            for place, (parameter, number) in enumerate(
                zip(group["params"], numbered["params"], strict=True)
            ):
                if number in saved["state"]:
                    saved["state"][number]["step"] = group.tensors_on(parameter.device)[1][place, ...]
        return saved

    def _check_state(self, parameter: Tensor, saved: Mapping[str, Any]) -> None:
        for name in saved.keys() - {"step"}:
            if name not in self._buffer_names:
                raise ValueError(
                    f"{self._name}: the saved state holds {name!r}, so it is another optimiser's"
                )
            if saved[name] is not None and tuple(saved[name].shape) != parameter.shape:
                raise ValueError(
                    f"{self._name}: the saved {name} has shape {tuple(saved[name].shape)}, "
                    f"but its parameter has {parameter.shape}"
                )

    def _load_state(self, group: Any, parameter: Tensor, saved: Mapping[str, Any]) -> None:
        place = next(i for i, x in enumerate(group["params"]) if x is parameter)
        if not place:
            self._move_state(group)
        values = {name: value for name, value in saved.items() if name != "step" and value is not None}
        self._buffers(group, place, list(values))
        for name, buffer in self._states[parameter].items():
            buffer.copy_(values.get(name, 0))
        # PyTorch's SGD keeps no count, and all that matters there is whether a step has been taken.
        group.tensors_on(parameter.device)[1][place, ...].copy_(saved.get("step", int(bool(values))))

    def _compile_state(self) -> tuple[Any, ...]:
        options = [value for name, value in vars(self).items() if name not in ("_states", "defaults")]
        return type(self), *options

"""The base of our own optimisers, whose every changing number is a tensor.

An update is a function of a `Batch`. It is compiled, so each parameter is read and written once.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from inspect import unwrap
from types import MappingProxyType
from typing import Any, NamedTuple

import stridewise as sw
from stridewise import dispatch
from stridewise.device import Device
from stridewise.dtypes import dtype_of
from stridewise.optim.groups import Group, Recipe
from stridewise.optim.optimizer import Optimizer, States
from stridewise.tape.leaves import gradient_of, leaf_of
from stridewise.tensor import Tensor

_MOST_PROGRAMS = 4  # for a group. Where the parameters with gradients keep changing, tracing would not pay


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

"""What all optimisers share: groups of parameters, their state, and saving both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import stridewise as sw
from stridewise.tape.leaves import set_gradient
from stridewise.tensor import Tensor


class States(Mapping[Tensor, dict[str, Any]]):
    """Each parameter's state, found by identity, since tensors have no hash. It starts as an empty dict."""

    def __init__(self, entries: Iterable[tuple[Tensor, Any]] = ()) -> None:
        self._entries = {id(entry[0]): entry for entry in entries}

    def __getitem__(self, parameter: Tensor) -> dict[str, Any]:
        return self._entries.setdefault(id(parameter), (parameter, {}))[1]

    def __contains__(self, parameter: object) -> bool:
        return id(parameter) in self._entries

    def __iter__(self) -> Iterator[Tensor]:
        return (parameter for parameter, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return States, (list(self._entries.values()),)


class Optimizer:
    """The base of optimisers. `params` are tensors, or dicts that hold some under "params" beside options
    of their own. A subclass defines `step`, which reads `param_groups` and keeps its values in `state`."""

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor | set):
            raise TypeError(f"{self._name}: pass the parameters in a list, not a {type(params).__name__}")
        self.defaults, self._states = defaults, States()
        self.param_groups: list[dict[str, Any]] = []
        groups = list(params)
        if not groups:
            raise ValueError(f"{self._name}: there are no parameters to optimise")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    @property
    def state(self) -> Mapping[Tensor, Any]:
        """A dict for each parameter."""
        return self._states

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _group(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimise more parameters. Options that the dict lacks take the optimiser's defaults."""
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{self._name}: pass the parameters in a list, not a set")
        listed = [given] if isinstance(given, Tensor) else given
        parameters = [x[1] if type(x) is tuple and len(x) == 2 else x for x in listed]  # some come with names
        known = set(map(id, self._parameters()))
        for x in parameters:
            if not isinstance(x, Tensor):
                raise TypeError(f"{self._name}: parameters must be tensors, not {type(x).__name__}")
            if not x.is_leaf:
                raise ValueError(f"{self._name}: a parameter must be a leaf, not the result of an op")
            if id(x) in known:
                raise ValueError(f"{self._name}: a parameter of shape {x.shape} is listed twice")
            known.add(id(x))
        self.param_groups.append(self._group(self.defaults | param_group | {"params": parameters}))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or else fill them with zeros."""
        for parameter in self._parameters():
            if set_to_none:
                set_gradient(parameter, None)
            elif (gradient := parameter.grad) is not None:
                gradient.fill_(0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A closure is called first, and its result returned."""
        raise NotImplementedError(f"{self._name} must define step()")

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, laid out as PyTorch's are. The tensors are the optimiser's own."""
        numbers = {id(x): i for i, x in enumerate(self._parameters())}
        return {
            "state": {
                numbers[id(x)]: dict(state) for x, state in self._states.items() if state and id(x) in numbers
            },
            "param_groups": [
                {**group, "params": [numbers[id(x)] for x in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the options and state of an optimiser like this one."""
        groups = state_dict["param_groups"]
        ours, theirs = ([len(group["params"]) for group in side] for side in (self.param_groups, groups))
        if ours != theirs:
            raise ValueError(
                f"{self._name}: the saved groups have {theirs} parameters, but these have {ours}"
            )
        loads = [
            (group, parameter, state_dict["state"].get(number, {}))
            for group, saved in zip(self.param_groups, groups, strict=True)
            for parameter, number in zip(group["params"], saved["params"], strict=True)
        ]
        for _, parameter, state in loads:
            self._check_state(parameter, state)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update({name: value for name, value in saved.items() if name != "params"})
        for load in loads:
            self._load_state(*load)

    def _check_state(self, parameter: Tensor, saved: Mapping[str, Any]) -> None:
        """Raises for state that doesn't fit, before anything has changed."""

    def _load_state(self, group: Any, parameter: Tensor, saved: Mapping[str, Any]) -> None:
        self.state[parameter].clear()
        for name, value in saved.items():
            is_array = hasattr(value, "__dlpack__")
            self.state[parameter][name] = (
                sw.asarray(value, device=parameter.device, copy=True) if is_array else value
            )

"""From a caller's arguments to a program's inputs, held to their contracts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise.compiler.floats import TracedFloat
from stridewise.device import Device
from stridewise.models.contracts import Contract
from stridewise.models.program import REQUIRED, Input
from stridewise.models.results import mapped
from stridewise.ops.creation import empty
from stridewise.ops.host import as_tensor_on
from stridewise.ops.views import broadcast_to
from stridewise.tensor import Tensor

Contracts = Contract | Sequence[Contract | None] | Mapping[str, Contract] | None


def _with_contracts(inputs: Sequence[Input], contracts: Contracts) -> list[Input]:
    names = [x.name for x in inputs]
    if not isinstance(contracts, Mapping):
        given = contracts if isinstance(contracts, Sequence) else [contracts]
        if contracts is not None and len(given) != len(names):
            raise ValueError(f"contract: give one for each of the inputs {names}, or a dict by name")
        contracts = {name: c for name, c in zip(names, given, strict=False) if c is not None}
    for name, contract in contracts.items():
        if not isinstance(contract, Contract):
            raise TypeError(f"contract: expected sw.models.Contract(dtype, shape, values), not {contract!r}")
        if name not in names:
            raise ValueError(f"contract: the model has no input {name!r}, only {names}")
    return [
        replace(x, contract=contracts[x.name].over(x.contract or Contract())) if x.name in contracts else x
        for x in inputs
    ]


class _Blank(NamedTuple):
    """Stands for a tensor whose data doesn't matter."""

    shape: tuple[int, ...]
    dtype: Any


def _blanked(x: Any) -> Any:
    """Nothing of a trace may outlive it, and a traced float's `value` can be read without relying on it."""
    return _Blank(x.shape, x.dtype) if type(x) is Tensor else x.value


def _example(x: Input) -> Any:
    """What meets an input's contract, or else its default."""
    if x.contract is None or x.contract.shape is None or x.contract.dtype is None:
        return x.default
    return _Blank(x.contract.example_shape(), x.contract.dtype)


class Signature:
    def __init__(self, inputs: Sequence[Input], device: Device, contracts: Contracts) -> None:
        self.inputs, self._device = _with_contracts(inputs, contracts), device
        self._latest = list(map(_example, self.inputs))

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = [x.name for x in self.inputs]
        if len(inputs) > len(names):
            raise TypeError(f"the model takes the inputs {names}, but was given {len(inputs)}")
        if extra := [name for name in named if name not in names[len(inputs) :]]:
            fault = "was given twice" if extra[0] in names else f"is none of the model's, which are {names}"
            raise TypeError(f"input {extra[0]!r} {fault}")
        values = [*inputs, *(named.get(x.name, x.default) for x in self.inputs[len(inputs) :])]
        if missing := [name for name, value in zip(names, values, strict=True) if value is REQUIRED]:
            raise TypeError(f"the model takes the inputs {names}, but was not given {missing}")
        return values

    def prepared(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        values = self._in_order(inputs, named) if named or len(inputs) != len(self.inputs) else list(inputs)
        for i, x in enumerate(self.inputs):
            if x.contract is not None and values[i] is not x.default:
                try:
                    values[i] = as_tensor_on(values[i], self._device)
                except TypeError as error:
                    raise TypeError(f"input {x.name!r} must be a tensor or an array: {error}") from None
                if x.contract.values is not None:
                    x.contract.check_values(x.name, values[i])
            elif x.contract is None:
                values[i] = mapped(partial(as_tensor_on, device=self._device), (np.ndarray,), values[i])
        return values

    def check_layouts(self, values: Sequence[Any]) -> None:
        for x, value in zip(self.inputs, values, strict=True):
            if x.contract is not None and isinstance(value, Tensor):
                x.contract.check_layout(x.name, value)
                if value.device != self._device:
                    raise ValueError(
                        f"input {x.name!r} is on {value.device} and the model on {self._device}; "
                        f"move it with .to({self._device!r})"
                    )
        self._latest = mapped(_blanked, (Tensor, TracedFloat), values)

    def stand_ins(self) -> list[Any] | None:
        """Inputs like those last checked, or else any that meet the contracts, if those say enough."""
        if any(value is REQUIRED for value in self._latest):
            return None
        return list(mapped(self._made, (_Blank,), self._latest))

    def _made(self, x: _Blank) -> Tensor:
        return broadcast_to(empty((), x.dtype, device=self._device), x.shape)

"""A loaded model, as its users call it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stridewise.device import CPU, Device
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError
from stridewise.models.interpreter import Interpreter
from stridewise.models.program import REQUIRED, Input, Program
from stridewise.ops.host import as_tensor_on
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


class Model:
    """What `sw.load_model` gives. Call it with tensors or NumPy arrays, by position or by name."""

    def __init__(self, program: Program, device: Device = CPU, contract: Contracts = None) -> None:
        if missing := [name for name in program.body.captured if name not in program.constants]:
            raise ModelFileError(f"the model is damaged: it uses {missing[0]!r} before anything defines it")
        self.device = device
        self._program = program
        self._inputs = _with_contracts(program.inputs, contract)
        self._interpreter = Interpreter(program)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        prepared = self._prepared(inputs, named)
        self._check_layouts(prepared)
        return self._interpreter(*prepared)

    def _prepared(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = [x.name for x in self._inputs]
        if len(inputs) > len(names):
            raise TypeError(f"the model takes the inputs {names}, but was given {len(inputs)}")
        if extra := [name for name in named if name not in names[len(inputs) :]]:
            fault = "was given twice" if extra[0] in names else f"is none of the model's, which are {names}"
            raise TypeError(f"input {extra[0]!r} {fault}")
        values = [*inputs, *(named.get(x.name, x.default) for x in self._inputs[len(inputs) :])]
        if missing := [name for name, value in zip(names, values, strict=True) if value is REQUIRED]:
            raise TypeError(f"the model takes the inputs {names}, but was not given {missing}")
        for i, x in enumerate(self._inputs):
            if x.contract is not None and values[i] is not x.default:
                values[i] = as_tensor_on(values[i], self.device)
                x.contract.check_values(x.name, values[i])
        return values

    def _check_layouts(self, values: Sequence[Any]) -> None:
        for x, value in zip(self._inputs, values, strict=True):
            if x.contract is not None and isinstance(value, Tensor):
                x.contract.check_layout(x.name, value)
                if value.device != self.device:
                    raise ValueError(
                        f"input {x.name!r} is on {value.device} and the model on {self.device}; "
                        f"move it with .to({self.device!r})"
                    )

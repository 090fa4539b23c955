"""A loaded model, as its users call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise.compiler import trees
from stridewise.compiler.errors import ValueNeeded
from stridewise.compiler.function import Compiled
from stridewise.device import CPU, Device
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError
from stridewise.models.patterns import recognising
from stridewise.models.printing import listing, shapes_for
from stridewise.models.program import REQUIRED, Input, Program
from stridewise.models.stretches import Piecewise, Tracing
from stridewise.ops.creation import empty
from stridewise.ops.host import as_tensor_on, asarray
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
    return _Blank(x.shape, x.dtype) if isinstance(x, Tensor) else getattr(x, "value", x)


def _mapped(function: Callable[[Any], Any], kinds: Any, tree: Any) -> Any:
    leaves: list[Any] = []
    template = trees.flatten(tree, lambda item: isinstance(item, kinds), leaves, [])
    return trees.rebuild(template, map(function, leaves))


def _example(x: Input) -> Any:
    """What meets an input's contract, or else its default."""
    if x.contract is None or x.contract.shape is None or x.contract.dtype is None:
        return x.default
    return _Blank(x.contract.example_shape(), x.contract.dtype)


class Model:
    """What `sw.load_model` gives. Call it with tensors or NumPy arrays, by position or by name.

    It is compiled at the first call with each set of shapes and dtypes. Threads may share it.
    """

    def __init__(self, program: Program, device: Device = CPU, contract: Contracts = None) -> None:
        if missing := [name for name in program.body.captured if name not in program.constants]:
            raise ModelFileError(f"the model is damaged: it uses {missing[0]!r} before anything defines it")
        self.device = device
        self._program = program
        self._inputs = _with_contracts(program.inputs, contract)
        # So many tensors can go straight to the compiled program, whose trace checked their layouts.
        has_ranges = any(x.contract and x.contract.values for x in self._inputs)
        self._plain_count = -1 if has_ranges else len(self._inputs)
        self._plain_array = np.ndarray if device == CPU else None  # elsewhere, arrays must be moved
        self._latest: list[Any] = list(map(_example, self._inputs))  # what `graph` shows
        self._run: Callable[..., Any] = Compiled(self._traced, is_model=True)

    @property
    def inputs(self) -> dict[str, Contract | None]:
        """Each input's contract by name, in order. None marks one that is no tensor."""
        return {x.name: x.contract for x in self._inputs}

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names, if the file has any."""
        return tuple(self._program.output_names)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        given = []
        for x in inputs:
            if type(x) is Tensor:
                given.append(x)
            elif type(x) is self._plain_array:
                given.append(asarray(x))
        if named or not len(given) == len(inputs) == self._plain_count:
            given = self._prepared(inputs, named)
        try:
            return self._run(*given)
        except ValueNeeded:
            self._run = partial(self._in_pieces, Piecewise(self._program))
        return self._run(*given)

    def graph(self, /, *inputs: Any, **named: Any) -> str:
        """The steps as text, with their shapes for these inputs. Nothing is computed.

        Without inputs, it takes the newest shapes that the model was called with, or else some that meet the
        contracts.
        """
        if inputs or named:
            self._check_layouts(values := self._prepared(inputs, named))
            return listing(self._program, shapes_for(self._program, values))
        shapes: dict[str, str] = {}
        if not any(value is REQUIRED for value in self._latest):
            with suppress(ValueError, IndexError, TypeError):  # the sizes may be guesses
                shapes = shapes_for(self._program, _mapped(self._made, _Blank, self._latest))
        return listing(self._program, shapes)

    def __repr__(self) -> str:
        inputs = ", ".join(x.name if x.contract is None else f"{x.name}: {x.contract}" for x in self._inputs)
        return f"<{self._program.format or 'a'} model on {self.device}: {inputs}>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.graph()}"

    def _made(self, x: _Blank) -> Tensor:
        return broadcast_to(empty((), x.dtype, device=self.device), x.shape)

    def _traced(self, *inputs: Any) -> Any:
        self._check_layouts(inputs)
        with recognising():
            return Tracing(self._program)(*inputs)

    def _in_pieces(self, interpreter: Piecewise, *inputs: Any) -> Any:
        self._check_layouts(inputs)
        return interpreter(*inputs)

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = [x.name for x in self._inputs]
        if len(inputs) > len(names):
            raise TypeError(f"the model takes the inputs {names}, but was given {len(inputs)}")
        if extra := [name for name in named if name not in names[len(inputs) :]]:
            fault = "was given twice" if extra[0] in names else f"is none of the model's, which are {names}"
            raise TypeError(f"input {extra[0]!r} {fault}")
        values = [*inputs, *(named.get(x.name, x.default) for x in self._inputs[len(inputs) :])]
        if missing := [name for name, value in zip(names, values, strict=True) if value is REQUIRED]:
            raise TypeError(f"the model takes the inputs {names}, but was not given {missing}")
        return values

    def _prepared(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        values = self._in_order(inputs, named) if named or len(inputs) != len(self._inputs) else list(inputs)
        for i, x in enumerate(self._inputs):
            if x.contract is not None and values[i] is not x.default:
                try:
                    values[i] = as_tensor_on(values[i], self.device)
                except TypeError as error:
                    raise TypeError(f"input {x.name!r} must be a tensor or an array: {error}") from None
                if x.contract.values is not None:
                    x.contract.check_values(x.name, values[i])
            elif x.contract is None:
                values[i] = _mapped(partial(as_tensor_on, device=self.device), np.ndarray, values[i])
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
        self._latest = _mapped(_blanked, (Tensor, float), values)

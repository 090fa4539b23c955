"""A loaded model, as its users call it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from stridewise.compiler.errors import ValueNeeded
from stridewise.compiler.function import Compiled
from stridewise.compiler.tracing import is_tracing
from stridewise.device import CPU, Device
from stridewise.models import streamlining
from stridewise.models.calling import Contracts, Signature
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError
from stridewise.models.interpreter import Interpreter
from stridewise.models.pacing import Pacing
from stridewise.models.patterns import recognising
from stridewise.models.patterns.origins import Origins
from stridewise.models.printing import listing, shapes_for
from stridewise.models.program import Program
from stridewise.models.stretches import Piecewise, Recording
from stridewise.ops.host import asarray
from stridewise.tensor import Tensor


def _compiled(program: Program, signature: Signature) -> Compiled:
    """No method, or a model would be a cycle, and hold its weights until the collector runs."""
    pacing, interpreter = Pacing(program.body), Interpreter(program)
    shorter: Interpreter | None = None

    def model(*inputs: Any) -> Any:
        nonlocal shorter
        signature.check_layouts(inputs)
        if not is_tracing():
            if shorter:
                # The file's own steps then give the result, or an error that names one of them.
                with suppress(ValueError, IndexError, TypeError):
                    return shorter(*inputs)
            return interpreter(*inputs)
        tracing, origins = Recording(program), Origins()
        with pacing.surveying(inputs), recognising(origins):
            result = tracing(*inputs)
        if shorter is None and streamlining.suits(program):
            shorter = Interpreter(streamlining.streamlined(program, tracing.seen, origins))
        return result

    return Compiled(model, is_model=True, can_wait=pacing.can_wait)


def _in_pieces(interpreter: Piecewise, signature: Signature, *inputs: Any) -> Any:
    signature.check_layouts(inputs)
    return interpreter(*inputs)


class Model:
    """What `sw.load_model` gives. Call it with tensors or NumPy arrays, by position or by name.

    It is compiled for its first input shapes, and for others that recur or are large. Threads may share it.
    """

    def __init__(self, program: Program, device: Device = CPU, contract: Contracts = None) -> None:
        if missing := [name for name in program.body.captured if name not in program.constants]:
            raise ModelFileError(f"the model is damaged: it uses {missing[0]!r} before anything defines it")
        self.device = device
        self._program = program
        self._signature = Signature(program.inputs, device, contract)
        # So many tensors can go straight to the compiled program, whose trace checked their layouts.
        has_ranges = any(contract and contract.values for contract in self.inputs.values())
        self._plain_count = -1 if has_ranges else len(program.inputs)
        self._plain_array = np.ndarray if device == CPU else None  # elsewhere, arrays must be moved
        self._run: Callable[..., Any] = _compiled(program, self._signature)

    @property
    def inputs(self) -> dict[str, Contract | None]:
        """Each input's contract by name, in order. None marks one that is no tensor."""
        return {x.name: x.contract for x in self._signature.inputs}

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
            given = self._signature.prepared(inputs, named)
        try:
            return self._run(*given)
        except ValueNeeded:
            self._run = partial(_in_pieces, Piecewise(self._program), self._signature)
        return self._run(*given)

    def graph(self, /, *inputs: Any, **named: Any) -> str:
        """The steps as text, with their shapes for these inputs. Nothing is computed.

        Without inputs, it takes the newest shapes that the model was called with, or else some that meet the
        contracts.
        """
        if inputs or named:
            self._signature.check_layouts(values := self._signature.prepared(inputs, named))
            return listing(self._program, shapes_for(self._program, values))
        shapes: dict[str, str] = {}
        if (stand_ins := self._signature.stand_ins()) is not None:
            with suppress(ValueError, IndexError, TypeError):  # the sizes may be guesses
                shapes = shapes_for(self._program, stand_ins)
        return listing(self._program, shapes)

    def __repr__(self) -> str:
        inputs = ", ".join(
            f"{name}: {contract}" if contract else name for name, contract in self.inputs.items()
        )
        return f"<{self._program.format or 'a'} model on {self.device}: {inputs}>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.graph()}"

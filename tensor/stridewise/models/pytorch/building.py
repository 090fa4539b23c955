"""Makes a program of ATen calls, for both formats."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import stridewise as sw
from stridewise.constants import frozen
from stridewise.device import Device
from stridewise.models.errors import refuse_unsupported
from stridewise.models.limits import Budget, check_depth
from stridewise.models.program import Block, Input, Name, Node, Program, Step
from stridewise.models.pytorch import aten  # noqa: F401
from stridewise.models.pytorch.aten.table import OPS, Op, Shares, functional_form
from stridewise.models.pytorch.aten.values import mapped, on_device
from stridewise.models.pytorch.writes import Effect, settle_writes
from stridewise.tensor import Tensor

_HOST_DTYPES = sw.bool, sw.int64, sw.float32, sw.float64
_NEVER_ON_HOST = frozenset([Tensor, int, float, bool, str, type(None)])
_HINTS = {
    "prim::ConstantMKLDNNTensor": "the file lacks these weights, since PyTorch can't save what "
    "optimize_for_inference converts; save the result of torch.jit.freeze instead",
}


@dataclass(frozen=True, eq=False)
class Known:
    """A value that is known when the model is loaded."""

    value: Any


Value = Name | Known


def named_tuple(name: str, fields: Sequence[str]) -> Any:
    """`namedtuple` accepts only identifiers, so nothing of the file's can run in it."""
    name = name.rpartition(".")[2]
    return namedtuple(name if name.isidentifier() else "Result", fields, rename=True)


def _runner(
    op: Op, function: Callable[..., Any], keywords: Sequence[str], device: Device
) -> Callable[..., Any]:
    if "on" in op.signature.parameters:
        function = partial(function, on=device)

    def run(*operands: Any) -> Any:
        given = operands if op.on_host else [on_device(x, device) for x in operands]
        count = len(given) - len(keywords)
        arguments, named = given[:count], dict(zip(keywords, given[count:], strict=True))
        if op.lacks and (option := op.lacks(*arguments, **named)):
            raise NotImplementedError(f"Stridewise doesn't implement {option}")
        return function(*arguments, **named)

    def run_plainly(*operands: Any) -> Any:
        if not _NEVER_ON_HOST.issuperset(map(type, operands)):
            return function(*[x if type(x) in _NEVER_ON_HOST else on_device(x, device) for x in operands])
        return function(*operands)

    if keywords or op.lacks:
        return run
    return function if op.on_host else run_plainly


def _refusal(op: Op, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> str | None:
    device = {"on": None} if "on" in op.signature.parameters else {}
    if strange := [key for key in keywords if key == "on" or key not in op.signature.parameters]:
        return f"the argument {strange[0]!r}"
    try:
        op.signature.bind(*arguments, **keywords, **device)
    except TypeError as error:
        return f"these arguments ({error})"
    if op.lacks is None:
        return None
    return op.lacks(*map(_if_known, arguments), **{key: _if_known(x) for key, x in keywords.items()})


def _if_known(value: Value) -> Any:
    return value.value if isinstance(value, Known) else ...


def _unpacked(count: int, items: Any) -> Any:
    if len(items) != count:
        raise ValueError(f"expected {count} values to unpack, not {len(items)}")
    return items[0] if count == 1 else items


class Builder:
    def __init__(self, device: Device, budget: Budget) -> None:
        self.device, self.budget = device, budget
        self.steps: list[Node] = []  # of the block that is being built
        self.unsupported: list[str] = []
        self._constants: dict[Name, Any] = {}
        self._effects: dict[Step, Effect] = {}
        self._state: dict[Name, str] = {}  # the constants that PyTorch would keep changes to, and their names
        self._loaded: dict[int, tuple[Any, Value]] = {}  # by the id of the first, which so stays alive
        self._names: dict[Known, Name] = {}
        self._count = self._depth = 0

    def fresh(self, hint: str = "") -> Name:
        self.budget.count_step()
        self._count += 1
        return f"{hint}%{self._count}"

    def loaded(self, value: Any, state_name: str | None = None) -> Value:
        """Takes data from the file. Lists and dicts are not `Known`, since the model may change them."""
        if not isinstance(value, Tensor | list | dict | tuple):
            return Known(value)
        if id(value) not in self._loaded:
            known = Known(mapped(value, self._constant))
            self._names[known] = name = self.fresh(state_name or "")
            self._constants[name] = known.value
            if state_name is not None:
                self._state[name] = state_name
            self._loaded[id(value)] = value, known if isinstance(value, Tensor) else name
        return self._loaded[id(value)][1]

    def _constant(self, value: Any, depth: int) -> Any:
        self.budget.count_step()
        check_depth(depth, "containers")
        if not isinstance(value, Tensor):
            return value
        if value._layout.overlaps_itself:  # packing it would write out every repeat
            self.budget.spend(value.nbytes, "an expanded weight")
        return (
            value.dtype.type(value.item())
            if not value.ndim and value.dtype in _HOST_DTYPES
            else frozen(value)
        )

    def name(self, value: Value) -> Name:
        if isinstance(value, str):
            return value
        if value not in self._names:
            self._names[value] = name = self.fresh()
            self._constants[name] = value.value
        return self._names[value]

    def step(
        self,
        op: str,
        run: Callable[..., Any],
        operands: Sequence[Value],
        count: int = 1,
        effect: Effect | None = None,
        label: str = "",
    ) -> list[Name]:
        """Without an effect, the results may refer to any operand."""
        outputs = [self.fresh() for _ in range(count)]
        self.steps.append(step := Step(op, run, [self.name(x) for x in operands], outputs, label))
        self._effects[step] = effect or Effect(Shares.ALL)
        return outputs

    def unpack(self, items: Value, count: int) -> list[Name]:
        return self.step("unpack", partial(_unpacked, count), [items], count)

    def refuse(self, what: str) -> Name:
        """Building goes on, so that all that is unsupported can be listed."""
        self.unsupported.append(f"{what}: {_HINTS[what]}" if what in _HINTS else what)
        return self.fresh()

    def call(
        self,
        title: str,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value] | None = None,
        label: str = "",
    ) -> Value:
        """`title` is such as "aten::add_"."""
        (namespace, _, name), keywords = title.partition("::"), keywords or {}
        pure, title = functional_form(name), title.removesuffix("[0]")
        op = OPS.get(pure or name) if namespace in ("aten", "prim") else None
        if op is None:
            return self.refuse(title)
        if reason := _refusal(op, arguments, keywords):
            return self.refuse(f"{title} with {reason}")
        operands, run = [*arguments, *keywords.values()], _runner(op, op.run, list(keywords), self.device)
        known = list(map(_if_known, operands))
        if op.folds and not any(x is ... or (isinstance(x, Tensor) and "__is" not in name) for x in known):
            # An error is left for the call to raise.
            with suppress(TypeError, ValueError, AttributeError, ArithmeticError):
                return Known(run(*known))
        exact = op.exact and _runner(op, op.exact, list(keywords), self.device)
        return self.step(title, run, operands, 1, Effect(op.shares, pure is not None, exact), label)[0]

    def list_of(self, items: Sequence[Value]) -> Value:
        """For an op's argument, which nothing else can see or change."""
        if all(isinstance(x, Known) and isinstance(x.value, int | float | str | None) for x in items):
            return Known(list(map(_if_known, items)))
        return self.call("prim::ListConstruct", items)

    @contextmanager
    def inside(self, steps: list[Node]) -> Iterator[None]:
        """Steps go to an inner block meanwhile."""
        check_depth(self._depth + 1, "branches and loops")
        outer, self.steps, self._depth = self.steps, steps, self._depth + 1
        try:
            yield
        finally:
            self.steps, self._depth = outer, self._depth - 1

    def finish(self, inputs: Mapping[Name, Input], result: Value, format: str) -> Program:
        refuse_unsupported(self.unsupported)
        outputs = self.step("return", partial(_result, self.device), [result])
        body = Block(list(inputs), self.steps, outputs)
        tensors = {name for name, x in inputs.items() if x.contract is not None}
        settle_writes(body, self._effects, self._constants, self._state, tensors, self.device, self.budget)
        constants = {name: self._constants[name] for name in body.captured}
        return Program(list(inputs.values()), constants, body, format=format)


def _result(device: Device, value: Any) -> Any:
    value = mapped(value, lambda item, _: on_device(item, device))
    return value[0] if type(value) is tuple and len(value) == 1 else value

"""Decides what each in-place op does, so that none reaches a weight or the caller's input.

Most write to a tensor that nothing reads again but through their result, as `relu_` after a convolution
does. Those give a new tensor instead, which the compiler can fuse. The others really write. What they may
write to is first copied in C's order, as PyTorch would have laid it out, and its views must be true ones.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from stridewise.device import Device
from stridewise.dtypes import can_cast, element_of
from stridewise.models.errors import refuse_unsupported
from stridewise.models.limits import Budget
from stridewise.models.program import Block, If, Loop, Name, Node, Step, blocks_of
from stridewise.models.pytorch.aten.table import Shares
from stridewise.models.pytorch.aten.values import is_tensor, mapped, on_device
from stridewise.tensor import Tensor

Run = Callable[..., Any]


class Effect(NamedTuple):
    """The `run` of an in-place step starts as that of the op's functional form."""

    shares: Shares
    is_in_place: bool = False
    exact: Run | None = None


def _operands(node: Node) -> list[Name]:
    own = node.inputs if isinstance(node, Step) else [node.condition]
    return [name for name in (*own, *((node.count, *node.carried) if isinstance(node, Loop) else ())) if name]


class _Lives:
    """Where each name is defined and last read, counting nodes in the order of the text."""

    def __init__(self, body: Block) -> None:
        self.home: dict[Name, Block] = defaultdict(lambda: body)
        self.born: dict[Name, int] = defaultdict(int)
        self.last_read: dict[Name, int] = defaultdict(int)
        self._now = 0
        self._visit(body)

    def _define(self, names: Iterable[Name], block: Block) -> None:
        for name in names:
            self.home[name], self.born[name] = block, self._now

    def _read(self, names: Iterable[Name]) -> None:
        self._now += 1
        self.last_read.update(dict.fromkeys(names, self._now))

    def _visit(self, block: Block) -> set[Name]:
        self._now += 1
        self._define(block.inputs, block)
        read = set(block.outputs)
        for node in block.steps:
            self._read(operands := _operands(node))
            start = self._now
            inner = {
                name for part in blocks_of(node) for name in self._visit(part) if self.born[name] < start
            }
            if isinstance(node, Loop):
                self._read(inner)  # by the next trip
            self._define(node.outputs, block)
            read.update(operands, inner)
        self._read(block.outputs)
        return read


class _Aliases:
    """A graph in which each name points to those whose memory it may refer to."""

    def __init__(self, containers: set[Name], numbers: set[Name], budget: Budget) -> None:
        self._containers, self._numbers, self._budget = containers, numbers, budget
        self._sources: dict[Name, set[Name]] = defaultdict(set)
        self._users: dict[Name, set[Name]] = defaultdict(set)

    def link(self, name: Name, sources: Iterable[Name]) -> None:
        for source in set(sources) - self._numbers:
            self._sources[name].add(source)
            self._users[source].add(name)
            if source in self._containers:
                self._containers.add(name)

    def _closure(self, names: set[Name], edges: Mapping[Name, set[Name]]) -> set[Name]:
        found, pending = set(names), list(names)
        while pending:
            self._budget.count_step()
            pending += (new := edges.get(pending.pop(), set()) - found)
            found |= new
        return found

    def origins(self, name: Name) -> set[Name]:
        return self._closure({name}, self._sources)

    def sharers(self, name: Name) -> set[Name]:
        return self._closure(self.origins(name), self._users)

    def sharing(self, step: Step, shares: Shares) -> Shares:
        if shares is not Shares.LISTS:
            return shares
        return Shares.ALL if step.inputs[0] in self._containers else Shares.NOTHING

    def add_step(self, step: Step, shares: Shares) -> None:
        operands, shares = _operands(step), self.sharing(step, shares)
        if shares is Shares.STORES:
            for container in self.origins(operands[0]) & (self._containers | {operands[0]}):
                self.link(container, operands[1:])
        for output in step.outputs if shares is not Shares.NOTHING else ():
            self.link(output, operands[:1] if shares is Shares.FIRST else operands)
            if shares is Shares.ALL:
                self._containers.add(output)

    def add_joins(self, node: If | Loop) -> None:
        if isinstance(node, If):
            for output, *results in zip(node.outputs, node.then.outputs, node.otherwise.outputs, strict=True):
                self.link(output, results)
            return
        body = node.body
        for inner, *values in zip(body.inputs[1:], node.carried, body.outputs[1:], strict=False):
            self.link(inner, values)
        for output, source in zip(
            node.outputs, [*body.inputs[1:], *body.outputs[len(body.inputs) :]], strict=True
        ):
            self.link(output, [source])


def _as_target(run: Run) -> Run:
    def like_first(x: Any, *operands: Any) -> Any:
        result = run(x, *operands)
        if not is_tensor(x):  # a list
            return result
        if result.shape != x.shape or not can_cast(
            element_of(result.dtype), element_of(x.dtype), "same_kind"
        ):
            raise ValueError(
                f"a result of {result.dtype}{list(result.shape)} doesn't fit the tensor that it is for"
            )
        return result.astype(x.dtype, copy=False)

    return like_first


def _writing(run: Run) -> Run:
    def write(x: Any, *operands: Any) -> Any:
        x[slice(None) if isinstance(x, list) else ...] = run(x, *operands)
        return x

    return write


class _Settler:
    def __init__(self, body: Block, effects: Mapping[Step, Effect], aliases: _Aliases) -> None:
        self._effects, self._aliases, self._lives = effects, aliases, _Lives(body)
        self._renames: dict[Name, Name] = {}
        self.changed: set[Name] = set()  # in PyTorch, that is
        self.written: set[Name] = set()
        self.watching: set[Name] = set()  # the names through which a write may be seen
        self.stored_in: set[Name] = set()

    def _add_all(self, node: Node) -> None:
        """In a loop, what a later step makes is there for an earlier one's next trip."""
        if isinstance(node, Step):
            self._aliases.add_step(node, self._effects[node].shares)
            if self._effects[node].is_in_place:
                self._aliases.link(node.outputs[0], _operands(node)[:1])
            return
        self._aliases.add_joins(node)
        for block in blocks_of(node):
            for inner in block.steps:
                self._add_all(inner)
        self._aliases.add_joins(node)

    def visit(self, block: Block) -> None:
        for node in block.steps:
            _rename_operands(node, self._renames)
            if isinstance(node, Step):
                self._visit_step(node, block)
                continue
            if isinstance(node, Loop):
                self._add_all(node)
            for inner in blocks_of(node):
                self.visit(inner)
            self._aliases.add_joins(node)
        block.outputs = [_renamed(name, self._renames) for name in block.outputs]

    def _visit_step(self, step: Step, block: Block) -> None:
        effect = self._effects[step]
        if effect.shares is Shares.STORES:
            self.stored_in |= self._aliases.origins(_operands(step)[0])
        elif effect.is_in_place:
            self._visit_write(step, block, effect.shares is Shares.FIRST)
        self._aliases.add_step(step, effect.shares)

    def _visit_write(self, step: Step, block: Block, only_reshapes: bool) -> None:
        lives, target, result = self._lives, _operands(step)[0], step.outputs[0]
        now, sharers = lives.born[result], {target} if only_reshapes else self._aliases.sharers(target)
        onlookers = {name for name in sharers if lives.born[name] < now < lives.last_read[name]}
        if lives.home[target] is block:  # the result can then stand for the target from here on
            self._renames[target] = result
            lives.last_read[result] = max(lives.last_read[result], lives.last_read[target])
            lives.last_read[target] = now
            onlookers.discard(target)
        if only_reshapes:
            refuse_unsupported([f"{step.op} within a branch or loop"] if onlookers else [])
            return
        self.changed |= (origins := self._aliases.origins(target))
        step.run = _as_target(step.run)
        if onlookers:
            step.run = _writing(step.run)
            self._aliases.link(result, [target])
            self.written |= origins
            self.watching |= sharers


def _renamed(name: Any, renames: dict[Name, Name]) -> Any:
    last = name
    while last in renames:
        last = renames[last]
    if last != name:
        renames[name] = last
    return last


def _rename_operands(node: Node, renames: dict[Name, Name]) -> None:
    if isinstance(node, Step):
        node.inputs = [_renamed(name, renames) for name in node.inputs]
        return
    node.condition = _renamed(node.condition, renames)
    if isinstance(node, Loop):
        node.count, node.carried = _renamed(node.count, renames), [_renamed(n, renames) for n in node.carried]


def _copying(run: Run, device: Device) -> Run:
    def private(x: Any, _: int) -> Any:
        return x.copy() if isinstance(x, Tensor) else on_device(x, device)

    return lambda *operands: mapped(run(*operands), private)


def settle_writes(
    body: Block,
    effects: Mapping[Step, Effect],
    constants: Mapping[Name, Any],
    state: Mapping[Name, str],
    tensor_inputs: set[Name],
    device: Device,
    budget: Budget,
) -> None:
    """Changes the body. `state` names the constants that are the model's own attributes."""
    containers = {name for name, value in constants.items() if isinstance(value, list | tuple | dict)}
    numbers = {name for name, value in constants.items() if name not in containers and not is_tensor(value)}
    containers |= set(body.inputs) - tensor_inputs
    aliases = _Aliases(set(containers), numbers, budget)
    settler = _Settler(body, effects, aliases)
    settler.visit(body)
    for step in (node for node in body.walk() if isinstance(node, Step)):
        effect = effects[step]
        if effect.exact and step.outputs[0] in settler.watching:
            step.run = effect.exact
        # One of our ops may give its operand, or a view of it, where PyTorch's makes a new tensor.
        is_exposed = not settler.written.isdisjoint(step.outputs) or not settler.watching.isdisjoint(
            step.inputs
        )
        if is_exposed and not effect.is_in_place and aliases.sharing(step, effect.shares) is Shares.NOTHING:
            step.run = _copying(step.run, device)

    copies: list[Node] = []
    renames: dict[Name, Name] = {}
    for name in (*body.inputs, *constants):
        if name in settler.written or (name in settler.stored_in and name in containers):
            run = (
                _copying(lambda x: x, device)
                if name in settler.written
                else lambda x: mapped(x, lambda y, _: y)
            )
            copies.append(Step("private copy", run, [name], [renames.setdefault(name, f"{name}'")]))
    for node in body.walk() if renames else ():
        _rename_operands(node, renames)
        for block in blocks_of(node):
            block.outputs = [_renamed(name, renames) for name in block.outputs]
    body.steps = [*copies, *body.steps]
    for name in state.keys() & (settler.changed | (settler.stored_in & containers)):
        warn_of_state(state[name])


def warn_of_state(name: str) -> None:
    warnings.warn(
        f"the model changes its own {name!r} as it runs. In PyTorch the next call would see that, but here "
        "every call starts from the values in the file",
        stacklevel=2,
    )

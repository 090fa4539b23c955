"""Control flow under masks: every branch runs, and a loop repeats while any lane is in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise.custom import arithmetic
from stridewise.custom.arithmetic import Mask
from stridewise.custom.errors import CompileError
from stridewise.custom.graph import BOOL, INTEGER, Graph, Symbol, Type, common_type, type_of
from stridewise.custom.values import Unusable, is_identical, pairwise
from stridewise_kernels.dtypes import bool_
from stridewise_kernels.expr import REPEAT

_MOST_TRIALS = 64


class Path(NamedTuple):
    """The lanes that arrive at a block, and their variables."""

    mask: Mask
    variables: dict[str, Any]


Paths = dict[int, Path]  # by the label of the block


def merged(graph: Graph, a: Path, b: Path) -> Path:
    def choose(x: Any, y: Any) -> Any:
        return x if is_identical(x, y) else arithmetic.choose(graph, b.mask, y, x)

    variables = {name: pairwise(choose, x, b.variables[name]) for name, x in a.variables.items()}
    return Path(arithmetic.either(graph, a.mask, b.mask), variables)


def arrive(graph: Graph, paths: Paths, label: int, path: Path) -> None:
    if path.mask is not False:
        paths[label] = merged(graph, paths[label], path) if label in paths else path


class _Slot(Symbol):
    """A number that changes from pass to pass. It has a node, a carry, only during an attempt."""

    def __init__(self, loop: _Loop, first: Any, type: Type) -> None:
        super().__init__(-1, type)
        self.loop, self.first = loop, first


class _Loop:
    """Which numbers change, and to what types, shows only in a pass: so passes are tried until one fits.

    The state holds the path into the header, and one for each exit with what its lanes had when they left.
    """

    def __init__(self, graph: Graph, header: int, entry: Path) -> None:
        self.graph, self.header = graph, header
        self.state: Paths = {header: entry}
        self.start = len(graph.nodes)
        self.has_changed = False

    def _owns(self, x: Any) -> bool:
        return isinstance(x, _Slot) and x.loop is self

    def _each(self, function: Callable[[Any, Any], Any], a: Path, b: Path) -> Path:
        variables = {name: pairwise(function, x, b.variables[name]) for name, x in a.variables.items()}
        return Path(function(a.mask, b.mask), variables)

    def _widened(self, first: Any, later: Any) -> Any:
        if is_identical(first, later):
            return first
        held = type_of(first)
        common = common_type([held, type_of(later)])
        if common.kind == "i" and not common.element and common != held and self._owns(first):
            common = INTEGER  # else its bounds might grow a step at a time
        if self._owns(first) and common == held:
            return first
        self.has_changed = True
        return _Slot(self, first.first if self._owns(first) else first, common)

    def _before_exit(self, x: Any, _: Any) -> Any:
        return _Slot(self, 0, x.type) if isinstance(x, Symbol) and x.node >= self.start else x

    def attempt(self, run_pass: Callable[[Path], Paths]) -> Paths | None:
        graph, header = self.graph, self.header
        slots: list[_Slot] = []

        def fresh_slot(x: Any, _: Any) -> Any:
            if self._owns(x):
                x = _Slot(self, x.first, x.type)
                slots.append(x)
            return x

        self.state = {label: self._each(fresh_slot, path, path) for label, path in self.state.items()}
        firsts = [graph.node_of(slot.first, slot.type.held_as) for slot in slots]
        for slot, first in zip(slots, firsts, strict=True):
            slot.node = graph.open_carry(first)
        after = {label: path for label, path in self.state.items() if label != header}
        reached = run_pass(self.state[header])
        if header not in reached:  # only at the first attempt, when the most is known
            return reached
        for label, path in reached.items():
            arrive(graph, after, label, path)

        self.has_changed = False
        widened = {}
        for label, path in after.items():
            if label in self.state:
                widened[label] = self._each(self._widened, self.state[label], path)
                self.has_changed |= _usability(widened[label]) != _usability(self.state[label])
            else:
                widened[label] = self._each(self._before_exit, path, path)._replace(
                    mask=_Slot(self, False, BOOL)
                )
                self.has_changed = True
        if self.has_changed:
            self.state = widened
            return None

        following: dict[int, int] = {}

        def connect(slot: Any, later: Any) -> Any:
            if self._owns(slot):
                following[slot.node] = graph.node_of(later, slot.type.held_as)
            return slot

        for label, path in after.items():
            self._each(connect, self.state[label], path)
        end = graph.apply(REPEAT, bool_, graph.node_of(after.pop(header).mask, bool_))
        for slot in slots:
            graph.close_carry(slot.node, following.get(slot.node, slot.node), end)
        if not after:
            raise CompileError("this loop never ends")
        return after


def _usability(path: Path) -> list[str]:
    def shape(x: Any) -> str:
        return f"({','.join(map(shape, x))})" if isinstance(x, tuple) else str(isinstance(x, Unusable))

    return [shape(x) for x in path.variables.values()]


def repeat(graph: Graph, header: int, entry: Path, run_pass: Callable[[Path], Paths]) -> Paths:
    """The paths out of a loop. `run_pass` gives those out of one pass, with the one back to `header`."""
    loop = _Loop(graph, header, entry)
    for _ in range(_MOST_TRIALS):
        if (exits := loop.attempt(run_pass)) is not None:
            return exits
        graph.rewind(loop.start)
    raise CompileError("the types of this loop's variables never settle")

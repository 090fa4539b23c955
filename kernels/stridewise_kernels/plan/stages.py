"""Cuts a fused expression into passes over a row, and the work between them that is done once for each row.

Softmax has three passes: the maximum, the sum of the exponentials, and the scaling. All of a row's elements
are stored in its last pass, and its single values after that. So a store may overwrite a leaf.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from stridewise_kernels.expr import CARRY, CONSTANT, LEAVES, REDUCE, STORE, Expr, node_costs

_LEAST_KEPT_COST = 8  # a cheaper value is computed again by each pass that needs it


class Scope(IntEnum):
    """What a value varies with."""

    UNIFORM = 0
    ROW = 1
    ELEMENT = 2


class Stage(NamedTuple):
    """The fields index the expression's nodes."""

    given: tuple[int, ...]  # leaves, reductions, and what other stages have saved
    computed: frozenset[int]
    saved: tuple[int, ...]
    reductions: tuple[int, ...]  # those that a pass feeds
    stores: tuple[int, ...]
    cost: int


class Schedule(NamedTuple):
    """The order is `uniform`, `rows[0]`, `passes[0]`, `rows[1]` and so on, ending with one of `rows`."""

    uniform: Stage
    rows: tuple[Stage, ...]
    passes: tuple[Stage, ...]
    scopes: tuple[Scope, ...]  # of each node
    operand_of: dict[int, int]  # for each leaf and store


def _needs(expr: Expr) -> list[set[int]]:
    """What must be computed with or before each node. A loop is all or nothing."""
    needs = [set(node.inputs) for node in expr]
    for start, node in enumerate(expr):
        if node.op == CARRY:
            members = range(start, node.inputs[2] + 1)
            whole = set(members).union(*(needs[i] for i in members))
            for i in members:
                needs[i] = set() if expr[i].op == CONSTANT else whole
    return needs


class _Graph:
    def __init__(self, expr: Expr, operand_scopes: tuple[Scope, ...]) -> None:
        self.expr, self.needs, self.costs = expr, _needs(expr), node_costs(expr)
        places = [i for i, node in enumerate(expr) if node.op in LEAVES or node.op == STORE]
        self.operand_of = {node: operand for operand, node in enumerate(places)}
        self.scopes = [Scope.UNIFORM] * len(expr)
        self.levels = [0] * len(expr)  # how many passes must be over before a value is known
        for i, node in enumerate(expr):
            self.levels[i] = max((self.levels[j] for j in self.needs[i]), default=0) + (node.op == REDUCE)
            if i in self.operand_of:
                self.scopes[i] = operand_scopes[self.operand_of[i]]
            elif node.op == REDUCE:
                self.scopes[i] = Scope.ROW
            else:
                self.scopes[i] = max((self.scopes[j] for j in self.needs[i]), default=Scope.UNIFORM)

    def having(self, op: str, scope: Scope) -> tuple[int, ...]:
        return tuple(i for i, node in enumerate(self.expr) if node.op == op and self.scopes[i] == scope)

    def inputs_of(self, nodes: Iterable[int]) -> set[int]:
        return {self.expr[i].inputs[0] for i in nodes}

    def stage(self, scope: Scope, wanted: set[int], known: set[int]) -> Stage:
        """Computes the wanted nodes of one scope, from those of other scopes and the known ones."""
        given, computed, pending = set(), set(), list(wanted)
        while pending:
            i = pending.pop()
            op = self.expr[i].op
            if op != CONSTANT and (self.scopes[i] != scope or i in known or op in (*LEAVES, REDUCE)):
                given.add(i)
            elif i not in computed:
                computed.add(i)
                pending += self.needs[i]
        cost = sum(self.costs[i] for i in computed) + len(given)
        return Stage(tuple(sorted(given)), frozenset(computed), (), (), (), cost)

    def is_costly(self, i: int) -> bool:
        return sum(self.costs[j] for j in self.stage(Scope.ELEMENT, {i}, set()).computed) >= _LEAST_KEPT_COST

    def passes(self, keeps: bool) -> list[Stage]:
        reductions, stores = self.having(REDUCE, Scope.ROW), self.having(STORE, Scope.ELEMENT)
        count = max([self.levels[i] for i in reductions] + [self.levels[i] + 1 for i in stores], default=0)
        passes: list[Stage] = []
        known: set[int] = set()
        for level in range(1, count + 1):
            fed, written = tuple(i for i in reductions if self.levels[i] == level), stores * (level == count)
            stage = self.stage(Scope.ELEMENT, self.inputs_of(fed + written), known)
            passes.append(stage._replace(reductions=fed, stores=written, cost=stage.cost + len(written)))
            if keeps and level < count:
                known |= set(filter(self.is_costly, stage.computed))
        needed = {i for stage in passes for i in stage.given}
        return [stage._replace(saved=tuple(sorted(needed & stage.computed))) for stage in passes]

    def rows(self, passes: list[Stage]) -> list[Stage]:
        """From the last to the first, since a stage saves what later ones turn out to need."""
        needed = {i for stage in passes for i in stage.given if self.scopes[i] == Scope.ROW}
        rows: list[Stage] = []
        for level in range(len(passes), -1, -1):
            stores = self.having(STORE, Scope.ROW) * (level == len(passes))
            saved = {i for i in needed if self.levels[i] == level}
            earlier = {i for i, other in enumerate(self.levels) if other < level}
            stage = self.stage(Scope.ROW, saved | self.inputs_of(stores), earlier)
            rows.insert(0, stage._replace(saved=tuple(sorted(saved)), stores=stores))
            needed |= {i for i in stage.given if self.scopes[i] == Scope.ROW and i not in self.operand_of}
        return rows


@lru_cache(maxsize=1024)
def schedule(expr: Expr, operand_scopes: tuple[Scope, ...], keeps: bool) -> Schedule:
    """`keeps` lets a pass save costly values for later ones, which takes memory for a row of each."""
    graph = _Graph(expr, operand_scopes)
    passes = graph.passes(keeps)
    rows = graph.rows(passes)
    needed = {i for stage in passes + rows for i in stage.given if graph.scopes[i] == Scope.UNIFORM}
    uniform = graph.stage(Scope.UNIFORM, needed, set())
    return Schedule(uniform, tuple(rows), tuple(passes), tuple(graph.scopes), graph.operand_of)

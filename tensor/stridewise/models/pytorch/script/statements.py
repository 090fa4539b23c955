"""Turns TorchScript's statements into steps, branches and loops over names that are assigned once."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stridewise.models.limits import check_depth
from stridewise.models.program import Block, If, Loop, Node
from stridewise.models.pytorch.building import Known
from stridewise.models.pytorch.script.expressions import UNSET, Expressions, Items, Raised, Term
from stridewise.models.pytorch.script.source import Object, identifier
from stridewise.models.pytorch.writes import warn_of_state

Variables = dict[Any, Term]
_GOES_ON = "while"  # the variable for a loop's condition, by a name that no code can use
_COPIES_PER_STEP = 32  # of variables, so that the limit on steps bounds that work too


def parameters(function: ast.FunctionDef) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each with its default."""
    spec = function.args
    defaults = [*[None] * (len(spec.args) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    return list(zip([*spec.args, *spec.kwonlyargs], defaults, strict=True))


def _is_same(a: Term, b: Term) -> bool:
    if not (isinstance(a, Known) and isinstance(b, Known)):
        return a == b
    is_simple = type(a.value) is type(b.value) and isinstance(a.value, int | str)
    return a.value is b.value or (is_simple and a.value == b.value)


class Statements(Expressions):
    _calls = 0

    def _attributes(self, variables: Variables) -> Variables:
        self.builder.budget.count_step(len(variables) // _COPIES_PER_STEP)
        return {key: term for key, term in variables.items() if isinstance(key, tuple)}

    def inline(
        self, function: ast.FunctionDef, arguments: Sequence[Term], keywords: Mapping[str, Term]
    ) -> Term:
        check_depth(self._calls + 1, "calls")
        expected = parameters(function)
        names = [parameter.arg for parameter, _ in expected]
        given = {**dict(zip(names, arguments, strict=False)), **keywords}
        given |= {p.arg: self.term(default) for p, default in expected if default and p.arg not in given}
        if len(arguments) > len(expected) or given.keys() != set(names):
            raise ValueError(f"the code is damaged: a call doesn't fit the parameters of {function.name}")
        caller, self.variables = self.variables, self._attributes(self.variables) | given
        self._calls += 1
        try:
            *body, last = function.body
            self._run(body if isinstance(last, ast.Return) else function.body)
            return self.term(last.value) if isinstance(last, ast.Return) and last.value else Known(None)
        finally:
            caller.update(self._attributes(self.variables))
            self.variables, self._calls = caller, self._calls - 1

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.builder.budget.count_step()
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self.term(value))
                case ast.Expr(value):
                    self.term(value)
                case ast.If():
                    self._branch(statement)
                case ast.While(test, body, []):
                    self._loop([*body, ast.Assign([ast.Name(_GOES_ON)], test)], condition=self.term(test))
                case ast.For(ast.Name(index), ast.Call(ast.Name("range"), [count]), body, []):
                    self._loop(body, index, self.term(count))
                case ast.With([ast.withitem(context, bound)], body):
                    manager = self.term(context)
                    entered = self.call_method(manager, "__enter__", [], {})
                    if bound:
                        self._assign(bound, entered)
                    self._run(body)
                    self.call_method(manager, "__exit__", [Known(None)] * 3, {})
                case ast.Pass():
                    pass
                case _:
                    raise NotImplementedError(
                        f"the TorchScript statement {ast.unparse(statement)[:60]!r} is not supported"
                    )

    def _assign(self, target: ast.expr, term: Term) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = term
            case ast.Tuple(targets):
                items = term.items if isinstance(term, Items) else self.builder.unpack(term, len(targets))
                if len(items) != len(targets):
                    raise ValueError(f"the code is damaged: it unpacks {len(items)} values as {len(targets)}")
                for inner, item in zip(targets, items, strict=True):
                    self._assign(inner, item)
            case ast.Attribute(owner, name):
                held, name = getattr(self.term(owner), "value", None), identifier(name)
                if not isinstance(held, Object):
                    self.builder.refuse(f"the attribute {name!r} of an object that is chosen at run time")
                    return
                if name in held.attributes:
                    warn_of_state(name)
                self.variables[held, name] = term
            case _:
                raise ValueError(f"the code is damaged: it assigns to {ast.unparse(target)[:60]!r}")

    def _block(
        self, statements: Sequence[ast.stmt], variables: Variables
    ) -> tuple[list[Node], Variables | None]:
        """Its steps, and the variables at its end unless it always raises."""
        outer, self.variables = self.variables, dict(variables)
        steps: list[Node] = []
        self.builder.budget.count_step(len(variables) // _COPIES_PER_STEP)
        try:
            with self.builder.inside(steps), suppress(Raised):
                self._run(statements)
                return steps, self.variables
            return steps, None
        finally:
            self.variables = outer

    def _name(self, term: Term) -> str:
        return self.builder.name(self.whole(term))

    def _results(self, steps: list[Node], terms: Sequence[Term]) -> list[str]:
        with self.builder.inside(steps):
            return list(map(self._name, terms))

    def _current(self, key: Any) -> Term | None:
        if isinstance(key, tuple) and key[1] in key[0].attributes:
            return self.attribute(Known(key[0]), key[1])
        return self.variables.get(key)

    def _branch(self, node: ast.If) -> None:
        condition = self.value(node.test)
        if isinstance(condition, Known):
            return self._run(node.body if condition.value else node.orelse)
        branches = [self._block(body, self.variables) for body in (node.body, node.orelse)]
        ends = [end for _, end in branches]
        joined: dict[Any, list[Any]] = {}
        assigned = [k for end in ends for k, term in (end or {}).items() if term is not self.variables.get(k)]
        for key in dict.fromkeys(assigned):
            before = self._current(key)
            terms: list[Any] = [UNSET if end is None else end.get(key, before) for end in ends]
            if None in terms:  # it is one branch's own
                continue
            first, *others = [term for term in terms if term is not UNSET] or [UNSET]
            if isinstance(first, Known) and all(_is_same(first, term) for term in others):
                self.variables[key] = first
            else:
                joined[key] = terms
        then, otherwise = (
            Block((), steps, self._results(steps, [terms[i] for terms in joined.values()]))
            for i, (steps, _) in enumerate(branches)
        )
        outputs = [self.builder.fresh() for _ in joined]
        self.builder.steps.append(If(condition, then, otherwise, outputs))
        self.variables.update(zip(joined, outputs, strict=True))
        if ends == [None, None]:
            raise Raised

    def _loop(
        self,
        body: Sequence[ast.stmt],
        index: str = "",
        count: Term | None = None,
        condition: Term | None = None,
    ) -> None:
        builder, carried = self.builder, {}
        for node in (inner for statement in body for inner in ast.walk(statement)):
            builder.budget.count_step()
            is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
            if isinstance(node, ast.Name) and is_assigned and node.id in self.variables:
                carried[node.id] = builder.fresh()
        trip, initial = builder.fresh(), [self._name(self.variables[name]) for name in carried]
        start: Variables = {**self.variables, **carried, index: trip, _GOES_ON: Known(True)}
        steps, end = self._block(body, start)
        end = end or start
        for key, term in self._attributes(end).items():
            if self._current(key) not in (None, term):
                builder.refuse(f"assigning the attribute {key[1]!r} within a loop")
        block = Block(
            [trip, *carried.values()], steps, self._results(steps, [end[k] for k in (_GOES_ON, *carried)])
        )
        outputs = [builder.fresh() for _ in carried]
        limits = [None if term is None else self._name(term) for term in (count, condition)]
        builder.steps.append(Loop(limits[0], limits[1], initial, block, outputs))
        self.variables.update(zip(carried, outputs, strict=True))

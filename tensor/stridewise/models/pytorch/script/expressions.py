"""Turns TorchScript's expressions into steps. Calls are inlined, and attributes are looked up at once."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stridewise.interop.pytorch.allowed import DeviceName
from stridewise.models.pytorch.aten.table import OPS, Shares
from stridewise.models.pytorch.aten.values import is_tensor
from stridewise.models.pytorch.building import Builder, Known, Value
from stridewise.models.pytorch.script.source import (
    ROOT,
    Class,
    Member,
    Object,
    Source,
    dotted,
    identifier,
    literal,
)
from stridewise.models.pytorch.writes import Effect

UNSET = Known(None)  # what `uninitialized` gives: a value that is never used
_CONVERSIONS = {"int": "Int", "float": "Float", "bool": "Bool", "number": "ScalarImplicit"}
_TYPES = {"int": int, "float": float, "bool": bool, "str": str, "complex": complex, "Device": DeviceName}
_TYPES |= {"NoneType": type(None), "List": list, "list": list, "Dict": dict, "tuple": tuple}
# Files before a version number meant something else by these.
_OLD_MEANINGS = {"aten::div": (4, "aten::old_div"), "aten::div_": (4, "aten::old_div_")}
_OLD_MEANINGS["aten::full"] = 5, "aten::old_full"


class Raised(Exception):
    """The code raises for certain, so the rest of its block is never reached."""


@dataclass(frozen=True, eq=False)
class Items:
    """A tuple that is not made until a step needs it whole."""

    items: Sequence[Term]


Term = Value | Items


def _has_type(value: Any, kind: ast.expr) -> bool:
    match kind:
        case ast.Tuple(choices) | ast.Subscript(ast.Name("Union"), ast.Tuple(choices)):
            return any(_has_type(value, choice) for choice in choices)
        case ast.Subscript(ast.Name("Optional"), inner):
            return value is None or _has_type(value, inner)
        case ast.Subscript(ast.Name("List"), inner):
            return type(value) is list and all(_has_type(item, inner) for item in value)
        case ast.Subscript(ast.Name("Dict"), pair):
            kinds = ast.Subscript(ast.Name("Tuple"), pair)
            return type(value) is dict and all(_has_type(item, kinds) for item in value.items())
        case ast.Subscript(ast.Name("Tuple"), inner):
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            return isinstance(value, tuple) and len(value) == len(parts) and all(map(_has_type, value, parts))
        case ast.Name("Tensor"):
            return is_tensor(value)
        case ast.Name(name) if name in _TYPES:
            return value.__class__ is _TYPES[name]
    raise NotImplementedError(f"isinstance with {ast.unparse(kind)} is not supported")


class Expressions:
    def __init__(self, source: Source, builder: Builder, constants: Sequence[Any], version: int) -> None:
        self.source, self.builder, self._constants, self._version = source, builder, constants, version
        # The running function's variables by name, and all assigned attributes by (object, name).
        self.variables: dict[Any, Term] = {}

    def inline(
        self, function: ast.FunctionDef, arguments: Sequence[Term], keywords: Mapping[str, Term]
    ) -> Term:
        raise NotImplementedError

    def whole(self, term: Term) -> Value:
        if not isinstance(term, Items):
            return term
        return self.builder.call("prim::TupleConstruct", [self.whole(item) for item in term.items])

    def value(self, node: ast.expr) -> Value:
        return self.whole(self.term(node))

    def term(self, node: ast.expr) -> Term:
        self.builder.budget.count_step()
        if isinstance(node, ast.Name) and node.id in self.variables:
            return self.variables[node.id]
        if (constant := literal(node)) is not ...:
            return Known(constant)
        match node:
            case ast.Name(name):
                raise ValueError(f"the code is damaged: it uses {name!r} before anything defines it")
            case ast.Attribute(ast.Name("CONSTANTS"), name):
                return self.builder.loaded(self._constants[int(name.removeprefix("c"))])
            case ast.Attribute() if dotted(node).startswith(f"{ROOT}."):
                return self._definition(dotted(node))
            case ast.Attribute(owner, name):
                return self.attribute(self.term(owner), identifier(name))
            case ast.Tuple(items):
                return Items([self.term(item) for item in items])
            case ast.List(items):
                return self.builder.call("prim::ListConstruct", [self.value(item) for item in items])
            case ast.Dict(keys, values):
                pairs = [self.value(part) for pair in zip(keys, values, strict=True) for part in pair if part]
                return self.builder.call("prim::DictConstruct", pairs)
            case ast.Subscript(container, key):
                held, index = self.term(container), self.value(key)
                if isinstance(held, Items) and isinstance(index, Known):
                    return held.items[index.value]
                return self.builder.call("aten::__getitem__", [self.whole(held), index])
            case ast.Call():
                return self._call(node)
        return self.builder.refuse(f"the TorchScript expression {type(node).__name__}")

    def _definition(self, name: str) -> Known:
        if found := self.source.find(name):
            return Known(found)
        owner, _, member = name.rpartition(".")
        if isinstance(found := self.source.find(owner), Class):
            return Known(found.member(member) if found.base == "Enum" else found.methods[member])
        raise ValueError(f"the archive is damaged: it lacks the code of {name}")

    def attribute(self, owner: Term, name: str) -> Term:
        if not (isinstance(owner, Known) and isinstance(held := owner.value, Object)):
            if name in Member._fields:
                return self.builder.call(
                    "aten::__getitem__", [self.whole(owner), Known(Member._fields.index(name))]
                )
            return self.builder.refuse(f"the attribute {name!r} of an object that is chosen at run time")
        if (held, name) in self.variables:
            return self.variables[held, name]
        if name in held.attributes:
            return self.builder.loaded(held.attributes[name], name)
        if name in held.kind.assignments:
            return self.term(held.kind.assignments[name])
        raise ValueError(f"the model is damaged: {held.kind.name} has no attribute {name!r}")

    def call_method(
        self, owner: Term, name: str, arguments: Sequence[Term], keywords: Mapping[str, Term]
    ) -> Term:
        if isinstance(owner, Known) and isinstance(owner.value, Object):
            if name not in (kind := owner.value.kind).methods:
                raise ValueError(f"the model is damaged: {kind.name} has no method {name!r}")
            return self.inline(kind.methods[name], [owner, *arguments], keywords)
        if name == "tolist":
            return self.builder.call("prim::tolist", [self.whole(owner)])
        return self.builder.refuse(f"the method {name!r} of an object that is chosen at run time")

    def _call(self, node: ast.Call) -> Term:
        path = dotted(node.func)
        match path.split("."):
            case ["torch", name]:
                return self._op(f"aten::{name}", node)
            case ["ops", namespace, name]:
                return self._op(f"{namespace}::{name}", node)
            case [name] if name and name not in self.variables:
                return self._builtin(name, node)
            case [*parts, "__new__"] if isinstance(kind := self.source.find(".".join(parts)), Class):
                return Known(Object(kind))
        method = (
            node.func if isinstance(node.func, ast.Attribute) and not path.startswith(f"{ROOT}.") else None
        )
        callee = self.term(method.value if method else node.func)
        arguments = [self.term(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.term(keyword.value) for keyword in node.keywords}
        if method:
            return self.call_method(callee, method.attr, arguments, keywords)
        match callee:
            case Known(ast.FunctionDef() as function):
                return self.inline(function, arguments, keywords)
            case Known(Class(base="NamedTuple") as kind):
                return self.builder.step(kind.name, kind.tuple_type, list(map(self.whole, arguments)))[0]
        return self.builder.refuse("a call of a function that is chosen at run time")

    def _builtin(self, name: str, node: ast.Call) -> Term:
        match name, node.args:
            case "annotate", [ast.Name("int" | "float" | "number" as to), value]:
                return self.builder.call(f"aten::{_CONVERSIONS[to]}", [self.value(value)])
            case "annotate" | "unchecked_cast", [_, value]:
                return self.term(value)
            case "uninitialized", _:
                return UNSET
            case "getattr", [owner, ast.Constant(str(attribute))]:
                return self.attribute(self.term(owner), attribute)
            case "isinstance", [value, kind]:
                subject, test = self.value(value), partial(_has_type, kind=kind)
                if isinstance(subject, Known):
                    return Known(test(subject.value))
                (result,) = self.builder.step("prim::isinstance", test, [subject], 1, Effect(Shares.NOTHING))
                return result
        return self._op(f"aten::{_CONVERSIONS.get(name, name)}", node)

    def _argument(self, node: ast.expr) -> Value:
        if isinstance(node, ast.List):
            return self.builder.list_of([self.value(item) for item in node.elts])
        return self.value(node)

    def _op(self, title: str, node: ast.Call) -> Term:
        if title in ("prim::unchecked_unwrap_optional", "aten::_unwrap_optional"):
            return self.term(node.args[0])
        if title == "prim::ModuleContainerIndex":
            container, key = map(self.term, node.args)
            if isinstance(key, Known):
                return self.attribute(container, str(key.value))
        # A list that the op may keep or change must be a new one each time.
        op = OPS.get(title.partition("::")[2])
        lower = self._argument if op and op.shares in (Shares.NOTHING, Shares.FIRST) else self.value
        arguments = [lower(argument) for argument in node.args]
        keywords = {str(keyword.arg): lower(keyword.value) for keyword in node.keywords}
        since, old = _OLD_MEANINGS.get(title, (0, title))
        is_old = self._version < since and "rounding_mode" not in keywords
        result = self.builder.call(old if is_old else title, arguments, keywords)
        if title == "prim::RaiseException":
            raise Raised
        return result

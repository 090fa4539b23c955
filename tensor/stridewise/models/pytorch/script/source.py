"""The archive's classes and functions as syntax trees, and the objects that its pickles hold."""

from __future__ import annotations

import ast
import io
import keyword
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from stridewise.device import Device
from stridewise.interop.pytorch.allowed import TensorUnpickler
from stridewise.interop.pytorch.archive import Archive
from stridewise.interop.pytorch.checkpoints import fetcher
from stridewise.interop.pytorch.unpickler import Maker, Unfinished, as_key
from stridewise.models.pytorch.building import named_tuple

ROOT = "__torch__"
# An attribute may be named like a keyword, which Python's parser takes once this letter is added.
_MARK = "\u01c3"
_KEYWORD = f"(?:{'|'.join(keyword.kwlist)})"
_STRING_OR_KEYWORD = re.compile(
    rf'"(?:\\.|[^"\\\n])*+"?|((?<=[\w)\]]\.){_KEYWORD}\b|^  {_KEYWORD}(?= : ))', re.M
)


def identifier(name: str) -> str:
    return name.removesuffix(_MARK)


def dotted(node: ast.expr) -> str:
    """`a.b.c` as that text, and anything else as ""."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(identifier(node.attr))
        node = node.value
    return ".".join([node.id, *parts[::-1]]) if isinstance(node, ast.Name) else ""


def literal(node: ast.expr) -> Any:
    """A number, string, bool or None, or else `...`."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand) if isinstance(value := literal(operand), int | float | complex):
            return -value
        case ast.BinOp(real, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as imaginary)):
            return complex(literal(real)) + (imaginary if isinstance(sign, ast.Add) else -imaginary)
    return ...


class Member(NamedTuple):
    """Of an enum."""

    name: str
    value: Any


@dataclass(eq=False)
class Class:
    name: str
    node: ast.ClassDef

    @cached_property
    def base(self) -> str:
        return "".join(map(dotted, self.node.bases))

    @cached_property
    def methods(self) -> dict[str, ast.FunctionDef]:
        return {node.name: node for node in self.node.body if isinstance(node, ast.FunctionDef)}

    @cached_property
    def assignments(self) -> dict[str, ast.expr]:
        assigned = [(n.targets[0], n.value) for n in self.node.body if isinstance(n, ast.Assign)]
        assigned += [(n.target, n.value) for n in self.node.body if isinstance(n, ast.AnnAssign) and n.value]
        return {identifier(dotted(target)): value for target, value in assigned}

    @cached_property
    def tuple_type(self) -> Any:
        return named_tuple(
            self.name, [dotted(n.target) for n in self.node.body if isinstance(n, ast.AnnAssign)]
        )

    def member(self, name: str) -> Member:
        return Member(name, literal(self.assignments[name]))

    def unpickled(self, *arguments: Any) -> Any:
        if self.base == "Enum":
            return {member.value: member for member in map(self.member, self.assignments)}[
                as_key(arguments[0])
            ]
        return self.tuple_type(*arguments) if self.base == "NamedTuple" else Object(self)


class Object(Unfinished):
    """A module, or an instance of a scripted class."""

    def __init__(self, kind: Class) -> None:
        self.kind = kind
        self.attributes: dict[str, Any] = {}

    def finish(self, state: Any) -> Object:
        if "__setstate__" in self.kind.methods:
            raise NotImplementedError(
                f"{self.kind.name} restores itself with __setstate__, which is not supported"
            )
        self.attributes = state
        return self


class Source:
    """A file of code is parsed when it is first needed."""

    def __init__(self, archive: Archive, device: Device) -> None:
        self._archive, self._device = archive, device
        self._files: dict[str, dict[str, Class | ast.FunctionDef]] = {}

    def _parsed(self, module: str) -> dict[str, Class | ast.FunctionDef]:
        path = f"code/{module.replace('.', '/')}.py"
        if path not in self._archive:
            return {}
        try:
            text = _STRING_OR_KEYWORD.sub(
                lambda m: m[0] + _MARK * bool(m[1]), self._archive.read(path).decode()
            )
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text, path)
        except (SyntaxError, UnicodeError, MemoryError) as error:  # the last is the parser's for deep nesting
            raise ValueError(f"the code in {path} is damaged: {error}") from error
        return {
            node.name: Class(f"{module}.{node.name}", node) if isinstance(node, ast.ClassDef) else node
            for node in tree.body
            if isinstance(node, ast.ClassDef | ast.FunctionDef)
        }

    def find(self, qualified: str) -> Class | ast.FunctionDef | None:
        module, _, name = qualified.rpartition(".")
        if module not in self._files:
            self._files[module] = self._parsed(module)
        return self._files[module].get(name)

    def unpickle(self, name: str, *, only_shapes: bool = False) -> Any:
        kind = _ShapeUnpickler if only_shapes else _ScriptUnpickler
        unpickler = kind(fetcher(self._archive, name, self._device), self._archive.budget)
        unpickler.source = self
        return unpickler.load(io.BytesIO(self._archive.read(f"{name}.pkl")))


class _ScriptUnpickler(TensorUnpickler):
    source: Source

    def find(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != ROOT:
            return super().find(module, name)
        if module.startswith(f"{ROOT}.torch.classes."):
            raise NotImplementedError(
                f"it holds a {module}.{name}; quantised and custom classes are not supported"
            )
        if not isinstance(found := self.source.find(f"{module}.{name}"), Class):
            raise ValueError(f"the archive is damaged: it lacks the code of {module}.{name}")
        return Maker(found.unpickled)


class _ShapeUnpickler(_ScriptUnpickler):
    """For a trace's example inputs, which are saved without their values."""

    def find(self, module: str, name: str) -> Any:
        if name.startswith("_rebuild_tensor"):
            return Maker(lambda _storage, _offset, shape, *_: shape)
        return super().find(module, name)

    def persistent(self, identity: Any) -> None:
        return None

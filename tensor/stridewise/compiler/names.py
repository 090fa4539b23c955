"""The names that a function's code uses, from its bytecode."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator, Set
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# A store counts as a read, since a replay may leave it out only if the value is already there.
_GLOBAL_USES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL", "DELETE_GLOBAL")
_ATTRIBUTE_USES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "STORE_ATTR", "DELETE_ATTR")
_CLOSURE_USES = ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF")
CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_NUMBER = r"LOAD_(CONST|SMALL_INT)\S*"
# What follows a name in `name += 1`, `x.name -= 1` and `name.append(...)`.
_TALLY = re.compile(rf"{_NUMBER} BINARY_OP:[+-]= (SWAP\S* )?STORE_|LOAD_(METHOD|ATTR):append ")
_UPDATE = re.compile(r"BINARY_OP:[+-]=( SWAP\S*)?$")  # what leads up to the store of a tally
# What follows `getattr` in `getattr(x.y, "name")`, with or without a simple default.
_FIXED_NAME = re.compile(
    r"(PUSH_NULL: )?LOAD_(FAST|DEREF|GLOBAL):\S+( \+ \S+)? (LOAD_ATTR\S* )*"
    r"LOAD_CONST:'\w+' (LOAD_\S+ )?(PRE)?CALL"
)
_ATTRIBUTE_READERS = {"getattr", "vars", "asdict", "astuple", "attrgetter", "__dict__", "format_map"}
_FORMAT_FIELD = re.compile(r"\{\w*\.([\w.]+)")


class Names(NamedTuple):
    globals: Set[str]
    attributes: Set[str]  # read for their values; with string constants, which `getattr` may take
    methods: Set[str]  # attributes that are called, and so can't be numbers or tensors
    tallied_attributes: Set[str]  # counted in or appended to
    tallied_variables: Set[str]  # globals and closures with which the code does nothing else
    imports: Set[str]  # with leading dots, if they are relative
    reads_any_attribute: bool


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *[inner for x in code.co_consts if isinstance(x, CodeType) for inner in _codes(x)]]


def spelled_out(constants: tuple[object, ...]) -> Iterator[str]:
    """The strings that may name attributes, also in tuples and as fields of a format."""
    for x in constants:
        if type(x) is tuple:
            yield from spelled_out(x)
        elif type(x) is str:
            for path in [x] if x.isidentifier() else _FORMAT_FIELD.findall(x):
                yield from path.split(".")


def _is_method(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_METHOD" or (
        instruction.opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
    )


def _replaces_state(code: CodeType, store: str, leading: str) -> bool:
    """Not if the store completes a `+=`, or fills in an object that is being made."""
    is_filling = store == "STORE_ATTR" and code.co_name in CONSTRUCTORS and leading.endswith("self")
    return not (is_filling or _UPDATE.search(leading))


@lru_cache(maxsize=2048)
def names_in(code: CodeType) -> Names:
    globals_, attributes, methods, tallied_attributes, tallied, read, imports = (set[str]() for _ in range(7))
    reads_any_attribute = False
    for part in _codes(code):
        attributes.update(spelled_out(part.co_consts))
        instructions = [x for x in dis.get_instructions(part) if x.opname != "EXTENDED_ARG"]
        words = [f"{x.opname}:{x.argval if x.opname in _ATTRIBUTE_USES else x.argrepr}" for x in instructions]
        for i, instruction in enumerate(instructions):
            op, name = instruction.opname, instruction.argval
            if op == "IMPORT_NAME":
                level, parts = (x.argval for x in instructions[i - 2 : i])
                prefix = "." * level + name + "." * bool(name)
                imports.update(["." * level + name, *[prefix + x for x in parts or ()]])
            if op not in (*_GLOBAL_USES, *_ATTRIBUTE_USES, *_CLOSURE_USES):
                continue
            if op.startswith("STORE") and not _replaces_state(part, op, " ".join(words[max(i - 2, 0) : i])):
                continue
            following = " ".join(words[i + 1 : i + 10])
            is_tally = op.startswith("LOAD") and bool(_TALLY.match(following))
            if op in _ATTRIBUTE_USES:
                values = tallied_attributes if is_tally else attributes
                (methods if _is_method(instruction) else values).add(name)
            else:
                (tallied if is_tally else read).add(name)
            if op in _GLOBAL_USES:
                globals_.add(name)
            if name in _ATTRIBUTE_READERS and not (name == "getattr" and _FIXED_NAME.match(following)):
                reads_any_attribute = True
    return Names(
        globals_, attributes, methods, tallied_attributes, tallied - read, imports, reads_any_attribute
    )

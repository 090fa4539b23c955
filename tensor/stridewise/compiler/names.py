"""The names that a function's code reads, from its bytecode."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_GLOBAL_LOADS, _ATTRIBUTE_LOADS = (
    ("LOAD_GLOBAL", "LOAD_NAME"),
    ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"),
)
_NUMBER = r"LOAD_(CONST|SMALL_INT)\S*"
# What follows a name in `name += 1`, `x.name += 1`, `name["calls"] += 1` and `name.append(...)`.
_TALLY = re.compile(
    rf"{_NUMBER} BINARY_OP:\+= (SWAP\S* )?STORE_|LOAD_(METHOD|ATTR):append |"
    rf"{_NUMBER} COPY\S* COPY\S* BINARY_\S* {_NUMBER} BINARY_OP:\+= "
)


class Names(NamedTuple):
    """A name is tallied if the code only counts in it or appends to it, so that it steers nothing."""

    globals: frozenset[str]
    attributes: frozenset[str]  # with the string constants, which `getattr` may take
    tallied: frozenset[str]


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *[inner for x in code.co_consts if isinstance(x, CodeType) for inner in _codes(x)]]


@lru_cache(maxsize=2048)
def names_in(code: CodeType) -> Names:
    globals_, attributes, tallied, read = set[str](), set[str](), set[str](), set[str]()
    for part in _codes(code):
        attributes.update(x for x in part.co_consts if type(x) is str and x.isidentifier())
        instructions = [x for x in dis.get_instructions(part) if x.opname != "EXTENDED_ARG"]
        words = [
            f"{x.opname}:{x.argval if x.opname in _ATTRIBUTE_LOADS else x.argrepr}" for x in instructions
        ]
        for i, instruction in enumerate(instructions):
            op, name = instruction.opname, instruction.argval
            if op in _GLOBAL_LOADS or op in _ATTRIBUTE_LOADS or op in ("LOAD_DEREF", "IMPORT_FROM"):
                (globals_ if op in _GLOBAL_LOADS else attributes if op != "LOAD_DEREF" else set()).add(name)
                (tallied if _TALLY.match(" ".join(words[i + 1 : i + 8])) else read).add(name)
    return Names(frozenset(globals_), frozenset(attributes), frozenset(tallied - read))

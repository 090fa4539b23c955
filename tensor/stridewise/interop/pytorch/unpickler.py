"""Reads a pickle as data. It can name only what `Unpickler.find` knows, and nothing is imported.

`pickle.Unpickler` won't do, even with `find_class` replaced: it allocates whatever a length or a memo's index
asks for, hashes keys of any depth, and lets `BUILD` set the attributes of anything on the stack.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_LITERALS |= {"BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8", "NONE"}
_FRESH: dict[str, Callable[[], Any]] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_FRESH |= {"NEWTRUE": lambda: True, "NEWFALSE": bool}
# How many items each takes from the stack. The others that take any take all since the last mark.
_COUNTS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_SCALARS = str, int, float, bytes, type(None)
_MOST_KEY_ITEMS = 16


@dataclass(frozen=True)
class Maker:
    """The only thing that a pickle can call."""

    make: Callable[..., Any]


class Unfinished:
    """An object that waits for its state. The pickle gets what `finish` returns in its place."""

    def finish(self, state: Any) -> Any:
        raise NotImplementedError


def as_key(key: Any) -> Any:
    parts = key if type(key) is tuple and len(key) <= _MOST_KEY_ITEMS else (key,)
    if not all(isinstance(part, _SCALARS) for part in parts):
        raise NotImplementedError(
            "a dict's keys and a set's items must be strings, numbers or tuples of those"
        )
    return key


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has a {type(value).__name__} where a {kind.__name__} belongs")
    return value


class Unpickler:
    """A stack machine for the opcodes of protocols 2 to 5 that data needs."""

    def find(self, module: str, name: str) -> Any:
        raise NotImplementedError

    def persistent(self, identity: Any) -> Any:
        raise NotImplementedError

    def load(self, file: Any) -> Any:
        """`file.read(n)` must not allocate more than there is to read."""
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._places: dict[int, int] = {}  # in the memo, by an unfinished object's id
        opcodes = pickletools.genops(file)
        while True:
            try:
                opcode, argument, _ = next(opcodes)
            except (ValueError, OverflowError) as error:
                raise ValueError(f"its pickle is cut short or damaged: {error}") from error
            try:
                if opcode.name == "STOP":
                    return self._stack.pop()
                self._execute(opcode.name, argument)
            except (LookupError, TypeError, OverflowError) as error:
                raise ValueError(f"its pickle is damaged, at {opcode.name}: {error}") from error

    def _take(self, count: int | None) -> list[Any]:
        if count is not None:
            return [self._stack.pop() for _ in range(count)][::-1]
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _execute(self, opcode: str, argument: Any) -> None:
        match opcode:
            case _ if opcode in _LITERALS:
                value = argument
            case _ if opcode in _FRESH:
                value = _FRESH[opcode]()
            case "BINGET" | "LONG_BINGET":
                value = self._memo[argument]
            case "TUPLE" | "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                value = tuple(self._take(_COUNTS.get(opcode)))
            case "GLOBAL":
                value = self.find(*argument.partition(" ")[::2])
            case "STACK_GLOBAL":
                value = self.find(*(_expect(part, str) for part in self._take(2)))
            case "BINPERSID":
                value = self.persistent(self._stack.pop())
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._take(2)
                # TorchScript gives an enum its one argument bare.
                value = _expect(maker, Maker).make(*(arguments if type(arguments) is tuple else [arguments]))
            case "BUILD":
                value, state = self._take(2)
                if not isinstance(value, dict):  # a state dict's own state is only its modules' versions
                    place, value = self._places.pop(id(value), None), _expect(value, Unfinished).finish(state)
                    if place is not None:
                        self._memo[place] = value
            case _:
                return self._change(opcode, argument)
        self._stack.append(value)

    def _change(self, opcode: str, argument: Any) -> None:
        """The opcodes that push nothing."""
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                place = len(self._memo) if argument is None else argument
                self._memo[place] = value = self._stack[-1]
                if isinstance(value, Unfinished):
                    self._places[id(value)] = place
            case "MARK":
                self._marked.append(self._stack)
                self._stack = []
            case "APPEND" | "APPENDS":
                items = self._take(_COUNTS.get(opcode))
                _expect(self._stack[-1], list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(_COUNTS.get(opcode))
                pairs = [(as_key(items[i]), items[i + 1]) for i in range(0, len(items), 2)]
                _expect(self._stack[-1], dict).update(pairs)
            case "ADDITEMS":
                items = self._take(None)
                _expect(self._stack[-1], set).update(map(as_key, items))
            case "PROTO" | "FRAME":
                pass
            case _:
                raise TypeError("no file of tensors uses that opcode")

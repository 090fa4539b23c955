"""Modules that hold others, by position or by key."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from stridewise.nn.module import Module


def _checked(module: Any) -> Module:
    if not isinstance(module, Module):
        raise TypeError(f"expected an nn.Module, not {type(module).__name__}")
    return module


class _Listed(Module, MutableSequence[Module]):
    """Inserting or deleting names the children by their positions again."""

    def _renumber(self, modules: Iterable[Module]) -> None:
        modules = list(map(_checked, modules))
        for name, _ in self._children():
            delattr(self, name)
        vars(self).update((str(i), module) for i, module in enumerate(modules))

    def __len__(self) -> int:
        return len(self._children())

    def __iter__(self) -> Iterator[Module]:
        return iter([module for module in vars(self).values() if isinstance(module, Module)])

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        return (
            Sequential(dict(self._children()[index]))
            if isinstance(self, Sequential)
            else ModuleList(list(self)[index])
        )

    def __setitem__(self, index: Any, module: Any) -> None:
        setattr(self, self._children()[operator.index(index)][0], _checked(module))

    def __delitem__(self, index: Any) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def insert(self, index: int, value: Module) -> None:
        """Put a module before the one at `index`."""
        modules = list(self)
        modules.insert(index, value)
        self._renumber(modules)

    def append(self, value: Module) -> Self:  # type: ignore[override]
        """Add a module at the end, and return the container."""
        number = len(self)
        while str(number) in vars(self):  # a slice keeps its names
            number += 1
        self.add_module(str(number), _checked(value))
        return self


class Sequential(_Listed):
    """Calls its modules in turn. It takes them as arguments, or as one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping) and not isinstance(modules[0], Module):
            for name, module in modules[0].items():
                self.add_module(name, _checked(module))
        else:
            self._renumber(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Listed):
    """A list of modules, whose parameters count as its owner's."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self._renumber(() if modules is None else modules)


class ModuleDict(Module, MutableMapping[str, Module]):
    """A dict of modules, whose parameters count as its owner's."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)

    def __getitem__(self, key: str) -> Module:
        if not isinstance(module := vars(self).get(key), Module):
            raise KeyError(key)
        return module

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, _checked(module))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._children())

    def __len__(self) -> int:
        return len(self._children())

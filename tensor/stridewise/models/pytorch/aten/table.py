"""What a row of the table says.

A row serves every overload of its op, since TorchScript names none. Its parameters after the first have the
names and defaults of ATen's schema, so an argument that it lacks is refused when the model is loaded. A
keyword-only parameter `on` is given the model's device.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Shares(Enum):
    """Which operands' memory PyTorch's result may refer to."""

    NOTHING = auto()
    FIRST = auto()  # a view, or the operand itself
    ALL = auto()  # the result is, or comes out of, a container
    LISTS = auto()  # all if they are lists, and nothing if they are tensors
    STORES = auto()  # it changes its first operand, a container, which may then refer to the others


@dataclass(frozen=True)
class Op:
    run: Callable[..., Any]
    shares: Shares = Shares.NOTHING
    # Whether it takes host scalars as they are (see `values`). Any other op is given them as tensors.
    on_host: bool = False
    # Whether it is worked out at load when its operands are known, which decides branches.
    folds: bool = False
    # What runs instead when the result must be a true view, because something writes through it.
    exact: Callable[..., Any] | None = None
    # Gets the op's arguments, and names the option among them that we lack, if any.
    lacks: Callable[..., str | None] | None = None

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.run)


OPS: dict[str, Op] = {}


def aten(names: str, shares: Shares = Shares.NOTHING, **traits: Any) -> Callable[[Function], Function]:
    """Adds a row under each of the names, which are separated by spaces."""

    def add(run: Function) -> Function:
        OPS.update(dict.fromkeys(names.split(), Op(run, shares, **traits)))
        return run

    return add


def first_result_of(name: str) -> str:
    """The name of the row that is used instead when nothing reads an op's other results."""
    return f"{name}[0]"


def functional_form(name: str) -> str | None:
    """For an in-place op, the op that gives what it writes."""
    if name in OPS or not name.endswith("_"):
        return None
    pure = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    return pure if pure in OPS else None

"""Tensors that can never change, such as a loaded model's weights, and what is worked out from them once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.memory import ReadOnlyStorage, Storage

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class ConstantStorage(ReadOnlyStorage):
    """`derived` keeps what the compiler has folded or packed from it, for every later program."""

    __slots__ = ("derived",)

    def __init__(self, owner: Storage) -> None:
        super().__init__(owner)
        self.derived: dict[Hashable, Any] = {}


def frozen(x: Tensor) -> Tensor:
    """The same memory as a constant. The caller gives `x` up: nothing may write to it again."""
    return x if is_constant(x) else runners.assemble(x._layout.plain, ConstantStorage(x._storage), x._address)


def is_constant(x: Tensor) -> bool:
    return type(x._storage) is ConstantStorage

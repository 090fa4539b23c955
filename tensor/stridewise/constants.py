"""Tensors that can never change, such as a loaded model's weights. The compiler folds ops on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stridewise import runners
from stridewise.memory import ReadOnlyStorage

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class ConstantStorage(ReadOnlyStorage):
    __slots__ = ()


def frozen(x: Tensor) -> Tensor:
    """The same memory as a constant. The caller gives `x` up: nothing may write to it again."""
    return x if is_constant(x) else runners.assemble(x._layout.plain, ConstantStorage(x._storage), x._address)


def is_constant(x: Tensor) -> bool:
    return type(x._storage) is ConstantStorage

"""Methods that code written for PyTorch leans on. Each is a line or two over the tensor's other methods."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from stridewise.base import TensorBase
from stridewise.ops import creation, indexing

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _cast_to(name: str) -> Any:
    def cast(x: Tensor, /) -> Tensor:
        return x.astype(name, copy=False)

    cast.__doc__ = f"The tensor as {name}, or itself."
    return cast


@cache
def _overwriter() -> Callable[..., Tensor]:
    """Importing NumPy's generators takes too long to do for every program."""
    from stridewise.random import _overwrite

    return _overwrite


class TorchMethods(TensorBase):
    __slots__ = ()

    half, bfloat16, float, double = map(_cast_to, ("float16", "bfloat16", "float32", "float64"))
    bool, int, long = map(_cast_to, ("bool", "int32", "int64"))

    def dim(self) -> builtins.int:
        """`ndim`."""
        return self._layout.ndim

    def numel(self) -> builtins.int:
        """`size`."""
        return self._layout.size

    def t(self: Any) -> Tensor:
        """`T`, for up to two axes."""
        if self.ndim > 2:
            raise ValueError(f"t: shape {self.shape} is no matrix; use .mT or .transpose(a, b)")
        return self.T

    def type_as(self: Any, other: Tensor) -> Tensor:
        """The tensor with the dtype and device of another, or itself."""
        return self.to(other)

    def view_as(self: Any, other: Tensor) -> Tensor:
        """`view` with the shape of another."""
        return self.view(other.shape)

    def expand_as(self: Any, other: Tensor) -> Tensor:
        """`expand` to the shape of another."""
        return self.expand(other.shape)

    def new_zeros(self: Any, *shape: Any, dtype: Any = None) -> Tensor:
        """Zeros on this tensor's device, by default with its dtype."""
        dtype = self.dtype if dtype is None else dtype
        return creation.zeros(shape[0] if len(shape) == 1 else shape, dtype, device=self.device)

    split, chunk, unbind = indexing.split, indexing.chunk, indexing.unbind

    def zero_(self: Any) -> Tensor:
        """`fill_(0)`."""
        return indexing.overwrite.call(self, 0)

    def clamp_(self: Any, min: Any = None, max: Any = None) -> Tensor:
        """`clip` in place."""
        return self.clip(min, max, out=self)

    clip_ = clamp_

    def uniform_(self: Any, low: Any = 0.0, high: Any = 1.0, *, generator: Any = None) -> Tensor:
        """Overwrite the elements with uniform draws."""
        return _overwriter()(self, "uniform", generator, low, high)

    def normal_(self: Any, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Tensor:
        """Overwrite the elements with normal draws."""
        return _overwriter()(self, "normal", generator, mean, std)

"""The methods that give another view of a tensor. They take their integers loose or in a tuple."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.layout import integers
from stridewise.ops import creation, indexing, shapes, views
from stridewise.shortcuts import Shortcut, attribute

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """Lets `x.view(2, 3)` and `x.view((2, 3))` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


def _viewed(x: Tensor, shape: tuple[Any, ...]) -> Tensor:
    if len(shape) == 1 and isinstance(shape[0], np.dtype | type | str):
        return views.view_as_dtype(x, shape[0])
    return shapes.view(x, _unpacked(shape))


def _transposed(x: Tensor, axes: tuple[Any, ...]) -> Tensor:
    if not axes or axes[0] is None:
        return views.permuted(None, x)
    return views.swapped(integers(axes, "transpose"), x) if len(axes) == 2 else x.permute(*axes)


def _expanded(x: Tensor, sizes: tuple[Any, ...]) -> Tensor:
    shape = integers(_unpacked(sizes), "expand")
    own = (-1,) * (len(shape) - x.ndim) + x.shape
    return views.broadcast_to(
        x, tuple(was if size == -1 else size for size, was in zip(shape, own, strict=False))
    )


_view, _transpose, _expand = (Shortcut("view", function) for function in (_viewed, _transposed, _expanded))
_permute = Shortcut("view", lambda x, axes: views.permuted(integers(_unpacked(axes), "permute"), x))
_reshape = Shortcut("view", lambda x, shape: shapes.reshape(x, _unpacked(shape)))


class ViewMethods(TensorBase):
    __slots__ = ()

    T: Tensor = attribute("view", partial(views.permuted, None), "A view with the axes reversed.")
    mT: Tensor = attribute("view", views.matrix_transpose, views.matrix_transpose.__doc__)
    real: Tensor = attribute("view", partial(views.complex_part, False), "A view of the real parts.")

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts, or zeros for a real tensor."""
        is_complex = self._layout.element.kind == "c"
        return views.complex_part(True, self) if is_complex else creation.zeros_like(self)

    def view(self, *shape: Any) -> Tensor:
        """The same memory with another shape, or as another dtype. It never copies."""
        return _view.call(self, shape)

    def reshape(self, *shape: Any, copy: bool | None = None) -> Tensor:
        """The same elements with another shape. A view if possible."""
        if copy is None:
            return _reshape.call(self, shape)
        return shapes.reshape(self, _unpacked(shape), copy=copy)

    def permute(self, *axes: Any) -> Tensor:
        """A view whose i-th axis is this tensor's `axes[i]`."""
        return _permute.call(self, axes)

    def transpose(self, *axes: Any) -> Tensor:
        """Two axes are swapped. A tuple or a longer list of axes permutes, and none reverses them all."""
        return _transpose.call(self, axes)

    def expand(self, *sizes: Any) -> Tensor:
        """`broadcast_to`, in which -1 keeps an axis's size."""
        return _expand.call(self, sizes)

    flatten, ravel = shapes.flatten, shapes.ravel
    squeeze, unsqueeze, swapaxes, flip = views.squeeze, views.expand_dims, views.swapaxes, views.flip
    unfold, diagonal, narrow = views.unfold, views.diagonal, indexing.narrow

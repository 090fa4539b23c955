"""A tensor's fields, without its methods, for the layers that the public class is built on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stridewise.layout import Layout
    from stridewise.memory import Storage
    from stridewise.tensor import Tensor


class TensorBase:
    """Kernels trust that a layout and an address belong together, so a layout changes only to its twin."""

    __slots__ = ("__weakref__", "_address", "_base", "_is_scalar", "_layout", "_node", "_storage")

    _layout: Layout
    _storage: Storage
    _address: int  # of the element whose indices are all zero
    _base: Tensor | None  # the tensor that this one is a view of, which is no view itself
    _node: Any  # its place on the tape; unset until it first requires a gradient
    _is_scalar: bool  # set, to True, only on a tensor of which `is_scalar` holds


def is_scalar(x: Any) -> bool:
    """Whether `x += y` gives a new tensor, as for NumPy's scalars: x is `t[i]`, or made from such alone."""
    return hasattr(x, "_is_scalar")

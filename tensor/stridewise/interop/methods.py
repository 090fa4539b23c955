"""The methods of NumPy's arrays that tensors have only for the sake of NumPy's programs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stridewise import interop
from stridewise.device import CPU
from stridewise.ops import host, scattering
from stridewise_kernels.dtypes import bfloat16

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def like_function(name: str) -> Any:
    def method(x: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return interop.numpy_name(name)(x, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As NumPy's `{name}`."
    return method


def in_place(name: str) -> Any:
    def method(x: Tensor, /, *args: Any, **kwargs: Any) -> None:
        x.copy_(interop.numpy_name(name)(x, *args, **kwargs))

    method.__name__, method.__doc__ = name, f"NumPy's `{name}` in place, as for its arrays."
    return method


def partition(x: Tensor, /, kth: Any, axis: int = -1, kind: Any = "introselect") -> None:
    """NumPy's `partition` in place, as for its arrays."""
    host.numpy(x).partition(kth, axis, kind)
    x._storage.writes += 1


def fill(x: Tensor, /, value: Any) -> None:
    """`fill_`, which returns nothing, as in NumPy."""
    x.copy_(value)


def put(x: Tensor, /, indices: Any, values: Any, mode: str = "raise") -> None:
    """Write at positions of the flattened tensor, repeating the values as needed, as NumPy's `put` does."""
    if mode == "raise":
        scattering.put.call(x, values, indices)
    else:
        scattering.put.call(x, values, scattering.brought_into_range(x, indices, mode))


def _shared_array(x: Tensor, protocol: str) -> Any:
    """Without either protocol, NumPy goes on to `__array__`, which converts or says why not."""
    if x._layout.device != CPU or x._layout.element is bfloat16:
        raise AttributeError(f"a {x.dtype} tensor on {x.device} has no {protocol}")
    return host.numpy(x)


def array_struct(x: Tensor, /) -> Any:
    """What NumPy asks for first. The capsule keeps the memory alive, even if x's `data` is replaced."""
    return _shared_array(x, "__array_struct__").__array_struct__


def array_interface(x: Tensor, /) -> dict[str, Any]:
    """For Pillow's `fromarray`, which with no strides would ask for a buffer, and not call `tobytes`."""
    return _shared_array(x, "__array_interface__").__array_interface__ | {"strides": x._layout.strides}

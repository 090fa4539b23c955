"""The methods of NumPy's arrays that tensors have only for the sake of NumPy's programs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stridewise import interop
from stridewise.device import CPU
from stridewise.ops import host, transfers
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


def partition(x: Tensor, /, *args: Any, **kwargs: Any) -> None:
    """NumPy's `partition` in place, as for its arrays."""
    host.numpy(x).partition(*args, **kwargs)
    x._storage.writes += 1


def fill(x: Tensor, /, value: Any) -> None:
    """`fill_`, which returns nothing, as in NumPy."""
    x.copy_(value)


def strides(x: Tensor, /) -> tuple[int, ...]:
    """The step in bytes along each axis."""
    return x._layout.strides


def flat(x: Tensor, /) -> Any:
    """NumPy's iterator over the elements, which reads and writes this tensor's memory."""
    return host.numpy(x).flat


def tobytes(x: Tensor, /, order: Any = "C") -> bytes:
    """The elements' bytes, in C's order by default."""
    return host.numpy(transfers.mirrored(x, CPU)).tobytes(order)


def array_interface(x: Tensor, /) -> dict[str, Any]:
    """For Pillow's `fromarray`. Without it, NumPy goes on to `__array__`, which converts or says why not."""
    if x._layout.device != CPU or x._layout.element is bfloat16:
        raise AttributeError(f"a {x.dtype} tensor on {x.device} has no __array_interface__")
    # With no strides Pillow would ask for a buffer, where with them it calls `tobytes`.
    return host.numpy(x).__array_interface__ | {"strides": x._layout.strides}

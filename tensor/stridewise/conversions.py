"""A tensor as Python's own numbers, lists and text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.device import CPU
from stridewise.layout import TrackedLayout
from stridewise.ops import host, transfers
from stridewise.shortcuts import Shortcut
from stridewise.tape import leaves
from stridewise_kernels.dtypes import bfloat16

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _number(x: Tensor) -> Any:
    if x._layout.size != 1:
        raise TypeError(f"only a tensor of one element converts to a Python number, not shape {x.shape}")
    return host.item(x)


def _truth(x: Tensor) -> bool:
    if x._layout.size != 1:
        raise ValueError(f"the truth of a tensor of shape {x.shape} is ambiguous; use .any() or .all()")
    return bool(host.item(x))


def _index(x: Tensor) -> int:
    if x._layout.shape or not x._layout.element.is_integer:
        raise TypeError(f"only an integer tensor with no axes is an index, not {x._layout}")
    return int(host.item(x))


# These become methods in the body of the class.
AS_BOOL: Any = Shortcut("read", _truth)
AS_INDEX: Any = Shortcut("read", _index)
AS_INT: Any = Shortcut("read", lambda x: int(_number(x)))
_float = Shortcut("read", lambda x: float(_number(x)))


def as_float(x: Tensor) -> float:
    if type(x._layout) is TrackedLayout:
        leaves.refuse_as_option()
    return _float.call(x)


def as_complex(x: Tensor) -> complex:
    return complex(_number(x))


def rounded(x: Tensor, ndigits: int | None = None) -> Any:
    return round(_number(x), ndigits)


def _values(x: Tensor) -> np.ndarray[Any, Any]:
    return host.numpy(transfers.mirrored(leaves.without_gradient(x), CPU))


def tolist(x: Tensor, /) -> Any:
    """Nested lists of Python numbers."""
    return _values(x).tolist()


def _bytes(x: Tensor, order: Any = "C") -> bytes:
    array = host.as_numpy.call(x if x._layout.device == CPU else transfers.mirrored(x, CPU))
    return array.tobytes() if order == "C" else array.tobytes(order)  # NumPy is slow to read the order


_bytes_in_c_order = Shortcut("read", _bytes)


def tobytes(x: Tensor, /, order: Any = "C") -> bytes:
    """The elements' bytes, in C's order by default."""
    return _bytes_in_c_order.call(x) if order == "C" else _bytes(x, order)


def as_text(x: Tensor) -> str:
    formatter: Any = {"all": lambda value: f"{float(value):.3g}"} if x._layout.element is bfloat16 else None
    parts = [np.array2string(_values(x), separator=", ", prefix="Tensor(", formatter=formatter)]
    if "..." in parts[0] or (not x.size and x.ndim > 1):
        parts.append(f"shape={x.shape}")
    parts.append(f"dtype={x._layout.element}")
    if x.device != CPU:
        parts.append(f"device={x.device!r}")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"Tensor({', '.join(parts)})"


def formatted(x: Tensor, spec: str) -> str:
    return format(_number(x), spec) if spec or not x.ndim else str(x)

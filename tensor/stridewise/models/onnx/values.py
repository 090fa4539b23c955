"""An ONNX value is a tensor or, if it is small and no input's data went into it, a NumPy array.

So shape arithmetic is done on the host while a model is traced, and leaves no kernel behind.
"""

from collections.abc import Hashable
from typing import Annotated, Any

import numpy as np

import stridewise as sw
from stridewise import constants, dispatch
from stridewise.device import Device
from stridewise.tensor import Tensor

MOST_ON_HOST = 256
_MOST_INTERNED = 4096
_interned: dict[Hashable, Any] = {}


def is_host(x: Any) -> bool:
    return type(x) is np.ndarray


def interned(x: Any) -> Any:
    """A read-only array. Equal ones are usually one object; when they are not, only work is done twice."""
    key = x.tobytes(), x.shape, x.dtype
    if (found := _interned.get(key)) is None:
        if len(_interned) >= _MOST_INTERNED:
            _interned.clear()
        found = _interned[key] = np.ndarray(x.shape, x.dtype, key[0])
    return found


def namespace(*values: Any) -> Any:
    return sw if Tensor in map(type, values) else np


def on_device(x: Any, device: Device) -> Tensor:
    """A host value becomes a constant."""
    if isinstance(x, Tensor):
        return x
    if not is_host(x):
        raise TypeError(f"expected a tensor, not a {type(x).__name__}")
    with dispatch.unhooked():
        return constants.frozen(sw.asarray(np.require(x, requirements="C"), device=device))


def widened(x: Tensor) -> Tensor:
    """For formulas whose terms can overflow in half precision though their result doesn't."""
    return x.astype(sw.float32) if x._layout.element.is_half else x


def _numbers(x: Any) -> list[Any]:
    numbers: list[Any] = x.reshape(-1).tolist()
    return numbers


def _number(x: Any) -> Any:
    return x.item()


# What an op's function may ask for as an operand, besides a `Tensor`, or `Any` for the value as it is.
# These two stay on the host if all such operands of the node are there.
Array = Annotated[Any, "array"]
Operand = Annotated[Any, "operand"]  # of an elementwise op: beside a tensor, one element becomes a number
# These are read on the host, so a tensor here ends a compiled stretch.
Ints = Annotated[list[int], _numbers]
Floats = Annotated[list[float], _numbers]
Number = Annotated[Any, _number]

"""What NumPy's two protocols share: try our kernels, else run NumPy itself on the same memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.dispatch import NO_DATA, Bound, Plan, Primitive, Signature
from stridewise.dtypes import DType
from stridewise.ops import datatypes, host, shapes
from stridewise.runners import read_only_destination
from stridewise_kernels.dtypes import BY_NAME
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


_NESTS = list, tuple
_FUNCTION_NAME = re.compile(r"^\S+\(\) ")


class Untranslatable(Exception):
    """Our kernels would not give NumPy's answer. The message says why, for `explain`."""


# After these NumPy gets the call. They all come before any write.
REFUSALS = Untranslatable, TypeError, ValueError, IndexError, OverflowError


def refuse_unless(condition: object, why: str) -> None:
    if not condition:
        raise Untranslatable(why)


def is_readable(*operands: Any) -> bool:
    """Whether NumPy could take them: no tensor is on a GPU, has a gradient or is being traced."""
    return all(
        x._layout.device == CPU and x._layout is x._layout.plain and x._address < NO_DATA
        for x in operands
        if isinstance(x, TensorBase)
    )


def refuse_if_few(is_few: bool, *operands: Any) -> None:
    refuse_unless(not (is_few and is_readable(*operands)), "it is quicker for so few elements")


def as_tensor(x: Any) -> Tensor:
    """With the dtype that NumPy would give it: a list of floats is float64."""
    if isinstance(x, TensorBase):
        return x  # type: ignore[return-value]
    refuse_unless(type(x) is np.ndarray or not isinstance(x, np.ndarray), "an operand is an array subclass")
    return host.asarray(np.asarray(x))


def as_operand(x: Any) -> Any:
    """Numbers stay numbers, which belong to no device. NumPy passes its own as arrays with no axes."""
    if type(x) is np.ndarray and not x.ndim:
        x = x[()]
    return x if type(x) in (bool, int, float, complex) or isinstance(x, np.generic) else as_tensor(x)


def cast(x: Any, dtype: DType) -> Any:
    return shapes.astype(x, dtype, copy=False) if isinstance(x, TensorBase) else dtype.type(x)


def promoted(items: Iterable[Any], convert: Callable[[Any], Any] = as_tensor) -> list[Any]:
    """Operands for which our promotion gives NumPy's dtype. They are cast only if it would not."""
    operands = list(map(convert, items))
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
    return operands if datatypes.result_type(*operands) == dtype else [cast(x, dtype) for x in operands]


def as_floats(*items: Any) -> list[Any]:
    operands = promoted(items, as_operand)
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
    refuse_unless(dtype in (np.float32, np.float64), "only float32 and float64 are translated")
    return [x if hasattr(x, "device") and x.dtype == dtype else as_tensor(x).astype(dtype) for x in operands]


def along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def as_destination(out: Any) -> Tensor:
    refuse_unless(isinstance(out, TensorBase) or type(out) is np.ndarray, "out is of another class")
    return host.asarray(out, copy=False)


def delivered(result: Tensor, out: Any) -> Any:
    """NumPy computes in the dtype of `out`, so only one of the result's own dtype gives the same values."""
    if out is None:
        return result
    target = as_destination(out)
    refuse_unless(
        (target.shape, target.dtype) == (result.shape, result.dtype), "out has another dtype or shape"
    )
    target.copy_(result)
    return out


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    for item in value if isinstance(value, _NESTS) else (value,):
        found += leaves(item) if isinstance(item, _NESTS) else (item,)
    return found


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, _NESTS):
        return convert(value)
    items = [mapped(convert, item) for item in value]
    return getattr(value, "_make", list if isinstance(value, list) else tuple)(items)


@lru_cache(maxsize=64)
def _is_ours(dtype: DType) -> bool:
    return dtype.name in BY_NAME


def on_arrays(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given: dict[int, tuple[Any, Any]] = {}  # an argument that comes back, such as `out`, is the caller's own

    def export(x: Any) -> Any:
        array = host.numpy(x) if isinstance(x, TensorBase) else x  # type: ignore[arg-type]
        if isinstance(array, np.ndarray):
            given[id(array)] = array, x
        return array

    def restore(x: Any) -> Any:
        if id(x) in given:
            return given[id(x)][1]
        if type(x) is np.ndarray and x.base is not None and x.__array_interface__["data"][1]:
            x.flags.writeable = False  # or asking would warn, if it comes from `np.broadcast_arrays`
        is_plain = type(x) is np.ndarray or isinstance(x, np.generic)
        return host.asarray(x) if is_plain and _is_ours(x.dtype) else x

    keywords = {name: mapped(export, value) for name, value in kwargs.items()}
    return mapped(restore, function(*mapped(export, args), **keywords))


def _rule(why: str, *_: Signature) -> Plan:
    return Plan(None, lambda: Bound(lambda run, *_: run(), [Kernel("fallback.numpy", why, lambda: 0)]))


_primitives: dict[str, Primitive] = {}


def answer(
    name: str,
    ours: Callable[[], Any],
    theirs: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    written: Sequence[Any] = (),
) -> Any:
    """`ours()`, or else `theirs(*args, **kwargs)`, which writes to the tensors in `written`."""
    if written and any(type(x) is np.ndarray for x in leaves(written)):
        for x in leaves((args, *kwargs.values())):
            if isinstance(x, TensorBase) and x._layout is not x._layout.plain:
                host.numpy(x)  # type: ignore[arg-type]  # raises, since the array would lose the gradient
    try:
        return ours()
    except REFUSALS as error:
        # NumPy either takes the call or raises an error of its own.
        tensors = [x for x in leaves((args, *kwargs.values())) if isinstance(x, TensorBase)]
        if device := next((x._layout.device for x in tensors if x._layout.device != CPU), None):
            if not isinstance(error, Untranslatable):
                raise
            raise TypeError(f"{name}: {error}, and NumPy can't run on {device}; call .cpu() first") from None
        # Python's complaint about an argument that a translation lacks begins with a private name.
        why = "NumPy runs it on the same memory: " + _FUNCTION_NAME.sub("our version ", str(error))
    for x in leaves(written):
        if isinstance(x, TensorBase):
            if not host.numpy(x).flags.writeable:  # type: ignore[arg-type]  # `ufunc.at` may not look
                raise read_only_destination(name, x)
            x._storage.writes += 1
    primitive = _primitives.get(name) or _primitives.setdefault(
        name, Primitive(name, _rule, family="fallback")
    )
    return primitive(why, lambda: on_arrays(theirs, args, kwargs), *tensors)

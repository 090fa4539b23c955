"""Calls any kind of kernel with the operands that it expects, and judges and times it."""

from __future__ import annotations

import inspect
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise import dispatch
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.device import CPU, synchronize
from stridewise.dtypes import element_of
from stridewise.lab.jitted import Watch, briefly, is_jitted
from stridewise.ops.host import asarray
from stridewise.tensor import Tensor
from stridewise_kernels.measure.timing import Effort, interleave

Array = np.ndarray[Any, Any]


class OnNumpy:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = function, name_of(function)

    def __call__(self, *arrays: Any) -> Any:
        return self.__wrapped__(*arrays)


def on_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that takes NumPy arrays. NumPy's own and `njit` functions need no mark."""
    check_callable(function, "on_numpy")
    return OnNumpy(function)


def takes_arrays(function: Any) -> bool:
    is_numpys = isinstance(function, np.ufunc) or type(function).__name__ == "_ArrayFunctionDispatcher"
    return is_numpys or isinstance(function, OnNumpy) or type(function).__module__.startswith("numba")


def freshen(function: Any) -> None:
    inner = function.__wrapped__ if isinstance(function, OnNumpy) else function
    if is_jitted(inner) or isinstance(function, OnNumpy):
        briefly(vars(function).setdefault("_stridewise_watch", Watch(inner)).refresh)


def can_take(function: Any, count: int) -> bool:
    """Whether it accepts so many arguments, as far as its signature tells."""
    try:
        signature = inspect.signature(function, follow_wrapped=hasattr(function, "py_func"))
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def count_operands(*functions: Any) -> int | None:
    """How many arguments are needed by the first function whose signature tells."""
    for function in functions:
        if isinstance(function, np.ufunc):
            return function.nin
        try:
            parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
        except (TypeError, ValueError):
            continue
        if count := sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters):
            return count
    return None


def as_array(x: Any) -> Array:
    return x.cpu().numpy() if isinstance(x, Tensor) else np.asarray(x)


def as_operands(made: Any) -> list[Any]:
    """One operand or a tuple of them, with the tensors as arrays."""
    return [
        as_array(x) if isinstance(x, Tensor) else x
        for x in (made if isinstance(made, tuple | list) else [made])
    ]


def placed(function: Any, operands: Sequence[Any], device: str) -> list[Any]:
    if takes_arrays(function):
        return list(operands)
    return [asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in operands]


def _poison(call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
    result = proceed()
    if call.primitive.name == "empty":
        result.fill_(np.nan if element_of(result.dtype).kind in "fc" else 99)
    return result


def answer_of(call: Callable[[], Any]) -> Array:
    """Recycled memory may hold an earlier, right answer, which would hide elements that a kernel skips."""
    with dispatch.hook(_poison):
        result = briefly(call)
    if result is None:
        raise TypeError("the kernel must return its result")
    return np.array(as_array(result))


class Entry(NamedTuple):
    call: Callable[[], Any]
    device: str = CPU
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext

    def answer(self) -> Array:
        with self.setting():
            return answer_of(self.call)

    def repeat(self, calls: int) -> None:
        call = self.call
        for _ in range(calls):
            call()
        if self.device != CPU:
            synchronize(self.device)


def entry_for(function: Any, operands: Sequence[Any], device: str) -> Entry:
    freshen(function)
    return Entry(partial(function, *placed(function, operands, device)), device)


def median_seconds(entries: Mapping[Any, Entry], effort: Effort) -> dict[Any, float]:
    """The entries take turns, as in `stridewise-bench`, each within its own setting."""
    samples: dict[Any, list[float]] = {key: [] for key in entries}
    for _ in range(effort.rounds):
        for key, entry in entries.items():
            with entry.setting():
                if entry.setting is not nullcontext:
                    entry.repeat(1)  # a new setting means new plans
                samples[key] += interleave({"": entry.repeat}, Effort(1, effort.turn_seconds))[""]
    return {key: statistics.median(seconds) for key, seconds in samples.items()}

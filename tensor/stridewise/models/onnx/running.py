"""Runs a node: checks and converts its inputs, and remembers that work for inputs like them.

Equal host values are one object, so a tensor's layout and a host value's identity say all that the checks and
conversions depend on. Shape arithmetic depends on no more, so each sum is worked out once for all layers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise.device import Device
from stridewise.dtypes import DType
from stridewise.models.onnx.values import MOST_ON_HOST, interned, is_host, on_device
from stridewise.tensor import Tensor

_HOST_KINDS = np.ndarray, np.generic
_TENSOR_KINDS = "array", "operand", Tensor, Any  # which pass a tensor as it is
_MOST_REMEMBERED = 1024  # for all nodes of one op with the same attributes


class Form(NamedTuple):
    """What an op's function takes and gives, as one node uses it."""

    kinds: Sequence[Any]
    dtypes: Sequence[frozenset[DType]]
    outputs: int
    reads_data: bool


def _check_dtypes(taken: Sequence[frozenset[DType]], inputs: Sequence[Any]) -> None:
    """PyTorch's tracing exporter can leave out a cast, and no answer is right for such a graph."""
    for i, x in enumerate(inputs):
        if type(x) in (Tensor, np.ndarray) and x.dtype not in taken[i]:
            raise TypeError(
                f"ONNX doesn't define this op for {x.dtype} as input {i}; cast it before exporting"
            )


def _converted(kind: Any, x: Any, tensors: Sequence[Tensor], device: Device) -> Any:
    if x is None or kind is Any:
        return x
    if kind not in _TENSOR_KINDS:
        return kind(x)
    if is_host(x) and kind is not Tensor and not tensors:
        return x
    if is_host(x) and kind == "operand" and x.size == 1 and x.ndim <= max(y.ndim for y in tensors):
        return x.item() if any(y.dtype == x.dtype for y in tensors) else x.flat[0]
    return on_device(x, device)


def _settled(result: Any, outputs: int, device: Device) -> Any:
    if outputs > 1:
        return [_settled(x, 1, device) for x in result[:outputs]]
    if type(result) is tuple:
        result = result[0]
    if isinstance(result, _HOST_KINDS):
        return interned(result) if result.size <= MOST_ON_HOST else on_device(result, device)
    return result


def runner(function: Callable[..., Any], form: Form, device: Device) -> Callable[..., Any]:
    kinds, dtypes, outputs, reads_data = form
    # The host result, if the key decides it; the converted inputs, by position; and the host inputs, which
    # are held so that their ids stay their own.
    remembered: dict[Hashable, tuple[Any, list[tuple[int, Any]], list[Any]]] = {}

    def run_afresh(key: Hashable, inputs: Sequence[Any]) -> Any:
        _check_dtypes(dtypes, inputs)
        pairs = list(zip(kinds, inputs, strict=True))
        tensors = [x for kind, x in pairs if type(x) is Tensor and kind in ("array", "operand")]
        given = [_converted(kind, x, tensors, device) for kind, x in pairs]
        result = _settled(function(*given), outputs, device)
        held, converted, is_decided = [], [], is_host(result)
        for i, x in enumerate(inputs):
            if x is None or is_host(x):
                held.append(x)
                converted.append((i, given[i]))
            elif type(x) is not Tensor or given[i] is not x:  # a sequence, or a tensor that was read
                return result
            elif reads_data:
                is_decided = False
        if len(remembered) >= _MOST_REMEMBERED:
            remembered.clear()
        remembered[key] = result if is_decided else None, converted, held
        return result

    def run(*inputs: Any) -> Any:
        parts = []
        for x in inputs:
            parts.append(x._layout if type(x) is Tensor else id(x))
        if (found := remembered.get(key := tuple(parts))) is None:
            return run_afresh(key, inputs)
        if found[0] is not None:
            return found[0]
        given = list(inputs)
        for i, x in found[1]:
            given[i] = x
        result = function(*given)
        return result if type(result) is Tensor else _settled(result, outputs, device)

    return run

"""Finds layers that an exporter wrote out as many ops, in a model of any format, and calls their kernels.

A hook above the tracer notes what made each tensor. When the last op of a pattern comes, the hook gives the
layer's result instead, and the compiler drops the separate ops unless something else needs them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from stridewise import dispatch
from stridewise.models.patterns import attention, layers
from stridewise.models.patterns.origins import Origins
from stridewise.tensor import Tensor

# By the op that ends the pattern. Each takes that op's result, and gives what to use instead, or None.
_PATTERNS: dict[str, tuple[Callable[[Origins, Tensor], Tensor | None], ...]] = {
    "matmul": (attention.attention,),
    "conv": (layers.padded_conv,),
    "divide": (layers.standardised,),
    "multiply": (layers.gelu, layers.scaled_norm),
    "add": (layers.shifted_norm,),
}


def _recognise(origins: Origins, call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
    result = proceed()
    if call.primitive.writes_first:  # some tensor no longer holds what its op gave
        origins.forget()
    elif isinstance(result, Tensor):
        origins.note(result, call.primitive.name, call.parameters, call.operands)
        for pattern in _PATTERNS.get(call.primitive.name, ()):
            if result.size and result._layout.element.kind == "f":
                found = pattern(origins, result)
                if found is not None:
                    return found
    return result


def recognising(origins: Origins | None = None) -> AbstractContextManager[None]:
    return dispatch.hook(partial(_recognise, origins or Origins()))

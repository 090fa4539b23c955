"""The table of ONNX ops. A row is a function, whose signature says all that the op handles.

Positional parameters take the node's inputs, converted as their annotations say (see `values.py`). Attributes
are passed by name, so one parameter serves `axes` before and after it became an input. An attribute without a
parameter, or outside its `Literal`, is refused at load. A function may also name `opset`, `outputs` (their
count) and `device`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from onnx import defs

from stridewise.device import Device
from stridewise.dtypes import DType, dtype_of
from stridewise.models.errors import UnsupportedModelError
from stridewise.models.onnx.running import Form, runner
from stridewise_kernels.dtypes import BY_NAME

Function = TypeVar("Function", bound=Callable[..., Any])
OPS: dict[str, Callable[..., Any]] = {}
_MEASURING = "Shape", "Size"
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_DTYPES = {f"tensor({_ONNX_NAMES.get(name, name)})": dtype_of(x) for name, x in BY_NAME.items()}


def op(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPS[name] = function
        return function

    return register


@cache
def _parameters(name: str) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(OPS[name]).parameters)


def _kind(annotation: Any) -> Any:
    if NoneType in get_args(annotation):
        annotation = get_args(annotation)[0]
    return get_args(annotation)[1] if get_origin(annotation) is Annotated else annotation


def _operand_kinds(name: str, count: int) -> list[Any]:
    kinds: list[Any] = []
    for parameter in _parameters(name).values():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            kinds += [_kind(parameter.annotation)] * (
                count if parameter.kind is parameter.VAR_POSITIONAL else 1
            )
    if count > len(kinds):
        raise UnsupportedModelError(f"{count} inputs")
    return kinds[:count]


@cache
def _dtypes_taken(name: str, inputs: int) -> list[frozenset[DType]]:
    """By each input of the op's newest schema, which takes the most. The last stands for any further ones."""
    taken = [
        frozenset(dtype for text, dtype in _DTYPES.items() if text in formal.types)
        for formal in defs.get_schema(name).inputs
    ]
    return taken + taken[-1:] * (inputs - len(taken))


def bound(
    name: str, attributes: dict[str, Any], inputs: int, outputs: int, opset: int, device: Device
) -> Callable[..., Any]:
    """What runs one node. A row gives several results as a tuple, and a sequence as a list."""
    parameters = _parameters(name)
    for key, value in attributes.items():
        if key not in parameters:
            raise UnsupportedModelError(f"the attribute {key}")
        annotation = parameters[key].annotation
        if get_origin(annotation) is Literal and value not in get_args(annotation):
            raise UnsupportedModelError(f"{key}={value!r}")
    context = {"opset": opset, "outputs": outputs, "device": device}
    function = partial(OPS[name], **attributes, **{k: v for k, v in context.items() if k in parameters})
    form = Form(_operand_kinds(name, inputs), _dtypes_taken(name, inputs), outputs, name not in _MEASURING)
    return runner(function, form, device)

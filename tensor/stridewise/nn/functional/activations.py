"""Activations. Each is one elementwise primitive, named after its row of `scalar.table.ACTIVATIONS`."""

from __future__ import annotations

from typing import Any

from stridewise.dispatch import as_tensor
from stridewise.layout import as_axis
from stridewise.ops.elementwise import ELEMENTWISE, FUNCTIONS
from stridewise.tensor import Tensor
from stridewise_kernels.scalar.table import ACTIVATIONS

__all__ = [
    "elu",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]

_UNARY = {name: ELEMENTWISE[name].unary_function() for name, op in ACTIVATIONS.items() if op.arity == 1}
_GELUS = {"none": _UNARY["gelu"], "tanh": _UNARY["gelu_tanh"]}


def activation_gradient(name: str, gradient: Tensor, *operands: Any) -> Tensor:
    """The gradient of an activation's first operand (for "glu", of its gate), in one pass.

    `name` and `operands` are those of the forward primitive.
    """
    return ELEMENTWISE[f"{name}_gradient"].apply(None, gradient, *operands)


def relu(input: Any, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return _UNARY["relu"](input, out=input if inplace else None)


def relu6(input: Any, inplace: bool = False) -> Tensor:
    """x limited to [0, 6]."""
    return _UNARY["relu6"](input, out=input if inplace else None)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x limited to [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val, {min_val}, can't be greater than max_val, {max_val}")
    x = as_tensor(input)
    number = int if x._layout.element.is_integer else float
    return ELEMENTWISE["hardtanh"].apply(input if inplace else None, x, number(min_val), number(max_val))


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, else x * negative_slope."""
    return ELEMENTWISE["leaky_relu"].apply(input if inplace else None, input, float(negative_slope))


def prelu(input: Any, weight: Any) -> Tensor:
    """`leaky_relu` whose slope is a tensor: one value, or one for each channel along axis 1."""
    x, weight = as_tensor(input), as_tensor(weight)
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.ndim > 1 or weight.size not in (1, channels):
        raise ValueError(f"prelu: shape {x.shape} needs 1 or {channels} slopes, not shape {weight.shape}")
    slopes = weight.reshape((weight.size, *[1] * (x.ndim - 2)) if x.ndim else ())
    return ELEMENTWISE["leaky_relu"].apply(None, x, slopes)


def hardsigmoid(input: Any, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    return _UNARY["hardsigmoid"](input, out=input if inplace else None)


def hardswish(input: Any, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return _UNARY["hardswish"](input, out=input if inplace else None)


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """x times the normal distribution function, or with "tanh" its usual approximation."""
    if approximate not in _GELUS:
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _GELUS[approximate](input)


def silu(input: Any, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return _UNARY["silu"](input, out=input if inplace else None)


def glu(input: Any, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    x = as_tensor(input)
    half, odd = divmod(x.shape[as_axis(dim, x.ndim, "glu")], 2)
    if odd:
        raise ValueError(f"glu: axis {dim} of shape {x.shape} must have an even size")
    return ELEMENTWISE["glu"].apply(None, x.narrow(dim, 0, half), x.narrow(dim, half, half))


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return ELEMENTWISE["elu"].apply(input if inplace else None, input, float(alpha))


def selu(input: Any, inplace: bool = False) -> Tensor:
    """`elu` with the alpha and scale that keep a mean of 0 and a variance of 1."""
    return _UNARY["selu"](input, out=input if inplace else None)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is over the threshold."""
    return ELEMENTWISE["softplus"].apply(None, input, float(beta), float(threshold))


def mish(input: Any, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return _UNARY["mish"](input, out=input if inplace else None)


def logsigmoid(input: Any) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return _UNARY["logsigmoid"](input)


def sigmoid(input: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return FUNCTIONS["sigmoid"](input)


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return FUNCTIONS["tanh"](input)

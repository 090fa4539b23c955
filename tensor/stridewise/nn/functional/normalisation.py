"""Norms and softmax. Each is one fused kernel, which computes half types in float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from stridewise import linalg
from stridewise.dispatch import Plan, Primitive, Signature, as_tensor
from stridewise.dtypes import Element
from stridewise.layout import Layout, as_axis, integers
from stridewise.nn.functional import standardising
from stridewise.nn.functional.standardising import channels_of, check_shape
from stridewise.ops import lines, mapping
from stridewise.ops.elementwise import FUNCTIONS
from stridewise.ops.staging import check_floats, on_rows, row_plan
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import bool_
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.formula import Term

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "normalize",
    "rms_norm",
    "softmax",
]

_LONG_PLANE = 1024  # elements, along which a plain map works the scale out seldom enough


def _affine(weight: Any, bias: Any) -> tuple[Any, Any]:
    """What is missing becomes a number that changes no value, not even a zero's sign."""
    return 1.0 if weight is None else as_tensor(weight), -0.0 if bias is None else as_tensor(bias)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes, of `normalized_shape`."""
    parameters = integers(normalized_shape, "layer_norm"), float(eps)
    return standardising.layer(parameters, as_tensor(input), *_affine(weight, bias))


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight`, over the last axes. `eps` defaults to the computing dtype's."""
    x = as_tensor(input)
    if eps is None:
        eps = 2.0**-52 if x._layout.element.size == 8 else 2.0**-23
    return standardising.rms((integers(normalized_shape, "rms_norm"), float(eps)), x, *_affine(weight, None))


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each group of channels of each sample, then scale and shift each channel."""
    return standardising.group(
        (operator.index(num_groups), float(eps)), as_tensor(input), *_affine(weight, bias)
    )


def _mapped(op: str, formula: Callable[..., Term], element: Element, signatures: list[Signature]) -> Expr:
    check_floats(op, signatures)
    builder = Builder()
    formula(*(Term(builder, mapping.leaf(builder, x, element.arithmetic, op)) for x in signatures)).to(
        element
    )
    return builder.finish()


def _inference_rule(eps: float, x: Layout, *others: Signature) -> Plan:
    """The mean, variance, weight and bias broadcast to the input. The last two may be numbers."""

    def formula(x: Term, mean: Term, variance: Term, weight: Term, bias: Term) -> Term:
        return (x - mean) * (weight / (variance + eps).apply("sqrt")) + bias

    out = mapping.like_inputs(x.shape, x.element, [x], "batch_norm")
    plan = mapping.fresh(_mapped("batch_norm", formula, x.element, [x, *others]), out, [x, *others])
    if out.is_contiguous and math.prod(x.shape[2:]) >= _LONG_PLANE:
        return plan
    # On its own it runs as rows within a channel, so that in any layout a row's scale is worked out once.
    axes = (0, *range(2, x.ndim)) if out.strides[1] == x.element.size else range(2, x.ndim)
    return plan._replace(bind=row_plan("batch_norm", formula, axes, x, *others).bind)


def _update_rule(_: None, out: Layout, *signatures: Signature) -> Plan:
    def formula(running: Term, value: Term, factor: Term, momentum: Term) -> Term:
        return running * (1 - momentum) + value * factor * momentum

    return mapping.map_into(
        _update, None, _mapped("batch_norm", formula, out.element, [*signatures]), out, signatures
    )


_inference = Primitive("batch_norm", _inference_rule)
_update = Primitive("update_statistic", _update_rule, writes_first=True)


def _statistics(op: str, x: Tensor, running_mean: Any, running_var: Any) -> list[Tensor]:
    """Both or none. They are tensors already if they are to be updated."""
    channels = channels_of(op, x.shape)
    if running_mean is None and running_var is None:
        return []
    if running_mean is None or running_var is None:
        raise ValueError(f"{op}: give both running_mean and running_var, or neither")
    found = [as_tensor(running_mean), as_tensor(running_var)]
    for name, each in zip(("running_mean", "running_var"), found, strict=True):
        check_shape(op, name, each.shape, (channels,), x.shape)
    return found


def _with_statistics(op: str, x: Tensor, running: list[Tensor], weight: Any, bias: Any, eps: float) -> Tensor:
    if not running:
        raise ValueError(f"{op}: without statistics from the input, it needs running_mean and running_var")
    shape, affine = (x.shape[1], *[1] * (x.ndim - 2)), _affine(weight, bias)
    for name, each in zip(("weight", "bias"), affine, strict=True):
        if isinstance(each, Tensor):
            check_shape(op, name, each.shape, shape[:1], x.shape)
    operands = [each.reshape(shape) if isinstance(each, Tensor) else each for each in (*running, *affine)]
    return _inference(float(eps), x, *operands)


def _check_updatable(op: str, x: Tensor, count: int, *running: Any) -> None:
    if count == 1:
        raise ValueError(f"{op}: shape {x.shape} has one value for each channel, and statistics need more")
    if not all(each is None or isinstance(each, Tensor) for each in running):
        raise TypeError(f"{op}: running_mean and running_var are updated in place, so they must be tensors")


def _track(running: list[Tensor], mean: Tensor, variance: Tensor, count: int, momentum: Any) -> None:
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    for held, value, factor in zip(running, (mean, variance), (1.0, count / (count - 1)), strict=True):
        _update(None, held, held, value, factor, momentum)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel by the running statistics, or in training by the batch's, updating them."""
    x = as_tensor(input)
    running = _statistics("batch_norm", x, running_mean, running_var)
    if not training:
        return _with_statistics("batch_norm", x, running, weight, bias, eps)
    if not x.size:
        return group_norm(x, 1, weight, bias, eps)
    count = x.size // x.shape[1]
    _check_updatable("batch_norm", x, count, running_mean, running_var)
    result, mean, variance = standardising.batch((None, float(eps)), x, *_affine(weight, bias))
    if running:
        _track(running, mean, variance, count, momentum)
    return result


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample. Running statistics follow the mean over the batch."""
    x = as_tensor(input)
    running = _statistics("instance_norm", x, running_mean, running_var)
    if not use_input_stats:
        return _with_statistics("instance_norm", x, running, weight, bias, eps)
    count = x.size and x.size // (x.shape[0] * x.shape[1])
    _check_updatable("instance_norm", x, count, running_mean, running_var)
    result = group_norm(x, max(x.shape[1], 1), weight, bias, eps)
    if running and count:
        values, axes, dtype = x.detach(), tuple(range(2, x.ndim)), running[0].dtype
        mean, variance = values.mean(axes, dtype=dtype), values.var(axes, dtype=dtype)
        _track(running, mean.mean(0), variance.mean(0), count, momentum)
    return result


def _log_softmax_of(x: Term) -> Term:
    shifted = x - x.reduce("max")
    return shifted - shifted.apply("exp").reduce("sum").apply("log")


def _length(x: Term) -> Term:
    return (x * x).reduce("sum").apply("sqrt")


def _normalize_gradient_of(eps: float, x: Term, gradient: Term) -> Term:
    length = _length(x)
    scale = 1 / length.apply("maximum", eps)
    is_free = length.apply("greater_equal", eps, dtype=bool_).to(x.dtype)
    return (gradient - x * scale * ((gradient * x).reduce("sum") * scale * is_free)) * scale


_log_softmax = on_rows("log_softmax", _log_softmax_of)
_normalize = on_rows("normalize", lambda eps, x: x * (1 / _length(x).apply("maximum", eps)))
_log_softmax_gradient = on_rows("log_softmax_gradient", lambda out, g: g - out.apply("exp") * g.reduce("sum"))
_normalize_gradient = on_rows("normalize_gradient", _normalize_gradient_of)


def _softmax_operands(input: Any, dim: int | None, dtype: Any) -> tuple[Tensor, int]:
    x = as_tensor(input)
    dim = int(x.ndim not in (0, 1, 3)) if dim is None else operator.index(dim)
    return x if dtype is None else x.astype(dtype, copy=False), dim


def softmax(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, which by default is 0 for up to one axis or for three, and else 1."""
    x, dim = _softmax_operands(input, dim, dtype)
    if x.ndim:
        return lines.softmax(x, dim)
    return lines.softmax(x.reshape(1), as_axis(dim, 1, "softmax")).reshape(())


def log_softmax(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that would round to zero."""
    x, dim = _softmax_operands(input, dim, dtype)
    return _log_softmax.unary(((dim,),), x)


def normalize(
    input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is greater."""
    x, axes = as_tensor(input), integers(dim, "normalize")
    if p == 2 and x._layout.element.kind == "f":
        result: Tensor = _normalize.unary((axes, float(eps)), x)
    else:
        result = x / FUNCTIONS["maximum"](linalg.vector_norm(x, axis=axes, keepdims=True, ord=p), eps)
    return result if out is None else out.copy_(result)


def log_softmax_gradient(parameters: Any, gradient: Tensor, out: Tensor) -> Tensor:
    """The gradient of the input of "log_softmax", with that primitive's parameters."""
    return _log_softmax_gradient(parameters, out, gradient)


def normalize_gradient(parameters: Any, gradient: Tensor, x: Tensor) -> Tensor:
    """The gradient of the input of "normalize", with that primitive's parameters."""
    return _normalize_gradient(parameters, x, gradient)

"""Activations, normalisations and dropout."""

from __future__ import annotations

from typing import Any

import stridewise as sw
from stridewise.models.pytorch.aten.table import Shares, aten, first_result_of
from stridewise.models.pytorch.aten.values import cast, dtype_for
from stridewise.nn import functional
from stridewise.tensor import Tensor

aten("relu")(lambda x: functional.relu(x))
aten("relu6")(lambda x: functional.relu6(x))
aten("silu")(lambda x: functional.silu(x))
aten("mish")(lambda x: functional.mish(x))
aten("selu")(lambda x: functional.selu(x))
aten("hardswish")(lambda x: functional.hardswish(x))
aten("hardsigmoid")(lambda x: functional.hardsigmoid(x))
aten("log_sigmoid")(lambda x: functional.logsigmoid(x))
aten("gelu")(lambda x, *, approximate="none": functional.gelu(x, approximate=approximate))
aten("leaky_relu")(lambda x, negative_slope=0.01: functional.leaky_relu(x, negative_slope))
aten("hardtanh")(lambda x, min_val=-1, max_val=1: functional.hardtanh(x, min_val, max_val))
aten("softplus")(lambda x, beta=1, threshold=20: functional.softplus(x, beta, threshold))
aten("prelu")(lambda x, weight: functional.prelu(x, weight))
aten("glu")(lambda x, dim=-1: functional.glu(x, dim))
aten("threshold")(lambda x, threshold, value: sw.where(x <= threshold, cast(value, x.dtype), x))
aten("hardshrink")(lambda x, lambd=0.5: sw.where(abs(x) <= lambd, 0, x))
aten("softshrink")(lambda x, lambd=0.5: x - sw.clip(x, -lambd, lambd))


@aten("elu")
def elu(x: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Tensor:
    if scale == input_scale == 1:
        return functional.elu(x, alpha)
    return sw.where(x > 0, x, alpha * sw.expm1(x * input_scale)) * scale


aten("celu")(lambda x, alpha=1.0: elu(x, alpha, 1, 1 / alpha))
aten("softmax special_softmax")(lambda x, dim, dtype=None: functional.softmax(x, dim, dtype=dtype_for(dtype)))
aten("log_softmax")(lambda x, dim, dtype=None: functional.log_softmax(x, dim, dtype=dtype_for(dtype)))
aten("_softmax")(
    lambda x, dim, half_to_float: functional.softmax(cast(x, sw.float32) if half_to_float else x, dim)
)
aten("_log_softmax")(
    lambda x, dim, half_to_float: functional.log_softmax(cast(x, sw.float32) if half_to_float else x, dim)
)


@aten("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: int | None = None) -> Tensor:
    """A line that is wholly masked gives zeros."""
    is_masked = sw.max(x, axis=dim, keepdims=True) == -sw.inf
    return sw.where(is_masked, 0, functional.softmax(x, dim, dtype=dtype_for(dtype)))


def _is_random(x: Any, p: Any, train: Any) -> str | None:
    return "random dropout; call model.eval() before exporting" if train is True and p != 0 else None


_DROPOUTS = "dropout feature_dropout alpha_dropout feature_alpha_dropout"
for _name in (*_DROPOUTS.split(), *(f"{name}_" for name in _DROPOUTS.split())):
    aten(_name, Shares.FIRST, lacks=_is_random)(lambda x, p, train: x)
aten(first_result_of("native_dropout"), lacks=_is_random)(lambda x, p, train: x)


@aten(f"batch_norm {first_result_of('native_batch_norm')} {first_result_of('_native_batch_norm_legit')}")
def batch_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> Tensor:
    """The rest is (running_mean, running_var, training, momentum, eps). One overload lacks the first two.

    In training the running statistics don't affect the result, and being weights are left alone.
    """
    given: list[Any] = [None, None, *rest] if type(rest[0]) is bool else [*rest]
    mean, var, training, momentum, eps = given[:5]
    mean, var = (None, None) if training else (mean, var)
    return cast(functional.batch_norm(x, mean, var, weight, bias, training, momentum, eps), x.dtype)


@aten(first_result_of("_native_batch_norm_legit_no_training"))
def batch_norm_no_training(
    x: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, momentum: float, eps: float
) -> Tensor:
    return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)


@aten("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    mean, var = (None, None) if use_input_stats else (running_mean, running_var)
    return cast(functional.instance_norm(x, mean, var, weight, bias, use_input_stats, momentum, eps), x.dtype)


@aten(f"layer_norm {first_result_of('native_layer_norm')}")
def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return cast(functional.layer_norm(x, tuple(normalized_shape), weight, bias, eps), x.dtype)


@aten(f"rms_norm {first_result_of('_fused_rms_norm')}")
def rms_norm(x: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    return cast(functional.rms_norm(x, tuple(normalized_shape), weight, eps), x.dtype)


@aten("group_norm")
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return cast(functional.group_norm(x, num_groups, weight, bias, eps), x.dtype)


aten(first_result_of("native_group_norm"))(
    lambda x, weight, bias, N, C, HxW, group, eps: group_norm(x, group, weight, bias, eps)
)


@aten("_weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """Here an axis of -1 means that there is none to keep."""
    others = tuple(axis for axis in range(v.ndim) if axis != dim)
    return v * (g / sw.sqrt(sw.sum(v * v, axis=others, keepdims=True)))

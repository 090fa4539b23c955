"""Normalising layers, with PyTorch's parameters and buffers."""

from __future__ import annotations

from typing import Any, ClassVar

from stridewise.dispatch import as_tensor
from stridewise.layout import as_shape
from stridewise.nn import functional as F
from stridewise.nn import init
from stridewise.nn.layers.weighted import new_parameter
from stridewise.nn.module import Module
from stridewise.ops import creation
from stridewise.tensor import Tensor


class _Norm(Module):
    def _create(self, shape: Any, has_weight: bool, has_bias: bool, device: Any, dtype: Any) -> None:
        self.weight = new_parameter(shape, device, dtype, has_weight)
        self.bias = new_parameter(shape, device, dtype, has_weight and has_bias)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Norm):
    """`functional.layer_norm` with its own weight and bias."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape, "LayerNorm"), eps
        self.elementwise_affine = elementwise_affine
        self._create(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """`functional.rms_norm` with its own weight."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape, "RMSNorm"), eps
        self.elementwise_affine = elementwise_affine
        self._create(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """`functional.group_norm` with its own weight and bias."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels can't make {num_groups} equal groups")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._create(num_channels, affine, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _ChannelNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]]  # that an input may have
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._create(num_features, affine, bias, device, dtype)
        statistics = {
            "running_mean": creation.zeros(num_features, dtype, device=device),
            "running_var": creation.ones(num_features, dtype, device=device),
            "num_batches_tracked": creation.zeros((), "int64", device=device),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            for tensor, value in (
                (self.running_mean, 0),
                (self.running_var, 1),
                (self.num_batches_tracked, 0),
            ):
                init.constant_(tensor, value)

    def reset_parameters(self) -> None:
        """Also forget the batches seen so far."""
        super().reset_parameters()
        self.reset_running_stats()

    def _checked(self, input: Any) -> Tensor:
        x = as_tensor(input)
        if len(x._layout.shape) not in self._ranks:
            wanted = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: expected {wanted} axes, but the shape is {x.shape}")
        return x


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Any) -> Tensor:
        x, mean, variance, momentum = self._checked(input), self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        is_counted = self.training and mean is not None
        if momentum is None:  # a plain average of all batches
            momentum = 1 / (self.num_batches_tracked + 1) if is_counted else 0.0
        uses_batch = self.training or mean is None
        result = F.batch_norm(x, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)
        if is_counted:
            self.num_batches_tracked.add_(1)
        return result


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Any) -> Tensor:
        x = self._checked(input)
        if x.ndim == self._ranks[0]:
            return self.forward(x[None])[0]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        return F.instance_norm(x, *tensors, uses_input, self.momentum or 0.0, self.eps)


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of (N, C) or (N, C, L), with its own parameters and running statistics."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of (N, C, H, W), with its own parameters and running statistics."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of (N, C, D, H, W), with its own parameters and running statistics."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)

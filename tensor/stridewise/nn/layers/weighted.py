"""Linear, convolutional and embedding layers, with PyTorch's parameters and initial values."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from stridewise.dispatch import as_tensor
from stridewise.nn import functional as F
from stridewise.nn import init
from stridewise.nn.functional.mapped import per_axis
from stridewise.nn.module import Module
from stridewise.nn.parameter import Parameter
from stridewise.ops import creation
from stridewise.tensor import Tensor

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def new_parameter(shape: Any, device: Any, dtype: Any, is_wanted: bool = True) -> Any:
    """With arbitrary contents, or None."""
    return Parameter(creation.empty(shape, dtype, device=device)) if is_wanted else None


class _Affine(Module):
    weight: Tensor
    bias: Tensor | None

    def _create(self, shape: tuple[int, ...], outputs: int, has_bias: bool, device: Any, dtype: Any) -> None:
        self.weight = new_parameter(shape, device, dtype)
        self.bias = new_parameter(outputs, device, dtype, has_bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly, within 1 / sqrt(fan_in) of zero."""
        fan_in = init.fans(self.weight)[0]
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(_Affine):
    """`input @ weight.T + bias`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._create((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class _Filters(_Affine):
    _rank: ClassVar[int]
    _function: ClassVar[Any]

    def _sizes(self, name: str, value: Any) -> tuple[int, ...]:
        return per_axis(value, self._rank, type(self).__name__, name)

    def _configure(
        self, inputs: int, outputs: int, kernel_size: Any, stride: Any, dilation: Any, groups: int
    ) -> None:
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(
                f"{type(self).__name__}: groups={groups} must divide both {inputs} and {outputs} channels"
            )
        self.in_channels, self.out_channels = inputs, outputs
        self.kernel_size, self.stride = self._sizes("kernel_size", kernel_size), self._sizes("stride", stride)
        self.dilation, self.groups = self._sizes("dilation", dilation), groups

    def _reaches(self) -> list[int]:
        return [gap * (taps - 1) for gap, taps in zip(self.dilation, self.kernel_size, strict=True)]


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(
                f"{name}: padding takes sizes, 'valid', or 'same' with stride 1, not {padding!r}"
            )
        self.padding: Any = padding if isinstance(padding, str) else self._sizes("padding", padding)
        self.padding_mode = padding_mode
        self._create(
            (out_channels, in_channels // groups, *self.kernel_size), out_channels, bias, device, dtype
        )

    def forward(self, input: Any) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            totals = self._reaches() if padding == "same" else [2 * amount for amount in padding]
            amounts = [amount for total in totals[::-1] for amount in (total // 2, total - total // 2)]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        return self._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if padding_mode != "zeros":
            raise ValueError(f"{type(self).__name__}: padding_mode can only be 'zeros', not {padding_mode!r}")
        self.padding = self._sizes("padding", padding)
        self.output_padding = self._sizes("output_padding", output_padding)
        self._create(
            (in_channels, out_channels // groups, *self.kernel_size), out_channels, bias, device, dtype
        )

    def _padding_for(self, input: Any, output_size: Any) -> tuple[int, ...]:
        axes = zip(
            as_tensor(input).shape[-self._rank :], self.stride, self.padding, self._reaches(), strict=True
        )
        least = [(size - 1) * step - 2 * padding + reach + 1 for size, step, padding, reach in axes]
        extra = tuple(size - low for size, low in zip(output_size[-self._rank :], least, strict=True))
        if not all(0 <= amount < step for amount, step in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"output_size {output_size} must exceed {least} by less than the stride {self.stride}"
            )
        return extra

    def forward(self, input: Any, output_size: Any = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_Conv):
    """`functional.conv1d` with its own weight and bias."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """`functional.conv2d` with its own weight and bias."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """`functional.conv3d` with its own weight and bias."""

    _rank, _function = 3, staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d` with its own weight and bias."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """`functional.conv_transpose2d` with its own weight and bias."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d` with its own weight and bias."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)


class Embedding(Module):
    """A table of vectors, looked up by index. The row `padding_idx` starts as zeros and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx {padding_idx} is outside the {num_embeddings} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None
    ) -> Embedding:
        """A layer over the memory of an existing table."""
        table = as_tensor(embeddings)
        if table.ndim != 2:
            raise ValueError(f"Embedding: the table must have shape (rows, features), not {table.shape}")
        layer = cls(table.shape[0], 0, padding_idx)
        layer.embedding_dim, layer.weight = table.shape[1], Parameter(table, not freeze)
        return layer

    def reset_parameters(self) -> None:
        """Draw the table from a standard normal."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Any) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, *options)


class PReLU(Module):
    """`functional.prelu` with its own slopes: one, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        self.num_parameters = num_parameters
        self.weight = Parameter(creation.full(num_parameters, float(init), dtype, device=device))

    def forward(self, input: Any) -> Tensor:
        return F.prelu(input, self.weight)

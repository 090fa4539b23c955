"""Convolution, pooling, resampling and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise.models.pytorch.aten.products import same_dtype
from stridewise.models.pytorch.aten.table import aten, first_result_of
from stridewise.nn import functional
from stridewise.tensor import Tensor


def _per_axis(value: Any) -> Any:
    """A list of one number serves every axis."""
    return value if not isinstance(value, list | tuple) else value[0] if len(value) == 1 else tuple(value)


@aten("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Tensor:
    if not 3 <= weight.ndim <= 5:
        raise ValueError(f"a convolution's weight has 3 to 5 axes, not shape {weight.shape}")
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    sizes |= {"output_padding": output_padding} if transposed else {}
    run = getattr(functional, f"conv{'_transpose' * transposed}{weight.ndim - 2}d")
    return run(
        same_dtype(x, weight), weight, bias, groups=groups, **{k: _per_axis(v) for k, v in sizes.items()}
    )


# What follows the groups only chooses among cuDNN's algorithms.
aten("_convolution")(lambda *arguments: convolution(*arguments[:9]))


@aten("conv1d conv2d conv3d _convolution_mode")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    return convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


@aten("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _max_pool(name: str, return_indices: bool) -> Any:
    def run(
        x: Tensor,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Any:
        sizes = map(_per_axis, (kernel_size, stride or kernel_size, padding, dilation))
        return getattr(functional, name)(x, *sizes, ceil_mode=ceil_mode, return_indices=return_indices)

    return run


def _average_pool(name: str) -> Any:
    def run(
        x: Tensor,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        sizes = map(_per_axis, (kernel_size, stride or kernel_size, padding))
        divisor = () if divisor_override is None else (divisor_override,)
        return getattr(functional, name)(x, *sizes, ceil_mode, count_include_pad, *divisor)

    return run


def _adaptive_pool(name: str, **options: bool) -> Any:
    return lambda x, output_size: getattr(functional, name)(x, _per_axis(output_size), **options)


for _rank in ("1d", "2d", "3d"):
    _name = f"max_pool{_rank}"
    aten(f"{_name} {first_result_of(f'{_name}_with_indices')}")(_max_pool(_name, False))
    aten(f"{_name}_with_indices")(_max_pool(_name, True))
    aten(f"avg_pool{_rank}")(_average_pool(f"avg_pool{_rank}"))
    aten(f"adaptive_avg_pool{_rank} _adaptive_avg_pool{_rank}")(_adaptive_pool(f"adaptive_avg_pool{_rank}"))
    aten(f"adaptive_{_name}")(_adaptive_pool(f"adaptive_{_name}", return_indices=True))
    aten(first_result_of(f"adaptive_{_name}"))(_adaptive_pool(f"adaptive_{_name}"))


def _upsample(mode: str, antialias: bool = False) -> Any:
    def run(x: Tensor, output_size: Any, *options: Any) -> Tensor:
        """The options are `align_corners` if the mode has it, then the scales, singly or as a list."""
        align_corners, *scales = (None, *options) if mode.startswith("nearest") else options
        factors = scales[0] if scales and isinstance(scales[0], list) else scales
        settings: dict[str, Any] = {"mode": mode, "align_corners": align_corners, "antialias": antialias}
        if not any(factors):
            return functional.interpolate(x, size=tuple(output_size), **settings)
        result = functional.interpolate(x, scale_factor=tuple(factors), **settings)
        if output_size is not None and result.shape[2:] != tuple(output_size):
            raise NotImplementedError(f"the size {output_size} is not what the scales {factors} give")
        return result

    return run


for _rank, _linear in (("1d", "linear"), ("2d", "bilinear"), ("3d", "trilinear")):
    aten(f"upsample_nearest{_rank}")(_upsample("nearest"))
    aten(f"_upsample_nearest_exact{_rank}")(_upsample("nearest-exact"))
    aten(f"upsample_{_linear}{_rank}")(_upsample(_linear))
aten("upsample_bicubic2d")(_upsample("bicubic"))
for _mode in ("bilinear", "bicubic"):
    aten(f"_upsample_{_mode}2d_aa")(_upsample(_mode, antialias=True))


@aten("__interpolate")
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    return functional.interpolate(
        x, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )


@aten("pad")
def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    return functional.pad(x, tuple(pad), mode, value)


aten("pixel_shuffle")(lambda x, upscale_factor: functional.pixel_shuffle(x, upscale_factor))
aten("pixel_unshuffle")(lambda x, downscale_factor: functional.pixel_unshuffle(x, downscale_factor))
aten("constant_pad_nd")(lambda x, pad, value=0: functional.pad(x, tuple(pad), "constant", value))
aten("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda x, padding: pad(x, padding, "reflect"))
aten("replication_pad1d replication_pad2d replication_pad3d")(lambda x, padding: pad(x, padding, "replicate"))


@aten("im2col")
def im2col(x: Tensor, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    windows = pad(x, (padding[1], padding[1], padding[0], padding[0]))
    for i in range(2):
        span = dilation[i] * (kernel_size[i] - 1) + 1
        windows = windows.unfold(x.ndim - 2 + i, span, stride[i])[..., :: dilation[i]]
    return windows.swapaxes(-4, -2).swapaxes(-3, -1).flatten(-5, -3).flatten(-2)
